"""Compiles kernels with the system's C++ compiler, and runs their warps on every core."""

import ctypes
import functools
import os
import platform
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from riskengine.backends.base import Backend
from riskengine.backends.cache import build_once, cache_path
from riskengine.backends.pulse import pulse
from riskengine.backends.source import Kernel, flatten
from riskengine.columns import Array
from riskengine.errors import EngineError, SetupError

# Named levels rather than -march=native, so that one cache serves a cluster of mixed nodes.
LEVELS = {
    "avx512": ("-march=x86-64-v4", "-mprefer-vector-width=512"),
    "avx2": ("-march=x86-64-v3",),
    "portable": (),
}
_FEATURES = {
    "avx512": {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    "avx2": {"avx2", "fma", "bmi1", "bmi2", "f16c", "movbe"},
    "portable": set(),
}
_FLAGS = (
    *("-std=c++17", "-O2", "-shared", "-fPIC", "-fno-exceptions", "-fno-math-errno"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fwrapv", "-Wno-psabi"),
)
# See drivers/cpu/lanes.hpp. Under the usual limit, a grid's solves would be left as calls.
_INLINE_LATE = ("-DINLINE_LATE", "-fno-early-inlining", "--param=max-inline-insns-single=3000")
_CLAIMS_A_THREAD = 32
_FEWEST_CHAINED_WARPS = 64  # fewer are not worth waking a thread for


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _cpu_info() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().split("\n\n")[0].splitlines() if info.exists() else []
    return {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}


def supported_levels() -> list[str]:
    """This processor's instruction sets, best first."""
    flags = set(_cpu_info().get("flags", "").split())
    return [level for level in LEVELS if _FEATURES[level] <= flags]


def chosen_level() -> str:
    supported = supported_levels()
    level = os.environ.get("RISKENGINE_CPU_LEVEL", supported[0])
    if level not in supported:
        raise SetupError(f"RISKENGINE_CPU_LEVEL is '{level}', but this CPU runs only {supported}.")
    return level


def find_compiler() -> str:
    names = [os.environ["CXX"]] if os.environ.get("CXX") else ["g++", "clang++", "c++"]
    for name in names:
        if found := shutil.which(name):
            return found
    raise SetupError(
        f"CPU kernels need a C++ compiler, and {' or '.join(names)} was not found. Install GCC 11 "
        "or later (apt install g++, dnf install gcc-c++), or point CXX at one."
    )


@functools.cache
def _is_gcc(compiler: str) -> bool:
    done = subprocess.run([compiler, "--version"], capture_output=True, text=True, check=False)
    return "Free Software Foundation" in done.stdout


def compile_for_cpu(kernel: Kernel, level: str) -> Path:
    """The compiler is left out of the digest: every one gives the same bits, and a compute node
    that has none must still find what the login node built."""
    source, flags = flatten(kernel, "cpu"), [*_FLAGS, *LEVELS[level]]

    def build(source_file: Path, output: Path) -> None:
        compiler = find_compiler()
        late = _INLINE_LATE if kernel.inlines_late and _is_gcc(compiler) else ()
        command = [compiler, *flags, *late, str(source_file), "-o", str(output)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise EngineError(
                f"{command[0]} could not compile {source_file}. It must be GCC 11, Clang 14 or "
                f"later; CXX chooses another.\n{done.stderr[:4000]}"
            )

    identity = (source, *flags, platform.machine(), platform.system())
    return build_once(cache_path(kernel.label, ".so", *identity), source, build)


class CpuBackend(Backend):
    name, xp = "cpu", np
    scratch_bytes = 1 << 27

    def __init__(self, threads: int | None = None, level: str | None = None) -> None:
        self.threads, self.level = threads or available_cores(), level or chosen_level()
        self.description = f"{_cpu_info().get('model name', platform.machine())} ({self.level})"
        self.resident_warps = 8 * self.threads
        self._pool = ThreadPoolExecutor(self.threads, "kernel")
        self._clock = threading.local()
        self._libraries: dict[Kernel, ctypes.CDLL] = {}

    def upload(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> Array:
        return array

    def take_kernel_seconds(self) -> float:
        return float(vars(self._clock).pop("seconds", 0))

    def _address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def _function(self, kernel: Kernel, entry: str) -> Callable[[int, int, int], None]:
        if kernel not in self._libraries:
            self._libraries[kernel] = ctypes.CDLL(str(compile_for_cpu(kernel, self.level)))
        function = self._libraries[kernel][entry]
        function.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
        function.restype = None
        return function

    def _run(self, kernel: Kernel, entry: str, warps: int, arguments: Array) -> None:
        """Threads claim small ranges to even out their work."""
        run_range = functools.partial(self._function(kernel, entry), arguments.ctypes.data)
        self._share_out(run_range, warps, -(-warps // (_CLAIMS_A_THREAD * self.threads)))

    def _run_chain(
        self, kernel: Kernel, entry: str, warps: Sequence[int], arguments: Array
    ) -> None:
        function, address = self._function(kernel, entry), arguments.ctypes.data
        for number, count in enumerate(warps):
            run_range = functools.partial(function, address + number * arguments.itemsize)
            self._share_out(run_range, count, max(_FEWEST_CHAINED_WARPS, -(-count // self.threads)))

    def _share_out(self, run_range: Callable[[int, int], None], warps: int, stride: int) -> None:
        """ctypes releases the interpreter's lock while a range runs."""
        started, ranges = time.perf_counter(), range(0, warps, stride)
        firsts = iter(ranges)

        def work() -> None:
            for first in firsts:
                run_range(first, min(first + stride, warps))
                pulse()

        helpers = [self._pool.submit(work) for _ in range(min(self.threads, len(ranges)) - 1)]
        try:
            work()
        finally:  # even when interrupted, no thread may outlive the arrays that it writes to
            for _ in firsts:
                pass
            for helper in helpers:
                helper.result()
        self._clock.seconds = self.take_kernel_seconds() + time.perf_counter() - started
