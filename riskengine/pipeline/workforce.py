"""Starts a run's executors when they are first needed: one to price, and one for host tasks."""

import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import copy_context
from typing import Any

from riskengine.backends import resolve_device
from riskengine.backends.cpu import available_cores
from riskengine.executors.base import Executor
from riskengine.executors.dask import LOOPBACK, DaskExecutor
from riskengine.executors.local import LocalExecutor
from riskengine.executors.mpi import MpiExecutor
from riskengine.pipeline.dispatch import execute
from riskengine.pipeline.stages import Stages
from riskengine.run.folder import RunFolder
from riskengine.settings import Execution
from riskengine.workers.attempts import Permit
from riskengine.workers.tasks import HostTask

# Starting a cluster takes about five seconds.
_WORTH_A_CLUSTER_SECONDS = 20
# Beside a GPU's pricing, the host's work is a far larger share of the run.
_WORTH_A_CLUSTER_ROWS = {"cpu": 2_000_000, "gpu": 500_000}
_MOST_HOST_THREADS = 4  # each holds a chunk, and more would only queue for the interpreter


def _close_once_started(starting: Future[Executor]) -> None:
    if not starting.exception():
        starting.result().close()


class Workforce(ExitStack):
    """By default, this process's own threads."""

    def __init__(
        self, options: Execution | None = None, stages: Stages | None = None, client: Any = None
    ) -> None:
        super().__init__()
        self.options, self.stages = options or Execution(executor="local"), stages or Stages(None)
        self._client, self._is_remote = client, client is not None or self.options.scheduler
        self._pricing: Executor | None = None
        self._hosts: Executor | None = None
        self._starting: Future[Executor] | None = None

    @property
    def is_started_elsewhere(self) -> bool:
        """Such workers answer for their own devices."""
        return bool(self._is_remote or self.options.executor == "mpi")

    def _open(self, seconds: float) -> Executor:
        options = self.options
        if self._is_remote:
            return DaskExecutor(options, self._client)
        if options.executor == "mpi":
            return MpiExecutor(options.device)
        device = resolve_device(options.device)
        is_long = seconds / (available_cores() if device == "cpu" else 1) > _WORTH_A_CLUSTER_SECONDS
        if options.executor == "dask" or (options.executor == "auto" and is_long):
            return DaskExecutor(options, is_long=is_long)
        # Several chunks that price so quickly are mostly the host's work, a thread for each shard.
        is_wide = device == "cpu" and self._hosts and not is_long
        return LocalExecutor(device, options.workers, self._host_threads if is_wide else None)

    @property
    def _host_threads(self) -> int:
        return min(_MOST_HOST_THREADS, self.options.workers or available_cores())

    def pricing(self, seconds: float) -> Executor:
        """`seconds` estimates the work on one core, or on one GPU."""
        if self._pricing is None:
            with self.stages("start"):
                if self._starting:
                    self._pricing = self._starting.result()
                else:
                    self._pricing = self.enter_context(closing(self._open(seconds)))
                self.stages.observer.executor_started(self._pricing)
        return self._pricing

    def end_pricing(self) -> None:
        """GPU workers that started beside the hosts' first tasks leave beside their last."""
        if self._pricing and self._starting:
            thread = self.enter_context(ThreadPoolExecutor(1))
            self.callback(thread.submit(copy_context().run, self._pricing.close).result)

    def _choose_hosts(self, rows: int) -> Executor:
        if self.is_started_elsewhere:
            return self.pricing(math.inf)
        options = self.options
        device = "cpu" if options.executor == "local" else resolve_device(options.device)
        large = rows >= _WORTH_A_CLUSTER_ROWS[device]
        on_dask = options.executor == "dask" or isinstance(self._pricing, DaskExecutor)
        on_dask |= options.executor == "auto" and large
        if on_dask and device == "cpu":
            return self.pricing(math.inf)
        if not (on_dask and large):
            return self.enter_context(closing(LocalExecutor("cpu", 1, self._host_threads)))
        with self.stages("start"):  # the cores that this machine's GPU workers leave idle
            workers = min(available_cores(), -(-rows // options.chunk_rows))
            on_cores = Execution(device="cpu", workers=workers, dashboard=f"{LOOPBACK}:0")
            return self.enter_context(closing(DaskExecutor(on_cores)))

    def start(self, rows: int) -> None:
        """Those executors that a portfolio of this size will need. GPU workers start while the
        hosts check it."""
        self._hosts = self._hosts or self._choose_hosts(rows)
        on_dask = self.options.executor == "dask" or isinstance(self._hosts, DaskExecutor)
        if on_dask and not (self._pricing or self._starting):
            thread = self.enter_context(ThreadPoolExecutor(1))
            self._starting = starting = thread.submit(copy_context().run, self._open, math.inf)
            self.callback(_close_once_started, starting)

    def run_on_hosts(
        self, folder: RunFolder, tasks: Sequence[HostTask], permit: Permit, rows: int
    ) -> None:
        """`rows` is roughly the size of the portfolio."""
        self._hosts = self._hosts or self._choose_hosts(rows)
        before = self.stages.seconds_in_tasks
        with self.stages.in_tasks():
            execute(self._hosts, folder, tasks, permit)
        receipts = filter(None, (folder.receipt(task.name, verify=False) for task in tasks))
        wall, own = (
            self.stages.seconds_in_tasks - before,
            [round(r["seconds"], 3) for r in receipts],
        )
        self.stages.host_phases.append({"kind": tasks[0].label, "wall": wall, "tasks": own})
