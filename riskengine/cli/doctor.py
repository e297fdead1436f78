"""Checks what this machine can do, and says how to mend what it cannot."""

import importlib.util
import shutil
from collections.abc import Callable, Iterator

from riskengine.backends import open_backend
from riskengine.backends.cache import cache_folder
from riskengine.backends.cpu import available_cores, find_compiler
from riskengine.backends.cuda import visible_gpus
from riskengine.backends.nvrtc import INSTALL_HINT, nvrtc_version
from riskengine.errors import RiskEngineError, SetupError
from riskengine.pricers.draws import check_backend
from riskengine.run.manifest import library_versions


def _kernels_run(device: str) -> str:
    check_backend(backend := open_backend(device))
    return f"a test kernel ran correctly on {backend.description}"


def _module(name: str, remedy: str) -> str:
    if importlib.util.find_spec(name) is None:
        raise SetupError(f"Not installed; {remedy}.")
    return "installed"


def _program(name: str, remedy: str) -> str:
    if found := shutil.which(name):
        return found
    raise SetupError(f"{name} is not on the PATH; {remedy}.")


_CHECKS: dict[str, Callable[[], str]] = {
    "versions": lambda: ", ".join(f"{name} {v}" for name, v in library_versions().items()),
    "cores": lambda: str(available_cores()),
    "kernel cache": lambda: str(cache_folder()),
    "C++ compiler": find_compiler,
    "CPU kernels": lambda: _kernels_run("cpu"),
    "GPUs": lambda: ", ".join(f"{g.name} ({g.memory_bytes >> 30} GiB)" for g in visible_gpus()),
    "NVRTC": nvrtc_version,
    "GPU kernels": lambda: _kernels_run("gpu"),
    "dask-cuda": lambda: _module("dask_cuda", INSTALL_HINT),
    "mpi4py": lambda: _module("mpi4py", 'for --executor mpi, pip install ".[mpi]"'),
    "Slurm": lambda: _program("sbatch", "submit needs a cluster's login node"),
}


def diagnose() -> Iterator[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and what it found."""
    for name, check in _CHECKS.items():
        try:
            yield name, True, check()
        except RiskEngineError as error:
            yield name, False, str(error)
