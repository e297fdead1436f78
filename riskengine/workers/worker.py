"""Runs one task for an executor, and commits its part."""

import datetime
import errno
import logging
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from riskengine.backends.cuda import CudaBackend
from riskengine.backends.pulse import listening
from riskengine.notices import collecting, warn
from riskengine.run.folder import RunFolder
from riskengine.workers.attempts import Attempt, Permit
from riskengine.workers.quarantine import compute_apart
from riskengine.workers.tasks import AnyTask, HostTask, Outcome, Task, open_run
from riskengine.workers.work import Work, compute

log = logging.getLogger(__name__)

RUNNING_TOTALS = ("value", "cash_delta", "vega_1pt")
_FAILURES_A_RECEIPT = 5
# What a network filesystem reports while its server is away.
_PASSING_ERRORS = (errno.ESTALE, errno.EIO, errno.ETIMEDOUT, errno.EAGAIN)
_RETRY_PAUSES = (1, 5, 20)


@dataclass(frozen=True)
class Worker:
    """Where in an executor a task runs."""

    name: str
    threads: int | None = 1  # of the CPU backend; None means every core
    replace_process: Callable[[], None] | None = None  # where something will start a new one


def _record(task: AnyTask, worker: Worker, event: str) -> None:
    host, gpu = socket.gethostname(), "none"
    if isinstance(task, Task):
        backend = open_run(task.folder, task.run_id).engine(worker.threads).backend
        gpu = backend.gpu.uuid if isinstance(backend, CudaBackend) else gpu
    log.info(line := f"worker={worker.name!r} host={host} gpu={gpu} shard={task.name} {event}")
    (logs := task.folder / "logs").mkdir(exist_ok=True)
    with (logs / f"{host}-{os.getpid()}.log").open("a", encoding="utf-8") as file:
        file.write(f"{datetime.datetime.now().astimezone():%Y-%m-%dT%H:%M:%S%z} {line}\n")


def _totals_so_far(trades: pa.Table | None) -> dict[str, Any]:
    """For watching a run; the results are summed exactly, elsewhere."""
    if trades is None or "failed" not in trades.column_names:
        return {}
    failed = trades["failed"].to_numpy()
    first = trades.select(["row", "message"]).take(np.flatnonzero(failed)[:_FAILURES_A_RECEIPT])
    totals = {
        name: float(np.nansum(trades[name].to_numpy()[~failed]))
        for name in RUNNING_TOTALS
        if name in trades.column_names
    }
    found = {"failed": int(failed.sum()), "failures": first.to_pylist(), "totals": totals}
    return found | {"columns": trades.column_names}


def _work_on(task: AnyTask, worker: Worker, attempt: Attempt) -> Work:
    if isinstance(task, HostTask):
        task.register_extensions()
        return Work(task.compute())
    assert isinstance(task, Task)
    backend = open_run(task.folder, task.run_id).engine(worker.threads).backend
    if not attempt.follows_a_death and not backend.has_broken:
        try:
            with listening(attempt.beat):
                return compute(task, worker.threads)
        except Exception as error:
            if not backend.is_broken():
                raise
            _record(task, worker, f"broke the CUDA context: {error}")
            warn(f"{task.name} broke the CUDA context of {worker.name}: {error}")
            backend.has_broken = True
            if worker.replace_process:
                worker.replace_process()
    _record(task, worker, "runs in a process of its own, after a fault")
    warn("After a fault, some shards ran in processes of their own; the run's logs/ name them.")
    return compute_apart(task, worker.threads, attempt)


def _attempt(task: AnyTask, permit: Permit, worker: Worker, warnings: list[str]) -> Outcome:
    started, attempt = time.time(), Attempt(permit, task.name, worker.name)
    try:
        _record(task, worker, "started")
        work = _work_on(task, worker, attempt)
        if not work.needs:
            attempt.check_permit()
            facts = {
                "worker": worker.name,
                "host": socket.gethostname(),
                **_totals_so_far(work.tables.get("trades")),
                "fatal": work.fatal,
                "warnings": list(dict.fromkeys([*warnings, *work.warnings])),
                "started": started,
                "seconds": time.time() - started,
                "kernel_seconds": work.kernel_seconds,
                "io_seconds": work.read_seconds,
            }
            RunFolder(task.folder).commit_part(task.name, work.tables, facts)
            _record(task, worker, f"finished in {time.time() - started:.2f} s")
    finally:
        attempt.withdraw()
    attempt.succeed()
    return Outcome(task, work.needs)


def price_shard(task: AnyTask, permit: Permit, worker: Worker) -> Outcome:
    """What every executor calls."""
    with collecting() as warnings:
        for pause in _RETRY_PAUSES:
            try:
                return _attempt(task, permit, worker, warnings)
            except OSError as error:
                if error.errno not in _PASSING_ERRORS:
                    raise
                warn(f"{task.name} will be tried again in {pause} s: {error}")
                time.sleep(pause)
        return _attempt(task, permit, worker, warnings)
