"""Cox-Ross-Rubinstein trees, and the five ways of walking them."""

from dataclasses import replace
from typing import Any

import numpy as np

from riskengine.backends import open_backend
from riskengine.backends.base import DeviceArray
from riskengine.backends.records import F64, I32, I64, Pointer, Record
from riskengine.backends.source import LANES, Kernel
from riskengine.columns import Array, chunks_of
from riskengine.pricers.base import BumpSizes, Pricer, flat_lognormal_only
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.records import (
    CELLS,
    RESULTS,
)
from riskengine.pricers.request import Request
from riskengine.products.base import Obstacles
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

LATTICE_LAUNCH = Record(
    "LatticeLaunch",
    cells=CELLS,
    results=RESULTS,
    source=Pointer(F64),
    target=Pointer(F64, writable=True),
    stride=I64,
    steps=I32,
    smoothed=I32,
    level=I32,
    target_level=I32,
    pieces=I32,
)
DEFAULT_STEPS = 2048
TOP_LEVEL = 1023  # the widest level that one warp holds
TILE_LEVELS = 128  # a tile's height, and the nodes that it finishes


def lattice_kernel(request: Request) -> Kernel:
    names = ("leaves", "wavefront", "tile", "top", "serial")
    entries = tuple((name, f"Lattice<{request.struct}>::{name}") for name in names)
    return request.kernel("lattice", ("methods/lattice.hpp",), LATTICE_LAUNCH, entries, 3)


class _Trees:
    """A block of trees of one depth, at the level that they have been rolled back to."""

    def __init__(self, engine: Engine, request: Request, steps: int, smoothed: bool):
        self.engine, self.request, self.kernel = engine, request, lattice_kernel(request)
        self.count, self.level = len(request) * request.width, steps - smoothed
        self.nodes: DeviceArray | None = None
        self._fixed = {"cells": engine.cells(request), "steps": steps, "smoothed": smoothed}

    def _arguments(self, **more: Any) -> dict[str, Any]:
        stride = 0 if self.nodes is None else self.nodes.shape[1]
        return self._fixed | more | {"level": self.level, "stride": stride}

    def _launch(self, entry: str, pieces: int, **more: Any) -> None:
        arguments = self._arguments(pieces=pieces, **more)
        self.engine.backend.launch(self.kernel, entry, self.count * pieces, arguments)

    def lay_leaves(self) -> None:
        # The padding lets the last tile read past the top node.
        self.nodes = self.engine.backend.xp.zeros((self.count, self.level + 3 * TILE_LEVELS))
        self._launch("leaves", self.level // LANES + 1, target=self.nodes)

    def roll_back(self, entry: str, target: int) -> None:
        height, width = (TILE_LEVELS, TILE_LEVELS) if entry == "tile" else (1, LANES)
        levels = np.arange(self.level, target, -height)
        if not len(levels):
            return
        reached = np.maximum(target, levels - height)
        pieces = reached // width + 1
        buffers = self.nodes, self.engine.backend.xp.zeros_like(self.nodes)
        self.engine.backend.launch_chain(
            self.kernel,
            entry,
            (self.count * pieces).tolist(),
            [self._arguments(source=a, target=b) for a, b in (buffers, buffers[::-1])],
            {"level": levels, "target_level": reached, "pieces": pieces},
        )
        self.nodes, self.level = buffers[len(levels) % 2], target

    def move_to(self, engine: Engine) -> None:
        if self.nodes is not None:
            top = self.engine.backend.download(self.nodes[:, : self.level + LANES + 1])
            self.nodes = engine.backend.upload(top)
        self.engine, self._fixed["cells"] = engine, engine.cells(self.request)

    def finish(self, entry: str) -> Valuation:
        valuation = self.engine.valuation(self.request, nodes=True)
        self._launch(entry, 1, source=self.nodes, target=self.nodes, results=valuation.results())
        return valuation


def _walk(engine: Engine, request: Request, steps: int, smoothed: bool) -> Valuation:
    walk, host = engine.numerics.lattice, engine
    if walk == "serial" or (walk in ("threads", "hybrid") and engine.backend.on_gpu):
        backend = open_backend("cpu", 1 if walk == "serial" else None)
        host = replace(engine, backend=backend, _constants={})
    trees = _Trees(host if walk in ("serial", "threads") else engine, request, steps, smoothed)
    if walk in ("serial", "wavefront") or trees.level > TOP_LEVEL:
        trees.lay_leaves()
        if walk != "serial":
            trees.roll_back(*(("wavefront", 2) if walk == "wavefront" else ("tile", TOP_LEVEL)))
    if walk == "hybrid":
        trees.move_to(host)
    valuation = trees.finish("serial" if walk == "serial" else "top")
    if trees.engine is engine:
        return valuation
    found = valuation.results().items()
    return Valuation(**{name: engine.backend.upload(a) for name, a in found if a is not None})


class Lattice(Pricer):
    name = "lattice"
    has_nodes = True

    def obstacles(self, trades: Trades, numerics: Numerics) -> Obstacles:
        return flat_lognormal_only(trades)

    def kernels(self, request: Request, numerics: Numerics, on_gpu: bool) -> set[Kernel]:
        return {lattice_kernel(request)}

    def cost(self, request: Request, numerics: Numerics) -> Array | float:
        return 2e-10 * (numerics.steps or DEFAULT_STEPS) ** 2 * request.width

    def bump_sizes(self, trades: Trades) -> BumpSizes:
        return BumpSizes(0.05, 3e-2, 5e-4, 1e-2)

    def describe(self, trade: Trades, numerics: Numerics) -> dict[str, object]:
        steps = (
            numerics.steps or f"{DEFAULT_STEPS} and {DEFAULT_STEPS // 2}, smoothed and extrapolated"
        )
        return super().describe(trade, numerics) | {"walk": numerics.lattice, "steps": steps}

    def value(self, engine: Engine, request: Request) -> Valuation:
        """`--steps` gives the textbook tree. Otherwise two smoothed trees are extrapolated."""
        steps = engine.numerics.steps
        valuation = engine.valuation(request, nodes=True)
        footprint = 16 * request.width * ((steps or DEFAULT_STEPS) + 3 * TILE_LEVELS)
        for rows in chunks_of(np.full(len(request), footprint), engine.backend.scratch_bytes):
            chunk = request.take(rows)
            part = _walk(engine, chunk, steps or DEFAULT_STEPS, smoothed=steps is None)
            if steps is None:
                coarse = _walk(engine, chunk, DEFAULT_STEPS // 2, smoothed=True)
                part = Valuation(
                    engine.backend.xp.maximum(0, 2 * part.price - coarse.price),
                    engine.backend.xp.maximum(part.status, coarse.status),
                    *(2 * getattr(part, n) - getattr(coarse, n) for n in ("delta", "gamma")),
                )
            valuation.assign(rows, part)
        return valuation
