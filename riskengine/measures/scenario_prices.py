"""Trades' prices in one kind of scenario, a block at a time, on the device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from riskengine.columns import Array, chunks_of
from riskengine.market.factors import Kind
from riskengine.market.scenarios import Scenarios, Shocks
from riskengine.measures.interpolation import Fitting, fit, fit_bytes
from riskengine.pricers import PRICERS, value_cells
from riskengine.pricers.choice import refitted
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.montecarlo import rounded_paths
from riskengine.pricers.records import BATCHES
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades
from riskengine.settings import Numerics


def fitted_to(
    scenarios: Scenarios, trades: Trades, numerics: Numerics
) -> Iterator[tuple[Trades, Array]]:
    """A flat market that the scenarios bend may call for another method. Its base price is then
    that method's too, so the change leaves no trace in P&L."""
    moves = {"vol", "vol_ratio"} if Kind.VOL in trades.product.needs else set()
    bent = scenarios.bend(moves | {"rate"}, trades.positions.underlying, trades.positions.currency)
    if numerics.paths is None:
        more = trades.choices.paths * trades.product.tuning.scenario_paths
        most = np.maximum(trades.choices.paths, rounded_paths(numerics.max_paths))
        trades = trades.with_choices(paths=np.minimum(more, most))
    return refitted(trades.with_market(flat=trades.underliers.flat & ~bent), numerics)


def blocks_of(
    engine: Engine,
    trades: Trades,
    scenarios: Scenarios,
    chosen: Array | slice = slice(None),
    batches: bool = False,
    nodes: int = 0,
) -> Iterator[tuple[slice, Trades, Shocks]]:
    """Runs of trades that fit the device, with room for their batches and for fits to `nodes`."""
    width = 1 + len(np.arange(len(scenarios))[chosen])
    # A block's first trade of each underlying also brings a row of shocks, which is much larger.
    new_row = np.diff(trades.positions.underlying, prepend=-1) != 0
    sizes = width * (40.0 + 16 * BATCHES * batches + 1024 * (new_row + len(trades.legs)))
    for rows in chunks_of(sizes + fit_bytes(trades, width, nodes), engine.backend.scratch_bytes):
        block = trades.take(rows)
        held = block.positions
        yield (
            rows,
            block,
            scenarios.shocks(held.underlying, held.currency, chosen, block.leg_underlyings),
        )


@dataclass
class Block:
    rows: slice
    shocks: Shocks
    valuation: Valuation
    fitting: Fitting | None = None


def scenario_prices(
    engine: Engine, trades: Trades, scenarios: Scenarios, counts: list[int]
) -> Iterator[Block]:
    """With batches and repairs, where the method has them. Without `counts` of nodes to try, every
    scenario is valued."""
    pricer = PRICERS[trades.method]
    batches, most = pricer.simulates, max(counts, default=0)
    for rows, block, shocks in blocks_of(engine, trades, scenarios, batches=batches, nodes=most):
        request = replace(
            Request.for_shocks(block, shocks), detail=batches, repairs=pricer.takes_steps
        )
        if not counts:
            yield Block(rows, shocks, value_cells(engine, request))
            continue
        whole = engine.valuation(request, batches=batches)
        whole.price[...] = 0
        fitting = fit(engine, request, shocks, counts, whole)
        fitting.fits.read_into(whole)
        if len(rest := np.flatnonzero((fitting.fits.counts == 0) & ~fitting.failed)):
            whole.assign(engine.backend.upload(rest), value_cells(engine, request.take(rest)))
            fitting.valuations[rest] += request.width
        yield Block(rows, shocks, whole, fitting)
