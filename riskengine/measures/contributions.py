"""What needs the whole run's tail: each trade's share of it, and a last check of interpolation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskengine.columns import Array, Columns
from riskengine.measures.base import Figures, Measure, Scope
from riskengine.measures.repricing import Repriced, parts_read, repriced
from riskengine.measures.risk import CONTRIBUTIONS, column_of
from riskengine.pricers import PRICERS, prices_of
from riskengine.pricers.engine import Engine
from riskengine.pricers.request import Request
from riskengine.products.base import Column
from riskengine.products.trades import Trades

WORST_GAP = "worst_scenario_gap"


def tail_columns(kinds: Sequence[str], interpolates: bool = True) -> list[Column]:
    names = [CONTRIBUTIONS[kind] for kind in kinds]
    names += [column_of(kind, WORST_GAP) for kind in kinds if interpolates]
    return [
        Column(name, additive=True, zero_when_expired=True, may_be_blank=True) for name in names
    ]


@dataclass(frozen=True)
class Tail:
    """Of the total, in one kind of scenario."""

    weights: Array  # of each scenario in its expected shortfall
    worst: int

    @property
    def chosen(self) -> Array:
        return np.flatnonzero(self.weights)

    def shares(self, block: Repriced) -> Array:
        sums = np.zeros(len(block.trades))
        for weight, pnl in zip(self.weights[self.chosen], block.pnl.T, strict=True):
            sums += weight * pnl
        return sums

    def gaps(self, engine: Engine, block: Repriced) -> Array:
        """Each trade's P&L in the worst scenario, less what valuing it directly gives."""
        trades, column = block.trades, int(np.searchsorted(self.chosen, self.worst))
        if not block.was_read:
            return np.zeros(len(trades))
        # A simulation of one scenario alone would leave out its guide.
        is_guided = PRICERS[trades.method].simulates and bool(trades.product.guided(trades).any())
        exact = np.array([0] * is_guided + [1 + self.worst])
        valued = prices_of(engine, Request.for_shocks(trades, block.shocks, exact))[:, -1]
        gap = block.prices[:, 1 + column] - valued
        return np.asarray(trades.positions.size * gap * (1 + block.fx[:, column]))


@dataclass(frozen=True)
class Contributions(Measure):
    """A trade that was interpolated is read from its stored fit, and valued once. Any other is
    valued again in the scenarios of the tail."""

    tails: dict[str, Tail]
    interpolates: bool
    key = "attribute"

    @property
    def columns(self) -> Sequence[Column]:
        return tail_columns(list(self.tails), self.interpolates)

    @property
    def reads_parts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for kind in self.tails for name in parts_read(kind)))

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        found = Figures()
        for kind, tail in self.tails.items():
            name = scope.scenarios.by_kind()[kind].names[tail.worst]
            shares, gaps = np.full((2, len(trades)), np.nan)
            for block in repriced(engine, trades, scope, kind, tail.chosen):
                shares[block.places], gaps[block.places] = (
                    tail.shares(block),
                    tail.gaps(engine, block),
                )
                for place in block.places[np.isnan(gaps[block.places])].tolist():
                    found.notes[place] = f"it was interpolated, but fails when valued in '{name}'"
            found.numbers[CONTRIBUTIONS[kind]] = shares
            if self.interpolates:
                found.numbers[column_of(kind, WORST_GAP)] = gaps
        return found
