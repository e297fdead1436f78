"""Opens any input file as a table of cells, however it was saved. Nothing here types a column."""

import csv
import functools
import gzip
import io
import logging
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from riskengine.columns import Array
from riskengine.errors import InputError
from riskengine.inputs.encodings import as_utf8
from riskengine.inputs.spelling import simplified
from riskengine.settings import Reading

log = logging.getLogger(__name__)

MAX_ROWS = 50_000_000
SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx", "")
_PANDAS_INDEX = "__index_level_0__"
_PARQUET, _XLSX = b"PAR1", b"PK\x03\x04"
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 50


@dataclass(frozen=True)
class Headings:
    """The columns that a kind of file may have, and what else people call them."""

    known: Sequence[str]
    synonyms: Mapping[str, str] = field(default_factory=dict)
    first_is_key: bool = False  # the first column is known by its place, whatever its heading

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        meanings = {**self.synonyms, **{name: name for name in self.known}}
        return {word.replace("_", ""): name for word, name in meanings.items()}

    def resolve(self, heading: str) -> str | None:
        return self._spellings.get(simplified(heading).replace("_", ""))

    def score(self, cells: Sequence[str]) -> int:
        """How much a row looks like the heading row."""
        known = len({self.resolve(cell) for cell in cells} - {None})
        if not self.first_is_key:
            return known
        filled = sum(bool(cell.strip()) for cell in cells[1:])
        is_data = not filled or any(character.isdigit() for character in cells[0])
        return 0 if is_data else 2 * filled + known


@dataclass
class Table:
    name: str
    columns: dict[str, pa.ChunkedArray]
    row_numbers: Array  # as a spreadsheet shows them
    delimiter: str | None = None
    malformed: dict[int, str] = field(default_factory=dict)  # by row number
    in_percent: set[str] = field(default_factory=set)  # columns whose heading says so

    def __len__(self) -> int:
        return len(self.row_numbers)


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


@dataclass(frozen=True)
class Sheet:
    """A file's cells as text, for layouts that are more than one plain table."""

    name: str
    rows: list[list[str]]
    delimiter: str | None = None
    first_row: int = 1

    def heading_row(self, headings: Headings) -> int:
        scores = [headings.score(row) for row in self.rows[:_HEADER_SEARCH_LINES]]
        if not any(scores):
            raise _no_header(self.name, headings)
        return scores.index(max(scores))

    def table(self, headings: Headings, warn_if_short: bool = False) -> Table:
        return _from_sheet(self, headings, warn_if_short)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (pa.ArrowException, csv.Error, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}; it looks damaged: {error}") from error


def _magic(path: Path) -> bytes:
    with io.BytesIO(_PARQUET) if path.is_dir() else path.open("rb") as file:
        return file.read(4)


def read_text(path: Path, reading: Reading) -> bytes | None:
    """As UTF-8. None if the file is Parquet or xlsx."""
    with _explained(path):
        if (magic := _magic(path)) in (_PARQUET, _XLSX):
            return None
        if magic == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{path} is an old or encrypted Excel file; save it as xlsx or CSV.")
        raw = path.read_bytes()
        return as_utf8(path, gzip.decompress(raw) if magic[:2] == b"\x1f\x8b" else raw, reading)


def read_table(path: Path, headings: Headings, reading: Reading) -> Table:
    """Known columns come back under their own names, and others under their headings."""
    with _explained(path):
        if (text := read_text(path, reading)) is not None:
            return _from_text(path.name, text, headings)
        if _magic(path) == _PARQUET:
            return table_from_arrow(path.name, pq.read_table(path), headings)
        return Sheet(path.name, _sheet_rows(path, headings)).table(headings)


def read_sheet(path: Path, headings: Headings, reading: Reading) -> Sheet:
    with _explained(path):
        if (text := read_text(path, reading)) is not None:
            return _split(path.name, text, _find_heading(path.name, text, headings)[1])
        if _magic(path) == _XLSX:
            return Sheet(path.name, _sheet_rows(path, headings))
        table = pq.read_table(path)
        cells = (column.cast(pa.string()).fill_null("").to_pylist() for column in table.columns)
        return Sheet(path.name, [table.column_names, *map(list, zip(*cells, strict=True))])


def table_from_arrow(name: str, table: pa.Table, headings: Headings) -> Table:
    if _PANDAS_INDEX in table.column_names:
        index, table = table[_PANDAS_INDEX], table.drop_columns(_PANDAS_INDEX)
        if headings.first_is_key and pa.types.is_temporal(index.type):
            table = table.add_column(0, headings.known[0], index)
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return _assemble(name, table.column_names, columns, np.arange(1, len(table) + 1), headings)


def _no_header(name: str, headings: Headings) -> InputError:
    return InputError(
        f"{name} has no heading row. It must be a CSV, Parquet or xlsx table with columns such as "
        f"{', '.join(headings.known[:4])}."
    )


def _first_lines(text: bytes) -> list[bytes]:
    return text[: 1 << 22].splitlines(keepends=True)[:_HEADER_SEARCH_LINES]


def _split(name: str, text: bytes, delimiter: str) -> Sheet:
    stream = io.StringIO(text.rstrip(b"\x1a").decode(), newline="")
    return Sheet(name, list(csv.reader(stream, delimiter=delimiter, strict=True)), delimiter)


def _find_heading(name: str, text: bytes, headings: Headings) -> tuple[int, str, list[str]]:
    """The lines before it, the delimiter, and its cells."""
    candidates = [
        (headings.score(cells), -number, len(cells), delimiter, cells)
        for number, line in enumerate(_first_lines(text))
        for delimiter in _DELIMITERS
        for cells in csv.reader(
            [line.decode(errors="replace").strip("\r\n\0")], delimiter=delimiter
        )
    ]
    best = max(candidates, key=lambda candidate: candidate[:3], default=None)
    if best is None or best[0] == 0:
        raise _no_header(name, headings)
    return -best[1], best[3], best[4]


def _from_text(name: str, text: bytes, headings: Headings) -> Table:
    skipped, delimiter, header = _find_heading(name, text, headings)
    body = pa.py_buffer(text.rstrip(b"\x1a"))[sum(map(len, _first_lines(text)[: skipped + 1])) :]
    places = [str(place) for place in range(len(header))]
    try:
        if text.count(b'"') % 2:
            raise pa.ArrowInvalid("an open quote would swallow the rows after it")
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=places),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=b'"' in text, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid:  # rows of uneven length, which only the slow reader can keep
        rows = [header, *_split(name, body.to_pybytes(), delimiter).rows]
        table = Sheet(name, rows, delimiter, skipped + 1).table(headings, warn_if_short=True)
    else:
        numbers = np.arange(len(parsed)) + skipped + 2
        table = _assemble(name, header, parsed.columns, numbers, headings)
    table.delimiter = delimiter
    return table


def _sheet_rows(path: Path, headings: Headings) -> list[list[str]]:
    """The cells of the sheet whose headings fit best."""
    import openpyxl

    def text_of(value: Any) -> str:
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    try:
        with path.open("rb") as file:
            sheets = []
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()
                rows = sheet.iter_rows(values_only=True)
                sheets.append([["" if v is None else text_of(v) for v in row] for row in rows])
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"Cannot read {path} as an xlsx workbook: {error}") from error
    scores = [max(map(headings.score, rows[:_HEADER_SEARCH_LINES]), default=0) for rows in sheets]
    best = max(scores, default=0)
    if best and scores.count(best) > 1:
        raise InputError(f"{path} has several sheets with these columns; keep only one of them.")
    return sheets[scores.index(best)] if sheets else []


def _from_sheet(sheet: Sheet, headings: Headings, warn_if_short: bool) -> Table:
    name, first = sheet.name, sheet.heading_row(headings) + 1
    header, body = sheet.rows[first - 1], sheet.rows[first:]
    width, numbers = len(header), np.arange(len(body)) + first + sheet.first_row
    columns = [
        pa.chunked_array([[row[i] if i < len(row) else "" for row in body]], pa.string())
        for i in range(width)
    ]
    table = _assemble(name, header, columns, numbers, headings)
    table.delimiter, short = sheet.delimiter, []
    for number, row in zip(numbers.tolist(), body, strict=True):
        if any(cell.strip() for cell in row[width:]):
            table.malformed[number] = (
                f"it has {len(row)} cells under {width} headings; quote any cell that holds the "
                "delimiter"
            )
        elif len(row) < width and any(cell.strip() for cell in row):
            short.append(number)
    if short and warn_if_short:
        log.warning(
            "%s: %d rows, from row %d, have fewer cells than headings; the rest count as blank.",
            *(name, len(short), short[0]),
        )
    return table


def _assemble(
    name: str,
    header: Sequence[str],
    columns: Sequence[pa.ChunkedArray],
    row_numbers: Array,
    headings: Headings,
) -> Table:
    """Names the columns, trims text, makes blank cells null, and drops empty rows."""
    if len(row_numbers) > MAX_ROWS:
        raise InputError(f"{name} has {len(row_numbers):,} rows; the limit is {MAX_ROWS:,}.")
    table = Table(name, {}, row_numbers)
    exact = {simplified(heading) for heading in header} & set(headings.known)
    filled = np.zeros(len(row_numbers), bool)
    for place, (heading, column) in enumerate(zip(header, columns, strict=True), start=1):
        if is_text(column):
            column = pc.utf8_trim(column, " \t\r\n\xa0\u200b\ufeff\u3000\0")
            column = pc.if_else(pc.equal(column, ""), None, column)
        if not heading.strip() and column.null_count == len(column):
            continue
        known = headings.resolve(heading)
        # A synonym is only a tag when the column that it stands for is there too.
        if (
            known in exact
            and simplified(heading) != known
            and simplified(heading) in headings.synonyms
        ):
            known = None
        key = known or heading.strip() or f"column_{place}"
        if key in table.columns:
            raise InputError(f"{name} has two columns that mean '{key}'; remove or rename one.")
        if known and "%" in heading:
            table.in_percent.add(key)
        table.columns[key] = column
        filled |= column.is_valid().to_numpy()
    if not filled.all():
        table.columns = {key: column.filter(filled) for key, column in table.columns.items()}
        table.row_numbers = row_numbers[filled]
    return table
