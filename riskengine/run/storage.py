"""Writes a run's JSON and Parquet files, and reads them or names the damage."""

import itertools
import json
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from riskengine.columns import Array, starts_of
from riskengine.errors import InputError
from riskengine.files import published
from riskengine.run import layout

_PACKED_BYTES_A_ROW_GROUP = 1 << 20
_ROWS_WORTH_THREADS = 5000


def damaged(path: Path, fault: str) -> InputError:
    """For a file of a run. `resume` can make any again, except from a damaged manifest."""
    run = path.parent.parent if path.parent.name in layout.FOLDERS else path.parent
    if (path.parent / "manifest.json").exists():
        run = path.parent
    remedy = "run the job again into another folder"
    if path.name != "manifest.json":
        remedy = (
            f"make it again with `riskengine resume {shlex.quote(str(run))}`, under the release "
            "that began the run"
        )
    return InputError(f"{path} {fault}. Restore it from a backup, or {remedy}.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Every file of a run is read inside this."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise damaged(path, "is missing") from None
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its content"
        raise damaged(path, f"is damaged ({place}: {first['msg']})") from error
    except (OSError, ValueError, pa.ArrowException) as error:
        # A fault of the machine says nothing about the file, and may pass.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        cause = str(error).strip().partition("\n")[0].rpartition("': ")[2].rstrip(".")
        raise damaged(path, f"is damaged ({cause})") from error


def json_text(content: Any) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, content: Any) -> None:
    with published(path) as draft:
        draft.write_text(json_text(content), encoding="utf-8")


def as_pieces(table: pa.Table | Iterable[pa.Table]) -> Iterator[pa.Table]:
    return iter([table] if isinstance(table, pa.Table) else table)


def write_parquet(path: Path, table: pa.Table | Iterable[pa.Table]) -> None:
    """Whole, or in pieces. Packed rows go in small groups, so that a few can be read."""
    pieces = as_pieces(table)
    schema = (first := next(pieces)).schema
    sizes = {f.name: f.type.byte_width for f in schema if pa.types.is_fixed_size_binary(f.type)}
    distinct = {"trade_id", *sizes, *(f.name for f in schema if pa.types.is_floating(f.type))}
    labels = [name for name in schema.names if name not in distinct]
    options = {"write_page_checksum": True, "use_dictionary": labels, "write_batch_size": 1 << 14}
    rows = -(-_PACKED_BYTES_A_ROW_GROUP // sum(sizes.values())) if sizes else None
    with published(path) as draft, pq.ParquetWriter(draft, schema, **options) as writer:
        for piece in itertools.chain([first], pieces):
            writer.write_table(piece, rows)


@contextmanager
def _opened(path: Path, columns: list[str] | None) -> Iterator[pq.ParquetFile]:
    with reading(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        require_columns(file.schema_arrow, columns or [])
        yield file


def read_parquet(path: Path, columns: list[str] | None = None) -> pa.Table:
    with _opened(path, columns) as file:
        return file.read(columns, use_threads=file.metadata.num_rows >= _ROWS_WORTH_THREADS)


def parquet_columns(path: Path) -> list[str]:
    with reading(path):
        return list(pq.read_schema(path).names)


def require_columns(schema: pa.Schema, names: list[str]) -> None:
    if lacking := [name for name in names if name not in schema.names]:
        raise ValueError(f"it has no {lacking[0]} column")


@dataclass(frozen=True)
class StoredTable:
    path: Path

    def read(self, columns: list[str] | None = None) -> pa.Table:
        return read_parquet(self.path, columns)

    def pieces(self) -> Iterator[pa.Table]:
        with _opened(self.path, None) as file:
            yield file.schema_arrow.empty_table()  # so that there is always one
            yield from map(file.read_row_group, range(file.num_row_groups))

    def rows_at(self, places: Array, columns: list[str]) -> pa.Table:
        """In that order. Only the row groups that hold them are read."""
        with _opened(self.path, columns) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            starts = starts_of(sizes := np.array([group.num_rows for group in groups]))
            wanted, homes = np.unique(np.searchsorted(starts, places, "right") - 1, False, True)
            skipped = starts[wanted] - starts_of(sizes[wanted])
            return file.read_row_groups(wanted.tolist(), columns).take(places - skipped[homes])
