"""Prices on MPI ranks. Rank 0 deals out tasks as ranks finish them, and prices its share too."""

import os
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from riskengine.backends import resolve_device
from riskengine.errors import EngineError, ExitCode, InputError, SetupError
from riskengine.executors.base import Executor
from riskengine.run.tasks import Outcome, Task, price_shard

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


def _serve(world: Any) -> None:
    while True:
        while not world.iprobe(source=0):
            time.sleep(_POLL_SECONDS)
        if (task := world.recv(source=0)) is None:
            return
        try:
            reply: Outcome | str = price_shard(task)
        except Exception:
            reply = traceback.format_exc()
        world.send((world.rank, reply), dest=0)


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
            world.Abort(ExitCode.INTERRUPTED if interrupted else ExitCode.FAULT)
        sys.exit(ExitCode.COMPLETE)
    try:
        yield
    finally:
        for rank in range(1, world.size):
            world.send(None, dest=rank)


class MpiExecutor(Executor):
    """For rank 0, inside `ranks()`."""

    name = "mpi"

    def __init__(self, device: str) -> None:
        self._world = _world()
        self.device, self.workers = resolve_device(device), self._world.size
        self._queue: deque[Task] = deque()
        self._idle = list(range(1, self.workers))
        self._thread = ThreadPoolExecutor(1, "rank-0")
        self._own: Future[Outcome] | None = None

    def submit(self, task: Task) -> None:
        self._queue.append(task)

    def _reply(self) -> Outcome | str | None:
        if not self._world.iprobe():
            return None
        reply: Outcome | str
        rank, reply = self._world.recv()
        self._idle.append(rank)
        return f"Rank {rank} failed:\n{reply}" if isinstance(reply, str) else reply

    def next_outcome(self) -> Outcome:
        while True:
            while self._queue and self._idle:
                self._world.send(self._queue.popleft(), dest=self._idle.pop())
            if self._own is None and self._queue:
                self._own = self._thread.submit(price_shard, self._queue.popleft())
            if self._own is not None and self._own.done():
                done, self._own = self._own, None
                return done.result()
            if isinstance(reply := self._reply(), str):
                raise EngineError(reply)
            if reply is not None:
                return reply
            time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        """Lets running tasks finish, since their parts will serve a resume."""
        while len(self._idle) < self.workers - 1:
            if self._reply() is None:
                time.sleep(_POLL_SECONDS)
        self._thread.shutdown()
