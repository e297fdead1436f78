"""Runs kernels on an NVIDIA GPU through CuPy. Importing this touches neither CuPy nor CUDA."""

import functools
import os
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from riskengine.backends.base import Backend, DeviceArray
from riskengine.backends.nvrtc import INSTALL_HINT, compile_for_gpu
from riskengine.backends.pulse import pulse
from riskengine.backends.source import LANES, Kernel
from riskengine.columns import Array
from riskengine.errors import EngineError, SetupError

WARPS_PER_BLOCK = 4  # as in kernels/drivers/cuda/lanes.hpp
# Launches that may be under way. They keep the card busy, and bound the time between two pulses.
_MOST_AHEAD = 16
_CHAINED_A_PULSE = 1024
_SMALLEST_PINNED_BYTES = 1 << 16
OLDEST_ARCHITECTURE = 70


@dataclass(frozen=True)
class Gpu:
    name: str
    architecture: str
    multiprocessors: int
    memory_bytes: int
    uuid: str


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise SetupError(f"The GPU needs CuPy; {INSTALL_HINT}.") from error
    return cupy


def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise SetupError(f"The GPU needs cuda-bindings; {INSTALL_HINT}.") from error
    return driver


def _ask(index: int, question: Callable[[Any], tuple[Any, Any]]) -> Any:
    """The driver's answer about a device, which starts no context on it."""
    _driver().cuInit(0)
    status, device = _driver().cuDeviceGet(index)
    if not status:
        status, found = question(device)
    if status:
        raise SetupError(f"GPU {index} does not answer ({status!r}); check it with nvidia-smi.")
    return found


def _uuid(index: int) -> str:
    """As nvidia-smi writes it. CuPy has it as a C string, which a zero byte would cut short."""
    # In CUDA 12, only the second version tells the MIG devices of one card apart.
    read = getattr(_driver(), "cuDeviceGetUuid_v2", _driver().cuDeviceGetUuid)
    return f"GPU-{uuid.UUID(bytes=bytes(_ask(index, read).bytes))}"


def is_exclusive(index: int) -> bool:
    """Whether the card's compute mode keeps a second process from using it."""
    mode = _driver().CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_MODE
    return bool(_ask(index, functools.partial(_driver().cuDeviceGetAttribute, mode)))


def visible_gpus() -> list[Gpu]:
    """Lists the GPUs without starting a context on any, or says why there are none."""
    runtime = _cupy().cuda.runtime
    try:
        found = [runtime.getDeviceProperties(i) for i in range(runtime.getDeviceCount())]
    except (runtime.CUDARuntimeError, RuntimeError) as error:
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        raise SetupError(
            f"No usable GPU ({error}). Check that nvidia-smi lists one, that the NVIDIA driver is "
            f"new enough for your CuPy, and that CUDA_VISIBLE_DEVICES ({hidden!r}) does not hide "
            "it; or use --device cpu."
        ) from error
    gpus = [
        Gpu(
            p["name"].decode(),
            f"{p['major']}{p['minor']}",
            p["multiProcessorCount"],
            p["totalGlobalMem"],
            _uuid(index),
        )
        for index, p in enumerate(found)
    ]
    if not gpus or min(int(gpu.architecture) for gpu in gpus) < OLDEST_ARCHITECTURE:
        raise SetupError("No GPU of compute capability 7.0 or later was found; use --device cpu.")
    return gpus


class CudaBackend(Backend):
    """Uses the process's current device; executors give each process its own."""

    name = "gpu"

    def __init__(self) -> None:
        gpus = visible_gpus()
        self.xp = self._cupy = _cupy()
        self.gpu = gpus[self._cupy.cuda.runtime.getDevice()]
        self.description = self.gpu.name
        self.resident_warps = 64 * self.gpu.multiprocessors
        self.scratch_bytes = min(1 << 31, self.gpu.memory_bytes // 16)
        self._clock, self._thread = threading.local(), threading.local()
        self._modules: dict[Kernel, Any] = {}

    def own_stream(self) -> AbstractContextManager[Any]:
        if not hasattr(self._thread, "stream"):
            self._thread.stream = self._cupy.cuda.Stream(non_blocking=True)
        return cast(AbstractContextManager[Any], self._thread.stream)

    def synchronize(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    def check_memory(self) -> None:
        """Starts the context and uses it, which a failed, full or exclusive card refuses."""
        sent = np.arange(1024)
        if not np.array_equal(self._cupy.asarray(sent).get(), sent):
            raise SetupError(f"{self.gpu.uuid} gave back other numbers than it was sent.")

    def is_broken(self) -> bool:
        """A sticky error comes back from every later call."""
        try:
            self._cupy.cuda.runtime.deviceSynchronize()
        except self._cupy.cuda.runtime.CUDARuntimeError:
            return True
        return False

    def upload(self, array: Array) -> DeviceArray:
        """CuPy stages the copy in pinned memory, and does not wait for it."""
        array = np.ascontiguousarray(array)
        return self._cupy.asarray(array.view(np.uint8) if array.dtype.names else array)

    def download(self, array: DeviceArray) -> Array:
        try:
            self._await_launches()
            if array.nbytes < _SMALLEST_PINNED_BYTES:
                copy = array.get()
            else:
                pinned = self._cupy.cuda.alloc_pinned_memory(array.nbytes)
                copy = np.frombuffer(pinned, array.dtype, array.size).reshape(array.shape)
                self._cupy.ascontiguousarray(array).get(out=copy)
        except self._cupy.cuda.runtime.CUDARuntimeError as error:
            raise EngineError(f"The GPU reported a fault in an earlier launch: {error}") from error
        pulse()
        return np.asarray(copy)

    def take_kernel_seconds(self) -> float:
        self._await_launches()
        return float(vars(self._clock).pop("seconds", 0))

    def _await_launches(self, leave: int = 0) -> None:
        """One by one, so that a slow card shows progress through a long run of them."""
        events = getattr(self._clock, "events", [])
        while len(events) > leave:
            start, end = events.pop(0)
            end.synchronize()
            seconds = self._cupy.cuda.get_elapsed_time(start, end) / 1000
            self._clock.seconds = getattr(self._clock, "seconds", 0.0) + seconds
            pulse()

    def timed(self, launch: Callable[[], object]) -> None:
        """Counts a launch towards the kernel time."""
        start, end = self._cupy.cuda.Event(), self._cupy.cuda.Event()
        start.record()
        launch()
        end.record()
        vars(self._clock).setdefault("events", []).append((start, end))
        self._await_launches(leave=_MOST_AHEAD)

    def function(self, kernel: Kernel, entry: str) -> Any:
        if kernel not in self._modules:
            binary = compile_for_gpu(kernel, self.gpu.architecture)
            self._modules[kernel] = self._cupy.RawModule(path=str(binary))
        return self._modules[kernel].get_function(entry)

    def _address(self, array: DeviceArray) -> int:
        return int(array.data.ptr)

    def _run(self, kernel: Kernel, entry: str, warps: int, arguments: Array) -> None:
        self._run_chain(kernel, entry, (warps,), arguments)

    def _run_chain(
        self, kernel: Kernel, entry: str, warps: Sequence[int], arguments: Array
    ) -> None:
        """CuPy checks each launch itself; a fault while it runs surfaces at a later wait."""
        block = (WARPS_PER_BLOCK * LANES,)

        def launch_all(function: Any) -> None:
            for number, count in enumerate(warps):
                grid = (-(-count // WARPS_PER_BLOCK),)
                function(grid, block, (arguments[number : number + 1], np.int64(count)))
                if (number + 1) % _CHAINED_A_PULSE == 0:  # CUDA's queue takes more only as they end
                    pulse()

        try:
            self.timed(functools.partial(launch_all, self.function(kernel, entry)))
        except self._cupy.cuda.driver.CUDADriverError as error:
            raise EngineError(f"The GPU could not run {kernel.label}.{entry}: {error}") from error
        except self._cupy.cuda.runtime.CUDARuntimeError as error:
            raise EngineError(f"The GPU reported a fault in an earlier launch: {error}") from error
