"""Gives each trade its market: the row's own values first, then the market folder's."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from riskengine.columns import SAME_DATE, Array, Columns, Ragged, groups_of
from riskengine.errors import suggestion
from riskengine.inputs.cells import distinct
from riskengine.inputs.names import lookalikes, matched
from riskengine.inputs.rows import (
    POSITIVE,
    RATE,
    SPREAD,
    VOLATILITY,
    Rows,
)
from riskengine.market.curves import Curve
from riskengine.market.factors import Kind, RiskFactor
from riskengine.market.pools import PoolBuilder
from riskengine.market.repair import NOTABLE_REPAIR, Repair, smallest_repair
from riskengine.market.snapshot import MarketSnapshot, Underlying
from riskengine.market.underliers import Curves, Slices, Underliers
from riskengine.models import MODELS
from riskengine.models.base import Model
from riskengine.notices import some, warn, withholding
from riskengine.products.terms import read_switch
from riskengine.scripts.library import Script

COLUMNS = ("spot", "vol", "rate", "dividend_yield", "dividends", "credit_spread", "market_price")


@dataclass
class MarketResolver:
    """Its methods take `listings`, each trade's place in the market's underlyings or else -1."""

    market: MarketSnapshot
    currencies: list[str]
    realised_vols: Mapping[str, float] | None = None
    builder: PoolBuilder = field(default_factory=PoolBuilder)
    labels: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))  # of underlyings
    reporting_currency: str = ""
    correlations: Mapping[frozenset[str], float] = field(default_factory=dict)
    scripts: Mapping[str, Script] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.entries = [*self.market.underlyings.values(), Underlying()]
        self._names = [*self.market.underlyings, ""]
        self._carries: dict[int, Curve | None] = {}
        self.off_their_surfaces: dict[str, None] = {}
        self._repairs: dict[int, Repair] = {}

    def for_a_chunk(self) -> "MarketResolver":
        own = copy.copy(self)
        own.off_their_surfaces = {}
        return own

    def pool_ahead(self, listings: Array) -> None:
        """Places all that these may read, so that chunks in other processes agree on the places."""
        curves = [self.market.curve_for(currency) for currency in self.currencies]
        for listing in listings.tolist():
            entry = self.entries[listing]
            curves += [
                self._carry_of(listing),
                entry.credit,
                self.market.curves.get(entry.currency or ""),
            ]
            if entry.surface:
                with withholding():  # until a trade reads it
                    self.builder.start_of(entry.surface)
                    self.builder.start_of(self._repair_of(listing).surface)
        for curve in curves:
            if curve and len(curve.times) > 1:
                self.builder.start_of(curve)
        self.builder.is_closed = True

    def warn_of_names(self, held: list[str]) -> None:
        """Of what the market seems to say about these underlyings, but does not."""
        listed, holds = self.market.underlyings, set(held)
        if alike := lookalikes(held, listed):
            warn(
                f"The portfolio has {some(alike)}; these do not match, so the market's are unused."
            )
        # A market may well cover more than the book, but then it has those names' spots.
        strays = [n for n, entry in listed.items() if np.isnan(entry.spot) and n not in holds]
        if all(np.isnan(entry.spot) for entry in self.entries):
            strays = [name for name in strays[:100] if suggestion(name, held[:1000], 0.8)]
        if strays:
            warn(f"The market's tables name {some(strays)}, which no trade and no spot has.")

    def spot(self, rows: Rows, listings: Array) -> Array:
        listed = np.array([entry.spot for entry in self.entries])[listings]
        spot = rows.number("spot", POSITIVE, listed)
        if (unknown := np.isnan(spot)).any():
            names, codes = distinct(rows.column("underlying"))
            lists = np.isin(codes, [n for n, name in enumerate(names) if ";" in name])
            remedy = "only a basket, an autocallable or a script may list several"
            rows.reject(unknown & lists, "underlying", remedy)
        _missing(rows, unknown, "spot", "spots")
        return spot

    def underliers(
        self,
        rows: Rows,
        given: Underliers,
        needs: frozenset[Kind],
        model: Model,
        listings: Array,
        currencies: Array,
        without_yield: Array | bool = False,
        marked: Array | bool = False,
    ) -> Underliers:
        """Adds what the product needs to the spots, expiries and strikes that are `given`. A
        trade that is `marked` may do without a volatility."""
        found, years = given, given.years
        if Kind.RATE in needs:
            rate, level_rate = self._rates(rows, currencies, last := given.horizon)
            carry, level_carry = self._carry(rows, listings, last, without_yield)
            flat = level_rate & level_carry
            paid = self._dividends(rows, listings, last)
            found = replace(found, rate=rate, carry=carry, dividends=paid, flat=flat)
            if given.on_future.any():  # which has paid them all in advance
                ahead = paid.keep(paid.each(given.delivery > 0))
                own = paid.keep(paid.each(~given.on_future))
                found = replace(found, dividends=own, dividends_to_delivery=ahead)
        if Kind.VOL in needs:
            found = replace(found, parameters=_parameters(rows, model))
            if model.reads_vol:
                found = self._with_vols(rows, found, listings, marked)
            else:
                found = replace(found, typical_vol=model.typical_vol(found.parameters))
        if Kind.CREDIT in needs:
            found = replace(found, spread=self._spreads(rows, listings, years))
        return found

    def _fx_covariance(self, rows: Rows, name: str, home: str, paid: str) -> float:
        """A stock's correlation with the price of its currency in the one that is paid, times that
        price's volatility. Each currency is quoted in the reporting one."""
        total, everyone = 0.0, np.ones(len(rows), bool)
        for currency, sign in ((home, 1), (paid, -1)):
            if currency != self.reporting_currency:
                factor = str(RiskFactor(Kind.FX, currency))
                vol = self.market.fx_vols.get(currency, np.nan)
                correlation = self.correlations.get(frozenset((name, factor)), np.nan)
                lacks = "it is a quanto, and the market's"
                rows.reject(
                    everyone & np.isnan(vol),
                    "underlying",
                    f"{lacks} fx table has no vol of {currency}",
                )
                remedy = (
                    f"{lacks} correlations lack {name} and {factor}; add them, or give --history"
                )
                rows.reject(everyone & np.isnan(correlation), "underlying", remedy)
                total += sign * correlation * vol
        return total

    def as_quantos(
        self,
        rows: Rows,
        market: Underliers,
        model: Model,
        listings: Array,
        currencies: Array,
        is_leg: bool,
    ) -> Underliers:
        """For those that are paid in another currency than their stock's. A leg takes the row's own
        rate, if there is one, as that of its currency too."""
        wanted = np.ones(len(rows), bool) if is_leg else read_switch(rows, "quanto")
        quanto, covariance = np.zeros(len(rows), bool), np.zeros(len(rows))
        for pair, places in groups_of(
            np.where(wanted, (1 + listings) * len(self.currencies) + currencies, -1)
        ):
            if pair < 0:
                continue
            listing, paid, users = (
                listings[places[0]],
                self.currencies[currencies[places[0]]],
                rows.subset(places),
            )
            home, everyone = self.entries[listing].currency, np.ones(len(places), bool)
            if not is_leg and not home:
                users.reject(
                    everyone, "quanto", "the market's spots table must give its stock's currency"
                )
            elif home and home != paid:
                users.reject(
                    everyone & (not paid), "currency", "its stocks are in several, so it needs one"
                )
                remedy = f"a quanto needs an implied volatility, which {model.key} does without"
                users.reject(everyone & (not model.reads_vol), "model", remedy)
                covariance[places] = self._fx_covariance(users, self._names[listing], home, paid)
                quanto[places] = True
        if not quanto.any():
            return market
        rows.reject(quanto & market.on_future, "quanto", "an option on a future cannot be one")
        own = np.where(quanto, rows.number("rate", RATE, np.nan) if is_leg else np.nan, 0)
        curves = [self.market.curves.get(entry.currency or "") for entry in self.entries]
        home_rate, _ = self._curves(own, curves, listings, np.maximum(market.years, SAME_DATE))
        remedy = "it is a quanto, and the market's curves table lacks its stock's currency"
        rows.reject(np.isnan(home_rate.flat), "underlying", remedy)
        flat = market.flat & ~quanto
        return replace(
            market, quanto=quanto, home_rate=home_rate, fx_covariance=covariance, flat=flat
        )

    def _spreads(self, rows: Rows, listings: Array, years: Array) -> Curves:
        own = rows.number("credit_spread", SPREAD, np.nan)
        unquoted = np.array([entry.credit is None for entry in self.entries])[listings]
        remark = "the market's credit table has none of its issuer, so it is taken as 0"
        rows.warn_of(np.isnan(own) & unquoted, "credit_spread", remark)
        curves = [entry.credit or Curve.flat(0) for entry in self.entries]
        return self._curves(own, curves, listings, years)[0]

    def _curves(
        self, own: Array, curves: Sequence[Curve | None], which: Array, years: Array
    ) -> tuple[Curves, Array]:
        """And whose is the same throughout its life."""
        flat, start, count = own.copy(), np.zeros(len(own), np.int32), np.zeros(len(own), np.int32)
        blank, level = np.flatnonzero(np.isnan(own)), np.ones(len(own), bool)
        for choice, places in groups_of(which[blank]):
            if (curve := curves[choice]) is not None:
                users = blank[places]
                flat[users], level[users] = curve.rates[0], years[users] <= curve.flat_until
                if len(curve.times) > 1:
                    start[users], count[users] = self.builder.start_of(curve), len(curve.times)
                    bent = users[~level[users]]
                    flat[bent] = curve.integral(years[bent]) / years[bent]
        return Curves(flat, Slices(start, count)), level

    def _rates(self, rows: Rows, currencies: Array, years: Array) -> tuple[Curves, Array]:
        curves = [self.market.curve_for(currency) for currency in self.currencies]
        own = rows.number("rate", RATE, np.where(years > 0, np.nan, 0))
        found, level = self._curves(own, curves, currencies, years)
        for number, currency in enumerate(self.currencies):
            where = np.isnan(found.flat) & (currencies == number)
            lack = (
                f"the market's curves table has no {currency}" if currency else "no curve applies"
            )
            rows.reject(where, "rate", f"{lack}; give a rate in the row, or a curve in --market")
        return found, level

    def _carry_of(self, listing: int) -> Curve | None:
        if listing not in self._carries:
            self._carries[listing] = self.market.carry(self.entries[listing], self._only_currency)
        return self._carries[listing]

    def _carry(
        self, rows: Rows, listings: Array, years: Array, without_yield: Array | bool
    ) -> tuple[Curves, Array]:
        borrow = np.array([entry.borrow for entry in self.entries])[listings]
        own = rows.number("dividend_yield", RATE, np.where(years > 0, np.nan, 0))
        own = np.where(without_yield, 0, own) + borrow
        for listing in np.unique(listings[np.isnan(own)]).tolist():
            self._carry_of(listing)
        curves = [self._carries.get(n) for n in (*range(len(self.entries) - 1), -1)]
        found, level = self._curves(own, curves, listings, years)
        remedy = (
            "its forwards imply a yield only with its spot and its currency's curve in --market"
        )
        rows.reject(np.isnan(found.flat), "underlying", remedy)
        return found, level

    @property
    def _only_currency(self) -> str | None:
        return self.currencies[0] if len(self.currencies) == 1 else None

    def _dividends(self, rows: Rows, listings: Array, years: Array) -> Ragged:
        times, amounts = (np.concatenate([e.dividends[i] for e in self.entries]) for i in (0, 1))
        listed = Ragged(
            np.array([len(e.dividends[0]) for e in self.entries], np.int32), times, amounts
        )
        cash = listed[listings].replaced(rows.given("dividends"), rows.schedule("dividends"))
        expiry = cash.each(years)
        due = (cash.times > SAME_DATE) & (cash.times < expiry + SAME_DATE) & (cash.values > 0)
        return Ragged(cash.counts, np.minimum(cash.times, expiry), cash.values).keep(due)

    def _with_vols(
        self, rows: Rows, trade: Underliers, listings: Array, marked: Array | bool
    ) -> Underliers:
        vol = rows.number("vol", VOLATILITY, np.where(trade.years > 0, np.nan, 0))
        start, count = np.zeros(len(rows), np.int32), np.zeros(len(rows), np.int32)
        flat, blank = np.ones(len(rows), bool), np.flatnonzero(np.isnan(vol) & rows.good)
        unevenness, skewed = np.ones(len(rows)), np.zeros(len(rows), bool)
        if self.realised_vols is not None:
            names, codes = rows.subset(blank).labels("underlying")
            names = matched(names, self.market.underlyings)
            vol[blank] = np.array([*(self.realised_vols[name] for name in names), np.nan])[codes]
            blank = blank[:0]
        strikes = np.where(trade.smile_strike > 0, trade.smile_strike, trade.spot)
        for listing, places in groups_of(listings[blank]):
            users, surface = blank[places], self.entries[listing].surface
            if surface is None:
                continue
            quoted = surface.quotes.strikes
            if len(quoted) > 1:  # even if they are equal, since scenarios move them one by one
                start[users], count[users] = self.builder.start_of(surface), len(surface.smiles)
            if (constant := surface.constant) is not None:
                vol[users] = constant
                continue
            read = surface.read(strikes[users], trade.years[users])
            vol[users], flat[users], unevenness[users] = read
            skewed[users] = surface.skewed
            low, high, spots = quoted.min(), quoted.max(), trade.spot[users]
            if low < high and ((spots > 2 * high) | (spots < low / 2)).any():
                self.off_their_surfaces[self._names[listing]] = None
            self._repair_of(listing)
        lacking = np.isnan(vol) & np.logical_not(marked)
        if self.realised_vols is None:
            _missing(rows, lacking, "vol", "vols")
        rows.reject(lacking, "vol", "--history has fewer than 61 closes of this underlying")
        found = replace(trade, vol=vol, typical_vol=vol, smiles=Slices(start, count))
        return replace(found, flat=trade.flat & flat, unevenness=unevenness, skewed=skewed)

    def without_arbitrage(self, market: Underliers, listings: Array) -> tuple[Underliers, Array]:
        """The same on repaired surfaces, and for each trade the fault if it is beyond repair."""
        start, faults = np.array(market.smiles.start), np.full(len(market), "", object)
        readers = np.flatnonzero(market.smiles.count)
        for listing, places in groups_of(listings[readers]):
            users, repair = readers[places], self._repair_of(listing)
            start[users] = self.builder.start_of(repair.surface)
            faults[users[market.years[users] > repair.horizon]] = repair.fault
        return replace(market, smiles=replace(market.smiles, start=start)), faults

    def _repair_of(self, listing: int) -> Repair:
        if listing not in self._repairs:
            entry = self.entries[listing]
            assert entry.surface is not None
            forwards = self.market.forwards(entry, self._only_currency)
            self._repairs[listing] = smallest_repair(entry.surface, forwards)
        repair = self._repairs[listing]
        if (size := repair.sizes.max()) > NOTABLE_REPAIR:
            outcome = f"The smallest repair moves a quote by {100 * size:.2f} volatility points"
            if np.isfinite(repair.horizon):
                outcome = f"It is beyond repair after {repair.horizon:.4g} years"
            warn(f"The surface of {self._names[listing]} has {repair.fault}. {outcome}.")
        return repair


def _parameters(rows: Rows, model: Model) -> Columns:
    for other in MODELS.values():
        for name in other.columns.values() if other is not model else ():
            remark = f"it is not used, since the model is not {other.key}"
            rows.warn_of(rows.given(name), name, remark)
    return {
        name: rows.number(model.columns[name], limits) for name, limits in model.parameters.items()
    }


def _missing(rows: Rows, where: Array, name: str, table: str) -> None:
    where = where & rows.good
    if where.any():
        remedy = f"give it in the row, or in the {table} table of --market"
        owners = rows.subset(where).column("underlying").to_pylist()
        lacks = (f"the market has none for {owner}; " if owner else "" for owner in owners)
        rows.fail(where, [f"{name} is blank: {lack}{remedy}" for lack in lacks])
