"""Does a task in this process, up to the point of committing it."""

import time
from dataclasses import dataclass, field, replace

import pyarrow as pa

from riskengine.workers.sharing import SharedPaths
from riskengine.workers.tasks import Task, joined, open_run


@dataclass
class Work:
    """A task's result, before it is committed."""

    tables: dict[str, pa.Table]
    needs: list[Task] = field(default_factory=list)
    fatal: str | None = None  # why a trade could not be priced at all
    kernel_seconds: float = 0.0
    read_seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)  # of a child process that did the work

    @classmethod
    def joined(cls, pieces: list["Work"]) -> "Work":
        return cls(
            joined([piece.tables for piece in pieces]),
            [task for piece in pieces for task in piece.needs],
            next((piece.fatal for piece in pieces if piece.fatal), None),
            sum(piece.kernel_seconds for piece in pieces),
            sum(piece.read_seconds for piece in pieces),
            [message for piece in pieces for message in piece.warnings],
        )


def failed_work(task: Task, reason: str) -> Work:
    return Work(task.failed(reason), fatal=reason)


def compute(task: Task, threads: int | None) -> Work:
    started, run = time.perf_counter(), open_run(task.folder, task.run_id)
    groups, engine, paths = task.groups(run), run.engine(threads), SharedPaths(task, run)
    read_seconds = time.perf_counter() - started
    if task.shard.pieces > 1:
        engine = replace(engine, sharing=paths)
    with engine.backend.own_stream():
        work = Work(task.compute(engine, run, groups))
        if paths.lacking:
            work = Work({}, paths.lacking)
        elif paths.fatal:
            work = failed_work(task, paths.fatal)
        work.kernel_seconds, work.read_seconds = engine.backend.take_kernel_seconds(), read_seconds
    return work
