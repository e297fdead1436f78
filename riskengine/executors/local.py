"""Prices in the calling process, on one GPU or on its own threads."""

from riskengine.executors.base import DROP_SECONDS, Executor
from riskengine.executors.slots import SLOTS, Slots
from riskengine.workers.attempts import Permit
from riskengine.workers.tasks import AnyTask, Outcome
from riskengine.workers.worker import Worker


class LocalExecutor(Executor):
    name, workers = "local", 1

    def __init__(self, device: str, threads: int | None, slots: int | None = None) -> None:
        self.device, self._slots = device, Slots(Worker("local", threads), slots or SLOTS[device])

    def submit(self, task: AnyTask, permit: Permit, urgent: bool = False) -> None:
        self._slots.submit(task, permit)

    def next_outcome(self, timeout: float) -> Outcome | None:
        if isinstance(reply := self._slots.reply(timeout), BaseException):
            raise reply
        return reply

    def close(self) -> None:
        self._slots.close()
        while self._slots.pending and not self.stalled and self._slots.reply(DROP_SECONDS):
            pass
