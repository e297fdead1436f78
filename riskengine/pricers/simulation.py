"""One launch of Monte Carlo: the kernel for a kind of trade, its tables, and its sums."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskengine.backends.base import DeviceArray
from riskengine.backends.records import F64, I32, I64, U32, Pointer, Record
from riskengine.backends.source import LANES, Kernel, warps_for
from riskengine.columns import Array, chunks_of, groups_of, starts_of
from riskengine.pricers.engine import BATCHES, CELLS, RESULTS, Engine, Valuation
from riskengine.pricers.streams import KEY, sobol_tables
from riskengine.pricers.timelines import EVENT, events_of, stepping
from riskengine.products.base import Product, Trades
from riskengine.settings import Numerics

PATH_PLAN = Record("PathPlan", key=KEY, first_date=I64, first_event=I64, steps=I32, dates=I32)
SCALING = Record("Scaling", unit=F64, size=F64, offset=F64, control_mean=F64, has_control=I32)
PATH_LAUNCH = Record(
    "PathLaunch",
    cells=CELLS,
    plans=Pointer(PATH_PLAN),
    events=Pointer(EVENT),
    sobol_tables=Pointer("void"),
    **dict.fromkeys(("constants", "steps", "dates", "recording"), Pointer("void", writable=True)),
    scalings=Pointer(SCALING, writable=True),
    status=Pointer(I32, writable=True),
    sums=Pointer(I64, writable=True),
    **dict.fromkeys(("first_path", "end_path"), U32),
    **dict.fromkeys(("tile", "chunks", "pilot"), I32),
)
ESTIMATE_LAUNCH = Record(
    "EstimateLaunch",
    results=RESULTS,
    scalings=Pointer(SCALING),
    sums=Pointer(I64),
    pilot_sums=Pointer(I64),
    batches=Pointer(F64, writable=True),
    paths=F64,
    pilot_paths=F64,
)
ESTIMATE = Kernel("estimate", ("methods/estimate.hpp",), ESTIMATE_LAUNCH, (("run", "estimate"),))

PILOT_PATHS = 32  # in each batch
# Beyond this many steps, a sum in single precision could drift by the accuracy that we promise.
_MOST_SINGLE_PRECISION_STEPS = 5000
_FEW_PATHS = 2048
_CPU_TILE = 16
# From this many tiles of scenarios, reading draws back is cheaper than making them again. A CPU
# gains too little to be worth compiling another kernel.
FEWEST_TILES_TO_RECORD = {"gpu": 3, "cpu": np.inf}
_READ_AHEAD_BYTES = 8 * LANES * 8  # that a replay may fetch beyond its last draw
_MODELS = {
    "black_scholes": "BlackScholes",
    "flat": "Flat",
    "heston": "Heston",
    "garch": "Garch",
    "local_vol": "LocalVol",
}
_GENERATORS = {
    "philox": ("box_muller", "PhiloxNormals"),
    "tausworthe": ("tausworthe", "TauswortheNormals"),
    "wallace": ("wallace", "WallaceNormals"),
    "sobol": ("sobol", "SobolNormals"),
    "constant": ("constant", "ConstantNormals"),  # for benchmarks; no job can choose it
}


def normals_of(generator: str, real: str, antithetic: bool) -> tuple[tuple[str, ...], str]:
    """The headers and the C++ type of a source of normal draws."""
    header, name = _GENERATORS[generator]
    if not antithetic:
        return (f"rng/{header}.hpp",), f"{name}<{real}>"
    wrapped = f"Antithetic<{real}, {name}<{real}>, {str(generator == 'wallace').lower()}>"
    return (f"rng/{header}.hpp", "rng/antithetic.hpp"), wrapped


@dataclass(frozen=True)
class Variant:
    """What is fixed when a path kernel is compiled."""

    product: Product
    model: str
    payoff: str
    real: str
    generator: str
    antithetic: bool
    irregular: bool
    thread_per_estimate: bool

    @property
    def has_tables(self) -> bool:
        return self.model != "flat"

    @property
    def extremes(self) -> bool:
        """Whether it runs on kernels/methods/extremes.hpp."""
        return not self.has_tables and self.product.watches_extremes

    def tile(self, on_gpu: bool, scenarios: int) -> int:
        if self.extremes:
            return 1
        if not on_gpu:
            return min(_CPU_TILE, scenarios)
        heavy = self.model not in ("black_scholes", "flat") or self.real == "double"
        return 1 if scenarios < 3 else min(self.product.tile, 4 if heavy else 16)

    def records_draws(self, on_gpu: bool, scenarios: int) -> bool:
        """Whether it runs on kernels/methods/recorded.hpp."""
        tiles = -(-scenarios // self.tile(on_gpu, scenarios))
        return not self.extremes and tiles >= FEWEST_TILES_TO_RECORD["gpu" if on_gpu else "cpu"]

    @property
    def step_draw_bytes(self) -> int:
        return (2 if self.model == "heston" else 1) * (8 if self.real == "double" else 4)

    def kernel(self, on_gpu: bool, scenarios: int) -> Kernel:
        product, real = self.product, self.real
        rng_headers, normals = normals_of(self.generator, real, self.antithetic)
        priced = f"{real}, {product.kernel}, {product.kernel}::{self.payoff}<{real}>"
        names = ["table_sizes", "prepare_cells", "simulate", *["prepare_steps"] * self.has_tables]
        if self.extremes:
            flags = f"{scenarios > 1}, {self.thread_per_estimate}".lower()
            paths = f"ExtremePaths<{priced}, {normals}, {flags}>"
            method = ["methods/extremes.hpp"]
        else:
            tile = self.tile(on_gpu, scenarios) if on_gpu else _CPU_TILE
            flags = f"{self.irregular}, {self.thread_per_estimate}".lower()
            paths = f"Paths<{priced}, {_MODELS[self.model]}<{real}>, {normals}, {tile}, {flags}>"
            method = ["methods/paths.hpp", f"models/{self.model}.hpp"]
        if self.records_draws(on_gpu, scenarios):
            paths, names = f"Recorded{paths}", [*names, "record"]
            method.append("methods/recorded.hpp")
        headers = (*method, *rng_headers, product.header)
        entries = tuple((name, f"{paths}::{name}") for name in names)
        # These spend their time waiting on memory, so more warps beat more registers.
        lean = real == "float" and scenarios > 2 and self.tile(True, scenarios) == 1
        return Kernel(
            f"{product.key}-paths", headers, PATH_LAUNCH, entries, 8 if on_gpu and lean else 4
        )


def steps_alike(trades: Trades, numerics: Numerics) -> Array:
    """Whose paths need no tables of steps or dates. Not if the trade `ages` in its scenarios,
    since elapsed time makes the first step unlike the others."""
    if trades.model != "black_scholes" or "flat" not in trades.columns:
        return np.zeros(len(trades), bool)
    undated = np.isin(_payoffs(trades), trades.product.undated_payoffs)
    regular = trades["flat"] & ~stepping(trades, numerics).irregular
    return np.asarray(undated & regular & ~trades.get("ages", False))


def _payoffs(trades: Trades) -> Array:
    conditioned = trades.product.can_condition(trades) & trades.get("conditioned", False)
    return trades.product.payoffs(trades, conditioned)


def variants_of(trades: Trades, numerics: Numerics) -> Iterator[tuple[Variant, Array]]:
    """Each kernel that these trades need, with the rows that need it."""
    plan, flat = stepping(trades, numerics), steps_alike(trades, numerics)
    payoffs, codes = np.unique(_payoffs(trades), return_inverse=True)
    double = (plan.steps > _MOST_SINGLE_PRECISION_STEPS) | (numerics.precision == "double")
    few = numerics.rng != "wallace" and (numerics.paths or _FEW_PATHS) < _FEW_PATHS
    for _, rows in groups_of(8 * codes + 4 * flat + 2 * double + plan.irregular):
        variant = Variant(
            trades.product,
            "flat" if flat[rows[0]] else trades.model,
            payoff=str(payoffs[codes[rows[0]]]),
            real="double" if double[rows[0]] else "float",
            generator=numerics.rng,
            antithetic=numerics.antithetic != "off" and numerics.rng != "sobol",
            irregular=bool(plan.irregular[rows[0]]),
            thread_per_estimate=numerics.layout == "thread" or (numerics.layout == "auto" and few),
        )
        yield variant, rows


def _table_sizes(engine: Engine, kernel: Kernel) -> list[int]:
    """The bytes of one cell's constants, of one step and of one date."""
    if kernel not in engine.table_sizes:
        sizes = engine.backend.xp.zeros(3, np.int64)
        engine.backend.launch(kernel, "table_sizes", 1, {"sums": sizes})
        engine.table_sizes[kernel] = engine.backend.download(sizes).tolist()
    return engine.table_sizes[kernel]


class Simulation:
    """Trades of one variant, with their tables on the device. Path counts are of each batch."""

    def __init__(self, engine: Engine, variant: Variant, trades: Trades, shocks: Array) -> None:
        backend, scenarios = engine.backend, shocks.shape[1]
        self.engine, self.variant, self.trades, self.shocks = engine, variant, trades, shocks
        self.kernel, tile = (
            variant.kernel(backend.on_gpu, scenarios),
            variant.tile(backend.on_gpu, scenarios),
        )
        tiles = -(-scenarios // tile)
        self._trade_tiles = len(trades) * tiles

        plan = stepping(trades, engine.numerics)
        steps, events = events_of(trades, plan) if variant.irregular else (plan.steps, None)
        plans = np.zeros(len(trades), PATH_PLAN.dtype)
        plans["key"] = np.ascontiguousarray(trades["stream_key"]).view(KEY.dtype)
        plans["steps"], plans["dates"] = steps, steps + 1
        plans["first_event"], plans["first_date"] = starts_of(steps), starts_of(plans["dates"])

        constant_bytes, step_bytes, date_bytes = _table_sizes(engine, self.kernel)
        entries = variant.has_tables * int(plans["dates"].sum(dtype=np.int64)) * tiles * tile
        xp, shape = backend.xp, (len(trades), scenarios)
        self.status = xp.zeros(shape, np.int32)
        self.scalings = xp.empty((*shape, SCALING.dtype.itemsize), np.uint8)
        self._arguments: dict[str, Any] = {
            "cells": engine.cells(trades, shocks),
            "plans": backend.upload(plans),
            "events": None if events is None else backend.upload(events),
            "sobol_tables": engine.constant("sobol", sobol_tables),
            "constants": xp.empty(self._trade_tiles * tile * constant_bytes, np.uint8),
            "steps": xp.empty(entries * step_bytes, np.uint8),
            "dates": xp.empty(entries * date_bytes, np.uint8),
            "scalings": self.scalings,
            "status": self.status,
            "tile": tile,
        }
        self._steps = int(steps.sum(dtype=np.int64))
        self._entries_a_tile = int(steps.max() + 1) * tile
        self.prepare()

    @classmethod
    def chunks(
        cls, engine: Engine, trades: Trades, shocks: Array
    ) -> Iterator[tuple["Simulation", Array]]:
        """Cuts trades into launches whose tables fit the device, and gives each one's rows."""
        backend, scenarios = engine.backend, shocks.shape[1]
        for variant, rows in variants_of(trades, engine.numerics):
            group = trades.take(rows)
            steps = stepping(group, engine.numerics).steps
            # Longest first, so that the device does not end on one long trade.
            order = np.argsort(-steps, kind="stable")
            _, step_bytes, date_bytes = _table_sizes(
                engine, variant.kernel(backend.on_gpu, scenarios)
            )
            cell_bytes = (
                64 * BATCHES + 2.0 * variant.has_tables * (step_bytes + date_bytes) * steps[order]
            )
            sizes = cell_bytes * scenarios
            if variant.records_draws(backend.on_gpu, scenarios):
                sizes = np.maximum(sizes, BATCHES * LANES * variant.step_draw_bytes * steps[order])
            for chunk in chunks_of(sizes, backend.scratch_bytes):
                yield cls(engine, variant, group.take(order[chunk]), shocks), rows[order[chunk]]

    def _launch(self, entry: str, warps: int, **arguments: Any) -> None:
        self.engine.backend.launch(self.kernel, entry, warps, self._arguments | arguments)

    def _chunks_to_fill(self, warps: int, most: int) -> int:
        return max(1, min(most, -(-16 * self.engine.backend.resident_warps // warps)))

    def prepare(self) -> None:
        self._launch("prepare_cells", warps_for(self._trade_tiles * self._arguments["tile"]))
        if not self.variant.has_tables:
            return
        chunks = self._chunks_to_fill(self._trade_tiles, warps_for(self._entries_a_tile))
        self._launch("prepare_steps", self._trade_tiles * chunks, chunks=chunks)

    def run_here(self, first: int, end: int, pilot: bool = False) -> DeviceArray:
        """Fixed-point sums of amount and control over paths [first, end), by cell and batch."""
        backend = self.engine.backend
        sums = backend.xp.zeros((*self.status.shape, BATCHES, 2), np.int64)
        if not self.variant.records_draws(backend.on_gpu, self.shocks.shape[1]):
            items = len(self.trades) if self.variant.extremes else self._trade_tiles
            self._launch_paths("simulate", items, first, end, sums=sums, pilot=pilot)
            return sums
        path_bytes = BATCHES * self._steps * self.variant.step_draw_bytes
        span = min(end - first, max(1, backend.scratch_bytes // path_bytes // LANES) * LANES)
        recording = backend.xp.empty(span * path_bytes + _READ_AHEAD_BYTES, np.uint8)
        for start in range(first, end, span):
            for entry, items in (("record", len(self.trades)), ("simulate", self._trade_tiles)):
                stop = min(end, start + span)
                self._launch_paths(
                    entry, items, start, stop, sums=sums, pilot=pilot, recording=recording
                )
        return sums

    def _launch_paths(self, entry: str, items: int, first: int, end: int, **arguments: Any) -> None:
        by_thread = self.variant.thread_per_estimate
        warps = items * (1 if by_thread else BATCHES)
        chunks = self._chunks_to_fill(warps, (end - first) // (1 if by_thread else LANES))
        self._launch(
            entry, warps * chunks, first_path=first, end_path=end, chunks=chunks, **arguments
        )

    def run(self, first: int, end: int) -> DeviceArray:
        farm, backend = self.engine.farm, self.engine.backend
        farmed = farm.sums(self.trades, self.shocks, first, end) if farm else None
        if farmed is None:
            return self.run_here(first, end)
        self.status[...] = backend.xp.maximum(self.status, backend.upload(farmed[1]))
        return backend.upload(farmed[0])

    def run_pilot(self) -> DeviceArray | None:
        """Separate paths, from which each cell's control coefficient is estimated."""
        if self.engine.numerics.control_variates == "off":
            return None
        return self.run_here(0, PILOT_PATHS, pilot=True)

    def estimate(
        self, sums: DeviceArray, pilot: DeviceArray | None, paths: int, detail: bool
    ) -> Valuation:
        valuation = self.engine.valuation(self.trades, self.shocks, batches=detail)
        valuation.status[...] = self.status
        arguments = {
            "results": valuation.results(),
            "scalings": self.scalings,
            "sums": sums,
            "pilot_sums": pilot,
            "batches": valuation.batches,
            "paths": paths,
            "pilot_paths": PILOT_PATHS,
        }
        self.engine.backend.launch(ESTIMATE, "run", self.status.size, arguments)
        return valuation
