"""An embedded dask-cuda cluster, with one or several processes on each GPU."""

import copy
import os
import warnings
from typing import Any

from riskengine.backends.cpu import available_cores
from riskengine.backends.cuda import is_exclusive, visible_gpus
from riskengine.backends.nvrtc import INSTALL_HINT
from riskengine.errors import InputError, SetupError
from riskengine.executors.slots import SLOTS

_MOST_PROCESSES, _SHARED_SLOTS = 3, 2
_CORES_A_PROCESS, _BYTES_A_PROCESS = 3, 24 << 30
# The rest of a card is for its contexts, in which a grid's stacks may take 5 GB each.
_POOL_LIMIT, _POOLS_PERCENT = "CUPY_GPU_MEMORY_LIMIT", 75


def gpu_cluster_class() -> Any:
    try:
        from dask_cuda import LocalCUDACluster
    except Exception as error:  # one that does not match Dask fails in many ways
        raise SetupError(
            f"Dask on GPUs needs dask-cuda, which cannot be imported ({error}); {INSTALL_HINT}, "
            "or use --executor local."
        ) from error
    return LocalCUDACluster


def processes_a_gpu(workers: int | None) -> int:
    """For a long job. One interpreter cannot lay out work as fast as a large card does it."""
    gpus = visible_gpus()[:workers]
    if _POOL_LIMIT in os.environ or any(map(is_exclusive, range(len(gpus)))):
        return 1
    by_cores = available_cores() // len(gpus) // _CORES_A_PROCESS
    by_memory = min(gpu.memory_bytes for gpu in gpus) // _BYTES_A_PROCESS
    return max(1, min(_MOST_PROCESSES, by_cores, by_memory))


def _sharing(cluster: Any, processes: int) -> Any:
    def new_worker_spec(self: Any) -> dict[Any, Any]:
        ((card, spec),) = cluster.new_worker_spec(self).items()
        # Or one process would hold on to freed memory that another needs.
        spec["options"]["env"][_POOL_LIMIT] = f"{_POOLS_PERCENT // processes}%"
        return {card: spec} | {f"{card}-{n}": copy.deepcopy(spec) for n in range(1, processes)}

    return type(cluster.__name__, (cluster,), {"new_worker_spec": new_worker_spec})


def gpu_cluster(workers: int | None, processes: int, **options: Any) -> Any:
    """On the first `workers` GPUs, or on all."""
    if (workers or 1) > (visible := len(visible_gpus())):
        raise InputError(f"--workers {workers} needs as many GPUs, and {visible} are visible.")
    cluster, slots = gpu_cluster_class(), SLOTS["gpu"]
    if processes > 1:
        cluster, slots = _sharing(cluster, processes), _SHARED_SLOTS
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="dask_cuda")
        count = (workers or visible) * processes
        return cluster(n_workers=count, threads_per_worker=slots, **options)
