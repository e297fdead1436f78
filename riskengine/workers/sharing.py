"""Shares out a heavy trade's paths among workers.

Its task prices as far as the paths that have been run allow, and names those that it lacks. Once
they are done it runs again, and gets further.
"""

import hashlib
import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.lib.recfunctions import repack_fields

from riskengine.backends.source import LANES
from riskengine.columns import Array, lists_of, matrix_of
from riskengine.pricers.base import speedup_of
from riskengine.pricers.engine import Engine
from riskengine.pricers.montecarlo import seconds_a_path
from riskengine.pricers.records import BATCHES, Status
from riskengine.pricers.request import Request
from riskengine.pricers.simulation import Simulation
from riskengine.pricers.variants import scenarios_in
from riskengine.products.trades import Trades
from riskengine.run.folder import RunFolder
from riskengine.workers.tasks import OpenRun, Task

MOST_PIECES = 256
_FEWEST_SHARED_PATHS = 1024  # in each batch, over all scenarios


def _content(array: Array) -> bytes:
    """Without pointers, or the padding of records, which NumPy's copies leave uninitialised."""
    values = array.astype(str) if array.dtype == object else repack_fields(array, recurse=True)
    return values.tobytes()


@dataclass(frozen=True)
class PathTask(Task):
    """Runs paths [first, end) of every batch of one heavy trade."""

    request: Request
    first: int
    end: int

    @property
    def name(self) -> str:
        request = self.request
        arrays = (*request.trades.leaves().values(), request.shocks, request.bumps, request.tenors)
        columns = (own for own in (*arrays, request.leg_rows) if isinstance(own, np.ndarray))
        asked = b"".join(map(_content, columns))
        digest = hashlib.sha256(asked + request.struct.encode()).hexdigest()
        return f"{self.shard.name}-paths-{digest[:12]}-{self.first}-{self.end}"

    @property
    def label(self) -> str:
        return f"paths_{self.shard.label}"

    @property
    def is_divisible(self) -> bool:
        return False

    def compute(self, engine: Engine, run: OpenRun, groups: list[Trades]) -> dict[str, pa.Table]:
        ((simulation, _),) = Simulation.chunks(engine, self.request)
        sums = engine.backend.download(simulation.run_here(self.first, self.end))
        status = engine.backend.download(simulation.status).ravel()
        return {
            "sums": pa.table({"sums": lists_of(sums.reshape(len(status), -1)), "status": status})
        }

    def failed(self, reason: str) -> dict[str, pa.Table]:
        return {}


@dataclass
class SharedPaths:
    task: Task
    run: OpenRun
    lacking: list[Task] = field(default_factory=list)
    fatal: str | None = None  # how some of the paths kill or stall whatever runs them

    def _pieces(self, request: Request, first: int, end: int) -> list[PathTask]:
        """The square root balances what each task costs against the wait for the last."""
        task, a_path = self.task, seconds_a_path(request, self.run.scope.job).item()
        share = a_path * BATCHES * (end - first) / speedup_of(self.run.device) / task.shard.seconds
        count = min(MOST_PIECES, math.ceil(task.shard.pieces * math.sqrt(share)))
        cuts = np.unique(np.linspace(first // LANES, end // LANES, count + 1).astype(int)) * LANES
        return [
            PathTask(task.folder, task.run_id, task.shard, request, start, stop)
            for start, stop in pairwise(cuts.tolist())
        ]

    def sums(self, request: Request, first: int, end: int) -> tuple[Array, Array] | None:
        scenarios, folder = scenarios_in(request), RunFolder(self.task.folder)
        if (end - first) * scenarios < _FEWEST_SHARED_PATHS or end - first == LANES:
            return None
        if not (self.lacking or self.fatal):
            pieces, listed = self._pieces(request, first, end), self.task.done
            receipts = [piece.name in listed and folder.receipt(piece.name) for piece in pieces]
            self.lacking = [piece for piece, done in zip(pieces, receipts, strict=True) if not done]
            self.fatal = next((done["fatal"] for done in receipts if done and done["fatal"]), None)
        if self.lacking or self.fatal:
            pending = np.full((1, scenarios), Status.PENDING, np.int32)
            return np.zeros((1, request.width, BATCHES, 2), np.int64), pending
        parts = [folder.part(piece.name, "sums") for piece in pieces]
        sums = np.sum([matrix_of(part["sums"]) for part in parts], axis=0)
        status = np.max([part["status"].to_numpy() for part in parts], axis=0)
        return sums.reshape(1, -1, BATCHES, 2), status.reshape(1, -1)
