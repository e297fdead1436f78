"""What each worker has to price on, asked of it before any work is dealt out."""

import logging
import os
import socket
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from riskengine.backends import open_backend
from riskengine.backends.cards import cards_in_use
from riskengine.backends.cpu import chosen_level
from riskengine.backends.cuda import CudaBackend, visible_gpus
from riskengine.errors import SetupError
from riskengine.notices import some, warn

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    name: str
    host: str
    description: str = ""
    target: str = ""  # what its kernels are compiled for
    uuid: str | None = None  # of its GPU
    open_cards: frozenset[str] = frozenset()  # on its node: those that it sees, or that none uses
    allotted: int | None = None  # how many of the node's cards Slurm gave the job
    fault: str | None = None


def _on_gpu(worker: Hardware) -> Hardware:
    backend = open_backend("gpu", 1)
    assert isinstance(backend, CudaBackend)
    backend.check_memory()
    free = {uuid for uuid, in_use in cards_in_use().items() if not in_use}
    allotted = os.environ.get("SLURM_GPUS_ON_NODE", "")
    return replace(
        worker,
        description=backend.description,
        target=backend.gpu.architecture,
        uuid=backend.gpu.uuid,
        open_cards=frozenset(free | {gpu.uuid for gpu in visible_gpus()}),
        allotted=int(allotted) if allotted.isdecimal() else None,
    )


def introduce(name: str, device: str) -> Hardware:
    """Runs on the worker."""
    worker = Hardware(name, socket.gethostname())
    try:
        if device == "gpu":
            return _on_gpu(worker)
        return replace(worker, target=chosen_level(), description=open_backend("cpu").description)
    except (SetupError, RuntimeError, MemoryError) as error:  # CuPy's are of the last two kinds
        return replace(worker, fault=str(error) or repr(error))


def _warn_of_shared_cards(host: str, workers: list[Hardware], processes: int) -> None:
    """`workers` are all those of one node. The card of one that has a fault is not idle."""
    users = Counter(worker.uuid for worker in workers if worker.uuid)
    cards = max(worker.allotted or 0 for worker in workers) or len(
        set(users).union(*(worker.open_cards for worker in workers))
    )
    if (idle := cards - len(users) - sum(bool(worker.fault) for worker in workers)) <= 0:
        return
    for uuid in (uuid for uuid, count in users.items() if count > processes):
        warn(
            f"On {host}, {some([w.name for w in workers if w.uuid == uuid])} share {uuid} while "
            f"{idle} of its GPUs {'is' if idle == 1 else 'are'} idle. Check CUDA_VISIBLE_DEVICES, "
            "and how the launcher binds GPUs."
        )


def announce(worker: Hardware) -> None:
    if worker.fault:
        warn(f"{worker.name} on {worker.host} is left out of the run: {worker.fault}")
    else:
        log.info("%s on %s has %s", worker.name, worker.host, worker.uuid or worker.description)


def fit_to_price(workers: Sequence[Hardware], processes: int = 1) -> list[Hardware]:
    """Warns of the others, and of a card with more than `processes` while one beside it is idle."""
    if not (fit := [worker for worker in workers if not worker.fault]):
        raise SetupError(f"No worker can price. On {workers[0].host}: {workers[0].fault}")
    for worker in workers:
        announce(worker)
    for host in sorted({worker.host for worker in fit}):
        _warn_of_shared_cards(host, [one for one in workers if one.host == host], processes)
    return fit


def describe(workers: Sequence[Hardware]) -> str:
    return ", ".join(sorted({worker.description for worker in workers}))
