"""Finite differences, a warp for each cell."""

from dataclasses import replace
from typing import Any

import numpy as np

from riskengine.backends.records import I32, Pointer, Record
from riskengine.backends.source import LANES, Kernel
from riskengine.columns import Array
from riskengine.pricers.base import BumpSizes, Pricer
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.grid_adjoint import adjoint_kernel, grid_changes, has_grid_adjoint
from riskengine.pricers.grid_plans import (
    GRID_PLAN,
    Scheme,
    doubts,
    grid_of,
    grid_plans,
    nodes_per_lane,
    plain_scheme,
    schemes_of,
    usual_steps,
)
from riskengine.pricers.records import (
    CELLS,
    RESULTS,
)
from riskengine.pricers.request import Request
from riskengine.products.base import Obstacles
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

GRID_LAUNCH = Record(
    "GridLaunch",
    cells=CELLS,
    results=RESULTS,
    plans=Pointer(GRID_PLAN),
    frozen_grid=I32,
    only_handed_over=I32,
)
_ADJOINT_MARCHES = 3  # what it costs, roughly


class Pde(Pricer):
    name = "pde"
    has_nodes = takes_steps = True

    def obstacles(self, trades: Trades, numerics: Numerics) -> Obstacles:
        if len(trades.legs) not in (0, 2):
            return [(True, "takes a basket of exactly two stocks")]
        grid, name = trades.model.grid_for(len(trades.legs)), trades.model.key
        if grid is None:
            return [(True, f"cannot price under {name}")]
        scheme = plain_scheme(numerics)
        return [(scheme not in grid.schemes, f"has no {scheme} scheme for {name}")]

    def doubts(self, trades: Trades, numerics: Numerics) -> Obstacles:
        return doubts(trades, numerics)

    def has_adjoint(self, trades: Trades, numerics: Numerics) -> Array:
        return has_grid_adjoint(trades, numerics)

    def _kernel(self, request: Request, scheme: Scheme) -> Kernel:
        grid = grid_of(request.trades)
        stepper = grid.schemes[scheme.name].format(nodes=scheme.nodes_per_lane)
        entries = (("value", f"{grid.program}<{request.struct}, {stepper}>"),)
        headers = (grid.header, "methods/grid/launch.hpp")
        return replace(request.kernel("grid", headers, GRID_LAUNCH, entries), inlines_late=True)

    def kernels(self, request: Request, numerics: Numerics, on_gpu: bool) -> set[Kernel]:
        if request.adjoint:
            return {adjoint_kernel(request)}
        schemes = {scheme for scheme, _ in schemes_of(request.trades, numerics)}
        if coarse := grid_of(request.trades).coarse_nodes_per_lane:
            schemes |= {replace(scheme, nodes_per_lane=coarse) for scheme in schemes}
        return {self._kernel(request, scheme) for scheme in schemes}

    def cost(self, request: Request, numerics: Numerics) -> Array | float:
        trades, marches = request.trades, _ADJOINT_MARCHES if request.adjoint else request.width
        nodes = grid_of(trades).cost * LANES * nodes_per_lane(trades)
        return np.asarray(3e-9 * nodes * usual_steps(trades, numerics) * marches)

    def bump_sizes(self, trades: Trades) -> BumpSizes:
        return BumpSizes(0.05, 1e-2, 1e-4, 1e-4)

    def describe(self, trade: Trades, numerics: Numerics) -> dict[str, object]:
        ((scheme, _),) = schemes_of(trade, numerics)
        grid = {
            "scheme": grid_of(trade).scheme_name or scheme.name,
            "spot nodes": LANES * scheme.nodes_per_lane,
            "steps": grid_plans(trade, numerics)["steps"][0],
        }
        return super().describe(trade, numerics) | grid

    def value(self, engine: Engine, request: Request) -> Valuation:
        if request.adjoint:
            return grid_changes(engine, request)
        valuation = engine.valuation(request, nodes=request.detail)
        self.fill(engine, request, valuation, only_handed_over=False)
        return valuation

    def fill(
        self, engine: Engine, request: Request, valuation: Valuation, only_handed_over: bool
    ) -> None:
        """With node Greeks wanted, every scenario uses the grid of the first."""
        for scheme, rows in schemes_of(request.trades, engine.numerics):
            group, on_device = request.take(rows), engine.backend.upload(rows)
            part = Valuation(
                **{name: a[on_device] for name, a in valuation.results().items() if a is not None}
            )
            arguments = {
                "cells": engine.cells(group),
                "results": part.results(),
                "plans": engine.backend.upload(grid_plans(group.trades, engine.numerics)),
                "frozen_grid": valuation.delta is not None,
                "only_handed_over": only_handed_over,
            }
            engine.backend.launch(self._kernel(group, scheme), "value", part.price.size, arguments)
            if coarse := grid_of(group.trades).coarse_nodes_per_lane:
                kernel = self._kernel(group, replace(scheme, nodes_per_lane=coarse))
                _extrapolate(engine, kernel, part, arguments)
            valuation.assign(on_device, part)


def _extrapolate(
    engine: Engine, kernel: Kernel, fine: Valuation, arguments: dict[str, Any]
) -> None:
    """Richardson's, from a second grid that is half as fine."""
    found = {name: array for name, array in fine.results().items() if array is not None}
    coarse = {name: array.copy() for name, array in found.items()}
    engine.backend.launch(kernel, "value", fine.price.size, arguments | {"results": coarse})
    for name in found.keys() - {"status", "repair"}:
        found[name] += (found[name] - coarse[name]) / 3
    engine.backend.xp.maximum(fine.price, 0, out=fine.price)
    engine.backend.xp.maximum(fine.status, coarse["status"], out=fine.status)
