"""Full revaluation in one kind of scenario, a block of trades at a time, summed on the device."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from riskengine.backends.base import DeviceArray
from riskengine.backends.records import F64, I32, I64, Pointer, Record
from riskengine.backends.source import Kernel, warps_for
from riskengine.columns import Array, chunks_of, lists_of
from riskengine.market.factors import Kind
from riskengine.market.scenarios import Scenarios, Shocks
from riskengine.measures.repairs import notable
from riskengine.measures.totals import LARGEST_AMOUNT
from riskengine.pricers import PRICERS, value_cells
from riskengine.pricers.choice import refitted
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.montecarlo import rounded_paths
from riskengine.pricers.records import BATCHES, FAULTS, Status
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

POSITION = Record("Position", size=F64, book=I32, underlying=I32, fx_row=I32, excluded=I32)
TOTALS_LAUNCH = Record(
    "TotalsLaunch",
    prices=Pointer(F64),
    batches=Pointer(F64),
    positions=Pointer(POSITION),
    fx_moves=Pointer(F64),
    limbs=Pointer(I64, writable=True),
    noise=Pointer(I64, writable=True),
    trades=I32,
    scenarios=I32,
)
TOTALS = Kernel(
    "totals", ("core/totals.hpp",), TOTALS_LAUNCH, (("add", "add_pnl"), ("noise", "add_noise"))
)
NOISE_ESTIMATES, NOISE_UNIT = BATCHES // 2, 2.0**-24


@dataclass
class Revalued:
    """Each table of `sums` and `noise` has a row for each book and underlying."""

    sums: list[pa.Table] = field(default_factory=list)
    noise: list[pa.Table] = field(default_factory=list)
    repairs: list[pa.Table] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)  # these trades are in none of the sums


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


def _blocks(
    engine: Engine, trades: Trades, scenarios: Scenarios, chosen: Array | slice, in_full: bool
) -> Iterator[tuple[slice, Shocks, Valuation]]:
    width = 1 + len(np.arange(len(scenarios))[chosen])
    batches = in_full and PRICERS[trades.method].simulates
    # A block's first trade of each underlying also brings a row of shocks, which is much larger.
    new_row = np.diff(trades.positions.underlying, prepend=-1) != 0
    cell_bytes = 40.0 + 16 * BATCHES * batches + 1024 * new_row
    for rows in chunks_of(width * cell_bytes, engine.backend.scratch_bytes):
        block = trades.take(rows)
        shocks = scenarios.shocks(block.positions.underlying, block.positions.currency, chosen)
        repairs = in_full and PRICERS[trades.method].takes_steps
        request = Request(
            block, shocks.table, shocks.rows, tenors=shocks.tenors, detail=batches, repairs=repairs
        )
        yield rows, shocks, value_cells(engine, request)


def _faults(
    engine: Engine, sizes: Array, valuation: Valuation, scenarios: Scenarios
) -> dict[int, str]:
    xp, download = engine.backend.xp, engine.backend.download
    largest = engine.backend.upload(LARGEST_AMOUNT / 4 / np.maximum(1e-100, np.abs(sizes)))
    status: DeviceArray = valuation.status
    status[(status == 0) & (xp.abs(valuation.price) > largest[:, None])] = int(Status.NOT_FINITE)
    rows = xp.flatnonzero(status.any(axis=1))
    if not len(rows):
        return {}
    failed, names = download(status[rows]), ["base", *scenarios.names]
    columns = (failed != 0).argmax(axis=1)
    return {
        row: f"in scenario '{names[column]}' {FAULTS[Status(codes[column])]}"
        for row, codes, column in zip(download(rows).tolist(), failed, columns, strict=True)
    }


def _add_group(
    engine: Engine, trades: Trades, scenarios: Scenarios, places: Array, found: Revalued
) -> None:
    backend, held, simulated = engine.backend, trades.positions, PRICERS[trades.method].simulates
    books, book_rows = np.unique(held.book, return_inverse=True)
    underlyings, underlying_rows = np.unique(held.underlying, return_inverse=True)
    shape = len(books) + len(underlyings), len(scenarios)
    limbs = backend.xp.zeros((*shape, 3), np.int64)
    noise = backend.xp.zeros((*shape, NOISE_ESTIMATES), np.int64) if simulated else None
    for rows, shocks, valuation in _blocks(engine, trades, scenarios, slice(None), in_full=True):
        failed = _faults(engine, held.size[rows], valuation, scenarios)
        found.faults |= {int(places[rows.start + row]): fault for row, fault in failed.items()}
        positions = np.zeros(len(shocks.rows), POSITION.dtype)
        positions["size"], positions["fx_row"] = held.size[rows], shocks.rows
        positions["book"] = book_rows[rows]
        positions["underlying"] = len(books) + underlying_rows[rows]
        positions["excluded"][list(failed)] = 1
        arguments = {
            "prices": valuation.price,
            "batches": valuation.batches,
            "positions": backend.upload(positions),
            "fx_moves": backend.upload(shocks.fx),
            "limbs": limbs,
            "noise": noise,
            "trades": len(positions),
            "scenarios": len(scenarios),
        }
        backend.launch(
            TOTALS, "add", warps_for(cells := len(positions) * len(scenarios)), arguments
        )
        if simulated:
            backend.launch(TOTALS, "noise", warps_for(cells * NOISE_ESTIMATES), arguments)
        if valuation.repair is not None:
            extra = valuation.repair[:, 1:] - valuation.repair[:, :1]
            sizes, worst = map(backend.download, (extra.max(axis=1), extra.argmax(axis=1)))
            sizes[list(failed)] = 0
            found.repairs += notable(held.row[rows], sizes, scenarios.names[worst])
    groups = {
        "is_book": np.arange(shape[0]) < len(books),
        "group": np.concatenate([books, underlyings]).astype(np.int32),
    }
    for tables, sums in ((found.sums, limbs), (found.noise, noise)):
        if sums is not None:
            integers = lists_of(backend.download(sums).reshape(shape[0], -1))
            tables.append(pa.table(groups | {"limbs": integers}))


def group_pnl(engine: Engine, trades: Trades, scenarios: Scenarios) -> Revalued:
    found, unfitted = Revalued(), np.ones(len(trades), bool)
    for group, places in fitted_to(scenarios, trades, engine.numerics):
        _add_group(engine, group, scenarios, places, found)
        unfitted[places] = False
    found.faults |= dict.fromkeys(np.flatnonzero(unfitted).tolist(), FAULTS[Status.NO_METHOD])
    return found


def weighted_pnl(engine: Engine, trades: Trades, scenarios: Scenarios, weights: Array) -> Array:
    """Each trade's P&L, summed over the scenarios with these weights. Only scenarios that have
    some weight are priced."""
    chosen, sums = np.flatnonzero(weights), np.zeros(len(trades))
    for group, places in fitted_to(scenarios, trades, engine.numerics):
        for rows, shocks, valuation in _blocks(engine, group, scenarios, chosen, in_full=False):
            prices = engine.backend.download(valuation.price)
            changes = prices[:, 1:] * (1 + shocks.fx[shocks.rows]) - prices[:, :1]
            pnl = group.positions.size[rows, None] * changes
            for column, scenario in enumerate(chosen):
                sums[places[rows]] += weights[scenario] * pnl[:, column]
    return sums
