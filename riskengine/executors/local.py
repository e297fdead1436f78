"""Prices in the calling process, on one GPU or on its own threads."""

from collections import deque

from riskengine.executors.base import Executor
from riskengine.run.tasks import Outcome, Task, price_shard


class LocalExecutor(Executor):
    name, workers = "local", 1

    def __init__(self, device: str, threads: int | None) -> None:
        self.device, self._threads = device, threads
        self._queue: deque[Task] = deque()

    def submit(self, task: Task) -> None:
        self._queue.append(task)

    def next_outcome(self) -> Outcome:
        return price_shard(self._queue.popleft(), self._threads)
