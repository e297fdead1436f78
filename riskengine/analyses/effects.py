"""The effects of time and of each kind of market data on trades of one kind, by revaluation."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from riskengine.analyses.greek_split import GREEKS, split_by_greeks
from riskengine.analyses.interval import Interval
from riskengine.analyses.pairs import Held, amended, elapsed_years
from riskengine.analyses.stored import backend_for
from riskengine.columns import DAYS_PER_YEAR, SAME_DATE, Array, Columns, Ragged
from riskengine.market.ageing import Ageing, differ_in_dividends, ex_dividend, with_dividends_of
from riskengine.market.factors import Kind
from riskengine.market.records import BUMPS
from riskengine.market.underliers import Underliers
from riskengine.models import BLACK_SCHOLES
from riskengine.pricers import PRICERS, prices_of
from riskengine.pricers.choice import refitted
from riskengine.pricers.engine import Engine
from riskengine.pricers.request import Request, shock_table
from riskengine.products.cash_flows import Period
from riskengine.products.trades import Trades
from riskengine.run.folder import RunFolder
from riskengine.run.shards import StoredPlan

# From the last step back to the first.
_STEPS = {"credit": Kind.CREDIT, "rates": Kind.RATE, "vol": Kind.VOL, "spot": Kind.SPOT}


def _prices(engine: Engine, trades: Trades, elapsed: float = 0) -> Array:
    """NaN where a mixed market has no price. It may also need another method than the run's."""
    prices = np.full(len(trades), np.nan)
    for group, places in refitted(trades, engine.numerics) if len(trades) else ():
        prices[places] = prices_of(engine, Request(group, shock_table({"elapsed": elapsed})))[:, 0]
    return prices


def _prices_at(engine: Engine, trades: Trades, times: Array) -> Array:
    if PRICERS[trades.method].piecewise_linear:  # and so needs no model
        trades = replace(trades, model=BLACK_SCHOLES)
        trades = trades.with_each_market(lambda market: replace(market, parameters={}))
    bumps = np.zeros(len(trades), BUMPS.dtype)
    bumps["time"] = times
    return prices_of(engine, Request(trades, shock_table({"time_bump": 1}), bumps=bumps))[:, 0]


def _mixed(
    trades: Trades, other: Trades, mix: Callable[[Underliers, Underliers], Underliers]
) -> Trades:
    """Mixes each of their markets with the other's."""
    pairs = zip(trades.legs.items(), other.legs.values(), strict=True)
    legs = {n: replace(a, underliers=mix(a.underliers, b.underliers)) for (n, a), b in pairs}
    return replace(trades, underliers=mix(trades.underliers, other.underliers), legs=legs)


def _with_factors_of(old: Trades, new: Trades, kind: Kind) -> Trades:
    """The model goes with the volatilities: under auto, their skew chooses it."""
    new = _mixed(new, old, lambda now, was: now.with_factors_of(was, kind))
    if new.product is old.product:
        new = new.with_terms(**{n: old.terms[n] for n in new.product.market_terms.get(kind, ())})
    if kind is not Kind.VOL or new.model == old.model:
        return new
    new = replace(new, model=old.model, method=old.method, choices=old.choices)
    market = old.underliers
    return new.with_market(smile_strike=market.smile_strike, unevenness=market.unevenness)


def _places_among(trades: Trades, some: Trades) -> Array:
    order = np.argsort(rows := trades.positions.row)
    return np.asarray(order[np.searchsorted(rows, some.positions.row, sorter=order)])


def _slides(quoted: Trades, dated: Trades) -> Array:
    """Whose market has a table by tenor, along which its dates slide as time passes."""
    slides, others = np.zeros(len(quoted), bool), dated.leaves()
    for path, starts in (leaves := quoted.leaves()).items():
        if path.endswith(".start"):
            slides |= (starts != others[path]) & (leaves[path.replace(".start", ".count")] > 0)
    return slides


@dataclass(frozen=True)
class Revaluation:
    """Its effects are for one unit, until they are sized."""

    then: Engine
    both: Engine  # on the pools of `ageing`
    ageing: Ageing
    interval: Interval

    @classmethod
    def of(cls, first: RunFolder, second: RunFolder, device: str) -> "Revaluation":
        elapsed, backend = elapsed_years(first, second), backend_for(second, device)
        ageing = Ageing(StoredPlan(first).pools(), StoredPlan(second).pools(), elapsed)
        then = Engine(backend, first.job(), ageing.earlier)
        both = Engine(backend, second.job(), ageing.pools)
        return cls(then, both, ageing, Interval(first, second, elapsed))

    @property
    def elapsed(self) -> float:
        return self.ageing.elapsed

    def _ex_dividend(self, trades: Trades) -> Trades:
        return trades.with_each_market(lambda market: ex_dividend(market, self.elapsed))

    def _aged(self, trades: Trades) -> Array:
        """With all that has fallen due. A share is worth its dividend too."""
        own = trades if trades.product.receives_dividends else self._ex_dividend(trades)
        return _prices(self.then, own, self.elapsed)

    def _period(self, old: Held, new: Held | None) -> Period:
        alike = new is not None and len(new.trades.legs) == len(old.trades.legs)
        last_spots = functools.cache(
            lambda: new.trades.spots if new and alike else self.interval.last_spots(old)
        )

        def closes(trades: Trades, dates: Ragged, needed: bool) -> Array:
            if not len(dates.times) or Kind.SPOT not in trades.product.needs:
                return trades.spots[dates.owners]
            at = _places_among(old.trades, trades)[dates.owners]
            found, firsts = self.interval.fixings(trades, dates), old.trades.spots[at]
            days = np.round(dates.times * DAYS_PER_YEAR)[:, None]
            found = np.where(np.isnan(found) & (days == 0), firsts, found)
            if not np.isnan(found).any():
                return found
            lasts, is_last = last_spots()[at], days == round(self.elapsed * DAYS_PER_YEAR)
            found = np.where(np.isnan(found) & is_last, lasts, found)
            if not needed:
                return found
            lacking = np.isnan(found)
            self.interval.note_stand_ins(old.trades.stocks[at][lacking], ~np.isnan(lasts[lacking]))
            return np.where(lacking, np.where(np.isnan(lasts), firsts, lasts), found)

        later = None if new is None else old.trades.terms
        if new and new.trades.product is old.trades.product:
            later = old.trades.terms | new.trades.terms
        return Period(self.elapsed, later, closes, functools.partial(_prices_at, self.then))

    def _market_effects(self, old: Trades, new: Trades, price: Array) -> Columns:
        """Steps `price` back to the earlier market, in place. Only the spot carries over to a
        trade that has become something else."""
        kinds = ((t.product, PRICERS[t.method].piecewise_linear) for t in (old, new))
        shared = new.product.needs & ({*Kind} if next(kinds) == next(kinds) else {Kind.SPOT})
        effects, quoted = Columns(), _mixed(old, new, self.ageing.seen_later)

        def step(name: str, trades: Trades, changed: Array) -> None:
            before = np.array(price)
            before[changed] = _prices(self.both, trades if changed.all() else trades.take(changed))
            effects[name], price[:] = price - before, before

        for name, kind in _STEPS.items():
            if kind in shared:
                step(name, new := _with_factors_of(quoted, new, kind), np.ones(len(new), bool))
        if Kind.RATE in shared:
            differs = np.any(list(map(differ_in_dividends, new.markets, quoted.markets)), axis=0)
            step("dividends", new := _mixed(new, quoted, with_dividends_of), differs)
            dated = old.with_each_market(self.ageing.seen_later)
            for kind in shared:
                new = _with_factors_of(dated, new, kind)
            step("time", _mixed(new, dated, with_dividends_of), _slides(quoted, dated))
        return effects

    def _observes(self, old: Trades, new: Trades) -> Array:
        """Whose later terms may hold new closes, as fixings, extrema or a barrier's hit."""
        if not old.product.tuning.path_dependent:
            return np.zeros(len(old), bool)
        seen, (low, high) = old.observations, old.product.spot_limits(old)
        first = old.underliers.years / np.where(seen.dates.counts == 0, seen.count, 0).clip(1e-9)
        due = seen.dates.any(seen.dates.times < self.elapsed + SAME_DATE)
        due |= (first < self.elapsed + SAME_DATE) & (self.elapsed > 0)
        # Continuous watching that saw nothing leaves only the method's own error.
        for name, was in old.terms.items() if self.elapsed else ():
            if isinstance(was, np.ndarray):
                due |= seen.continuous & (was != new.terms[name])
        return np.asarray(due | (new.underliers.spot <= low) | (new.underliers.spot >= high))

    def _of_kept(self, old: Held, new: Held) -> tuple[Columns, Array]:
        """And the later spots."""
        was, now, price = old.trades, new.trades, old.column("price")
        aged = self._aged(was) if self.elapsed else price
        cash = was.product.cash_flows(was, self._period(old, new)).amounts
        effects = {"cash_flows": cash, "time": aged - price}
        if len(was.legs) != len(now.legs):
            return effects, was.spots
        market = self._market_effects(was, now, unmoved := np.array(new.column("price")))
        effects |= market | {"time": effects["time"] + np.nan_to_num(market.get("time", 0))}
        if was.product is now.product and (fixed := self._observes(was, now)).any():
            # In the earlier market, the later terms differ from the aged ones by what was observed.
            fixed = fixed & ~amended(old, new, self.elapsed)
            effects["spot"][fixed] += np.nan_to_num(unmoved + cash - aged)[fixed]
        return effects, now.spots

    def _of_ended(self, old: Held, cash: Array, period: Period) -> tuple[Columns, Array]:
        """Time is what they would have paid on unmoved spots, and the rest is the spots'."""
        was, starts = old.trades, self._ex_dividend(old.trades).spots

        def unmoved(trades: Trades, dates: Ragged, needed: bool) -> Array:
            return np.asarray(starts[_places_among(was, trades)][dates.owners])

        still = was.product.cash_flows(was, replace(period, closes=unmoved))
        aged = np.array(still.amounts)
        aged[~still.ended] = self._aged(was.take(~still.ended))
        ends = np.minimum(was.underliers.years, self.elapsed)
        dates = Ragged(np.ones(len(was), np.int32), ends, ends)
        spots = period.closes(was, dates, False)
        unknown = np.isnan(spots)
        spots = np.where(unknown, self.interval.last_spots(old), spots) if unknown.any() else spots
        effects = {"cash_flows": cash, "time": aged - old.column("price"), "spot": cash - aged}
        return effects, np.where(np.isnan(spots), starts, spots)

    def effects(self, old: Held, new: Held | None) -> tuple[Array, Columns]:
        """At the first run's sizes, with the places of the trades that have any."""
        if old.trades.product.receives_dividends:
            paid = self.interval.dividends(old.trades)
            old = replace(old, trades=old.trades.with_market(dividends=paid))
        if new is None:
            flows = old.trades.product.cash_flows(old.trades, period := self._period(old, None))
            if not len(ended := np.flatnonzero(flows.ended)):
                return ended, {}
            old = old.take(ended)
            units, spots = self._of_ended(old, flows.amounts[ended], period)
        else:
            units, spots = self._of_kept(old, new)
        before = old.trades.positions
        found = {name: np.nan_to_num(unit) * before.size for name, unit in units.items()}
        fx = new.trades.positions.fx if new else self.interval.last_fx(old.trades)
        found["fx"] = found["cash_flows"] * (fx / before.fx - 1)
        found["cash_flows"] += found["fx"]
        if new is not None:
            price, size = new.column("price"), new.trades.positions.size
            moved = before.size / before.fx * fx
            found["fx"] += (moved - before.size) * price
            same = np.isclose(size, moved, rtol=1e-14, atol=0)
            found["resized"] = np.where(same, 0, size - moved) * price
            found["replaced"] = amended(old, new, self.elapsed)
        else:
            found |= dict.fromkeys(("dropped", "replaced"), np.zeros(len(old.places)))
        if {*GREEKS} <= {*old.results.column_names}:
            alike = new if new and new.trades.product is old.trades.product else None
            alike = alike if alike and len(alike.trades.legs) == len(old.trades.legs) else None
            found |= split_by_greeks(self.then, old, spots, alike, self.interval)
        return old.places, found
