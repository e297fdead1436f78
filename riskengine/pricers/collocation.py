"""American options by Andersen-Lake-Offengenden collocation."""

import numpy as np

from riskengine.backends.records import F64, I32, Pointer, Record
from riskengine.backends.source import Kernel, warps_for
from riskengine.columns import Array
from riskengine.pricers.base import BumpSizes, Pricer, flat_lognormal_only, gauss_legendre
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.pde import Pde
from riskengine.pricers.records import (
    CELLS,
    RESULTS,
    Status,
)
from riskengine.pricers.request import Request
from riskengine.products.base import Obstacles
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

COLLOCATION_LAUNCH = Record(
    "CollocationLaunch",
    cells=CELLS,
    results=RESULTS,
    rule=Pointer("void"),
    tolerance=F64,
    iterations=Pointer(I32),
)
NODES, POINTS, PRICE_POINTS = 10, 10, 24
# On the boundary's last move times r T, beyond which the PDE takes over.
TOLERANCE = 2e-4


def _abscissae(horizon: float, points: int, root_nodes: Array) -> Array:
    """Rows of time, root_gap, weight and basis, as the kernel's Abscissa."""
    share, weights = gauss_legendre(points)
    sine, cosine = np.sin(share * np.pi / 2), np.cos(share * np.pi / 2)
    roots = np.sqrt(horizon) * sine
    basis = np.ones((points, len(root_nodes)))
    for j, node in enumerate(root_nodes):
        for other in np.delete(root_nodes, j):
            basis[:, j] *= (roots - other) / (node - other)
    columns = [roots**2, np.sqrt(horizon) * cosine, np.pi * horizon * weights * sine * cosine]
    # The node at expiry is left out, since the boundary's depth is zero there.
    return np.column_stack([*columns, basis[:, 1:]])


def _rule(real: type) -> Array:
    roots = (1 - np.cos(np.pi * np.arange(NODES + 1) / NODES)) / 2
    boundary = [_abscissae(root**2, POINTS, roots).ravel() for root in roots[1:]]
    parts = [
        _abscissae(1, PRICE_POINTS, roots),
        np.concatenate([*boundary, roots[1:]]).astype(real),
    ]
    return np.frombuffer(b"".join(part.tobytes() for part in parts), np.uint8).copy()


def _iterations(trades: Trades) -> Array:
    """Fixed by the base market: stopping at a tolerance would make prices jump under small
    bumps."""
    largest = np.maximum(np.abs(trades.underliers.rate.flat), np.abs(trades.underliers.carry.flat))
    return np.asarray(
        np.minimum(30, 5 + np.ceil(22 * np.sqrt(largest * trades.underliers.years) - 2).clip(0)),
        np.int32,
    )


class Collocation(Pricer):
    name = "collocation"
    fallback: Pde = Pde()

    def obstacles(self, trades: Trades, numerics: Numerics) -> Obstacles:
        return flat_lognormal_only(trades)

    def _kernel(self, request: Request, numerics: Numerics) -> Kernel:
        real = "double" if numerics.precision == "double" else "float"
        program = f"Collocation<{real}, {request.struct}, {NODES}, {POINTS}, {PRICE_POINTS}>"
        entries = (("value", f"{program}::run"),)
        return request.kernel(
            self.name, ("methods/collocation.hpp",), COLLOCATION_LAUNCH, entries, 4
        )

    def kernels(self, request: Request, numerics: Numerics, on_gpu: bool) -> set[Kernel]:
        return {self._kernel(request, numerics), *self.fallback.kernels(request, numerics, on_gpu)}

    def cost(self, request: Request, numerics: Numerics) -> Array | float:
        return 4e-6 * request.width

    def bump_sizes(self, trades: Trades) -> BumpSizes:
        return BumpSizes(4e-3, 5e-3, 1e-4, 2e-3)

    def describe(self, trade: Trades, numerics: Numerics) -> dict[str, object]:
        rule = {"nodes": NODES, "quadrature points": POINTS, "iterations": _iterations(trade)[0]}
        return super().describe(trade, numerics) | rule

    def value(self, engine: Engine, request: Request) -> Valuation:
        """The grid fills the cells that it hands over, except where `detail` is asked for: those
        are for differences, which would be noise across two methods."""
        real = np.float64 if engine.numerics.precision == "double" else np.float32
        valuation = engine.valuation(request)
        arguments = {
            "cells": engine.cells(request),
            "results": valuation.results(),
            "rule": engine.constant(("collocation", real), lambda: _rule(real)),
            "tolerance": TOLERANCE,
            "iterations": engine.backend.upload(_iterations(request.trades)),
        }
        kernel = self._kernel(request, engine.numerics)
        engine.backend.launch(kernel, "value", warps_for(valuation.price.size), arguments)
        unfollowed = (valuation.status == int(Status.HAND_OVER)).any(axis=1)
        passed = engine.backend.download(unfollowed) & request.trades.choices.automatic
        if len(rows := np.flatnonzero(passed)) and not request.detail:
            on_device = engine.backend.upload(rows)
            part = Valuation(valuation.price[on_device], valuation.status[on_device])
            self.fallback.fill(engine, request.take(rows), part, only_handed_over=True)
            valuation.assign(on_device, part)
        valuation.handed_over = passed
        return valuation
