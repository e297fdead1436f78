"""Gives a Dask cluster no more tasks than its workers have threads for.

Dask deals out the first tasks of each name at once, where they overtake more urgent ones or sit
behind a long one. Here the rest wait in order, and each goes to the worker that has just come free.
"""

import itertools
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from riskengine.executors.backlog import Backlog
from riskengine.workers.attempts import Permit
from riskengine.workers.tasks import AnyTask, Outcome

_CENSUS_SECONDS = 1.0  # workers may join and leave


class _Submitted(NamedTuple):
    task: AnyTask
    permit: Permit
    worker: str  # whose thread it takes, or "" if none was free
    pinned: set[str]  # the workers that it may be waiting for


class Window:
    def __init__(
        self,
        client: Any,
        function: Callable[[AnyTask, Permit], Outcome | None],
        unfit: Collection[str],
        backlog: Backlog | None = None,
        find_unfit: Callable[[Collection[str]], set[str]] = lambda workers: set(),
    ) -> None:
        """`find_unfit` sees all the workers from time to time, before any new one gets a task."""
        self._client, self._function, self._unfit = client, function, set(unfit)
        self._backlog, self._find_unfit = backlog, find_unfit
        self._fit = [worker for worker in client.nthreads() if worker not in unfit]
        self._waiting: deque[tuple[AnyTask, Permit]] = deque()
        self._running: dict[Any, _Submitted] = {}  # by future
        # A SimpleQueue can wait for ever if its deadline passes just as the wait begins.
        self._ended: queue.Queue[tuple[AnyTask, Any]] = queue.Queue()
        self._free: Counter[str] = Counter()  # threads, by worker
        self._lock, self._numbers, self._counted = threading.RLock(), itertools.count(), -1e9

    def add(self, task: AnyTask, permit: Permit, urgent: bool) -> None:
        with self._lock:
            self._waiting.insert(0 if urgent else len(self._waiting), (task, permit))

    def next_ended(self, timeout: float) -> tuple[AnyTask, Any] | None:
        """A task, and its future."""
        if time.monotonic() - self._counted > _CENSUS_SECONDS:
            threads, self._counted = self._client.nthreads(), time.monotonic()
            unfit = self._find_unfit(threads)
            with self._lock:
                self._unfit |= unfit
                self._free = Counter({w: n for w, n in threads.items() if w not in self._unfit})
                self._fit = list(self._free) or self._fit
                busy = (sent.worker for sent in self._running.values())
                self._free.subtract(worker for worker in busy if worker in self._free)
            self._unpin_stranded()
            if self._backlog:
                self._deal()
                self._backlog.show(len(self._waiting))
        self._deal()
        try:
            return self._ended.get(timeout=timeout)
        except queue.Empty:
            return None

    def _unpin_stranded(self) -> None:
        """Dask moves a task whose worker dies only if another is there at that moment, and never
        to one that joins later."""
        with self._lock:
            lost = [
                future
                for future, sent in self._running.items()
                if sent.pinned and sent.pinned.isdisjoint(self._free)
            ]
        if not lost or not self._free:
            return
        # In any other state it may yet run, and two tries at once would look like a death.
        keys, client = [future.key for future in lost], self._client
        states = client.sync(client.scheduler.get_task_status, keys=keys)
        with self._lock:
            for future in lost:
                if future in self._running and states[future.key] == "no-worker":
                    sent = self._running.pop(future)
                    self._waiting.appendleft((sent.task, sent.permit))
                    future.release()
                    self._submit("")

    def _deal(self) -> None:
        with self._lock:
            while self._waiting and self._free:
                if self._free[worker := max(self._free, key=self._free.__getitem__)] <= 0:
                    break
                self._submit(worker)
                self._free[worker] -= 1
            # With no worker left, Dask must hold a task: then it scales up, or times out.
            if self._waiting and not self._running and not self._free:
                self._submit("")

    def _submit(self, worker: str) -> None:
        """The task waits on if this fails, so that our own thread meets the error too."""
        task, permit = self._waiting[0]
        key = task.label, f"{task.name}-{permit.path.stem[:8]}-{next(self._numbers)}"
        # Another worker may take the task if this one dies, but never one that is unfit.
        workers = self._fit if self._unfit else [worker] if worker else None
        place = {"workers": workers, "allow_other_workers": bool(workers and not self._unfit)}
        future = self._client.submit(self._function, task, permit, key=key, **place)
        self._waiting.popleft()
        pinned = {worker} if worker else set(workers or ())
        self._running[future] = _Submitted(task, permit, worker, pinned)
        future.add_done_callback(self._on_end)

    def _on_end(self, future: Any) -> None:
        """On Dask's own thread, so that a worker need not wait for ours."""
        with self._lock:
            if future not in self._running:
                return
            sent = self._running.pop(future)
            if sent.worker in self._free:
                self._free[sent.worker] += 1
            self._ended.put((sent.task, future))
            if future.status == "finished":
                self._deal()

    def close(self) -> None:
        with self._lock:
            self._waiting.clear()
            while self._running:
                self._running.popitem()[0].release()
