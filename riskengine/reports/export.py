"""Result tables as CSV or xlsx. A spreadsheet must never take a user's text for a formula."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from riskengine.errors import InputError
from riskengine.files import published
from riskengine.inputs.cells import as_text
from riskengine.inputs.table import is_text
from riskengine.run.storage import as_pieces

_FORMULA_START = r"^([=+\-@\t\r])"
_SHEET_ROWS = 1_048_575
Exported: TypeAlias = pa.Table | Iterable[pa.Table]  # whole, or in pieces


def _flat(table: pa.Table) -> pa.Table:
    """Tags may be of types that neither format has."""
    simple = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_date)
    columns = [c if any(test(c.type) for test in simple) else as_text(c) for c in table.columns]
    return pa.table(columns, table.column_names)


def _escaped(table: pa.Table) -> pa.Table:
    """Text that starts like a formula gets the leading apostrophe that marks it as text."""
    columns = [
        pc.replace_substring_regex(column, _FORMULA_START, r"'\1") if is_text(column) else column
        for column in _flat(table).columns
    ]
    return pa.table(columns, [re.sub(_FORMULA_START, r"'\1", name) for name in table.column_names])


def write_csv(path: Path, table: Exported) -> None:
    with published(path) as draft, draft.open("wb") as file:
        for number, piece in enumerate(as_pieces(table)):
            options = pyarrow.csv.WriteOptions(include_header=not number)
            pyarrow.csv.write_csv(_escaped(piece), file, options)


def _rows(pieces: Iterable[pa.Table]) -> Iterator[Sequence[Any]]:
    """The headings come first."""
    for number, piece in enumerate(pieces):
        yield from [piece.column_names] * (not number)
        for batch in _flat(piece).to_batches(10_000):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def write_xlsx(path: Path, tables: Mapping[str, Exported]) -> None:
    """A table too long for one sheet continues on the next."""
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def cell(sheet: Any, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"
        return text

    def new_sheet(title: str) -> Any:
        sheet = book.create_sheet(title)
        sheet.freeze_panes = "A2"
        return sheet

    book = openpyxl.Workbook(write_only=True)
    for name, table in tables.items():
        headings, sheet = next(rows := _rows(as_pieces(table))), new_sheet(name)
        sheet.append([cell(sheet, heading) for heading in headings])
        for number, row in enumerate(rows):
            if number and not number % _SHEET_ROWS:
                sheet = new_sheet(f"{name} {1 + number // _SHEET_ROWS}")
                sheet.append([cell(sheet, heading) for heading in headings])
            sheet.append([cell(sheet, value) for value in row])
    with published(path) as draft:
        book.save(draft)


def export_tables(
    target: Path, tables: Mapping[str, Exported], overwrite: bool = False
) -> list[Path]:
    """To a workbook if `target` ends in .xlsx, the first table alone if in .csv, else to a folder
    of CSV files."""
    suffix = target.suffix.lower()
    files = {target / f"{name}.csv": table for name, table in tables.items()}
    if suffix in (".xlsx", ".csv"):
        files = {target: next(iter(tables.values()))}
    for path in files:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; choose another name, or add --overwrite.")
    try:
        for path, table in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if suffix == ".xlsx":
                write_xlsx(path, tables)
            else:
                write_csv(path, table)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from error
    return list(files)
