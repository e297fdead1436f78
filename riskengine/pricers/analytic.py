"""Closed forms, Heston's Fourier integral, and the value of a trade that has no time left."""

import numpy as np

from riskengine.backends.records import I32, Pointer, Record
from riskengine.backends.source import Kernel, warps_for
from riskengine.columns import Array
from riskengine.market.records import POINT, points
from riskengine.pricers.base import BumpSizes, Pricer, gauss_legendre, has_dividends
from riskengine.pricers.engine import CELLS, RESULTS, Engine, Valuation
from riskengine.products.base import Obstacles, Trades
from riskengine.settings import Numerics

FORMULA_LAUNCH = Record(
    "FormulaLaunch", cells=CELLS, results=RESULTS, quadrature=Pointer(POINT), quadrature_size=I32
)
_PANEL_POINTS = 16


class Analytic(Pricer):
    name = "analytic"

    def obstacles(self, trades: Trades, numerics: Numerics) -> Obstacles:
        fourier = trades.model == "heston" and trades.product.has_fourier_formula
        return [
            (
                trades.model != "black_scholes" and not fourier,
                f"has no formula under {trades.model}",
            ),
            (has_dividends(trades), "has no exact formula with cash dividends"),
        ]

    def _program(self, trades: Trades) -> tuple[str, str]:
        if trades.model == "heston":
            return "methods/fourier.hpp", "heston_formula"
        return "methods/formula.hpp", "black_scholes_formula"

    def _kernel(self, trades: Trades) -> Kernel:
        product, (header, program) = trades.product, self._program(trades)
        entries = (("value", f"{program}<{product.kernel}>"),)
        return Kernel(f"{product.key}-{program}", (header, product.header), FORMULA_LAUNCH, entries)

    def kernels(
        self, trades: Trades, numerics: Numerics, on_gpu: bool, scenarios: int
    ) -> set[Kernel]:
        return {self._kernel(trades)}

    def cost(self, trades: Trades, numerics: Numerics, scenarios: int) -> Array:
        each = 1e-4 if trades.model == "heston" else 1e-7 * (1 + trades.get("observations"))
        return np.broadcast_to(each * scenarios, len(trades))

    def bump_sizes(self, trades: Trades) -> BumpSizes:
        return BumpSizes(4e-3 if trades.model == "heston" else 5e-4, 2e-4, 1e-6, 1e-6)

    def value(
        self, engine: Engine, trades: Trades, shocks: Array, detail: bool = False
    ) -> Valuation:
        valuation = engine.valuation(trades, shocks)
        arguments = {
            "cells": engine.cells(trades, shocks),
            "results": valuation.results(),
            "quadrature": engine.constant("panel", lambda: points(*gauss_legendre(_PANEL_POINTS))),
            "quadrature_size": _PANEL_POINTS,
        }
        warps = warps_for(valuation.price.size)
        engine.backend.launch(self._kernel(trades), "value", warps, arguments)
        return valuation


class Intrinsic(Analytic):
    """Stock, and trades at their expiry, whatever method was asked for."""

    name = "intrinsic"

    def _program(self, trades: Trades) -> tuple[str, str]:
        return "methods/formula.hpp", "intrinsic_value"

    def cost(self, trades: Trades, numerics: Numerics, scenarios: int) -> Array:
        return np.broadcast_to(3e-8 * scenarios, len(trades))
