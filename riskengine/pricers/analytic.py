"""Closed forms, Heston's Fourier integral, and the value of a trade that has no time left."""

from dataclasses import replace

from riskengine.backends.records import I32, Pointer, Record
from riskengine.backends.source import Kernel, warps_for
from riskengine.columns import Array
from riskengine.market.records import POINT, points
from riskengine.models.base import Formula
from riskengine.pricers.base import BumpSizes, Pricer, gauss_legendre
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.records import (
    CELLS,
    RESULTS,
)
from riskengine.pricers.request import Request
from riskengine.products.base import Obstacles
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

FORMULA_LAUNCH = Record(
    "FormulaLaunch", cells=CELLS, results=RESULTS, quadrature=Pointer(POINT), quadrature_size=I32
)
_PANEL_POINTS = 16
_INTRINSIC = Formula("methods/formula.hpp", "intrinsic_value", 3e-8, 5e-4)


class Analytic(Pricer):
    name = "analytic"
    vol_tolerance = 1e-12

    def obstacles(self, trades: Trades, numerics: Numerics) -> Obstacles:
        formula = trades.model.formula
        unfit = formula is None or (
            formula.is_fourier and not trades.product.tuning.has_fourier_formula
        )
        return [
            (unfit, f"has no formula under {trades.model.key}"),
            (
                trades.underliers.has_dividends & (not trades.product.tuning.linear),
                "has no exact formula with cash dividends",
            ),
        ]

    def _formula(self, trades: Trades) -> Formula:
        assert trades.model.formula is not None
        return trades.model.formula

    def is_instant(self, trades: Trades) -> bool:
        return self._formula(trades).seconds < 1e-6

    def _kernel(self, request: Request) -> Kernel:
        formula = self._formula(request.trades)
        entries = (("value", f"{formula.program}<{request.struct}>"),)
        return request.kernel(formula.program, (formula.header,), FORMULA_LAUNCH, entries)

    def kernels(self, request: Request, numerics: Numerics, on_gpu: bool) -> set[Kernel]:
        return {self._kernel(request)}

    def cost(self, request: Request, numerics: Numerics) -> Array | float:
        trades = request.trades
        return self._formula(trades).seconds * request.width * (1.0 + trades.observations.count)

    def bump_sizes(self, trades: Trades) -> BumpSizes:
        return BumpSizes(self._formula(trades).spot_bump, 2e-4, 1e-6, 1e-6)

    def value(self, engine: Engine, request: Request) -> Valuation:
        valuation = engine.valuation(request)
        arguments = {
            "cells": engine.cells(request),
            "results": valuation.results(),
            "quadrature": engine.constant("panel", lambda: points(*gauss_legendre(_PANEL_POINTS))),
            "quadrature_size": _PANEL_POINTS,
        }
        warps = warps_for(valuation.price.size)
        engine.backend.launch(self._kernel(request), "value", warps, arguments)
        return valuation


class Intrinsic(Analytic):
    """Stock, and trades at their expiry, whatever method was asked for."""

    name, public_name = "intrinsic", "analytic"
    piecewise_linear = True

    def _formula(self, trades: Trades) -> Formula:
        bump = (trades.model.formula or _INTRINSIC).spot_bump
        return replace(_INTRINSIC, spot_bump=bump)


class AtDefault(Analytic):
    """Values only the cells in which the issuer has defaulted."""

    name = "at_default"

    def _formula(self, trades: Trades) -> Formula:
        return replace(_INTRINSIC, program="value_at_default")
