"""Reads xlsx workbooks as a spreadsheet shows them."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser

from riskengine.errors import InputError
from riskengine.inputs import limits
from riskengine.inputs.headings import SEARCHED_ROWS, Headings
from riskengine.inputs.sheets import Figure, Sheet, Unsaved
from riskengine.notices import some, warn

_LITERAL = re.compile(r'"[^"]*"|\\.')
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")  # would read as thousands under --decimal ,


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            limits.check_unpacked(path, sum(member.file_size for member in archive.infolist()))
        # Its warnings are of styles and extensions, which do not change a value.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            yield openpyxl.load_workbook(file, read_only=True, data_only=True)
    except (zipfile.BadZipFile, LookupError, ValueError, SyntaxError) as error:
        raise InputError(f"Cannot read {path} as an xlsx workbook: {error}") from error


def _number(value: float, form: str) -> str:
    text = str(int(value) if value == int(value) else value)
    if re.fullmatch("00+", form) and text.isdigit():
        return text.zfill(len(form))
    if "%" not in form and not _GROUPED.fullmatch(text):
        return text
    figure = Figure(text)
    # A % in quotes is only printed, whereas a bare one also multiplies by 100.
    shown = f"{Decimal(text).scaleb(2 if '%' in _LITERAL.sub('', form) else 0):f}"
    figure.exact = shown + "0" * bool(_GROUPED.fullmatch(shown)) + "%" * ("%" in form)
    return figure


class _Parser(WorkSheetParser):  # type: ignore[misc]
    """openpyxl's worksheets pad each row to its last formatted cell, and hide both merged ranges
    and formulas that have no value. Its parser does neither."""

    def __init__(self, source: Any, book: Any, shared_strings: list[str]) -> None:
        formats = book._date_formats, book._timedelta_formats
        super().__init__(source, shared_strings, True, book.epoch, *formats)
        custom = dict(enumerate(book._number_formats, BUILTIN_FORMATS_MAX_SIZE))
        known = BUILTIN_FORMATS | custom
        self.forms = {n: known.get(style.numFmtId, "") for n, style in enumerate(book._cell_styles)}
        # Libraries that cannot calculate store 0, and ask the spreadsheet to work it out.
        self.zeros_are_stale = b"fullCalcOnLoad" in book._archive.read("xl/workbook.xml")

    def parse_cell(self, element: Any) -> tuple[int, str] | None:
        if not len(element) and "r" in element.attrib:
            return None
        cell = super().parse_cell(element)
        value, column = cell["value"], cell["column"] - 1
        if (formula := element.find(FORMULA_TAG)) is not None:
            stored = element.findtext(VALUE_TAG)
            blank = not stored and element.get("t") != "str"
            if blank or (stored == "0" and self.zeros_are_stale):
                return column, Unsaved(f"={formula.text or ''}")
        if cell["data_type"] == "n" and value is not None:
            return column, _number(value, self.forms.get(cell["style_id"], ""))
        return None if value is None or value == "" else (column, str(value))


def _read(book: Any, sheet: Any, name: str) -> tuple[Sheet, list[int]]:
    """Its cells, and the rows of them that are hidden."""
    rows: list[list[str]] = []
    with sheet._get_source() as source:
        parser = _Parser(source, book, sheet._shared_strings)
        for number, found in parser.parse():
            if cells := dict(filter(None, found)):
                limits.check_whole(name, number)
                rows += [[]] * (number - len(rows))
                rows[number - 1] = [cells.get(place, "") for place in range(max(cells) + 1)]
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        place, (top, *below) = merged.min_col - 1, rows[merged.min_row - 1 : merged.max_row] or [[]]
        for row in filter(None, below) if place < len(top) else ():
            row += [""] * (place + 1 - len(row))
            row[place] = top[place]
    hidden = [
        int(n) for n, row in parser.row_dimensions.items() if row.get("hidden") in ("1", "true")
    ]
    return Sheet(name, rows, title=sheet.title), [n for n in hidden if any(rows[n - 1 : n])]


def sheet_names(path: Path) -> list[str]:
    with _opened(path) as book:
        return list(book.sheetnames)


def _score(sheet: Sheet, headings: Headings) -> int:
    return headings.first_among(headings.unstacked(sheet.rows[:SEARCHED_ROWS]))[1]


def read_workbook(path: Path, headings: Headings, wanted: tuple[str, ...]) -> list[Sheet]:
    """The wanted sheets, if it has any of them; else the visible one whose headings fit best."""
    with _opened(path) as book:
        read = {sheet.title: _read(book, sheet, path.name) for sheet in book.worksheets}
        visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    scores = {title: _score(sheet, headings) for title, (sheet, _) in read.items()}
    if named := [title for title in read if title.casefold() in map(str.casefold, wanted)]:
        chosen = [title for title in named if scores[title] > 1] or named
        unused = [title for title in named if title not in chosen]
        advice = "it lacks the columns"
    else:
        best = max((scores[title] for title in visible), default=0)
        chosen = [title for title in visible if scores[title] == best][: None if best else 1]
        if len(chosen) > 1:
            raise InputError(
                f"{path} has several sheets with these columns: {some(chosen)}. Choose one or "
                "several with --sheet."
            )
        unused = [
            title if title in visible else f"{title} (hidden)"
            for title, (sheet, _) in read.items()
            if title not in chosen and sheet.rows and (title in visible or scores[title] > 1)
        ]
        advice = "--sheet chooses one or several"
    if not chosen:
        raise headings.missing_from(path.name)
    if unused:
        warn(f"{path.name}: only {some(chosen)} is read, and not {some(unused, 20)}; {advice}.")
    for title in chosen:
        if hidden := read[title][1]:
            warn(f"{path.name}: hidden rows of {title} count like the others: {some(hidden)}.")
    return [read[title][0] for title in chosen]
