"""Full revaluation in every scenario, a block of trades at a time, summed on the device."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from riskengine.backends.base import DeviceArray
from riskengine.backends.records import F64, I32, I64, Pointer, Record
from riskengine.backends.source import Kernel, warps_for
from riskengine.columns import Array, chunks_of
from riskengine.market.scenarios import Scenarios
from riskengine.measures.totals import LARGEST_AMOUNT
from riskengine.pricers import value_cells
from riskengine.pricers.engine import FAULTS, Engine, Status, Valuation
from riskengine.products.base import Trades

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
TOTALS = Kernel("totals", ("core/totals.hpp",), TOTALS_LAUNCH, (("add", "add_profit"),))


@dataclass(frozen=True)
class GroupProfit:
    """P&L of some books and underlyings: limbs by group and scenario, the books first."""

    books: Array
    underlyings: Array
    limbs: Array


def _blocks(
    engine: Engine, trades: Trades, scenarios: Scenarios, chosen: Array | slice
) -> Iterator[tuple[slice, Trades, Valuation, Array]]:
    width = 1 + len(np.arange(len(scenarios))[chosen])
    # A block's first trade of each underlying also brings a row of shocks, which is much larger.
    new_row = np.diff(trades["underlying"], prepend=-1) != 0
    for rows in chunks_of(width * (32.0 + 1024 * new_row), engine.backend.scratch_bytes):
        block = trades.take(rows)
        shocks, fx, shock_rows = scenarios.shocks(block["underlying"], block["currency"], chosen)
        block = block.with_columns({"shock_row": shock_rows})
        yield rows, block, value_cells(engine, block, shocks), fx


def _faults(
    engine: Engine, block: Trades, valuation: Valuation, scenarios: Scenarios
) -> dict[int, str]:
    xp, download = engine.backend.xp, engine.backend.download
    largest = engine.backend.upload(LARGEST_AMOUNT / 4 / np.maximum(1e-100, np.abs(block["size"])))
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


def group_profit(
    engine: Engine, trades: Trades, scenarios: Scenarios
) -> tuple[GroupProfit, dict[int, str]]:
    """Also returns the trades that failed in some scenario, and so are left out of all."""
    backend, faults = engine.backend, dict[int, str]()
    books, book_rows = np.unique(trades["book"], return_inverse=True)
    underlyings, underlying_rows = np.unique(trades["underlying"], return_inverse=True)
    limbs = backend.xp.zeros((len(books) + len(underlyings), len(scenarios), 3), np.int64)
    for rows, block, valuation, fx in _blocks(engine, trades, scenarios, slice(None)):
        failed = _faults(engine, block, valuation, scenarios)
        faults |= {rows.start + row: fault for row, fault in failed.items()}
        positions = np.zeros(len(block), POSITION.dtype)
        positions["size"], positions["fx_row"] = block["size"], block["shock_row"]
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
    return GroupProfit(books, underlyings, backend.download(limbs)), faults


def weighted_profit(engine: Engine, trades: Trades, scenarios: Scenarios, weights: Array) -> Array:
    """Each trade's P&L, summed over the scenarios with each row of weights. Only scenarios that
    have some weight are priced."""
    chosen = np.flatnonzero(weights.any(axis=0))
    sums = np.zeros((len(weights), len(trades)))
    for rows, block, valuation, fx in _blocks(engine, trades, scenarios, chosen):
        prices = engine.backend.download(valuation.price)
        profit = block["size"][:, None] * (
            prices[:, 1:] * (1 + fx[block["shock_row"]]) - prices[:, :1]
        )
        for column, scenario in enumerate(chosen):
            sums[:, rows] += weights[:, scenario, None] * profit[:, column]
    return sums
