"""Europeans simulated on one set of quasi-random normals that all of them share."""

from functools import partial

import numpy as np

from riskengine.backends.records import F64, I32, Pointer, Record
from riskengine.backends.source import Kernel
from riskengine.columns import Array, groups_of
from riskengine.pricers.base import has_dividends
from riskengine.pricers.engine import BASE, CELLS, RESULTS, Engine, Valuation
from riskengine.pricers.montecarlo import Estimates, MonteCarlo, rounded_paths, standard_errors
from riskengine.products.base import Trades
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
    plain = trades.product.name == "european" and trades.model == "black_scholes"
    return plain & ~has_dividends(trades)


def _samples(count: int, real: type) -> Array:
    from scipy.special import ndtri

    return np.asarray(ndtri((np.arange(count) + 0.5) / count), real)


class SharedSamples(MonteCarlo):
    name = "shared_samples"

    def _kernel(self, trades: Trades, numerics: Numerics) -> Kernel:
        real = "double" if numerics.precision == "double" else "float"
        entries = (("value", f"shared_samples<{real}, {trades.product.kernel}, {_TILE}>"),)
        headers = ("methods/shared_samples.hpp", trades.product.header)
        return Kernel("shared-samples", headers, SAMPLE_LAUNCH, entries, 4)

    def kernels(
        self, trades: Trades, numerics: Numerics, on_gpu: bool, scenarios: int
    ) -> set[Kernel]:
        return {self._kernel(trades, numerics)}

    def cost(self, trades: Trades, numerics: Numerics, scenarios: int) -> Array:
        return np.full(len(trades), 4e-10 * (numerics.paths or DEFAULT_SAMPLES) * scenarios)

    def describe(self, trade: Trades, numerics: Numerics) -> dict[str, object]:
        return {"pricer": self.name, "samples": "normal quantiles at midpoints"}

    def value(
        self, engine: Engine, trades: Trades, shocks: Array, detail: bool = False
    ) -> Valuation:
        real = np.float64 if engine.numerics.precision == "double" else np.float32
        valuation = engine.valuation(trades, shocks, batches=detail)
        for count, rows in groups_of(np.minimum(MOST_SAMPLES, trades["paths"])):
            group = trades.take(rows)
            part = engine.valuation(group, shocks, batches=detail)
            arguments = {
                "cells": engine.cells(group, shocks),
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
        part = self.value(engine, trades.with_columns({"paths": paths}), BASE, detail=True)
        price, status, batches = (
            engine.backend.download(array)[:, 0]
            for array in (part.price, part.status, part.batches)
        )
        allowed = numerics.target_error * trades.product.error_scale(trades, price)
        short = (standard_errors(batches) > allowed) & (numerics.paths is None)
        return Estimates(price, status, batches, paths, short)
