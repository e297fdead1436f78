"""Times a run's stages, and tells whoever is watching."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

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

    @contextmanager
    def __call__(self, name: str, total: float | None = None) -> Iterator[None]:
        stop_if_asked()
        started = time.perf_counter()
        self.observer.stage(name, total)
        yield
        self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - started
