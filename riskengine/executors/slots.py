"""Threads that price tasks in this process, while the main thread stays free to coordinate."""

import queue
import threading

from riskengine.workers.attempts import Permit
from riskengine.workers.tasks import AnyTask, Outcome
from riskengine.workers.worker import Worker, price_shard

# Several shards keep a GPU busy while one is read, laid out or written, or makes a small launch.
SLOTS = {"cpu": 1, "gpu": 4}


class Slots:
    def __init__(self, worker: Worker, count: int) -> None:
        self._worker, self._count, self.pending = worker, count, 0
        self._tasks: queue.SimpleQueue[tuple[AnyTask, Permit] | None] = queue.SimpleQueue()
        # A SimpleQueue can wait for ever if its deadline passes just as the wait begins.
        self._replies: queue.Queue[Outcome | BaseException] = queue.Queue()
        for _ in range(count):  # daemons, so that a stuck one cannot keep the process alive
            threading.Thread(target=self._work, name="pricing", daemon=True).start()

    def _work(self) -> None:
        while order := self._tasks.get():
            try:
                self._replies.put(price_shard(*order, self._worker))
            except BaseException as error:
                self._replies.put(error)

    def submit(self, task: AnyTask, permit: Permit) -> None:
        self.pending += 1
        self._tasks.put((task, permit))

    def reply(self, timeout: float) -> Outcome | BaseException | None:
        try:
            reply = self._replies.get(timeout=timeout)
        except queue.Empty:
            return None
        self.pending -= 1
        return reply

    def close(self) -> None:
        for _ in range(self._count):
            self._tasks.put(None)
