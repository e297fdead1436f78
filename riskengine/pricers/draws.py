"""The generators' raw output, for statistical tests and benchmarks. Paths come in 32s."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from riskengine.backends.base import Backend, DeviceArray
from riskengine.backends.records import I32, U32, Pointer, Record
from riskengine.backends.source import LANES, Kernel
from riskengine.columns import Array
from riskengine.errors import EngineError
from riskengine.pricers.streams import KEY, sobol_tables
from riskengine.pricers.variants import normals_of

DRAW_LAUNCH = Record(
    "DrawLaunch",
    output=Pointer("void", writable=True),
    sobol_tables=Pointer("void"),
    words=Pointer(U32),
    key=KEY,
    first_path=U32,
    paths=U32,
    batch=U32,
    steps=I32,
)
_REALS = {"float": np.float32, "double": np.float64}
PRIMITIVES = Kernel(
    "draws",
    ("methods/draws.hpp",),
    DRAW_LAUNCH,
    (
        ("philox_words", "draw_words<false>"),
        ("tausworthe_words", "draw_words<true>"),
        ("philox_of", "apply_philox"),
        ("float_quantiles", "sum_quantiles<float, false>"),
        ("double_quantiles", "sum_quantiles<double, false>"),
        ("spline_quantiles", "sum_quantiles<float, true>"),
    ),
)


def normals_kernel(generator: str, real: str = "float", antithetic: bool = False) -> Kernel:
    headers, normals = normals_of(generator, real, antithetic)
    entries = tuple(
        (name, f"draw_normals<{real}, {normals}, {keep}>")
        for name, keep in (("keep", "true"), ("add", "false"))
    )
    return Kernel(f"draws-{generator}", ("methods/draws.hpp", *headers), DRAW_LAUNCH, entries, 4)


@dataclass(frozen=True)
class Draws:
    backend: Backend
    key: int = 0
    batch: int = 0
    first_path: int = 0

    def _launch(self, kernel: Kernel, entry: str, output: DeviceArray, **arguments: Any) -> Array:
        paths = output.shape[-1]
        key = {"low": self.key & 0xFFFFFFFF, "high": self.key >> 32}
        stream = {"key": key, "batch": self.batch, "first_path": self.first_path, "paths": paths}
        self.backend.launch(
            kernel,
            entry,
            paths // LANES,
            {"output": output, "sobol_tables": self.backend.upload(sobol_tables())}
            | stream
            | arguments,
        )
        return self.backend.download(output)

    def normals(
        self,
        generator: str,
        steps: int,
        paths: int,
        real: str = "float",
        antithetic: bool = False,
        summed: bool = False,
    ) -> Array:
        """By step and path, or `summed` over the steps."""
        output = self.backend.xp.empty(paths if summed else (steps, paths), _REALS[real])
        kernel = normals_kernel(generator, real, antithetic)
        return self._launch(kernel, "add" if summed else "keep", output, steps=steps)

    def words(self, generator: str, steps: int, paths: int) -> Array:
        """By step and path. Steps come in fours."""
        output = self.backend.xp.empty((steps, paths), np.uint32)
        return self._launch(PRIMITIVES, f"{generator}_words", output, steps=steps)

    def philox(self, counter: list[int]) -> list[int]:
        counters = np.repeat(np.array(counter, np.uint32)[:, None], LANES, axis=1)
        output = self._launch(PRIMITIVES, "philox_of", self.backend.upload(counters))
        return [int(word) for word in output[:, -1]]

    def quantiles(self, words: Array, kind: str, steps: int = 1) -> Array:
        """Of (word + 1/2) / 2^32, by "float" or "double" polynomial or by "spline"."""
        output = self.backend.xp.empty(len(words), _REALS.get(kind, np.float32))
        words = self.backend.upload(words)
        return self._launch(PRIMITIVES, f"{kind}_quantiles", output, steps=steps, words=words)


def check_backend(backend: Backend) -> None:
    """Runs a kernel against Random123's known answer for a zero counter and key."""
    if Draws(backend).philox([0, 0, 0, 0]) != [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]:
        raise EngineError("A kernel ran and gave a wrong answer; try another compiler or driver.")
