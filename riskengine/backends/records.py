"""One list of fields makes both a NumPy dtype and the C++ struct of the same layout.

A kernel gets a record's or an enumeration's definition from `#include "records/Name"`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

F64, F32, I32, U32, I64 = "double", "float", "i32", "u32", "i64"
_DTYPES = {F64: np.float64, F32: np.float32, I32: np.int32, U32: np.uint32, I64: np.int64}


@dataclass(frozen=True)
class Pointer:
    """An address on the backend. The target is a record, a scalar type or "void"."""

    target: "Record | str"
    writable: bool = False


@dataclass(frozen=True)
class Several:
    """A fixed number of one scalar type."""

    item: str
    count: int


FieldType: TypeAlias = "str | Record | Pointer | Several"


def _declaration(kind: FieldType, name: str) -> str:
    if isinstance(kind, Pointer):
        return f"{'' if kind.writable else 'const '}{_declaration(kind.target, '*' + name)}"
    if isinstance(kind, Several):
        return f"{kind.item} {name}[{kind.count}]"
    return f"{kind if isinstance(kind, str) else kind.name} {name}"


def _dtype(kind: FieldType) -> Any:
    if isinstance(kind, Pointer):
        return np.uint64
    if isinstance(kind, Several):
        return _DTYPES[kind.item], (kind.count,)
    return _DTYPES[kind] if isinstance(kind, str) else kind.dtype


@dataclass(unsafe_hash=True)
class Definition:
    """C++ that Python writes, and the others that it includes."""

    name: str
    source: str
    uses: tuple["Definition", ...] = field(default=(), compare=False)

    def with_uses(self) -> Iterator["Definition"]:
        yield self
        for used in self.uses:
            yield from used.with_uses()


class Record(Definition):
    def __init__(self, name: str, /, **fields: FieldType) -> None:
        self.fields = fields
        self.dtype = np.dtype([(key, _dtype(kind)) for key, kind in fields.items()], align=True)
        targets = (kind.target if isinstance(kind, Pointer) else kind for kind in fields.values())
        uses = tuple(target for target in targets if isinstance(target, Record))
        includes = "".join(f'#include "records/{used.name}"\n' for used in uses)
        members = "".join(f"    {_declaration(kind, key)};\n" for key, kind in fields.items())
        check = f"static_assert(sizeof({name}) == {self.dtype.itemsize});\n" * bool(fields)
        super().__init__(name, f"{includes}struct {name} {{\n{members}}};\n{check}", uses)


def enumeration(enum: type[IntEnum]) -> Definition:
    members = ", ".join(f"{member.name} = {member.value}" for member in enum)
    return Definition(enum.__name__, f"enum {enum.__name__} : i32 {{ {members} }};\n")
