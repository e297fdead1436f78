"""Opens any input file as a table of cells, however it was saved. Nothing here types a column."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xopen import xopen

from riskengine.errors import InputError
from riskengine.inputs import limits
from riskengine.inputs.delimited import delimited_sheet, delimited_table
from riskengine.inputs.headings import Headings
from riskengine.inputs.sheets import Sheet, table_of
from riskengine.inputs.table import Table, assemble
from riskengine.notices import some, warn
from riskengine.settings import Reading

__all__ = ["Headings", "Sheet", "Table", "read_sheet", "read_table", "read_text"]

_PACKED = ("", ".gz", ".bz2", ".xz", ".zst")
SUFFIXES = (
    *(text + end for text in (".csv", ".tsv", ".txt") for end in _PACKED),
    ".parquet",
    ".xlsx",
    "",
)
_PANDAS_INDEX = "__index_level_0__"
_PARQUET, _XLSX, _OLD_EXCEL = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (pa.ArrowException, csv.Error) as error:
        raise InputError(f"Cannot read {path}; it looks damaged: {error}") from error


def _magic(path: Path) -> bytes:
    with io.BytesIO(_PARQUET) if path.is_dir() else path.open("rb") as file:
        return file.read(4)


def _unpacked(path: Path) -> bytes:
    packed, size = path.read_bytes(), 0
    try:
        # Measured before any is kept. A stream with no name is known by its content.
        with xopen(io.BytesIO(packed), "rb", threads=0) as stream:
            while chunk := len(stream.read(1 << 24)):
                if (size := size + chunk) > len(packed):
                    limits.check_unpacked(path, size)
        with xopen(io.BytesIO(packed), "rb", threads=0) as stream:
            return bytes(stream.read())
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each format's library has errors of its own
        raise InputError(f"Cannot read {path}; it looks damaged: {error}") from error


def _as_utf8(path: Path, raw: bytes, reading: Reading) -> bytes:
    legacy = reading.encoding or "cp1252"
    try:
        found = chardet.detect(
            raw.rstrip(b"\x1a"),
            include_encodings=[*_UNICODE, legacy],
            max_bytes=len(raw) or 1,
            no_match_encoding=legacy,
        )
        encoding = (found["encoding"] or "utf-8").lower()
        text = raw.decode(encoding)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"{path} is neither Unicode nor {legacy} text ({error}). Save it as UTF-8 CSV, Parquet "
            "or xlsx, or name its encoding with --encoding."
        ) from error
    if encoding not in _UNICODE and reading.encoding is None:
        warn(
            f"{path.name} is not UTF-8, and was read as Windows-1252; if its names look wrong, "
            "give --encoding (gb18030, shift_jis, ...)."
        )
    return text.rstrip("\x1a").encode()


def read_text(path: Path, reading: Reading) -> bytes | None:
    """As UTF-8. None if the file is Parquet or xlsx."""
    with explained(path):
        if (magic := _magic(path)) in (_PARQUET, _XLSX):
            return None
        if magic == _OLD_EXCEL:
            raise InputError(f"{path} is an old or encrypted Excel file; save it as xlsx or CSV.")
        return _as_utf8(path, _unpacked(path), reading)


def _workbook(path: Path, headings: Headings, reading: Reading) -> list[Sheet]:
    from riskengine.inputs.workbooks import read_workbook  # openpyxl is slow to import

    return read_workbook(path, headings, reading.sheet)


def parquet_dataset(path: Path, headings: Headings) -> pq.ParquetDataset | None:
    """None if it is not Parquet."""
    if _magic(path) != _PARQUET:
        return None
    found = pq.ParquetDataset(path)
    limits.check_size(path.name, rows_in(found), limits.MAX_ROWS, "rows")
    limits.check_size(path.name, len(found.schema), headings.most_columns, "columns")
    # Arrow would read only the columns of a folder's first file.
    names = {name for part in found.fragments for name in part.physical_schema.names}
    if lost := sorted(names - {*found.schema.names, _PANDAS_INDEX}):
        raise InputError(f"Only some files of {path} have {some(lost)}; give all the same columns.")
    return found


def rows_in(dataset: pq.ParquetDataset) -> int:
    return sum(part.metadata.num_rows for part in dataset.fragments)


def _parquet(path: Path, headings: Headings) -> pa.Table:
    found = parquet_dataset(path, headings)
    assert found is not None
    limits.check_whole(path.name, rows_in(found))
    return found.read()


def read_table(path: Path, headings: Headings, reading: Reading) -> Table:
    """Known columns come back under their own names, and others under their headings."""
    with explained(path):
        if (text := read_text(path, reading)) is not None:
            return delimited_table(path.name, text, headings)
        if _magic(path) == _PARQUET:
            return table_from_arrow(path.name, _parquet(path, headings), headings)
        return table_of(_workbook(path, headings, reading), headings)


def read_sheet(path: Path, headings: Headings, reading: Reading) -> Sheet:
    check_sheet_names([path], reading)
    with explained(path):
        if (text := read_text(path, reading)) is not None:
            return delimited_sheet(path.name, text, headings)
        if _magic(path) == _XLSX:
            sheets = _workbook(path, headings, reading)
            return Sheet(path.name, [row for sheet in sheets for row in sheet.rows])
        table = _parquet(path, headings)
        cells = (column.cast(pa.string()).fill_null("").to_pylist() for column in table.columns)
        return Sheet(path.name, [table.column_names, *map(list, zip(*cells, strict=True))])


def sheets_among(paths: Iterable[Path]) -> list[str]:
    from riskengine.inputs.workbooks import sheet_names

    books = (path for path in paths if path.is_file() and _magic(path) == _XLSX)
    return [name for path in books for name in sheet_names(path)]


def check_sheet_names(paths: Iterable[Path], reading: Reading) -> None:
    """--sheet serves all of a job's workbooks, so each name need be in only one of them."""
    if reading.sheet:
        present = sheets_among(paths)
        if absent := [s for s in reading.sheet if s.casefold() not in map(str.casefold, present)]:
            have = f"the sheets are {some(present, 20)}" if present else "no input is a workbook"
            raise InputError(f"--sheet names {some(absent)}, but {have}.")


def table_from_arrow(
    name: str, table: pa.Table, headings: Headings, is_chunk: bool = False
) -> Table:
    if _PANDAS_INDEX in table.column_names:
        index, table = table[_PANDAS_INDEX], table.drop_columns(_PANDAS_INDEX)
        if headings.first_is_key and pa.types.is_temporal(index.type):
            table = table.add_column(0, headings.known[0], index)
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return assemble(
        name, table.column_names, columns, np.arange(1, len(table) + 1), headings, is_chunk=is_chunk
    )
