"""One launch of Monte Carlo: its tables, and its sums."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from riskengine.backends.base import DeviceArray
from riskengine.backends.records import F64, I32, I64, Pointer, Record
from riskengine.backends.source import LANES, Kernel, warps_for
from riskengine.columns import Array, chunks_of, starts_of
from riskengine.market.records import LOCAL_SLICE
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.local_variance import slice_counts, with_local_variance
from riskengine.pricers.records import (
    BATCHES,
    COMMON,
    PATH_PLAN,
    RESULTS,
    SCALING,
)
from riskengine.pricers.request import Request
from riskengine.pricers.streams import KEY, sobol_tables
from riskengine.pricers.timelines import events_of, stepping
from riskengine.pricers.variants import Variant, scenarios_in, variants_of

ESTIMATE_LAUNCH = Record(
    "EstimateLaunch",
    results=RESULTS,
    scalings=Pointer(SCALING),
    sums=Pointer(I64),
    pilot_sums=Pointer(I64),
    batches=Pointer(F64, writable=True),
    paths=Pointer(F64),  # of each trade
    pilot_paths=F64,
    scenarios=I32,
)
ESTIMATE = Kernel(
    "estimate", ("methods/estimate.hpp",), ESTIMATE_LAUNCH, (("run", "estimate"),), 1, COMMON
)

PILOT_PATHS = 32  # in each batch
_RULE_PATHS, _RULE_TERMS = 1024, 10  # the first in each batch
_RULE_CHUNKS = {"gpu": 64, "cpu": 8}  # fixed, since they set the order of the regressions' sums
_RULE_DATE_BYTES = 16 * BATCHES * _RULE_PATHS
_READ_AHEAD_BYTES = 8 * LANES * 8  # that a replay may fetch beyond its last draw


def _table_sizes(engine: Engine, kernel: Kernel, variant: Variant) -> list[int]:
    """The bytes of one cell's constants, of one step and of one date."""
    if kernel not in engine.table_sizes:
        found = engine.backend.xp.zeros(4, np.int64)
        engine.backend.launch(kernel, "table_sizes", 1, {"sums": found})
        *sizes, factors = engine.backend.download(found).tolist()
        if factors != variant.factors:
            name = variant.model.kernel
            raise TypeError(f"{name}::FACTORS is {factors}, and not {variant.factors}")
        engine.table_sizes[kernel] = sizes
    return engine.table_sizes[kernel]


class Simulation:
    """Trades of one variant, with their tables on the device. Path counts are of each batch."""

    def __init__(self, engine: Engine, variant: Variant, request: Request) -> None:
        backend, trades, scenarios = engine.backend, request.trades, scenarios_in(request)
        self.engine, self.variant, self.request = engine, variant, replace(request, local=None)
        request = replace(request, shocks=request.shocks[:, :scenarios])
        self.kernel = variant.kernel(self.request, backend.on_gpu)
        tile = variant.tile(backend.on_gpu, scenarios)
        self._records_draws = variant.records_draws(backend.on_gpu, scenarios)
        self._tiles = tiles = -(-scenarios // tile)
        self._trade_tiles = len(trades) * tiles

        plan = stepping(trades, engine.numerics)
        steps, events = (
            events_of(backend, trades, plan) if variant.irregular else (plan.steps, None)
        )
        plans = np.zeros(len(trades), PATH_PLAN.dtype)
        plans["key"] = np.ascontiguousarray(trades.choices.stream_key).view(KEY.dtype)
        plans["steps"], plans["dates"] = steps, steps + 1
        plans["first_event"], plans["first_date"] = starts_of(steps), starts_of(plans["dates"])

        constant_bytes, step_bytes, date_bytes = _table_sizes(engine, self.kernel, variant)
        entries = variant.has_tables * int(plans["dates"].sum(dtype=np.int64)) * tiles * tile
        xp, shape = backend.xp, (len(trades), scenarios)
        self.status = xp.zeros(shape, np.int32)
        self.repairs = xp.zeros(shape) if request.repairs else None
        self.scalings = xp.empty((*shape, SCALING.dtype.itemsize), np.uint8)
        self._arguments: dict[str, Any] = {
            "cells": engine.cells(with_local_variance(engine, request)),
            "plans": backend.upload(plans),
            "events": events,
            "sobol_tables": engine.constant("sobol", sobol_tables),
            "constants": xp.empty(self._trade_tiles * tile * constant_bytes, np.uint8),
            "steps": xp.empty(entries * step_bytes, np.uint8),
            "dates": xp.empty(entries * date_bytes, np.uint8),
            "scalings": self.scalings,
            "status": self.status,
            "repairs": self.repairs,
            "tile": tile,
        }
        self._steps, self._most_steps = steps.astype(np.int64), int(steps.max())
        self._dates = int(plans["dates"].sum(dtype=np.int64))
        if variant.needs_rule and not variant.fitting:
            self._arguments["rules"] = Simulation(
                engine, variant.for_fitting, Request(trades)
            ).fit_rules()
        self.prepare()

    def fit_rules(self) -> DeviceArray:
        """Of exercise, for each date; see kernels/methods/exercise_rule.hpp."""
        backend, size = self.engine.backend, len(self.request)
        xp, chunks = backend.xp, _RULE_CHUNKS[backend.name]
        rules = xp.zeros(self._dates * _RULE_TERMS)
        recording = xp.zeros(self._dates * _RULE_DATE_BYTES, np.uint8)
        sums = xp.zeros((size, 1, BATCHES, 2), np.int64)
        self._launch_paths(
            "simulate", size, 0, _RULE_PATHS, sums=sums, pilot=True, recording=recording
        )
        regressions = xp.empty((size, 2, chunks, _RULE_TERMS, LANES))
        own = {"recording": recording, "rules": rules, "regressions": regressions}
        arguments = self._arguments | own | {"end_path": _RULE_PATHS, "chunks": chunks}
        dates = {"dates_back": 1 + np.arange(self._most_steps)}
        warps = [size * chunks] * self._most_steps
        backend.launch_chain(self.kernel, "fit", warps, [arguments], dates)
        return rules

    @classmethod
    def chunks(cls, engine: Engine, request: Request) -> Iterator[tuple[Self, Array]]:
        """Cuts trades into launches whose tables fit the device, and gives each one's rows."""
        backend, scenarios = engine.backend, scenarios_in(request)
        for variant, rows in variants_of(request, engine.numerics):
            group = request.take(rows)
            steps = stepping(group.trades, engine.numerics).steps
            # For `run_settled`, and so that the device does not end on one long trade.
            order = np.lexsort((-steps, -group.trades.choices.paths))
            constant_bytes, step_bytes, date_bytes = _table_sizes(
                engine, variant.kernel(request, backend.on_gpu), variant
            )
            # An adjoint's slopes take less than two more steps would.
            date_bytes = (2 + 4 * variant.adjoint) * variant.has_tables * (step_bytes + date_bytes)
            cell_bytes = 64.0 * BATCHES + constant_bytes + date_bytes * steps[order].astype(float)
            if group.local is None:
                cell_bytes += LOCAL_SLICE.dtype.itemsize * slice_counts(group)[order]
            sizes = cell_bytes * scenarios + variant.needs_rule * _RULE_DATE_BYTES * (
                1.0 + steps[order]
            )
            if variant.records_draws(backend.on_gpu, scenarios):
                sizes = np.maximum(sizes, BATCHES * LANES * variant.step_draw_bytes * steps[order])
            for chunk in chunks_of(sizes, backend.scratch_bytes):
                yield cls(engine, variant, group.take(order[chunk])), rows[order[chunk]]

    def _launch(self, entry: str, warps: int, **arguments: Any) -> None:
        self.engine.backend.launch(self.kernel, entry, warps, self._arguments | arguments)

    def _chunks_to_fill(self, warps: int, most: int) -> int:
        return max(1, min(most, -(-16 * self.engine.backend.resident_warps // warps)))

    def prepare(self) -> None:
        cells = self._trade_tiles * self._arguments["tile"]
        self._launch("prepare_cells", warps_for(cells))
        if not self.variant.has_tables:
            return
        entries = (self._most_steps + 1) * self._arguments["tile"]
        chunks = self._chunks_to_fill(self._trade_tiles, warps_for(entries))
        self._launch("prepare_steps", self._trade_tiles * chunks, chunks=chunks)
        if self.variant.tuning.plans_dates:
            self._launch("plan_dates", cells)
        if self.variant.guided:
            self._launch("prepare_guides", cells)

    def run_here(self, first: int, end: int, pilot: bool = False) -> DeviceArray:
        """Fixed-point sums of amount and control over paths [first, end), by cell and batch."""
        shape = len(self.request), self.request.width, BATCHES, 2
        sums = self.engine.backend.xp.zeros(shape, np.int64)
        self._add_paths(sums, len(self.request), first, end, pilot)
        return sums

    def _add_paths(self, sums: DeviceArray, count: int, first: int, end: int, pilot: bool) -> None:
        """Of the first `count` trades."""
        backend, tiles = self.engine.backend, count * self._tiles
        shared = {"sums": sums, "pilot": pilot, "for_controls": pilot}
        if not self._records_draws:
            items = count if self.variant.extremes else tiles
            self._launch_paths("simulate", items, first, end, **shared)
            return
        path_bytes = BATCHES * int(self._steps[:count].sum()) * self.variant.step_draw_bytes
        span = min(end - first, max(1, backend.scratch_bytes // path_bytes // LANES) * LANES)
        recording = backend.xp.empty(span * path_bytes + _READ_AHEAD_BYTES, np.uint8)
        for start in range(first, end, span):
            for entry, items in (("record", count), ("simulate", tiles)):
                stop = min(end, start + span)
                self._launch_paths(entry, items, start, stop, recording=recording, **shared)

    def _launch_paths(self, entry: str, items: int, first: int, end: int, **arguments: Any) -> None:
        by_thread = self.variant.thread_per_estimate
        warps = items * (1 if by_thread else BATCHES)
        chunks = self._chunks_to_fill(warps, (end - first) // (1 if by_thread else LANES))
        self._launch(
            entry, warps * chunks, first_path=first, end_path=end, chunks=chunks, **arguments
        )

    def run(self, first: int, end: int) -> DeviceArray:
        sharing, backend = self.engine.sharing, self.engine.backend
        shared = sharing.sums(self.request, first, end) if sharing else None
        if shared is None:
            return self.run_here(first, end)
        self.status[...] = backend.xp.maximum(self.status, backend.upload(shared[1]))
        return backend.upload(shared[0])

    def run_settled(self) -> DeviceArray:
        """Each trade's own number of paths. Those with the most come first."""
        paths = self.request.trades.choices.paths // BATCHES
        ends = np.unique(paths).tolist()
        sums = self.run(0, ends[0])
        for first, end in pairwise(ends):
            self._add_paths(sums, int((paths >= end).sum()), first, end, pilot=False)
        return sums

    def run_pilot(self) -> DeviceArray | None:
        """Separate paths, from which each cell's control coefficient is estimated."""
        if self.engine.numerics.control_variates == "off" or self.request.outputs:
            return None
        return self.run_here(0, PILOT_PATHS, pilot=True)

    def estimate(
        self, sums: DeviceArray, pilot: DeviceArray | None, paths: Array, detail: bool
    ) -> Valuation:
        valuation = self.engine.valuation(self.request, batches=detail)
        valuation.status[...], valuation.repair = self.status, self.repairs
        scalings = self.scalings
        if self.request.in_one_cell:  # they share their one cell's
            scalings = scalings.repeat(self.request.width, axis=1)
        arguments = {
            "results": valuation.results(),
            "scalings": scalings,
            "sums": sums,
            "pilot_sums": pilot,
            "batches": valuation.batches,
            "paths": self.engine.backend.upload(paths.astype(float)),
            "scenarios": self.request.width,
            "pilot_paths": PILOT_PATHS,
        }
        self.engine.backend.launch(ESTIMATE, "run", valuation.status.size, arguments)
        return valuation
