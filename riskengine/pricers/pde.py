"""Finite differences: chooses each trade's grid, and launches a warp for each cell."""

from typing import Any

import numpy as np

from riskengine.backends.records import I32, Pointer, Record
from riskengine.backends.source import LANES, Kernel
from riskengine.columns import Array, groups_of
from riskengine.pricers.base import BumpSizes, Pricer, deviation_to_expiry
from riskengine.pricers.engine import CELLS, RESULTS, Engine, Valuation
from riskengine.products.base import Obstacles, Trades
from riskengine.products.bond import BondQuestion
from riskengine.settings import Numerics

GRID_PLAN = Record("GridPlan", steps=I32, least_steps=I32, steps_fixed=I32)
GRID_LAUNCH = Record(
    "GridLaunch",
    cells=CELLS,
    results=RESULTS,
    plans=Pointer(GRID_PLAN),
    frozen_grid=I32,
    only_handed_over=I32,
)
_VARIANCE_ROWS = 64
_MOST_UNEVENNESS = 50
_COARSE_HESTON = 4  # nodes a lane of a second grid, half as fine in spot and in variance


def _drift_ratio(trades: Trades) -> Array:
    """How many standard deviations the forward moves, which is how far boundaries sweep."""
    drift = np.abs(trades["rate.flat"] - trades["carry.flat"]) * trades["years"]
    return np.asarray(np.minimum(20, drift / np.maximum(1e-9, deviation_to_expiry(trades))))


def nodes_per_lane(trades: Trades) -> Array:
    if trades.model == "heston":
        return np.full(len(trades), 8)
    rough = trades.product.has_credit or trades.product.is_discontinuous(trades)
    hard = (deviation_to_expiry(trades) > 0.9) | (_drift_ratio(trades) > 2) | rough
    return np.where(hard | (trades.model == "local_vol"), 16, 8)


def grid_plans(trades: Trades, numerics: Numerics) -> Array:
    """A stretch between two dates gets `steps` times the root of its share of the trade's life."""
    rough = trades.product.has_credit or trades.product.is_discontinuous(trades)
    sweep = _drift_ratio(trades) / 2
    difficulty = np.sqrt(np.maximum(0.25, deviation_to_expiry(trades))) + sweep + sweep**2 / 2
    doubling = 2 if rough or trades.model != "black_scholes" else 1
    # Steps are laid out in time, so variance that comes in bursts needs more of them.
    extra = doubling * np.minimum(_MOST_UNEVENNESS, trades.get("unevenness", 1))
    plans = np.zeros(len(trades), GRID_PLAN.dtype)
    plans["steps"] = numerics.steps or np.ceil(56 * extra * difficulty)
    plans["least_steps"] = 1 if numerics.steps else 10 if rough else 5
    plans["steps_fixed"] = numerics.steps is not None
    return plans


class Pde(Pricer):
    name = "pde"
    has_nodes = True

    def obstacles(self, trades: Trades, numerics: Numerics) -> Obstacles:
        explicit = numerics.pde_scheme == "explicit"
        return [
            (trades.model == "garch", "cannot price under garch"),
            (explicit and trades.model == "heston", "has no explicit scheme for heston"),
        ]

    def _kernel(self, trades: Trades, numerics: Numerics, per_lane: int) -> Kernel:
        product = trades.product
        if trades.model == "heston":
            header, scheme = "two_factor", f"HestonSplitting<{per_lane}>"
        else:
            stepper = "ExplicitStencil" if numerics.pde_scheme == "explicit" else "CrankNicolson"
            local = str(trades.model == "local_vol").lower()
            header, scheme = "one_factor", f"{stepper}<{per_lane}, {local}>"
        chances = "Chances" if trades.get("question")[0] >= BondQuestion.CALL_CHANCE else ""
        entries = (("value", f"by_grid<{product.kernel}{chances}, {scheme}>"),)
        headers = (f"methods/grid/{header}.hpp", product.header)
        return Kernel(f"{product.key}-grid", headers, GRID_LAUNCH, entries)

    def kernels(
        self, trades: Trades, numerics: Numerics, on_gpu: bool, scenarios: int
    ) -> set[Kernel]:
        sizes = {*np.unique(nodes_per_lane(trades)), *[_COARSE_HESTON] * (trades.model == "heston")}
        return {self._kernel(trades, numerics, size) for size in sizes}

    def cost(self, trades: Trades, numerics: Numerics, scenarios: int) -> Array:
        plans = grid_plans(trades, numerics)
        schedules = (trades.schedule(name).counts for name in ("dividends", "coupons", "calls"))
        stretches = 1 + trades.get("observations") + sum(schedules)
        steps = np.maximum(plans["steps"] * np.sqrt(stretches), plans["least_steps"] * stretches)
        weight = {"heston": 5 * _VARIANCE_ROWS, "local_vol": 20}.get(trades.model, 1)
        return np.asarray(3e-9 * weight * LANES * nodes_per_lane(trades) * steps * scenarios)

    def bump_sizes(self, trades: Trades) -> BumpSizes:
        return BumpSizes(0, 1e-2, 1e-4, 1e-4)

    def describe(self, trade: Trades, numerics: Numerics) -> dict[str, object]:
        scheme = "modified Craig-Sneyd" if trade.model == "heston" else numerics.pde_scheme
        grid = {
            "spot nodes": LANES * nodes_per_lane(trade)[0],
            "steps": grid_plans(trade, numerics)["steps"][0],
        }
        return super().describe(trade, numerics) | {"scheme": scheme} | grid

    def value(
        self, engine: Engine, trades: Trades, shocks: Array, detail: bool = False
    ) -> Valuation:
        valuation = engine.valuation(trades, shocks, nodes=detail)
        self.fill(engine, trades, shocks, valuation, only_handed_over=False)
        return valuation

    def fill(
        self,
        engine: Engine,
        trades: Trades,
        shocks: Array,
        valuation: Valuation,
        only_handed_over: bool,
    ) -> None:
        """With node Greeks wanted, every scenario uses the grid of the first."""
        for per_lane, rows in groups_of(nodes_per_lane(trades)):
            group, on_device = trades.take(rows), engine.backend.upload(rows)
            part = Valuation(
                **{name: a[on_device] for name, a in valuation.results().items() if a is not None}
            )
            arguments = {
                "cells": engine.cells(group, shocks),
                "results": part.results(),
                "plans": engine.backend.upload(grid_plans(group, engine.numerics)),
                "frozen_grid": valuation.delta is not None,
                "only_handed_over": only_handed_over,
            }
            kernel = self._kernel(group, engine.numerics, per_lane)
            engine.backend.launch(kernel, "value", part.price.size, arguments)
            if trades.model == "heston":
                self._extrapolate(engine, group, part, arguments)
            valuation.assign(on_device, part)

    def _extrapolate(
        self, engine: Engine, trades: Trades, fine: Valuation, arguments: dict[str, Any]
    ) -> None:
        """Where variance spends its time near zero, one grid of a bearable size is not enough."""
        found = {name: array for name, array in fine.results().items() if array is not None}
        coarse = {name: array.copy() for name, array in found.items()}
        kernel = self._kernel(trades, engine.numerics, _COARSE_HESTON)
        engine.backend.launch(kernel, "value", fine.price.size, arguments | {"results": coarse})
        for name in found.keys() - {"status"}:
            found[name] += (found[name] - coarse[name]) / 3
        engine.backend.xp.maximum(fine.price, 0, out=fine.price)
        engine.backend.xp.maximum(fine.status, coarse["status"], out=fine.status)
