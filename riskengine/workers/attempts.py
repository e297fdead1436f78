"""Who is working on what, kept in the run folder so that it outlives any process.

A worker posts a marker while it runs a task, and touches it as kernels finish. A marker that stops
moving shows a stuck task; one that is left behind shows a task that may have killed its worker.
"""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from riskengine.errors import InterruptedRunError
from riskengine.run.folder import RunFolder

_BEAT_SECONDS = 0.25
START_SECONDS = 600  # for a new process: many may be importing from one shared disk


class DroppedError(InterruptedRunError):
    """The coordinator that wanted this task has stopped, or been replaced."""


@dataclass(frozen=True)
class Permit:
    """Workers go on only while its file is there."""

    path: Path
    patience: float  # seconds that a task may go without progress


def _retire(markers: list[Path]) -> None:
    for marker in markers:
        with suppress(FileNotFoundError):
            marker.replace(marker.with_suffix(".ended"))


@contextmanager
def permitted(folder: RunFolder, patience: float) -> Iterator[Permit]:
    """For the holder of the folder's claim. Stops whatever an earlier holder left running."""
    (attempts := folder / "attempts").mkdir(exist_ok=True)
    for earlier in attempts.glob("*.permit"):
        earlier.unlink(missing_ok=True)
    _retire(list(attempts.glob("*.running")))
    permit = Permit(attempts / f"{uuid.uuid4().hex}.permit", patience)
    permit.path.touch()
    try:
        yield permit
    finally:
        permit.path.unlink(missing_ok=True)


class Attempt:
    def __init__(self, permit: Permit, task_name: str, place: str) -> None:
        """`place` tells the coordinator which worker this is."""
        self.permit, self._beaten = permit, time.monotonic()
        self.check_permit()
        # Only a task that has been tried before lists the folder, which is slow with many workers.
        self._started = permit.path.with_name(f"{task_name}.started")
        try:
            self._started.touch(exist_ok=False)
            self.follows_a_death = False
        except FileExistsError:
            self.follows_a_death = True
            _retire(self._markers())
        self._marker = permit.path.with_name(f"{task_name}.{uuid.uuid4().hex}.running")
        self._marker.write_text(place, encoding="utf-8")

    def _markers(self) -> list[Path]:
        return list(self._started.parent.glob(f"{self._started.stem}.*.*"))

    def check_permit(self) -> None:
        if not self.permit.path.exists():
            raise DroppedError("The run was stopped, or taken over by another.")

    def beat(self) -> None:
        if time.monotonic() - self._beaten > _BEAT_SECONDS:
            self._beaten = time.monotonic()
            self.check_permit()
            with suppress(FileNotFoundError):
                os.utime(self._marker)

    def withdraw(self) -> None:
        """However it ended, its process lives."""
        self._marker.unlink(missing_ok=True)
        if not self.follows_a_death:
            self._started.unlink(missing_ok=True)

    def succeed(self) -> None:
        for marker in (*self._markers(), self._started) if self.follows_a_death else ():
            marker.unlink(missing_ok=True)


@dataclass(frozen=True)
class Stall:
    task_name: str
    place: str
    seconds: float

    def __str__(self) -> str:
        return f"{self.task_name} has made no progress on {self.place} for {self.seconds:.0f} s"


class Watchdog:
    """Times markers by this process's clock, since the workers' clocks may differ from it."""

    def __init__(self, permit: Permit) -> None:
        self._permit = permit
        self._first_seen: dict[tuple[Path, int], float] = {}
        self.note_activity()

    def note_activity(self) -> None:
        self._active = time.monotonic()

    def idle_seconds(self) -> float:
        """Since a task was last seen running or ending. One that never starts leaves no marker."""
        return time.monotonic() - self._active

    def stalls(self) -> list[Stall]:
        now, seen, found = time.monotonic(), {}, []
        for marker in self._permit.path.parent.glob("*.running"):
            with suppress(FileNotFoundError):
                state = marker, marker.stat().st_mtime_ns
                seen[state] = self._first_seen.get(state, now)
                if (still := now - seen[state]) > self._permit.patience:
                    found.append(Stall(marker.name.split(".")[0], marker.read_text("utf-8"), still))
                    _retire([marker])
        self._first_seen = seen
        if seen:
            self.note_activity()
        return found
