"""Full revaluation in every scenario, a block of trades at a time, summed on the device."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from riskengine.backends.base import DeviceArray
from riskengine.backends.records import F64, I32, I64, Pointer, Record
from riskengine.backends.source import Kernel, warps_for
from riskengine.columns import Array, chunks_of, lists_of
from riskengine.market.scenarios import Scenarios
from riskengine.measures.totals import LARGEST_AMOUNT
from riskengine.pricers import value_cells
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.records import FAULTS, Status
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades

POSITION = Record("Position", size=F64, book=I32, underlying=I32, fx_row=I32, excluded=I32)
TOTALS_LAUNCH = Record(
    "TotalsLaunch",
    prices=Pointer(F64),
    positions=Pointer(POSITION),
    fx_moves=Pointer(F64),
    limbs=Pointer(I64, writable=True),
    trades=I32,
    scenarios=I32,
)
TOTALS = Kernel("totals", ("core/totals.hpp",), TOTALS_LAUNCH, (("add", "add_pnl"),))


def _blocks(
    engine: Engine, trades: Trades, scenarios: Scenarios, chosen: Array | slice
) -> Iterator[tuple[slice, Request, Valuation, Array]]:
    width = 1 + len(np.arange(len(scenarios))[chosen])
    # A block's first trade of each underlying also brings a row of shocks, which is much larger.
    new_row = np.diff(trades.positions.underlying, prepend=-1) != 0
    for rows in chunks_of(width * (32.0 + 1024 * new_row), engine.backend.scratch_bytes):
        block = trades.take(rows)
        owners = block.positions.underlying, block.positions.currency
        shocks, fx, shock_rows = scenarios.shocks(*owners, chosen)
        request = Request(block, shocks, shock_rows)
        yield rows, request, value_cells(engine, request), fx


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


def group_pnl(
    engine: Engine, trades: Trades, scenarios: Scenarios
) -> tuple[pa.Table, dict[int, str]]:
    """The limbs of each book and underlying in each scenario. Also returns the trades that failed
    in some scenario, and so are left out of all."""
    backend, sizes, faults = engine.backend, trades.positions.size, dict[int, str]()
    books, book_rows = np.unique(trades.positions.book, return_inverse=True)
    underlyings, underlying_rows = np.unique(trades.positions.underlying, return_inverse=True)
    limbs = backend.xp.zeros((len(books) + len(underlyings), len(scenarios), 3), np.int64)
    for rows, block, valuation, fx in _blocks(engine, trades, scenarios, slice(None)):
        failed = _faults(engine, sizes[rows], valuation, scenarios)
        faults |= {rows.start + row: fault for row, fault in failed.items()}
        positions = np.zeros(len(block), POSITION.dtype)
        positions["size"], positions["fx_row"] = sizes[rows], block.shock_rows
        positions["book"], positions["underlying"] = (
            book_rows[rows],
            len(books) + underlying_rows[rows],
        )
        positions["excluded"][list(failed)] = 1
        arguments = {
            "prices": valuation.price,
            "positions": backend.upload(positions),
            "fx_moves": backend.upload(fx),
            "limbs": limbs,
            "trades": len(block),
            "scenarios": len(scenarios),
        }
        backend.launch(TOTALS, "add", warps_for(len(block) * len(scenarios)), arguments)
    columns = {
        "is_book": np.arange(len(limbs)) < len(books),
        "group": np.concatenate([books, underlyings]).astype(np.int32),
        "limbs": lists_of(backend.download(limbs).reshape(len(limbs), -1)),
    }
    return pa.table(columns), faults


def weighted_pnl(engine: Engine, trades: Trades, scenarios: Scenarios, weights: Array) -> Array:
    """Each trade's P&L, summed over the scenarios with each row of weights. Only scenarios that
    have some weight are priced."""
    chosen = np.flatnonzero(weights.any(axis=0))
    sums = np.zeros((len(weights), len(trades)))
    for rows, block, valuation, fx in _blocks(engine, trades, scenarios, chosen):
        prices = engine.backend.download(valuation.price)
        pnl = trades.positions.size[rows, None] * (
            prices[:, 1:] * (1 + fx[block.shock_rows]) - prices[:, :1]
        )
        for column, scenario in enumerate(chosen):
            sums[:, rows] += weights[:, scenario, None] * pnl[:, column]
    return sums
