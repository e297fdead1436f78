"""First-order changes of simulated prices under local volatility; see methods/path_adjoint.hpp."""

import numpy as np

from riskengine.backends.source import LANES
from riskengine.columns import groups_of
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.records import BATCHES
from riskengine.pricers.request import Request
from riskengine.pricers.simulation import PILOT_PATHS, Simulation

_SLOPES_A_STEP = 3 * 64  # as in kernels/models/local_vol.hpp


class _Adjoint(Simulation):
    def changes(self, paths: int, cells: dict[str, object]) -> Valuation:
        """`cells` has every scenario, where the simulation's own have the first."""
        backend, trades = self.engine.backend, len(self.request)
        chunks = self._chunks_to_fill(trades, BATCHES * paths // LANES)
        if not backend.on_gpu:  # each warp needs its own table
            chunks = min(chunks, -(-backend.resident_warps // trades))
        size = int(self._steps.sum()) * _SLOPES_A_STEP
        slopes = backend.xp.zeros((1 if backend.on_gpu else chunks, size), np.int64)
        pilot = {"pilot_sums": self.run_pilot(), "pilot_paths": PILOT_PATHS}
        shares = {"chunks": chunks, "slopes": slopes, "slopes_apart": size}
        self._launch("differentiate", trades * chunks, end_path=paths, **pilot, **shares)

        found = self.engine.valuation(self.request)
        sums = {"cells": cells, "slopes": slopes.sum(axis=0), "changes": found.price}
        self._launch("contract", found.price.size, end_path=paths, **sums)
        found.status[...] = self.status
        return found


def path_changes(engine: Engine, request: Request) -> Valuation:
    found = engine.valuation(request)
    for paths, rows in groups_of(request.trades.choices.paths // BATCHES):
        for adjoint, chunk in _Adjoint.chunks(engine, request.take(rows)):
            cells = engine.cells(request.take(rows[chunk]))
            found.assign(engine.backend.upload(rows[chunk]), adjoint.changes(paths, cells))
    return found
