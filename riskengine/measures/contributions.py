"""What needs the whole run's tail: each trade's share of it, and a last check of interpolation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, Columns
from riskengine.market.scenarios import Scenarios, Shocks
from riskengine.measures.base import Figures, Measure, Scope
from riskengine.measures.interpolation import stored_fits
from riskengine.measures.risk import CONTRIBUTIONS, column_of
from riskengine.measures.scenario_prices import blocks_of, fitted_to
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

    def shares(self, trades: Trades, prices: Array, fx: Array) -> Array:
        """`prices` are on the base market, and then in the chosen scenarios."""
        pnl = trades.positions.size[:, None] * (prices[:, 1:] * (1 + fx) - prices[:, :1])
        sums = np.zeros(len(trades))
        for column, scenario in enumerate(self.chosen):
            sums += self.weights[scenario] * pnl[:, column]
        return sums


def _valued(engine: Engine, trades: Trades, shocks: Shocks, columns: Array | slice) -> Array:
    return prices_of(engine, Request.for_shocks(trades, shocks, columns))


def _direct_shares(engine: Engine, trades: Trades, scenarios: Scenarios, tail: Tail) -> Array:
    shares = np.empty(len(trades))
    for rows, block, shocks in blocks_of(engine, trades, scenarios, tail.chosen):
        prices = _valued(engine, block, shocks, slice(None))
        shares[rows] = tail.shares(block, prices, shocks.fx[shocks.rows])
    return shares


def _read_shares(
    engine: Engine, trades: Trades, scenarios: Scenarios, tail: Tail, stored: pa.Table
) -> tuple[Array, Array]:
    """Also each trade's P&L in the worst scenario, less what valuing it directly gives."""
    backend, (shares, gaps) = engine.backend, np.empty((2, len(trades)))
    most = int(stored["terms"].combine_chunks().value_lengths().to_numpy().max())
    columns = np.concatenate([[0], 1 + tail.chosen, [1 + tail.worst]])
    # A simulation of one scenario alone would leave out what quietens differences.
    exact = np.array([0] * PRICERS[trades.method].simulates + [1 + tail.worst])
    for rows, block, shocks in blocks_of(engine, trades, scenarios, nodes=most):
        whole = engine.valuation(Request(block, shocks.table))
        stored_fits(engine, block, shocks, stored[rows]).read_into(whole)
        prices = backend.download(whole.price.take(backend.upload(columns), axis=1))
        shares[rows] = tail.shares(block, prices[:, :-1], shocks.fx[:, tail.chosen][shocks.rows])
        gap = prices[:, -1] - _valued(engine, block, shocks, exact)[:, -1]
        gaps[rows] = block.positions.size * gap * (1 + shocks.fx[shocks.rows, tail.worst])
    return shares, gaps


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
        return ("left_out", *(f"fits_{kind}" for kind in self.tails))

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        found = Figures()
        for kind, tail in self.tails.items():
            scenarios, stored = scope.scenarios.by_kind()[kind], scope.parts.get(f"fits_{kind}")
            shares, gaps = np.full((2, len(trades)), np.nan)
            left_out = scope.parts.get("left_out")
            left_out = left_out and left_out.filter(pc.field("what") == kind)
            kept = np.flatnonzero(_places_in(left_out or None, trades.positions.row) < 0)
            groups = fitted_to(scenarios, trades.take(kept), scope.job) if len(kept) else ()
            for group, among in groups:
                places, fitted = kept[among], _places_in(stored, group.positions.row)
                if len(rows := np.flatnonzero(fitted < 0)):
                    own = _direct_shares(engine, group.take(rows), scenarios, tail)
                    shares[places[rows]], gaps[places[rows]] = own, 0
                if stored is not None and len(rows := np.flatnonzero(fitted >= 0)):
                    shares[places[rows]], gaps[places[rows]] = _read_shares(
                        engine, group.take(rows), scenarios, tail, stored.take(fitted[rows])
                    )
            for place in kept[np.isnan(gaps[kept])].tolist():
                name = scenarios.names[tail.worst]
                found.notes[place] = f"it was interpolated, but fails when valued in '{name}'"
            found.numbers[CONTRIBUTIONS[kind]] = shares
            if self.interpolates:
                found.numbers[column_of(kind, WORST_GAP)] = gaps
        return found


def _places_in(stored: pa.Table | None, rows: Array) -> Array:
    """-1 for a trade that is not there."""
    if stored is None:
        return np.full(len(rows), -1)
    found = pc.index_in(pa.array(rows), stored["row"].combine_chunks())
    return np.asarray(found.fill_null(-1).to_numpy())
