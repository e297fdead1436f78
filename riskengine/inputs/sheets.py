"""A file's cells as rows of text, and the tables that stand among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from riskengine.inputs import limits
from riskengine.inputs.headings import SEARCHED_ROWS, Headings
from riskengine.inputs.table import Table, assemble, column_names, stacked
from riskengine.notices import warn


class Figure(str):
    """A workbook's number. `exact` says it so that no heading or decimal mark can change it."""

    exact: str


class Unsaved(str):
    """A workbook's formula whose value was never worked out."""


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def warn_of_skipped(name: str, rows: Sequence[Sequence[str]], first: int, kind: Headings) -> None:
    """Titles above a heading are ordinary, but a block of data there is not."""
    data = [n + first for n, row in enumerate(rows) if _filled(row) > 2 or kind.score(row) > 1]
    if data and (kind.keys or kind.first_is_key):
        last = max(n + first for n, row in enumerate(rows) if _filled(row))
        span = f"row {last} is" if data[0] == last else f"rows {data[0]} to {last} are"
        warn(f"{name}: {span} above the headings, and not used.")


@dataclass(frozen=True)
class Sheet:
    """A file's cells as text, for layouts that are more than one plain table."""

    name: str
    rows: list[list[str]]
    delimiter: str | None = None
    first_row: int = 1
    title: str = ""  # in its workbook

    def heading_row(self, headings: Headings) -> int:
        place, score = headings.first_among(self.rows)
        if not score:
            raise headings.missing_from(self.name)
        return place

    def table(self, headings: Headings, warn_if_short: bool = False) -> Table:
        return table_of([self], headings, warn_if_short)

    def _sections(self, headings: Headings, warn_if_short: bool) -> list[Table]:
        rows = [*headings.unstacked(self.rows[:SEARCHED_ROWS]), *self.rows[SEARCHED_ROWS:]]
        first, score = headings.first_among(rows)
        if not score:
            raise headings.missing_from(self.name)
        warn_of_skipped(self.name, rows[:first], self.first_row, headings)
        later = range(first + 1, len(rows)) if headings.keys else ()
        starts = [first, *(n for n in later if headings.starts_table(rows[n]))]
        tables = []
        for start, end in pairwise([*starts, len(rows)]):
            if end < len(rows):  # the next section's title is not a row of this one
                while end > start + 1 and _filled(rows[end - 1]) < 2:
                    end -= 1
            body, number = rows[start + 1 : end], start + 1 + self.first_row
            tables.append(self._section(rows[start], body, number, headings, warn_if_short))
        return tables

    def _section(
        self, header: list[str], body: list[list[str]], first: int, kind: Headings, warn_short: bool
    ) -> Table:
        if self.delimiter is None:  # a workbook's rows end where their cells do
            header = header + [""] * (max(map(len, body), default=0) - len(header))
        width, columns = len(header), []
        limits.check_size(self.name, _filled(header), kind.most_columns, "columns")
        malformed = {
            place: f"it has {len(row)} cells under {width} headings; quote any cell that holds "
            "the delimiter"
            for place, row in enumerate(body)
            if len(row) > width and _filled(row[width:])
        }
        for place, key in enumerate(column_names(header, kind)):
            cells = [row[place] if place < len(row) else "" for row in body]
            if self.delimiter is None:
                cells = self._from_workbook(key, cells, kind, malformed)
            columns.append(pa.chunked_array([cells], pa.string()))
        short = [n + first for n, row in enumerate(body) if len(row) < width and _filled(row)]
        if short and warn_short:
            warn(
                f"{self.name}: {len(short):,} rows, from row {short[0]}, have fewer cells than "
                "headings; the rest count as blank."
            )
        table = assemble(self.name, header, columns, np.arange(len(body)) + first, kind, malformed)
        table.delimiter = self.delimiter
        return table

    def _from_workbook(
        self, key: str, cells: list[str], kind: Headings, malformed: dict[int, str]
    ) -> list[str]:
        unsaved = [place for place, cell in enumerate(cells) if isinstance(cell, Unsaved)]
        remedy = "a formula with no stored value; open the workbook in a spreadsheet, and save it"
        if key in kind.labels or kind.holds_figures(key):
            for place in unsaved:
                malformed.setdefault(place, f"{key} is {remedy}")
        elif unsaved:
            warn(f"{self.name}: '{key}' is left blank where it holds {remedy}.")
            return ["" if isinstance(cell, Unsaved) else cell for cell in cells]
        if not kind.holds_figures(key):
            return cells
        return [cell.exact if isinstance(cell, Figure) else cell for cell in cells]


def table_of(sheets: Sequence[Sheet], headings: Headings, warn_if_short: bool = False) -> Table:
    """Every section of these sheets, as one table."""
    found = [(s.title, part) for s in sheets for part in s._sections(headings, warn_if_short)]
    return stacked([part for _, part in found], [title for title, _ in found])
