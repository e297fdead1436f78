"""Prices on MPI ranks. Rank 0 deals out tasks as ranks finish them, and prices its share too."""

import os
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from riskengine.backends import resolve_device
from riskengine.errors import (
    EngineError,
    ExitCode,
    InputError,
    RiskEngineError,
    SetupError,
    StalledError,
)
from riskengine.executors.base import DROP_SECONDS, Executor
from riskengine.executors.slots import SLOTS, Slots
from riskengine.interrupts import stop_if_asked
from riskengine.run.attempts import Permit
from riskengine.run.tasks import Outcome, Task
from riskengine.run.worker import Seat

# A blocking receive would spin on a core and hold up signals, so everyone polls and sleeps.
_POLL_SECONDS = 0.002
_LAUNCHER_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def gpu_for_rank(local_rank: int, visible: str | None, count: int) -> str:
    """CUDA_VISIBLE_DEVICES for one rank of a node. Entries may be indices, UUIDs or MIG devices,
    and a rank that Slurm has already bound sees only its own."""
    devices = [entry.strip() for entry in visible.split(",")] if visible else range(count)
    return str(devices[local_rank % len(devices)])


def check_world_size(size: int, environment: Mapping[str, str]) -> None:
    """With the wrong MPI plugin, every rank starts as a world of one and does all the work."""
    name = next((name for name in _LAUNCHER_SIZES if name in environment), None)
    if name and int(environment[name]) != size:
        raise InputError(
            f"MPI has {size} ranks, but {name} is {environment[name]}. Launch with the MPI that "
            "mpi4py uses; for srun, try --mpi=pmix with Open MPI or --mpi=pmi2 with MPICH."
        )


def _world() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise SetupError(
            f'--executor mpi needs mpi4py and an MPI library ({error}); pip install ".[mpi]".'
        ) from error
    return MPI.COMM_WORLD


def _bind_gpu(world: Any) -> None:
    """Must come before any CUDA call, which would fix the visible devices."""
    from mpi4py import MPI

    local_rank = world.Split_type(MPI.COMM_TYPE_SHARED).rank
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = len(list(Path("/dev").glob("nvidia[0-9]*")))
    if visible or (visible is None and count):
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu_for_rank(local_rank, visible, count)


class _Outbox:
    """Sends without waiting. A large message blocks until it is received, so two ranks that send
    to each other at once would wait for ever."""

    def __init__(self, world: Any) -> None:
        self._world, self._requests = world, list[Any]()

    def send(self, message: object, rank: int) -> None:
        self._requests = [request for request in self._requests if not request.Test()]
        self._requests.append(self._world.isend(message, dest=rank))


def _sendable(rank: int, reply: Outcome | BaseException) -> Outcome | BaseException:
    if isinstance(reply, Outcome | RiskEngineError | OSError):
        return reply
    return EngineError(f"Rank {rank} failed:\n{''.join(traceback.format_exception(reply))}")


def _serve(world: Any) -> None:
    # The time-limit signal is for rank 0, which stops the others in good order.
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    slots = Slots(Seat(f"rank {world.rank}"), max(SLOTS.values()))
    outbox = _Outbox(world)
    while True:
        stop_if_asked()
        if (reply := slots.reply(_POLL_SECONDS)) is not None:
            outbox.send((world.rank, _sendable(world.rank, reply)), 0)
        while world.iprobe(source=0):
            if (order := world.recv(source=0)) is None:
                return
            slots.submit(*order)


def _abort(world: Any, code: ExitCode) -> None:
    sys.stderr.flush()
    time.sleep(1)  # or the launcher may drop the message that says why
    world.Abort(code)


@contextmanager
def ranks() -> Iterator[None]:
    """Only rank 0 enters the block; the others price for it and then exit."""
    world = _world()
    check_world_size(world.size, os.environ)
    _bind_gpu(world)
    if world.rank:
        try:
            _serve(world)
        except BaseException as error:  # rank 0 would wait for this rank for ever
            interrupted = isinstance(error, KeyboardInterrupt)
            if not interrupted:
                traceback.print_exc()
            _abort(world, ExitCode.INTERRUPTED if interrupted else ExitCode.FAULT)
        sys.exit(ExitCode.COMPLETE)
    try:
        yield
    except StalledError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        _abort(world, ExitCode.FAULT)
    finally:
        for rank in range(1, world.size):
            world.send(None, dest=rank)


class MpiExecutor(Executor):
    """For rank 0, inside `ranks()`."""

    name = "mpi"

    def __init__(self, device: str) -> None:
        self._world = _world()
        self._outbox = _Outbox(self._world)
        self.device, self.workers = resolve_device(device), self._world.size
        self._queue: deque[tuple[Task, Permit]] = deque()
        self._capacity = self.workers * SLOTS[self.device]
        # A rank appears once for each task that it has room for.
        self._idle = deque(list(range(self.workers)) * SLOTS[self.device])
        self._slots = Slots(Seat("rank 0"), SLOTS[self.device])

    def submit(self, task: Task, permit: Permit, urgent: bool = False) -> None:
        self._queue.insert(0 if urgent else len(self._queue), (task, permit))

    def _deal(self) -> None:
        while self._queue and self._idle:
            if rank := self._idle.popleft():
                self._outbox.send(self._queue.popleft(), rank)
            else:
                self._slots.submit(*self._queue.popleft())

    def _reply(self, timeout: float) -> Outcome | BaseException | None:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            reply: Outcome | BaseException | None
            if self._world.iprobe():
                rank, reply = self._world.recv()
            else:
                rank, reply = 0, self._slots.reply(_POLL_SECONDS)
            if reply is not None:
                self._idle.append(rank)
                return reply
        return None

    def next_outcome(self, timeout: float) -> Outcome | None:
        self._deal()
        if isinstance(reply := self._reply(timeout), BaseException):
            raise reply
        return reply

    def close(self) -> None:
        self._slots.close()
        while len(self._idle) < self._capacity and not self.stalled:
            if self._reply(DROP_SECONDS) is None:
                raise StalledError("A rank did not stop; riskengine resume finishes the run.")
