"""What pricers ask of a device."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from riskengine.backends.records import Pointer, Record
from riskengine.backends.source import Kernel
from riskengine.columns import Array

# A NumPy array on the CPU, a CuPy array on the GPU.
DeviceArray: TypeAlias = Any


class Backend(ABC):
    name: str
    xp: ModuleType
    description: str
    resident_warps: int  # how many keep the device busy
    scratch_bytes: int  # what one launch's tables may take
    has_broken = False  # set by whoever finds that it `is_broken`

    @property
    def on_gpu(self) -> bool:
        return self.name == "gpu"

    @abstractmethod
    def upload(self, array: Array) -> DeviceArray:
        """Copies an array to the device. Records arrive as plain bytes."""

    @abstractmethod
    def download(self, array: DeviceArray) -> Array: ...

    @abstractmethod
    def take_kernel_seconds(self) -> float:
        """The time that this thread's kernels have run for since it last asked."""

    def own_stream(self) -> AbstractContextManager[Any]:
        """Inside it, this thread's transfers and kernels do not wait for other threads'."""
        return nullcontext()

    def synchronize(self) -> None:  # noqa: B027
        """Waits for what this thread has started."""

    def is_broken(self) -> bool:
        """Whether a fault has left the device unusable to this process."""
        return False

    @abstractmethod
    def _address(self, array: DeviceArray) -> int: ...

    @abstractmethod
    def _run(self, kernel: Kernel, entry: str, warps: int, arguments: Array) -> None: ...

    @abstractmethod
    def _run_chain(
        self, kernel: Kernel, entry: str, warps: Sequence[int], arguments: Array
    ) -> None: ...

    def launch(self, kernel: Kernel, entry: str, warps: int, arguments: Mapping[str, Any]) -> None:
        """Runs `warps` copies of an entry. Arguments that are left out are zero or null."""
        if warps:
            packed = np.array([self._pack(kernel.arguments, arguments)], kernel.arguments.dtype)
            self._run(kernel, entry, warps, packed)

    def launch_chain(
        self,
        kernel: Kernel,
        entry: str,
        warps: Sequence[int],
        turns: Sequence[Mapping[str, Any]],
        numbers: Mapping[str, Array],
    ) -> None:
        """Many short launches in order, for far less than a `launch` each. Their warps must cost
        alike. They take their arguments from `turns` in rotation, and one of each of `numbers`."""
        packed = [self._pack(kernel.arguments, arguments) for arguments in turns]
        chain = np.array(packed, kernel.arguments.dtype)[np.arange(len(warps)) % len(turns)]
        for name, values in numbers.items():
            chain[name] = values
        self._run_chain(kernel, entry, warps, chain)

    def _pack(self, record: Record, values: Mapping[str, Any]) -> tuple[Any, ...]:
        if unknown := values.keys() - record.fields.keys():
            raise TypeError(f"{record.name} has no field {sorted(unknown)}")
        packed: list[Any] = []
        for name, kind in record.fields.items():
            value = values.get(name)
            if isinstance(kind, Record):
                packed.append(self._pack(kind, value or {}))
            elif value is not None and isinstance(kind, Pointer):
                if not value.flags.c_contiguous:
                    raise TypeError(f"{record.name}.{name} is not contiguous")
                packed.append(self._address(value))
            else:
                packed.append(value or 0)
        return tuple(packed)
