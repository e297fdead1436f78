"""What moved between two runs, by revaluation.

Time ages the first run's trades in its own market. The market effects step from the first run's
market to the second's, on the second run's terms, in the order spot, vol, rates, credit, FX. The
residual is the rest: dividends, new fixings, barrier hits and amended terms.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from riskengine.analyses.matching import matched_pieces
from riskengine.analyses.stored import backend_for, stored_groups
from riskengine.columns import DAYS_PER_YEAR, Array
from riskengine.errors import InputError
from riskengine.market.factors import Kind
from riskengine.market.pools import Pools
from riskengine.measures.prices import settled_columns
from riskengine.pricers import PRICERS, prices_of
from riskengine.pricers.choice import refitted
from riskengine.pricers.engine import Engine
from riskengine.pricers.request import Request, shock_table
from riskengine.products.trades import Trades
from riskengine.run.folder import RunFolder
from riskengine.run.shards import StoredPlan

EFFECTS = ("new", "dropped", "resized", "time", "spot", "vol", "rates", "credit", "fx", "residual")
# From the last step back to the first.
_STEPS = {"credit": Kind.CREDIT, "rates": Kind.RATE, "vol": Kind.VOL, "spot": Kind.SPOT}


def _columns(folder: RunFolder) -> list[str]:
    columns = ["trade_id", "book", "status", "value"]
    columns += ["price", "vol", "paths"] * bool(folder.read_json("summary.json")["priced"])
    return columns + sorted(set(settled_columns()) & set(folder.columns_of("trades")))


@dataclass
class _Side:
    folder: RunFolder
    trades: pa.Table  # some of its results, in the order of their rows

    def groups(self, chosen: Array) -> Iterator[tuple[Trades, Array, Array]]:
        """The trades at these places as the run priced them, their places in `chosen`, and their
        prices."""
        rows, order = self.trades["row"].to_numpy(), np.argsort(chosen)
        for group in stored_groups(self.folder, rows[chosen]):
            own = self.trades.take(found := np.searchsorted(rows, group.positions.row))
            places = order[np.searchsorted(chosen, found, sorter=order)]
            yield group.as_priced(own), places, own["price"].to_numpy()


def _prices(engine: Engine, trades: Trades, elapsed: float = 0) -> Array:
    """NaN where a mixed market has no price. It may also need another method than the run's."""
    prices = np.full(len(trades), np.nan)
    for group, places in refitted(trades, engine.numerics):
        prices[places] = prices_of(engine, Request(group, shock_table({"elapsed": elapsed})))[:, 0]
    return prices


def _elapsed_years(first: RunFolder, second: RunFolder) -> float:
    dates = first.job().date, second.job().date
    if dates[0] is None or dates[1] is None:
        return 0.0
    if dates[1] < dates[0]:
        raise InputError(f"{first.path} is dated after {second.path}; name the earlier run first.")
    return (dates[1] - dates[0]).days / DAYS_PER_YEAR


def _size_effects(old: Trades, new: Trades, price: Array) -> dict[str, Array]:
    before, after = old.positions, new.positions
    moved = before.size / before.fx * after.fx
    resized = np.where(np.isclose(after.size, moved, rtol=1e-14, atol=0), 0, after.size - moved)
    return {"fx": (moved - before.size) * price, "resized": resized * price}


def _with_factors_of(old: Trades, new: Trades, kind: Kind) -> Trades:
    """The model goes with the volatilities: under auto, their skew chooses it."""
    new = replace(new, underliers=new.underliers.with_factors_of(old.underliers, kind))
    if new.legs:
        pairs = zip(new.legs.items(), old.legs.values(), strict=True)
        legs = {
            n: replace(leg, underliers=leg.underliers.with_factors_of(was.underliers, kind))
            for (n, leg), was in pairs
        }
        new = replace(new, legs=legs)
    if new.product is old.product:
        theirs = {name: old.terms[name] for name in new.product.market_terms.get(kind, ())}
        new = replace(new, terms=new.terms | theirs)
    if kind is not Kind.VOL or new.model == old.model:
        return new
    new = replace(new, model=old.model, method=old.method, choices=old.choices)
    market = old.underliers
    return new.with_market(smile_strike=market.smile_strike, unevenness=market.unevenness)


def _market_effects(engine: Engine, old: Trades, new: Trades, price: Array) -> dict[str, Array]:
    """Only the spot carries over to a trade that has become something else."""
    kinds = ((t.product, PRICERS[t.method].piecewise_linear) for t in (old, new))
    shared = new.product.needs & ({*Kind} if next(kinds) == next(kinds) else {Kind.SPOT})
    effects: dict[str, Array] = {}
    if len(old.legs) != len(new.legs):
        return effects
    for name, kind in _STEPS.items():
        if kind in shared:
            new = _with_factors_of(old, new, kind)
            before = _prices(engine, new)
            effects[name], price = (price - before) * old.positions.size, before
    return effects


@dataclass(frozen=True)
class _Markets:
    then: Engine
    both: Engine  # the first run's pools follow the second's, which are `later`
    later: Pools
    elapsed: float

    @classmethod
    def of(cls, first: RunFolder, second: RunFolder, device: str) -> "_Markets":
        elapsed, backend = _elapsed_years(first, second), backend_for(second, device)
        earlier, later = (StoredPlan(folder).pools() for folder in (first, second))
        both = Engine(backend, second.job(), later.followed_by(earlier))
        return cls(Engine(backend, first.job(), earlier), both, later, elapsed)


def _revalue(
    first: _Side, second: _Side, pairs: pd.DataFrame, markets: _Markets
) -> dict[str, Array]:
    """The effects on trades that are priced in both runs, at the first run's sizes."""
    effects = {name: np.zeros(len(pairs)) for name in EFFECTS[2:-1]}
    news = list(second.groups(pairs["row_b"].to_numpy(int)))
    for old, old_places, old_prices in first.groups(pairs["row_a"].to_numpy(int)):
        if markets.elapsed:
            aged = _prices(markets.then, old, markets.elapsed)
            effects["time"][old_places] = (aged - old_prices) * old.positions.size
        old = old.with_each_market(lambda market: market.after(markets.later))
        for new, new_places, new_prices in news:
            places, was, now = np.intersect1d(old_places, new_places, return_indices=True)
            if len(places):
                pair = old.take(was), new.take(now), new_prices[now]
                for name, effect in (
                    _size_effects(*pair) | _market_effects(markets.both, *pair)
                ).items():
                    effects[name][places] = effect
    return {name: np.nan_to_num(effect) for name, effect in effects.items()}


def _compared(a: _Side, b: _Side, markets: _Markets) -> pd.DataFrame:
    sides = (
        side.trades.select(["trade_id", "book", "status", "value"])
        .to_pandas()
        .assign(row=np.arange(len(side.trades)))
        .drop_duplicates("trade_id")
        for side in (a, b)
    )
    both = pd.merge(*sides, on="trade_id", how="outer", suffixes=("_a", "_b"))
    failed = (both["status_a"] == "failed") | (both["status_b"] == "failed")
    before, after = (both[f"value_{side}"].fillna(0).mask(failed) for side in "ab")
    table = pd.DataFrame(
        {"trade_id": both["trade_id"], "book": both["book_b"].fillna(both["book_a"])}
    )
    table = table.assign(
        before=before, after=after, change=after - before, **dict.fromkeys(EFFECTS, 0.0)
    )
    table["new"] = after.where(both["status_a"].isna(), 0)
    table["dropped"] = 0 - before.where(both["status_b"].isna(), 0)
    table["time"] = 0 - before.where(both["status_b"] == "expired", 0)
    priced = (both["status_a"] == "priced") & (both["status_b"] == "priced")
    for name, effect in _revalue(a, b, both[priced], markets).items():
        table.loc[priced, name] = effect
    table["residual"] = table["change"] - table[list(EFFECTS)].sum(axis=1)
    table.loc[failed, list(EFFECTS)] = np.nan
    return table


def comparisons(
    first: RunFolder, second: RunFolder, device: str = "auto"
) -> Iterator[pd.DataFrame]:
    """The rows of `compare`, a chunk at a time."""
    for folder in (first, second):
        folder.manifest()
    currencies = [folder.read_json("summary.json")["currency"] for folder in (first, second)]
    if None not in currencies and currencies[0] != currencies[1]:
        raise InputError(
            f"The runs report in {currencies[0]} and {currencies[1]}; give "
            "both the same --currency."
        )
    for folder in (first, second):
        folder.check_plan()
    markets = _Markets.of(first, second, device)
    for a, b in matched_pieces((first, second), _columns):
        yield _compared(_Side(first, a), _Side(second, b), markets)


def compare(first: RunFolder, second: RunFolder, device: str = "auto") -> pd.DataFrame:
    """A row for each trade id. A trade that failed in either run has no change and no effects."""
    table = pd.concat(comparisons(first, second, device))
    return table.sort_values("trade_id", kind="stable", ignore_index=True)
