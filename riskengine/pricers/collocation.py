"""American options by Andersen-Lake-Offengenden collocation."""

import numpy as np

from riskengine.backends.records import F64, I32, Pointer, Record
from riskengine.backends.source import Kernel, warps_for
from riskengine.columns import Array
from riskengine.pricers.base import BumpSizes, Pricer, flat_lognormal_only, gauss_legendre
from riskengine.pricers.engine import CELLS, RESULTS, Engine, Valuation
from riskengine.products.base import Obstacles, Trades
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
    largest = np.maximum(np.abs(trades["rate.flat"]), np.abs(trades["carry.flat"]))
    return np.asarray(
        np.minimum(30, 5 + np.ceil(22 * np.sqrt(largest * trades["years"]) - 2).clip(0)), np.int32
    )


class Collocation(Pricer):
    name = "collocation"

    def obstacles(self, trades: Trades, numerics: Numerics) -> Obstacles:
        return flat_lognormal_only(trades)

    def _kernel(self, trades: Trades, numerics: Numerics) -> Kernel:
        real = "double" if numerics.precision == "double" else "float"
        program = f"Collocation<{real}, {trades.product.kernel}, {NODES}, {POINTS}, {PRICE_POINTS}>"
        headers = ("methods/collocation.hpp", trades.product.header)
        return Kernel(
            "collocation", headers, COLLOCATION_LAUNCH, (("value", f"{program}::run"),), 4
        )

    def kernels(
        self, trades: Trades, numerics: Numerics, on_gpu: bool, scenarios: int
    ) -> set[Kernel]:
        return {self._kernel(trades, numerics)}

    def cost(self, trades: Trades, numerics: Numerics, scenarios: int) -> Array:
        return np.broadcast_to(4e-6 * scenarios, len(trades))

    def bump_sizes(self, trades: Trades) -> BumpSizes:
        return BumpSizes(4e-3, 5e-3, 1e-4, 2e-3)

    def describe(self, trade: Trades, numerics: Numerics) -> dict[str, object]:
        rule = {"nodes": NODES, "quadrature points": POINTS, "iterations": _iterations(trade)[0]}
        return super().describe(trade, numerics) | rule

    def value(
        self, engine: Engine, trades: Trades, shocks: Array, detail: bool = False
    ) -> Valuation:
        real = np.float64 if engine.numerics.precision == "double" else np.float32
        valuation = engine.valuation(trades, shocks)
        arguments = {
            "cells": engine.cells(trades, shocks),
            "results": valuation.results(),
            "rule": engine.constant(("collocation", real), lambda: _rule(real)),
            "tolerance": TOLERANCE,
            "iterations": engine.backend.upload(_iterations(trades)),
        }
        kernel = self._kernel(trades, engine.numerics)
        engine.backend.launch(kernel, "value", warps_for(valuation.price.size), arguments)
        return valuation
