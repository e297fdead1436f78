"""Sums trades' P&L in one kind of scenario, by group, on the device."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from riskengine.backends.base import DeviceArray
from riskengine.backends.records import F64, I32, I64, Pointer, Record
from riskengine.backends.source import Kernel, warps_for
from riskengine.columns import Array, packed
from riskengine.market.scenarios import Scenarios, Shocks
from riskengine.measures.repairs import notable
from riskengine.measures.scenario_prices import scenario_prices
from riskengine.measures.totals import LARGEST_AMOUNT
from riskengine.pricers import PRICERS
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.records import BATCHES, FAULTS, Status
from riskengine.products.trades import Positions, Trades

POSITION = Record("Position", size=F64, fx_row=I32, excluded=I32)
TOTALS_LAUNCH = Record(
    "TotalsLaunch",
    prices=Pointer(F64),
    batches=Pointer(F64),
    positions=Pointer(POSITION),
    groups=Pointer(I32),
    fx_moves=Pointer(F64),
    limbs=Pointer(I64, writable=True),
    noise=Pointer(I64, writable=True),
    trades=I32,
    levels=I32,
    scenarios=I32,
)
TOTALS = Kernel(
    "totals", ("core/totals.hpp",), TOTALS_LAUNCH, (("add", "add_pnl"), ("noise", "add_noise"))
)
NOISE_ESTIMATES, NOISE_UNIT = BATCHES // 2, 2.0**-24


@dataclass
class Revalued:
    """Each table of `sums` and `noise` has a row for each group: see `_groups_of`."""

    valuations: Array  # these two are by trade, as in a Fitting
    errors: Array
    fits: list[pa.Table] = field(default_factory=list)
    sums: list[pa.Table] = field(default_factory=list)
    noise: list[pa.Table] = field(default_factory=list)
    repairs: list[pa.Table] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)  # these trades are in none of the sums

    @classmethod
    def empty(cls, size: int) -> "Revalued":
        return cls(np.full(size, np.nan), np.full(size, np.nan))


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


def _default_from(engine: Engine, prices: Array, shocks: Shocks, valuation: Valuation) -> None:
    """A default loses the price that is reported, though scenarios may have a base of their own."""
    upload = engine.backend.upload
    offsets = valuation.price[:, :1] - upload(prices[:, None])
    defaulted = upload(shocks.table["defaulted"][shocks.rows] != 0)
    valuation.price += engine.backend.xp.where(defaulted, offsets, 0)


def _groups_of(held: Positions) -> tuple[dict[str, Array], Array]:
    """The groups of all levels, each known by its `level` and the row of one `member`. Also each
    trade's places among them."""
    levels, members, places = list[str](), list[Array](), list[Array]()
    for level, codes in held.groups.items():
        _, firsts, own = np.unique(codes, return_index=True, return_inverse=True)
        places.append(len(levels) + own)
        levels += [level] * len(firsts)
        members.append(held.row[firsts])
    keys = {"level": np.array(levels), "member": np.concatenate(members)}
    return keys, np.column_stack(places).astype(np.int32)


def add_group(
    engine: Engine,
    trades: Trades,
    scenarios: Scenarios,
    counts: list[int],
    places: Array,
    found: Revalued,
    prices: Array,
) -> None:
    """`places` are the trades' in `found` and among the reported `prices`, and
    `counts` those of the nodes to try."""
    backend, held, simulated = engine.backend, trades.positions, PRICERS[trades.method].simulates
    keys, groups = _groups_of(held)
    shape = len(keys["level"]), len(scenarios)
    limbs = backend.xp.zeros((*shape, 3), np.int64)
    noise = backend.xp.zeros((*shape, NOISE_ESTIMATES), np.int64) if simulated else None
    for block in scenario_prices(engine, trades, scenarios, counts):
        rows, shocks, valuation, fitting = block.rows, block.shocks, block.valuation, block.fitting
        if shocks.moves("defaulted") is not None:
            _default_from(engine, prices[places[rows]], shocks, valuation)
        found.valuations[places[rows]] = fitting.valuations if fitting else 1 + len(scenarios)
        if fitting and fitting.fits.counts.any():
            found.errors[places[rows]] = fitting.errors
            found.fits.append(fitting.fits.table(held.row[rows]))
        failed = _faults(engine, held.size[rows], valuation, scenarios)
        found.faults |= {int(places[rows.start + row]): fault for row, fault in failed.items()}
        positions = np.zeros(len(shocks.rows), POSITION.dtype)
        positions["size"], positions["fx_row"] = held.size[rows], shocks.rows
        positions["excluded"][list(failed)] = 1
        arguments = {
            "prices": valuation.price,
            "batches": valuation.batches,
            "positions": backend.upload(positions),
            "groups": backend.upload(groups[rows]),
            "fx_moves": backend.upload(shocks.fx),
            "limbs": limbs,
            "noise": noise,
            "trades": len(positions),
            "levels": groups.shape[1],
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
    for tables, sums in ((found.sums, limbs), (found.noise, noise)):
        if sums is not None:
            integers = packed(backend.download(sums).reshape(shape[0], -1))
            tables.append(pa.table(keys | {"limbs": integers}))
