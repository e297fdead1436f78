"""The two devices that kernels run on, and compilation for them."""

import functools
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from riskengine.backends.base import Backend
from riskengine.backends.cpu import CpuBackend, available_cores, chosen_level, compile_for_cpu
from riskengine.backends.cuda import CudaBackend, visible_gpus
from riskengine.backends.nvrtc import compile_for_gpu
from riskengine.backends.source import Kernel
from riskengine.errors import SetupError
from riskengine.notices import warn


def resolve_device(requested: str) -> str:
    """ "cpu" or "gpu". Asking for a GPU that is not usable is an error."""
    if requested == "cpu":
        return "cpu"
    try:
        visible_gpus()
    except SetupError as error:
        if requested == "gpu":
            raise
        if shutil.which("nvidia-smi"):
            warn(f"Using the CPU although this machine has an NVIDIA driver. {error}")
        return "cpu"
    return "gpu"


def describe_device(device: str) -> str:
    """Without starting a CUDA context, which belongs to the workers."""
    if device == "gpu":
        return ", ".join(sorted({gpu.name for gpu in visible_gpus()}))
    return open_backend("cpu").description


@functools.cache
def open_backend(device: str, threads: int | None = None) -> Backend:
    return CudaBackend() if device == "gpu" else CpuBackend(threads)


def compile_all(kernels: Iterable[Kernel], device: str, target: str | None = None) -> None:
    """Fills the cache in parallel, so that workers do not each compile the same kernels.

    `target` is a compute capability or a CPU level, for a machine other than this one.
    """
    build = compile_for_gpu if device == "gpu" else compile_for_cpu
    if target:
        targets = {target}
    else:
        targets = (
            {gpu.architecture for gpu in visible_gpus()} if device == "gpu" else {chosen_level()}
        )
    with ThreadPoolExecutor(available_cores()) as pool:
        jobs = [
            pool.submit(copy_context().run, build, kernel, one)
            for kernel in set(kernels)
            for one in targets
        ]
        for job in jobs:
            job.result()
