"""Compiles kernels for a GPU with NVRTC, which needs neither a GPU nor a host compiler."""

import ctypes
import functools
from pathlib import Path

from riskengine.backends.cache import build_once, cache_path
from riskengine.backends.source import Kernel, flatten
from riskengine.errors import EngineError, SetupError

INSTALL_HINT = 'install the extra that matches your driver: pip install ".[cuda13]" or ".[cuda12]"'
# Fusing only where the source says fma keeps every instantiation of a template to the same bits.
OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--fmad=false")


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise SetupError(f"NVRTC was not found ({error}); {INSTALL_HINT}.") from error


def nvrtc_version() -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def _output(program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    _library()[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    _library()[f"nvrtcGet{what}"](program, buffer)
    return buffer.raw


def compile_for_gpu(kernel: Kernel, architecture: str) -> Path:
    """`architecture` is a compute capability such as "90"."""
    source, options = flatten(kernel, "cuda"), [*OPTIONS, f"--gpu-architecture=sm_{architecture}"]

    def build(source_file: Path, output: Path) -> None:
        nvrtc, program = _library(), ctypes.c_void_p()
        name = bytes(source_file)
        if nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), name, 0, None, None):
            raise EngineError(f"NVRTC could not open {source_file}.")
        try:
            encoded = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
            if nvrtc.nvrtcCompileProgram(program, len(options), encoded):
                report = _output(program, "ProgramLog").decode(errors="replace")
                raise EngineError(f"NVRTC {nvrtc_version()} failed:\n{report[:4000]}")
            output.write_bytes(_output(program, "CUBIN"))
        finally:
            nvrtc.nvrtcDestroyProgram(ctypes.byref(program))

    return build_once(
        cache_path(kernel.label, ".cubin", source, *options, nvrtc_version()), source, build
    )
