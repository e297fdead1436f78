"""Times a run's stages, and tells whoever is watching."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from riskengine.executors.base import Executor
from riskengine.interrupts import stop_if_asked


class Observer:
    """Hears how a run is going. This one ignores it."""

    def stage(self, name: str, total: float | None = None) -> None: ...

    def advance(self, amount: float) -> None: ...

    def executor_started(self, executor: Executor) -> None: ...


class Stages:
    def __init__(self, observer: Observer | None) -> None:
        self.observer, self.started = observer or Observer(), time.perf_counter()
        self.seconds: dict[str, float] = {}
        self.seconds_in_tasks = 0.0  # the rest is starting workers, or the coordinator's own
        self.host_phases: list[dict[str, Any]] = []  # each one's wall time, and its tasks'

    @contextmanager
    def __call__(self, name: str, total: float | None = None) -> Iterator[None]:
        stop_if_asked()
        started, before = time.perf_counter(), sum(self.seconds.values())
        self.observer.stage(name, total)
        yield
        inner = sum(self.seconds.values()) - before
        self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - started - inner

    @contextmanager
    def in_tasks(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds_in_tasks += time.perf_counter() - started
