"""Trades' P&L in a few of a run's scenarios, as its first pass had them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array
from riskengine.market.scenarios import Scenarios, Shocks
from riskengine.measures.base import Scope
from riskengine.measures.interpolation import stored_fits
from riskengine.measures.scenario_prices import blocks_of, fitted_to
from riskengine.pricers import prices_of
from riskengine.pricers.engine import Engine
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades


@dataclass(frozen=True)
class Repriced:
    """A block of trades."""

    places: Array  # among those that were asked for
    trades: Trades
    shocks: Shocks  # of all the scenarios if it `was_read`, and otherwise of those chosen
    prices: Array  # on the base market, and then in the chosen scenarios
    fx: Array
    was_read: bool  # from stored fits

    @property
    def pnl(self) -> Array:
        moved = self.prices[:, 1:] * (1 + self.fx)
        return np.asarray(self.trades.positions.size[:, None] * (moved - self.prices[:, :1]))


def parts_read(kind: str) -> tuple[str, ...]:
    """Of a shard's first pass, which `repriced` needs in its scope if they were made."""
    return "left_out", f"fits_{kind}"


def _places_in(stored: pa.Table | None, rows: Array) -> Array:
    """-1 for a trade that is not there."""
    if stored is None:
        return np.full(len(rows), -1)
    found = pc.index_in(pa.array(rows), stored["row"].combine_chunks())
    return np.asarray(found.fill_null(-1).to_numpy())


def _valued(
    engine: Engine, trades: Trades, places: Array, scenarios: Scenarios, chosen: Array
) -> Iterator[Repriced]:
    for rows, block, shocks in blocks_of(engine, trades, scenarios, chosen):
        prices = prices_of(engine, Request.for_shocks(block, shocks))
        yield Repriced(places[rows], block, shocks, prices, shocks.fx[shocks.rows], was_read=False)


def _read(
    engine: Engine,
    trades: Trades,
    places: Array,
    scenarios: Scenarios,
    chosen: Array,
    stored: pa.Table,
) -> Iterator[Repriced]:
    backend, columns = engine.backend, np.append(0, 1 + chosen)
    most = int(stored["terms"].combine_chunks().value_lengths().to_numpy().max())
    for rows, block, shocks in blocks_of(engine, trades, scenarios, nodes=most):
        whole = engine.valuation(Request(block, shocks.table))
        stored_fits(engine, block, shocks, stored[rows]).read_into(whole)
        prices = backend.download(whole.price.take(backend.upload(columns), axis=1))
        fx = shocks.fx[:, chosen][shocks.rows]
        yield Repriced(places[rows], block, shocks, prices, fx, was_read=True)


def repriced(
    engine: Engine, trades: Trades, scope: Scope, kind: str, chosen: Array
) -> Iterator[Repriced]:
    """`chosen` are places among the scenarios of this kind, in order. A trade that was
    interpolated is read from its stored fit, and one that was left out is in no block."""
    scenarios = scope.scenarios.by_kind()[kind]
    left_out, stored = map(scope.parts.get, parts_read(kind))
    left_out = left_out and left_out.filter(pc.field("what") == kind)
    kept = np.flatnonzero(_places_in(left_out or None, trades.positions.row) < 0)
    for group, among in fitted_to(scenarios, trades.take(kept), scope.job) if len(kept) else ():
        places, fitted = kept[among], _places_in(stored, group.positions.row)
        if len(rows := np.flatnonzero(fitted < 0)):
            yield from _valued(engine, group.take(rows), places[rows], scenarios, chosen)
        if stored is not None and len(rows := np.flatnonzero(fitted >= 0)):
            own = group.take(rows), places[rows], scenarios, chosen, stored.take(fitted[rows])
            yield from _read(engine, *own)
