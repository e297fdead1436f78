"""Describes a kernel, and flattens its headers into the one source that a compiler sees."""

import functools
import re
from dataclasses import dataclass

from riskengine.backends.records import Definition, Record
from riskengine.files import data_folder

_INCLUDE = re.compile(r'^#include "([^"]+)"\n', re.MULTILINE)
LANES = 32


@dataclass(frozen=True)
class Kernel:
    """Warp programs that are compiled together and take the same record of arguments."""

    label: str
    headers: tuple[str, ...]
    arguments: Record
    entries: tuple[tuple[str, str], ...]  # an entry's name, and its C++ function
    resident_blocks: int = 1  # blocks that must fit on a multiprocessor, which caps registers
    definitions: tuple[Definition, ...] = ()  # that its headers include, beyond its arguments'
    # Halves GCC's time to compile. It costs a grid little, but would halve the speed of paths.
    inlines_late: bool = False


def warps_for(items: int) -> int:
    return -(-items // LANES)


@functools.cache
def _header(name: str) -> str:
    """`name` is within the engine's kernels, or else a whole path."""
    return (data_folder("kernels") / name).read_text(encoding="utf-8")


def flatten(kernel: Kernel, target: str) -> str:
    """The whole source for "cpu" or "cuda", so that its digest covers every header."""
    seen: set[str] = set()
    roots = (kernel.arguments, *kernel.definitions)
    written = {f"records/{one.name}": one.source for root in roots for one in root.with_uses()}

    def expand(name: str) -> str:
        foreign = name.startswith("drivers/") and not name.startswith(f"drivers/{target}/")
        if foreign or name in seen:
            return ""
        seen.add(name)
        text = (written.get(name) or _header(name)).replace("#pragma once\n", "")
        return _INCLUDE.sub(lambda match: expand(match[1]), text)

    arguments = kernel.arguments.name
    names = ["core/platform.hpp", f"records/{arguments}", *kernel.headers]
    entries = [f"ENTRY({name}, {arguments}, {program})\n" for name, program in kernel.entries]
    return (
        f"#define RESIDENT_BLOCKS {kernel.resident_blocks}\n"
        + "".join(map(expand, names))
        + "".join(["namespace re {\n", *entries, "}\n"])
    )
