"""Hands tasks to an executor until all are done, and keeps watch meanwhile."""

import math
import time
from collections.abc import Callable, Sequence

from riskengine.executors.base import Executor
from riskengine.interrupts import stop_if_asked
from riskengine.run.folder import RunFolder
from riskengine.workers.attempts import Permit, Watchdog
from riskengine.workers.tasks import Task

_WATCH_SECONDS = 1.0


def _longest_likely_seconds(task: Task) -> float:
    """One trade can take twice its estimate, while the errors of many cancel."""
    return task.shard.seconds * (1 + 1 / math.sqrt(task.shard.trades))


def execute(
    executor: Executor,
    folder: RunFolder,
    tasks: Sequence[Task],
    permit: Permit,
    advance: Callable[[float], None],
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Costliest first, skipping whatever the folder already holds. `meanwhile` is for small jobs
    that can be done while workers have tasks in hand."""
    running, listed = 0, folder.parts_listed()
    for task in sorted(tasks, key=_longest_likely_seconds, reverse=True):
        if task.name in listed and folder.receipt(task.name):
            advance(task.shard.seconds)
        else:
            executor.submit(task, permit)
            running += 1
    waiting: dict[str, tuple[Task, set[str]]] = {}  # by shard
    watchdog, watched = Watchdog(permit), 0.0
    while running:
        stop_if_asked()
        if time.monotonic() - watched >= _WATCH_SECONDS:
            watched = time.monotonic()
            executor.show_progress(folder)
            for stall in watchdog.stalls():
                executor.abandon(stall)
        outcome = executor.next_outcome(_WATCH_SECONDS)
        meanwhile()
        if outcome is None:
            if (idle := watchdog.idle_seconds()) > permit.patience + _WATCH_SECONDS:
                executor.nothing_started(idle)
            continue
        watchdog.note_activity()
        shard, ready = outcome.task.shard, outcome.needs
        if ready:
            waiting[shard.name] = outcome.task, {task.name for task in ready}
        elif shard.name in waiting:
            waiting[shard.name][1].discard(outcome.task.name)
            ready = [] if waiting[shard.name][1] else [waiting.pop(shard.name)[0]]
        else:
            advance(shard.seconds)
        for task in ready:  # a heavy trade goes in rounds, which must not all be left to the end
            executor.submit(task, permit, urgent=True)
        running += len(ready) - 1
    executor.show_progress(folder)
