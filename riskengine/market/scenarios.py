"""Scenarios as series of moves, which become shocks a few underlyings at a time."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from riskengine.columns import Array, Columns, Ragged, groups_of, starts_of
from riskengine.errors import InputError
from riskengine.market.records import BY_TENOR, POINT, SHOCK, points

MISSING = -1
MAX_CELLS = 100_000_000
BY_TENOR_SUFFIX = "_by_tenor"
_CURRENCY_BITS = 20


def check_scenarios(count: int, what: str, scenarios: int) -> None:
    if count * scenarios > MAX_CELLS:
        raise InputError(
            f"{count:,} {what} times {scenarios:,} scenarios is past the limit of {MAX_CELLS:,}; "
            "split the scenarios or the portfolio between runs."
        )


def holding_of(underlyings: Array, currencies: Array) -> Array:
    """One number for an underlying that is held in a currency."""
    return np.asarray(underlyings.astype(np.int64) << _CURRENCY_BITS | currencies)


def owners_of(holdings: Array) -> tuple[Array, Array]:
    return holdings >> _CURRENCY_BITS, holdings & (1 << _CURRENCY_BITS) - 1


@dataclass(frozen=True)
class ScenarioSet:
    """`series` has a column for each scenario, and its row 0 is zero.

    The maps give, for a field of a shock, each underlying's, currency's or holding's row of
    `series`. There may also be "fx", the relative move of a currency's value in the reporting one.
    A name that ends in `BY_TENOR_SUFFIX` has a Ragged of tenors and their rows.
    """

    kind: str
    names: Array
    series: Array
    by_underlying: Columns
    by_currency: Columns = field(default_factory=dict)
    by_holding: Columns = field(default_factory=dict)
    holdings: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # in order
    vol_decay: float = 0.0  # of `vol_ratio` with expiry

    @property
    def factors(self) -> set[str]:
        return {*self.by_underlying, *self.by_currency, *self.by_holding}

    def _rows(self, name: str, underlyings: Array, currencies: Array) -> Array | Ragged | None:
        if name in self.by_holding:
            places = np.searchsorted(self.holdings, holding_of(underlyings, currencies))
            return self.by_holding[name][np.minimum(places, len(self.holdings) - 1)]  # type: ignore[no-any-return]
        if name in self.by_currency:
            return self.by_currency[name][currencies]  # type: ignore[no-any-return]
        return self.by_underlying[name][underlyings] if name in self.by_underlying else None

    def moves(self, name: str, underlyings: Array, currencies: Array) -> Array:
        """That are the same at every tenor."""
        rows = self._rows(name, underlyings, currencies)
        own = np.maximum(0, rows) if isinstance(rows, np.ndarray) else 0 * underlyings
        return np.asarray(self.series[own])

    def tenors(self, name: str, underlyings: Array, currencies: Array) -> Ragged:
        rows = self._rows(name + BY_TENOR_SUFFIX, underlyings, currencies)
        return rows if isinstance(rows, Ragged) else Ragged.empty(len(underlyings))

    def moves_at(self, name: str, years: float, underlyings: Array, currencies: Array) -> Array:
        """The whole move of a quote with this expiry."""
        moves = self.moves(name, underlyings, currencies)
        if name == "vol_ratio" and self.vol_decay and years > 1 / 12:
            moves = (1 + moves) ** ((12 * years) ** -self.vol_decay) - 1
        tenors = self.tenors(name, underlyings, currencies)
        if len(owners := np.flatnonzero(tenors.counts)):
            first, last = starts_of(tenors.counts)[owners], np.cumsum(tenors.counts)[owners] - 1
            after = first + tenors.total(tenors.times < years).astype(int)[owners]
            left, right = np.maximum(after - 1, first), np.minimum(after, last)
            gap = tenors.times[right] - tenors.times[left]
            share = ((years - tenors.times[left]) / np.where(gap > 0, gap, np.inf))[:, None]
            low, high = (self.series[tenors.values[side].astype(int)] for side in (left, right))
            moves[owners] += low + share * (high - low)
        return moves


@dataclass(frozen=True)
class Shocks:
    table: Array  # by holding and scenario; column 0 is the base market
    tenors: Array  # the points that the table's moves by tenor index
    fx: Array  # by holding and scenario
    rows: Array  # each trade's holding
    leg_rows: Array | None  # and its legs'
    factors: set[str]  # the table's other fields are zero

    def moves(self, name: str) -> Array | None:
        """By holding and scenario, unless there are none. The table is slow to read by field."""
        own = np.ascontiguousarray(self.table[name]) if name in self.factors else None
        return own if own is not None and own.any() else None


@dataclass(frozen=True)
class Scenarios:
    """Every scenario of a run, side by side."""

    sets: tuple[ScenarioSet, ...] = ()

    def __len__(self) -> int:
        return sum(len(one.names) for one in self.sets)

    @property
    def names(self) -> Array:
        return np.concatenate([one.names for one in self.sets])

    @property
    def kinds(self) -> Array:
        return np.concatenate([np.full(len(one.names), one.kind) for one in self.sets])

    @property
    def factors(self) -> set[str]:
        return {name.removesuffix(BY_TENOR_SUFFIX) for one in self.sets for name in one.factors}

    @property
    def all_tenors(self) -> Array:
        maps = (
            m for one in self.sets for m in (one.by_underlying, one.by_currency, one.by_holding)
        )
        listed = (rows.times for own in maps for rows in own.values() if isinstance(rows, Ragged))
        return np.unique(np.concatenate([np.empty(0), *listed]))

    @property
    def move_vols_by_tenor(self) -> bool:
        by_tenor = {name + BY_TENOR_SUFFIX for name in ("vol", "vol_ratio")}
        return any(one.vol_decay or one.factors & by_tenor for one in self.sets)

    def by_kind(self) -> dict[str, Self]:
        """The sets of a kind are neighbours, so these keep the order of the scenarios."""
        return {
            kind: replace(self, sets=tuple(one for one in self.sets if one.kind == kind))
            for kind in dict.fromkeys(one.kind for one in self.sets)
        }

    def moves_at(self, name: str, years: float, underlyings: Array, currencies: Array) -> Array:
        return np.hstack([one.moves_at(name, years, underlyings, currencies) for one in self.sets])

    def bend(self, names: set[str], underlyings: Array, currencies: Array) -> Array:
        """Whose moves of these names differ by tenor, in any scenario."""
        bent = np.zeros(len(underlyings), bool)
        for one, name in ((one, name) for one in self.sets for name in names):
            bent |= one.tenors(name, underlyings, currencies).counts > 0
            if name == "vol_ratio" and one.vol_decay:
                bent |= one.by_underlying[name][underlyings] > 0
        return bent

    def shocks(
        self,
        underlyings: Array,
        currencies: Array,
        chosen: Array | slice,
        legs: Array | None = None,
    ) -> Shocks:
        """`legs` has more underlyings for each trade."""
        held = holding_of(
            np.column_stack([underlyings, *([] if legs is None else [legs])]), currencies[:, None]
        )
        holdings, rows = np.unique(held.ravel(), return_inverse=True)
        rows = rows.reshape(held.shape)
        owners, wanted = owners_of(holdings), np.arange(len(self))[chosen]
        table = np.zeros((len(holdings), 1 + len(wanted)), SHOCK.dtype)
        fx, pool, start = np.zeros((len(holdings), len(wanted))), [np.zeros(1, POINT.dtype)], 0
        for one in self.sets:
            first, end = np.searchsorted(wanted, [start, start + len(one.names)])
            own, columns = table[:, 1 + first : 1 + end], wanted[first:end] - start
            start += len(one.names)
            for name in one.factors & {*SHOCK.fields, "fx"}:
                target = fx[:, first:end] if name == "fx" else own[name]
                target[...] = one.moves(name, *owners)[:, columns]
            if one.vol_decay:
                own["vol_decay"] = one.vol_decay * (own["vol_ratio"] != 0)
            for name in BY_TENOR.fields:
                _add_tenors(
                    one.series, columns, one.tenors(name, *owners), own["by_tenor"][name], pool
                )
        leg_rows = rows[:, 1:] if held.shape[1] > 1 else None
        return Shocks(table, np.concatenate(pool), fx, rows[:, 0], leg_rows, self.factors)


def _add_tenors(
    series: Array, columns: Array, tenors: Ragged, slices: Array, pool: list[Array]
) -> None:
    """Lays out each holding's term structure in each scenario, and points its slice there."""
    for count, owners in groups_of(tenors.counts):
        if count:
            own = tenors[owners]
            rows = own.values.astype(int).reshape(-1, 1, count)
            moves = series[rows, columns[:, None]]  # by holding, scenario and tenor
            times = np.broadcast_to(own.times.reshape(-1, 1, count), moves.shape)
            places = np.arange(0, moves.size, count).reshape(moves.shape[:2])
            slices["start"][owners] = sum(map(len, pool)) + places
            slices["count"][owners] = count * moves.any(axis=2)
            pool.append(points(times.ravel(), moves.ravel()))
