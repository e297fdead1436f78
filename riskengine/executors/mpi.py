"""Prices on MPI ranks. Rank 0 deals out tasks as ranks finish them, and prices its share too."""

import os
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from riskengine.backends import compile_all, resolve_device
from riskengine.backends.cards import cards_in_use
from riskengine.backends.source import Kernel
from riskengine.errors import (
    EngineError,
    ExitCode,
    InputError,
    RiskEngineError,
    SetupError,
    StalledError,
)
from riskengine.executors.base import DROP_SECONDS, Executor
from riskengine.executors.census import Hardware, describe, fit_to_price, introduce
from riskengine.executors.slots import SLOTS, Slots
from riskengine.interrupts import stop_if_asked
from riskengine.workers.attempts import START_SECONDS, Permit
from riskengine.workers.tasks import AnyTask, Outcome
from riskengine.workers.worker import Worker

# A blocking receive would spin on a core and hold up signals, so everyone polls and sleeps.
_POLL_SECONDS = 0.002
_LAUNCHER_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
# Slurm's comes last, since the ranks of an mpiexec inside a job inherit their daemon's.
_LOCAL_RANKS = (
    *("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK"),
    *("PMI_LOCAL_RANK", "PALS_LOCAL_RANKID", "FLUX_TASK_LOCAL_ID", "SLURM_LOCALID"),
)


def launcher_local_rank(environment: Mapping[str, str]) -> int | None:
    values = (environment.get(name, "") for name in _LOCAL_RANKS)
    return next((int(value) for value in values if value.isdecimal()), None)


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


def _bind_gpu(local_rank: int) -> None:
    """Must come before any CUDA call, which would fix the visible devices."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = len(cards_in_use()) if visible is None else 0
    if visible or count:
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu_for_rank(local_rank, visible, count)


def _start() -> Any:
    """A CUDA-aware MPI starts CUDA as it is imported, so the GPU is chosen first."""
    if (local_rank := launcher_local_rank(os.environ)) is not None:
        _bind_gpu(local_rank)
    world = _world()
    check_world_size(world.size, os.environ)
    if local_rank is None:  # an unknown launcher; if this is too late, the census will show it
        from mpi4py import MPI

        _bind_gpu(world.Split_type(MPI.COMM_TYPE_SHARED).rank)
    return world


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
    slots = Slots(Worker(f"rank {world.rank}"), max(SLOTS.values()))
    outbox = _Outbox(world)
    while True:
        stop_if_asked()
        if (reply := slots.reply(_POLL_SECONDS)) is not None:
            outbox.send((world.rank, _sendable(world.rank, reply)), 0)
        while world.iprobe(source=0):
            if (order := world.recv(source=0)) is None:
                return
            if isinstance(order, str):  # the census, which names the device
                outbox.send(introduce(f"rank {world.rank}", order), 0)
            else:
                slots.submit(*order)


def _abort(world: Any, code: ExitCode) -> None:
    sys.stderr.flush()
    time.sleep(1)  # or the launcher may drop the message that says why
    world.Abort(code)


@contextmanager
def ranks() -> Iterator[None]:
    """Only rank 0 enters the block; the others price for it and then exit."""
    world = _start()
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
        self.device = resolve_device(device) if device == "auto" else device
        found = self._take_census()
        self._census = fit_to_price(found)
        self.workers = len(self._census)
        self._queue: deque[tuple[AnyTask, Permit]] = deque()
        self._capacity = self.workers * SLOTS[self.device]
        # A rank appears once for each task that it has room for.
        fit = [rank for rank, worker in enumerate(found) if not worker.fault]
        self._idle = deque(fit * SLOTS[self.device])
        self._slots = Slots(Worker("rank 0"), SLOTS[self.device])

    def _take_census(self) -> list[Hardware]:
        others, deadline = range(1, self._world.size), time.monotonic() + START_SECONDS
        for rank in others:
            self._outbox.send(self.device, rank)
        found = [introduce("rank 0", self.device)]
        for rank in others:
            while not self._world.iprobe(source=rank):
                stop_if_asked()
                if time.monotonic() > deadline:
                    raise StalledError(f"Rank {rank} did not start within {START_SECONDS} s.")
                time.sleep(_POLL_SECONDS)
            found.append(self._world.recv(source=rank))
        return found

    def describe_device(self) -> str:
        return describe(self._census)

    def compile(self, kernels: Iterable[Kernel]) -> None:
        kernels = set(kernels)
        for target in {worker.target for worker in self._census}:
            compile_all(kernels, self.device, target)

    def submit(self, task: AnyTask, permit: Permit, urgent: bool = False) -> None:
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
