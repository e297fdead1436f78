"""Gives each trade its market: the row's own values first, then the market folder's."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from riskengine.columns import SAME_DATE, Array, Columns, Ragged, groups_of
from riskengine.errors import suggestion
from riskengine.inputs.names import lookalikes
from riskengine.inputs.rows import (
    NOT_NEGATIVE,
    POSITIVE,
    RATE,
    SPREAD,
    VOLATILITY,
    Range,
    Rows,
)
from riskengine.market.curves import Curve
from riskengine.market.data import MarketData, PoolBuilder, Underlying
from riskengine.notices import some, warn

_VARIANCE = Range(0, 25, "it must be a variance from 0 to 25, such as 0.04")
_PERSISTENCE = Range(0, 1, "it must be from 0 to 1")
MODEL_PARAMETERS = {
    "heston": {
        "v0": _VARIANCE,
        "kappa": Range(0, 100, "it must be from 0 to 100"),
        "theta": _VARIANCE,
        "xi": Range(0, 10, "it must be from 0 to 10"),
        "rho": Range(-1, 1, "it must be from -1 to 1"),
    },
    "garch": {"omega": _PERSISTENCE, "alpha": _PERSISTENCE, "beta": _PERSISTENCE},
}
COLUMNS = (
    *("spot", "vol", "rate", "dividend_yield", "dividends", "credit_spread", "market_price"),
    *(f"{model}_{name}" for model, names in MODEL_PARAMETERS.items() for name in names),
)


@dataclass
class MarketResolver:
    """Its methods take `listings`, each trade's place in the market's underlyings or else -1."""

    market: MarketData
    currencies: list[str]
    realised_vol: Callable[[str], float] | None = None
    builder: PoolBuilder = field(default_factory=PoolBuilder)

    def __post_init__(self) -> None:
        self.entries = [*self.market.underlyings.values(), Underlying()]
        self._names = [*self.market.underlyings, ""]
        self._carries: dict[int, Curve | None] = {}
        self.off_their_surfaces: dict[str, None] = {}
        self._arbitrage: dict[int, list[tuple[float, str]]] = {}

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
        if far := list(self.off_their_surfaces):
            warn(
                f"The spot of {some(far)} is far outside the strikes of its surface, which must "
                "be prices, and not moneyness or deltas."
            )

    def spot(self, rows: Rows, listings: Array) -> Array:
        listed = np.array([entry.spot for entry in self.entries])[listings]
        spot = rows.number("spot", POSITIVE, listed)
        _missing(rows, np.isnan(spot), "spot", "spots")
        return spot

    def dynamics(self, rows: Rows, model: str, trade: Columns) -> Columns:
        """Everything but the spot. `trade` holds listing, currency, spot, years and
        smile_strike."""
        years = trade["years"]
        live = years > 0
        columns = self._rates(rows, trade, live) | self._carry(rows, trade, live)
        columns["dividends"] = self._dividends(rows, trade["listing"], years)
        if rows.given("market_price").any():
            columns["market_price"] = rows.number("market_price", NOT_NEGATIVE, np.nan)
        for name, allowed in MODEL_PARAMETERS.get(model, {}).items():
            columns[f"{model}.{name}"] = rows.number(f"{model}_{name}", allowed)
        for other, parameters in MODEL_PARAMETERS.items():
            for name in (f"{other}_{name}" for name in parameters if other != model):
                rows.warn_of(
                    rows.given(name), name, f"it is not used, since the model is not {other}"
                )
        flat = (columns["rate.knots.count"] == 0) & (columns["carry.knots.count"] == 0)
        if model == "heston":
            typical = np.sqrt((columns["heston.v0"] + columns["heston.theta"]) / 2)
            return columns | {"typical_vol": typical, "flat": flat}
        columns |= self._volatility(rows, model, trade, live)
        if model == "local_vol":
            remedy = "local_vol cannot take cash dividends; give forwards or a dividend_yield"
            rows.reject(columns["dividends"].counts > 0, "model", remedy)
            columns["smile_times"] = self._smile_times(trade, columns["smiles.count"] > 0)
        return columns | {"flat": flat & columns["flat"]}

    def spread(self, rows: Rows, trade: Columns) -> Columns:
        own = rows.number("credit_spread", SPREAD, np.nan)
        unquoted = np.array([entry.credit is None for entry in self.entries])[trade["listing"]]
        remark = "the market's credit table has none of its issuer, so it is taken as 0"
        rows.warn_of(np.isnan(own) & unquoted, "credit_spread", remark)
        curves = [entry.credit or Curve.flat(0) for entry in self.entries]
        return self._curve("spread", own, curves, trade["listing"], trade["years"])

    def _curve(
        self,
        name: str,
        own: Array,
        curves: list[Curve | None] | list[Curve],
        which: Array,
        years: Array,
    ) -> Columns:
        """A curve that is flat for a trade's whole life is stored as its one rate."""
        flat, start, count = own.copy(), np.zeros(len(own), np.int32), np.zeros(len(own), np.int32)
        blank = np.flatnonzero(np.isnan(own))
        for choice, places in groups_of(which[blank]):
            if (curve := curves[choice]) is not None:
                users = blank[places]
                flat[users] = curve.rates[0]
                if len(users := users[years[users] > curve.flat_until]):
                    start[users], count[users] = self.builder.start_of(curve), len(curve.times)
        return {f"{name}.flat": flat, f"{name}.knots.start": start, f"{name}.knots.count": count}

    def _rates(self, rows: Rows, trade: Columns, live: Array) -> Columns:
        curves = [self.market.curve_for(currency) for currency in self.currencies]
        own = rows.number("rate", RATE, np.where(live, np.nan, 0))
        columns = self._curve("rate", own, curves, trade["currency"], trade["years"])
        for number, currency in enumerate(self.currencies):
            where = np.isnan(columns["rate.flat"]) & (trade["currency"] == number)
            lack = (
                f"the market's curves table has no {currency}" if currency else "no curve applies"
            )
            rows.reject(where, "rate", f"{lack}; give a rate in the row, or a curve in --market")
        return columns

    def _carry(self, rows: Rows, trade: Columns, live: Array) -> Columns:
        listings = trade["listing"]
        borrow = np.array([entry.borrow for entry in self.entries])[listings]
        own = rows.number("dividend_yield", RATE, np.where(live, np.nan, 0)) + borrow
        for listing in np.unique(listings[np.isnan(own)]).tolist():
            if listing not in self._carries:
                self._carries[listing] = self.market.carry(
                    self.entries[listing], self._only_currency
                )
        curves = [self._carries.get(n) for n in (*range(len(self.entries) - 1), -1)]
        columns = self._curve("carry", own, curves, listings, trade["years"])
        remedy = (
            "its forwards imply a yield only with its spot and its currency's curve in --market"
        )
        rows.reject(np.isnan(columns["carry.flat"]), "underlying", remedy)
        return columns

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

    def _volatility(self, rows: Rows, model: str, trade: Columns, live: Array) -> Columns:
        vol = rows.number("vol", VOLATILITY, np.where(live, np.nan, 0))
        start, count = np.zeros(len(rows), np.int32), np.zeros(len(rows), np.int32)
        flat, blank = np.ones(len(rows), bool), np.flatnonzero(np.isnan(vol) & rows.good)
        unevenness = np.ones(len(rows))
        if self.realised_vol is not None:
            names, codes = rows.subset(blank).labels("underlying")
            vol[blank] = np.array([*map(self.realised_vol, names), np.nan])[codes]
            blank = blank[:0]
        strikes = np.where(trade["smile_strike"] > 0, trade["smile_strike"], trade["spot"])
        for listing, places in groups_of(trade["listing"][blank]):
            users, surface = blank[places], self.entries[listing].surface
            if surface is None:
                continue
            if (constant := surface.constant) is not None:
                vol[users] = constant
                continue
            vol[users], flat[users] = surface.read(strikes[users], trade["years"][users])
            unevenness[users] = surface.unevenness(strikes[users], trade["years"][users])
            start[users], count[users] = self.builder.start_of(surface), len(surface.smiles)
            quoted = np.concatenate([smile.strikes for smile in surface.smiles])
            low, high, spots = quoted.min(), quoted.max(), trade["spot"][users]
            if low < high and ((spots > 2 * high) | (spots < low / 2)).any():
                self.off_their_surfaces[self._names[listing]] = None
            for since, fault in self._arbitrage_of(listing):
                if model == "local_vol":
                    remedy = f"its surface has {fault}, so it has no local volatility"
                    rows.subset(users).reject(trade["years"][users] > since, "underlying", remedy)
        lacking = np.isnan(vol) & ~rows.given("market_price")
        if self.realised_vol is None:
            _missing(rows, lacking, "vol", "vols")
        rows.reject(lacking, "vol", "--history has fewer than 61 closes of this underlying")
        return {
            "vol": vol,
            "typical_vol": vol,
            "smiles.start": start,
            "smiles.count": count,
            "flat": flat,
            "unevenness": unevenness,
        }

    def _smile_times(self, trade: Columns, reads_surface: Array) -> Ragged:
        """The surface's expiries within each trade's life, at which local volatility jumps."""
        lists = [[s.time for s in e.surface.smiles] if e.surface else [] for e in self.entries]
        times = np.array([time for own in lists for time in own], float)
        listed = Ragged(np.array([len(own) for own in lists], np.int32), times, 0 * times)
        own = listed[trade["listing"]]
        return own.keep(
            own.each(reads_surface) & (own.times < own.each(trade["years"]) - SAME_DATE)
        )

    def _arbitrage_of(self, listing: int) -> list[tuple[float, str]]:
        if listing not in self._arbitrage:
            found = self.market.arbitrage(self.entries[listing], self._only_currency)
            self._arbitrage[listing] = found
            if found:
                more = f", and {len(found) - 1} more" if len(found) > 1 else ""
                warn(f"The surface of {self._names[listing]} has {found[0][1]}{more}.")
        return self._arbitrage[listing]


def _missing(rows: Rows, where: Array, name: str, table: str) -> None:
    where = where & rows.good
    if where.any():
        remedy = f"give it in the row, or in the {table} table of --market"
        owners = rows.subset(where).column("underlying").to_pylist()
        lacks = (f"the market has none for {owner}; " if owner else "" for owner in owners)
        rows.fail(where, [f"{name} is blank: {lack}{remedy}" for lack in lacks])
