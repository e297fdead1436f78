"""Scenarios as series of moves, which become shocks a few underlyings at a time."""

from dataclasses import dataclass, field

import numpy as np

from riskengine.columns import Array
from riskengine.errors import InputError
from riskengine.market.records import SHOCK

MISSING = -1
MAX_CELLS = 100_000_000


def check_scenarios(count: int, what: str, scenarios: int) -> None:
    if count * scenarios > MAX_CELLS:
        raise InputError(
            f"{count:,} {what} times {scenarios:,} scenarios is past the limit of {MAX_CELLS:,}; "
            "split the scenarios or the portfolio between runs."
        )


@dataclass(frozen=True)
class ScenarioSet:
    """`series` has a column for each scenario, and its row 0 is zero.

    The two maps give, for a field of a shock, each underlying's or currency's row of `series`.
    Currencies may also have "fx", the relative move of their value in the reporting currency.
    """

    kind: str
    names: Array
    series: Array
    by_underlying: dict[str, Array]
    by_currency: dict[str, Array] = field(default_factory=dict)

    def moves(self, name: str, underlyings: Array, currencies: Array) -> Array:
        rows = np.zeros(len(underlyings), int)
        if name in self.by_underlying:
            rows = np.maximum(0, self.by_underlying[name][underlyings])
        elif name in self.by_currency:
            rows = self.by_currency[name][currencies]
        return np.asarray(self.series[rows])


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
        return {name for one in self.sets for name in (*one.by_underlying, *one.by_currency)}

    def moves(self, name: str, underlyings: Array, currencies: Array) -> Array:
        return np.hstack([one.moves(name, underlyings, currencies) for one in self.sets])

    def shocks(
        self, underlyings: Array, currencies: Array, chosen: Array | slice
    ) -> tuple[Array, Array, Array]:
        """A table of shocks whose column 0 is the base market, its FX moves, and each trade's
        row."""
        pairs, rows = np.unique(
            underlyings.astype(np.int64) << 20 | currencies, return_inverse=True
        )
        distinct = pairs >> 20, pairs & (1 << 20) - 1
        fx = np.ascontiguousarray(self.moves("fx", *distinct)[:, chosen])
        table = np.zeros((len(pairs), 1 + fx.shape[1]), SHOCK.dtype)
        for name in self.factors - {"fx"}:
            table[name][:, 1:] = self.moves(name, *distinct)[:, chosen]
        return table, fx, rows
