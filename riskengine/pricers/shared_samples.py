"""Europeans simulated on one set of quasi-random normals that all of them share."""

from dataclasses import replace
from functools import partial

import numpy as np

from riskengine.backends.records import F64, I32, Pointer, Record
from riskengine.backends.source import Kernel
from riskengine.columns import Array, groups_of
from riskengine.pricers.base import Estimates
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.montecarlo import MonteCarlo, rounded_paths, standard_errors
from riskengine.pricers.records import (
    CELLS,
    RESULTS,
)
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

SAMPLE_LAUNCH = Record(
    "SampleLaunch",
    cells=CELLS,
    results=RESULTS,
    samples=Pointer("void"),
    batches=Pointer(F64, writable=True),
    sample_count=I32,
)
DEFAULT_SAMPLES = 262_144
MOST_SAMPLES = 2**24
_TILE = 4


def can_share_samples(trades: Trades) -> Array:
    plain = trades.product.tuning.shares_samples and trades.model.lognormal
    return np.asarray(plain & ~trades.underliers.has_dividends)


def _samples(count: int, real: type) -> Array:
    from scipy.special import ndtri

    return np.asarray(ndtri((np.arange(count) + 0.5) / count), real)


class SharedSamples(MonteCarlo):
    name, public_name = "shared_samples", "mc"
    runs_paths = takes_steps = False
    vol_tolerance = 1e-7

    def _kernel(self, request: Request, numerics: Numerics) -> Kernel:
        real = "double" if numerics.precision == "double" else "float"
        entries = (("value", f"shared_samples<{real}, {request.struct}, {_TILE}>"),)
        return request.kernel(self.name, ("methods/shared_samples.hpp",), SAMPLE_LAUNCH, entries, 4)

    def kernels(self, request: Request, numerics: Numerics, on_gpu: bool) -> set[Kernel]:
        return {self._kernel(request, numerics)}

    def cost(self, request: Request, numerics: Numerics) -> Array | float:
        return 4e-10 * (numerics.paths or DEFAULT_SAMPLES) * request.width

    def describe(self, trade: Trades, numerics: Numerics) -> dict[str, object]:
        return {"pricer": self.name, "samples": "normal quantiles at midpoints"}

    def value(self, engine: Engine, request: Request) -> Valuation:
        real = np.float64 if engine.numerics.precision == "double" else np.float32
        valuation = engine.valuation(request, batches=request.detail)
        for count, rows in groups_of(np.minimum(MOST_SAMPLES, request.trades.choices.paths)):
            group = request.take(rows)
            part = engine.valuation(group, batches=request.detail)
            arguments = {
                "cells": engine.cells(group),
                "results": part.results(),
                "samples": engine.constant(
                    ("samples", count, real), partial(_samples, count, real)
                ),
                "batches": part.batches,
                "sample_count": count,
            }
            warps = -(-part.price.size // _TILE)
            engine.backend.launch(self._kernel(group, engine.numerics), "value", warps, arguments)
            valuation.assign(engine.backend.upload(rows), part)
        return valuation

    def settle(self, engine: Engine, trades: Trades) -> Estimates:
        """The set has a fixed size, so a trade that misses its target error is only flagged."""
        numerics = engine.numerics
        paths = np.full(
            len(trades), min(MOST_SAMPLES, rounded_paths(numerics.paths or DEFAULT_SAMPLES))
        )
        part = self.value(engine, Request(trades.with_choices(paths=paths), detail=True))
        price, status, batches = (
            engine.backend.download(array)[:, 0]
            for array in (part.price, part.status, part.batches)
        )
        allowed = numerics.target_error * trades.product.error_scale(trades, price)
        short = (standard_errors(batches) > allowed) & (numerics.paths is None)
        found = Estimates.empty(len(trades), simulated=False)
        return replace(
            found, price=price, status=status, batches=batches, paths=paths, capped=short
        )
