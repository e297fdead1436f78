"""Cuts a vendor's file into its tables, and reads each as records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from riskengine.inputs.cells import as_text
from riskengine.inputs.rows import AMOUNT, Range, Rows
from riskengine.inputs.tables import Headings, Sheet
from riskengine.settings import Reading

Record = dict[str, Any]
_NO_VALUE = {"--", "n/a", "na", "nd", "-"}


def amounts(rows: Rows, name: str, allowed: Range = AMOUNT) -> list[float]:
    """A numeric column of an export, with NaN where the vendor has no figure."""
    present = ~rows.says_one_of(name, _NO_VALUE)
    values = np.full(len(rows), np.nan)
    values[present] = rows.subset(present).number(name, allowed, np.nan)
    return [float(value) for value in values]


def sections(sheet: Sheet, starts: Sequence[int]) -> Iterator[Sheet]:
    """From each of these rows up to the next. Rows keep their numbers."""
    for start, end in pairwise([*starts, len(sheet.rows)]):
        yield replace(sheet, rows=sheet.rows[start:end], first_row=sheet.first_row + start)


def filled_rows(sheet: Sheet) -> Iterator[tuple[int, list[str]]]:
    """The number of each row that is not empty, and its cells that are not."""
    for number, row in enumerate(sheet.rows, sheet.first_row):
        if cells := [cell.strip() for cell in row if cell.strip()]:
            yield number, cells


@dataclass(frozen=True)
class Layout:
    """The columns that are read from one kind of table, by type."""

    texts: Sequence[str]
    numbers: Sequence[str]
    days: Sequence[str]
    headings: Headings

    @classmethod
    def of(
        cls,
        texts: Sequence[str],
        numbers: Sequence[str] = (),
        days: Sequence[str] = (),
        **synonyms: str,
    ) -> "Layout":
        return cls(texts, numbers, days, Headings((*texts, *numbers, *days), synonyms))

    def columns(self, row: Sequence[str]) -> set[str]:
        """Those that this row names, if it is a heading."""
        return {name for cell in row if (name := self.headings.resolve(cell))}

    def records(self, section: Sheet, reading: Reading, *required: str) -> list[Record]:
        """Each has its `row` number. A blank text is empty, a number NaN and a day None."""
        rows = Rows(section.table(self.headings), reading)
        rows.require_columns(*required)
        columns: dict[str, list[Any]] = {"row": rows.table.row_numbers.tolist()}
        columns |= {n: as_text(rows.column(n)).fill_null("").to_pylist() for n in self.texts}
        columns |= {n: amounts(rows, n) for n in self.numbers}
        columns |= {n: rows.day(n, needed=False).astype("M8[D]").tolist() for n in self.days}
        rows.refuse_faults()
        each = zip(*columns.values(), strict=True)
        return [dict(zip(columns, cells, strict=True)) for cells in each]
