"""One list of fields makes both a NumPy dtype and the C++ struct of the same layout.

A kernel gets a record's or an enumeration's definition from `#include "records/Name"`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias, TypeVar

import numpy as np

F64, I32, U32, I64 = "double", "i32", "u32", "i64"
_DTYPES = {F64: np.float64, I32: np.int32, U32: np.uint32, I64: np.int64}

HEADERS: dict[str, str] = {}
RECORDS: dict[str, "Record"] = {}
_Enum = TypeVar("_Enum", bound=type[IntEnum])


@dataclass(frozen=True)
class Pointer:
    """An address on the backend. The target is a record, a scalar type or "void"."""

    target: "Record | str"
    writable: bool = False


FieldType: TypeAlias = "str | Record | Pointer"


def _declaration(kind: FieldType) -> str:
    if isinstance(kind, Pointer):
        return f"{'' if kind.writable else 'const '}{_declaration(kind.target)}*"
    return kind if isinstance(kind, str) else kind.name


def _dtype(kind: FieldType) -> Any:
    if isinstance(kind, Pointer):
        return np.uint64
    return _DTYPES[kind] if isinstance(kind, str) else kind.dtype


class Record:
    def __init__(self, name: str, /, **fields: FieldType) -> None:
        self.name, self.fields = name, fields
        RECORDS.setdefault(name, self)  # the first, since unpickling makes copies
        self.dtype = np.dtype([(field, _dtype(kind)) for field, kind in fields.items()], align=True)
        used = (kind.target if isinstance(kind, Pointer) else kind for kind in fields.values())
        includes = "".join(f'#include "records/{u.name}"\n' for u in used if isinstance(u, Record))
        members = "".join(f"    {_declaration(kind)} {field};\n" for field, kind in fields.items())
        HEADERS[f"records/{name}"] = (
            f"{includes}struct {name} {{\n{members}}};\n"
            f"static_assert(sizeof({name}) == {self.dtype.itemsize});\n"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.name, self.fields)

    def leaves(self, array: Any, prefix: str = "") -> Iterator[tuple[str, FieldType, Any]]:
        """Each field's dotted name, type and view into `array`; a record comes before its
        fields."""
        for field, kind in self.fields.items():
            yield prefix + field, kind, array[field]
            if isinstance(kind, Record):
                yield from kind.leaves(array[field], f"{prefix}{field}.")


def _rebuild(name: str, fields: dict[str, FieldType]) -> Record:
    return Record(name, **fields)


def shared_enum(enum: _Enum) -> _Enum:
    """Makes an enumeration available to kernels."""
    members = ", ".join(f"{member.name} = {member.value}" for member in enum)
    HEADERS[f"records/{enum.__name__}"] = f"enum {enum.__name__} : i32 {{ {members} }};\n"
    return enum
