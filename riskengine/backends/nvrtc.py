"""Compiles kernels for a GPU with NVRTC, which needs neither a GPU nor a host compiler."""

import functools
from pathlib import Path
from typing import Any

from riskengine.backends.cache import build_once, cache_path
from riskengine.backends.source import Kernel, flatten
from riskengine.errors import EngineError, SetupError

INSTALL_HINT = 'install the extra that matches your driver: pip install ".[cuda13]" or ".[cuda12]"'
# Fusing only where the source says fma keeps every instantiation of a template to the same bits.
OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--fmad=false")


@functools.cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the first call loads the library
    except (ImportError, OSError, RuntimeError) as error:
        raise SetupError(f"NVRTC was not found ({error}); {INSTALL_HINT}.") from error
    return nvrtc


def nvrtc_version() -> str:
    _, major, minor = _nvrtc().nvrtcVersion()
    return f"{major}.{minor}"


def _output(program: Any, what: str) -> bytes:
    buffer = bytearray(getattr(_nvrtc(), f"nvrtcGet{what}Size")(program)[1])
    if status := getattr(_nvrtc(), f"nvrtcGet{what}")(program, buffer)[0]:
        raise EngineError(f"NVRTC gave no {what}: {status!r}")
    return bytes(buffer)


def _options(architecture: str) -> list[str]:
    return [*OPTIONS, f"--gpu-architecture=sm_{architecture}"]


def cubin_of(source: str, name: Path, architecture: str) -> bytes:
    """`architecture` is a compute capability such as "90"."""
    nvrtc, options = _nvrtc(), [option.encode() for option in _options(architecture)]
    if int(architecture) not in (known := nvrtc.nvrtcGetSupportedArchs()[1]):
        raise SetupError(
            f"NVRTC {nvrtc_version()} cannot compile for compute capability "
            f"{int(architecture) / 10}; it knows {min(known) / 10} to {max(known) / 10}. Cards "
            'below 7.5 need pip install ".[cuda12]".'
        )
    status, program = nvrtc.nvrtcCreateProgram(source.encode(), bytes(name), 0, [], [])
    if status:
        raise EngineError(f"NVRTC could not open {name}: {status!r}")
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            report = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise EngineError(f"NVRTC {nvrtc_version()} failed:\n{report[:4000]}")
        return _output(program, "CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def compile_for_gpu(kernel: Kernel, architecture: str) -> Path:
    source = flatten(kernel, "cuda")

    def build(source_file: Path, output: Path) -> None:
        output.write_bytes(cubin_of(source, source_file, architecture))

    identity = (source, *_options(architecture), nvrtc_version())
    return build_once(cache_path(kernel.label, ".cubin", *identity), source, build)
