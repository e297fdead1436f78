"""Checks what this machine can do, and says how to mend what it cannot."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal

from riskengine.backends import open_backend
from riskengine.backends.cache import cache_folder
from riskengine.backends.cpu import available_cores, find_compiler
from riskengine.backends.cuda import visible_gpus
from riskengine.backends.nvrtc import cubin_of, nvrtc_version
from riskengine.errors import RiskEngineError, SetupError
from riskengine.executors.dask import DaskExecutor
from riskengine.executors.gpu_cluster import gpu_cluster_class
from riskengine.pricers.draws import check_backend
from riskengine.run.manifest import library_versions
from riskengine.settings import Execution

_COMMAND_SECONDS = 60
_MPI_PROGRAM = """
from mpi4py import MPI
assert MPI.COMM_WORLD.allreduce(1) == 1
name, version = MPI.get_vendor()
print(name, ".".join(map(str, version)))
"""


def _output(line: list[str], remedy: str, env: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            line, capture_output=True, text=True, timeout=_COMMAND_SECONDS, env=env
        )
    except subprocess.TimeoutExpired:
        raise SetupError(f"No answer within {_COMMAND_SECONDS} s; {remedy}.") from None
    if done.returncode:
        said = [text for text in done.stderr.splitlines() if text.strip("-* ")]
        raise SetupError(f"{said[-1] if said else f'Status {done.returncode}'}; {remedy}.")
    return done.stdout.strip()


def _cache() -> str:
    try:
        (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"riskengine")
    except OSError as error:
        raise SetupError(
            f"Cannot write to {folder} ({error.strerror}); set RISKENGINE_CACHE."
        ) from None
    return f"{folder} can be written to"


def _compiler() -> str:
    """The test kernel may come from the cache, so it says nothing of the compiler."""
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch, "probe.cpp")).write_text("#include <cmath>\ninline int x = 1;\n")
        line = [find_compiler(), "-std=c++17", "-shared", "-fPIC", str(source)]
        _output([*line, "-o", f"{scratch}/probe.so"], "point CXX at GCC 11, Clang 14 or later")
    return f"{line[0]} built a library"


def _nvrtc() -> str:
    try:
        targets = sorted({gpu.architecture for gpu in visible_gpus()})
    except SetupError:  # a login node compiles for others
        targets = ["80"]
    for target in targets:
        cubin_of('extern "C" __global__ void probe() {}', Path("probe.cu"), target)
    return f"{nvrtc_version()} compiled for {', '.join(f'sm_{target}' for target in targets)}"


def _kernels_run(device: str) -> str:
    check_backend(backend := open_backend(device))
    return f"a test kernel ran correctly on {backend.description}"


def _dask(device: Literal["cpu", "gpu"]) -> str:
    if device == "gpu":
        gpu_cluster_class()
    with closing(DaskExecutor(Execution(device=device, workers=1, dashboard=":0"))) as executor:
        return f"in a worker, {executor.call(_kernels_run, device).result()}"


def _mpi() -> str:
    """In a process of its own, since an MPI that cannot start ends the process. It is a world of
    one, so it must not take itself for a task of the Slurm step that we may be in."""
    alone = {n: v for n, v in os.environ.items() if not n.startswith(("SLURM_", "PMI"))}
    remedy = 'for --executor mpi, load an MPI library and pip install ".[mpi]"'
    return f"{_output([sys.executable, '-c', _MPI_PROGRAM], remedy, env=alone)} started"


def _slurm() -> str:
    remedy = "submit needs a cluster's login node"
    for name in ("sbatch", "sinfo"):
        if not shutil.which(name):
            raise SetupError(f"{name} is not on the PATH; {remedy}.")
    partitions = _output(["sinfo", "--noheader", "--format=%R"], remedy).split()
    return f"the controller lists the partitions {', '.join(partitions)}"


_CHECKS: dict[str, Callable[[], str]] = {
    "versions": lambda: ", ".join(f"{name} {v}" for name, v in library_versions().items()),
    "cores": lambda: str(available_cores()),
    "kernel cache": _cache,
    "C++ compiler": _compiler,
    "CPU kernels": lambda: _kernels_run("cpu"),
    "GPUs": lambda: ", ".join(
        f"{gpu.name} ({gpu.memory_bytes >> 30} GiB, {gpu.uuid})" for gpu in visible_gpus()
    ),
    "NVRTC": _nvrtc,
    "GPU kernels": lambda: _kernels_run("gpu"),
    "Dask": lambda: _dask("cpu"),
    "dask-cuda": lambda: _dask("gpu"),
    "mpi4py": _mpi,
    "Slurm": _slurm,
}


def diagnose() -> Iterator[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and what it found."""
    for name, check in _CHECKS.items():
        try:
            yield name, True, check()
        except RiskEngineError as error:
            yield name, False, str(error)
        except Exception as error:  # a broken library may raise anything, and that is the finding
            yield name, False, f"{type(error).__name__}: {error}"
