"""Hands tasks to an executor until all are done, and keeps watch meanwhile."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from riskengine.executors.base import Executor
from riskengine.interrupts import stop_if_asked
from riskengine.run.folder import RunFolder
from riskengine.workers.attempts import Permit, Watchdog
from riskengine.workers.tasks import AnyTask

_WATCH_SECONDS = 1.0
_WATCHING_SHARE = 0.05  # of the coordinator's time, since it lists folders that grow with the run
_ALIKE = 1.25  # the ratio of costs within which tasks keep their order


def in_order(tasks: Sequence[AnyTask]) -> list[AnyTask]:
    """Costliest first. Those of like cost stay in the order of the plan, where shards that keep a
    GPU's host busy alternate with those that keep the GPU busy."""
    sizes = np.log([max(1e-9, task.longest_likely_seconds) for task in tasks]) / np.log(_ALIKE)
    ranks = np.rint(np.median(sizes) - sizes) if tasks else []
    return [tasks[place] for place in np.argsort(ranks, kind="stable")]


def execute(
    executor: Executor,
    folder: RunFolder,
    tasks: Sequence[AnyTask],
    permit: Permit,
    advance: Callable[[float], None] = lambda seconds: None,
    watch: Callable[[], None] = lambda: None,
) -> None:
    """Skips whatever the folder already holds. `watch` is called every second or so."""
    listed = folder.parts_listed()

    def is_done(task: AnyTask) -> bool:
        return task.name in listed and folder.receipt(task.name) is not None

    running = 0
    for task in in_order(tasks):
        if is_done(task):
            advance(task.seconds)
        else:
            executor.submit(task, permit)
            running += 1
    waiting: dict[str, tuple[AnyTask, set[str]]] = {}  # by owner
    watchdog, next_watch = Watchdog(permit), 0.0
    while running:
        stop_if_asked()
        if (now := time.monotonic()) >= next_watch:
            watch()
            for stall in watchdog.stalls():
                executor.abandon(stall)
            next_watch = now + max(_WATCH_SECONDS, (time.monotonic() - now) / _WATCHING_SHARE)
        outcome = executor.next_outcome(_WATCH_SECONDS)
        if outcome is None:
            if (idle := watchdog.idle_seconds()) > permit.patience + _WATCH_SECONDS:
                executor.nothing_started(idle)
            continue
        watchdog.note_activity()
        owner, ready = outcome.task.owner, [task for task in outcome.needs if not is_done(task)]
        if outcome.needs:
            again = outcome.task.after(task.name for task in outcome.needs)
            waiting[owner] = again, {task.name for task in ready}
        if owner in waiting:
            waiting[owner][1].discard(outcome.task.name)
            ready = ready if waiting[owner][1] else [waiting.pop(owner)[0]]
        else:
            advance(outcome.task.seconds)
        for task in ready:  # a heavy trade goes in rounds, which must not all be left to the end
            executor.submit(task, permit, urgent=True)
        running += len(ready) - 1
    watch()
