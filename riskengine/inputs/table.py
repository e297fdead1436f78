"""A table of named columns, whose cells are not yet typed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array
from riskengine.errors import InputError
from riskengine.inputs import limits
from riskengine.inputs.headings import Headings, split_unit
from riskengine.inputs.spelling import simplified
from riskengine.notices import SHOWN, RowWarning, warn_of_rows

_TOTAL = r"(?i)^(grand |sub-? ?)?(totals?|sum):?$"


@dataclass
class Table:
    name: str
    columns: dict[str, pa.ChunkedArray]
    row_numbers: Array  # as a spreadsheet shows them
    headings: Headings
    delimiter: str | None = None
    malformed: dict[int, str] = field(default_factory=dict)  # by position
    in_percent: set[str] = field(default_factory=set)  # columns whose heading says so
    in_basis_points: set[str] = field(default_factory=set)
    sheets: Array | None = None  # of each row, if there are several
    unnamed: set[str] = field(default_factory=set)  # a chunk's columns that have no heading

    def __len__(self) -> int:
        return len(self.row_numbers)

    def copy(self) -> "Table":
        """One that can be changed. The cells themselves never are, and so are shared."""
        return replace(self, columns=dict(self.columns))

    def place_of(self, position: int) -> str:
        sheet = "" if self.sheets is None else f"sheet {self.sheets[position]}, "
        return f"{sheet}row {self.row_numbers[position]}"

    def warn_of(self, positions: Array, template: str, *subjects: str, cell: str = "") -> None:
        """If there are any. See RowWarning, whose first subject here is the table's name."""
        if len(positions):
            places = tuple(map(self.place_of, positions[:SHOWN].tolist()))
            first, about = int(self.row_numbers[positions[0]]), (self.name, *subjects)
            warn_of_rows(RowWarning(template, about, len(positions), first, places, cell))

    def slice(self, start: int, stop: int) -> "Table":
        """With cells of its own, so that it can be stored alone."""
        rows = np.arange(start, min(stop, len(self)))
        return replace(
            self,
            columns={name: column.take(rows) for name, column in self.columns.items()},
            row_numbers=self.row_numbers[rows],
            sheets=None if self.sheets is None else self.sheets[rows],
            malformed={n - start: why for n, why in self.malformed.items() if start <= n < stop},
        )

    def keep(self, wanted: Array) -> None:
        if wanted.all():
            return
        self.columns = {key: column.filter(wanted) for key, column in self.columns.items()}
        self.row_numbers = self.row_numbers[wanted]
        self.sheets = None if self.sheets is None else self.sheets[wanted]
        moved = np.cumsum(wanted) - 1
        self.malformed = {int(moved[n]): fault for n, fault in self.malformed.items() if wanted[n]}

    def drop_totals(self, unless_given: Sequence[str]) -> None:
        """A row that is labelled as a total, and is blank in these columns, is not an entry."""
        suspects = np.ones(len(self), bool)
        for name in self.columns.keys() & set(unless_given):
            suspects &= self.columns[name].is_null().to_numpy()
        totals = np.zeros(len(self), bool)
        for column in filter(is_text, self.columns.values()) if suspects.any() else ():
            said = pc.match_substring_regex(column.filter(suspects), _TOTAL)
            totals[suspects] |= said.fill_null(False).to_numpy()
        self.warn_of(np.flatnonzero(totals), "{0}: {places} is a total, and is left out.")
        self.keep(~totals)


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def column_names(header: Sequence[str], headings: Headings) -> list[str]:
    """Known columns take their own names, and others keep their headings."""
    exact = {simplified(heading) for heading in header} & set(headings.known)
    names = []
    for place, heading in enumerate(header, start=1):
        known, plain = headings.resolve(heading), simplified(heading)
        # Another name is only a tag when the column that it stands for is there too.
        if known in exact and plain.replace("_", "") != known.replace("_", ""):
            known = None
        names.append(known or heading.strip() or f"column_{place}")
    return names


def assemble(
    name: str,
    header: Sequence[str],
    columns: Sequence[pa.ChunkedArray],
    row_numbers: Array,
    headings: Headings,
    malformed: dict[int, str] | None = None,
    is_chunk: bool = False,
) -> Table:
    """Names the columns, trims text, makes blank cells null, and drops empty rows. A chunk keeps
    its empty columns, which another may fill."""
    limits.check_whole(name, len(row_numbers))
    table = Table(name, {}, row_numbers, headings, malformed=malformed or {})
    filled = np.zeros(len(row_numbers), bool)
    filled[list(table.malformed)] = True
    for heading, key, column in zip(header, column_names(header, headings), columns, strict=True):
        if is_text(column):
            if column.nbytes > limits.MAX_CELL:
                longest = pc.max(pc.binary_length(column)).as_py() or 0
                limits.check_size(name, longest, limits.MAX_CELL, f"bytes in a cell of '{key}'")
            column = pc.utf8_trim(column, " \t\r\n\xa0\u200b\ufeff\u3000\0")
            column = pc.if_else(pc.equal(column, ""), None, column)
        if not heading.strip() and is_chunk:
            table.unnamed.add(key)
        elif not heading.strip() and column.null_count == len(column):
            continue
        if key in table.columns:
            raise InputError(f"{name} has two columns that mean '{key}'; remove or rename one.")
        if (scale := split_unit(heading)[1]) > 1:
            (table.in_percent if scale == 100 else table.in_basis_points).add(key)
        table.columns[key] = column
        filled |= column.is_valid().to_numpy()
    limits.check_size(
        name, len(table.columns) - len(table.unnamed), headings.most_columns, "columns"
    )
    table.keep(filled)
    return table


def stacked(parts: Sequence[Table], sheets: Sequence[str]) -> Table:
    """Tables of text, one below another. A column that one lacks is blank there."""
    first = parts[0]
    if len(parts) == 1:
        return first
    sizes = [len(part) for part in parts]
    table = Table(first.name, {}, np.concatenate([p.row_numbers for p in parts]), first.headings)
    table.delimiter = first.delimiter
    if len(set(sheets)) > 1:
        table.sheets = np.repeat(np.array(sheets, object), sizes)
    for key in dict.fromkeys(key for part in parts for key in part.columns):
        units = {(key in p.in_percent, key in p.in_basis_points) for p in parts if key in p.columns}
        if len(units) > 1:
            raise InputError(
                f"{table.name} has '{key}' in several units; use one in every heading."
            )
        blanks = (pa.chunked_array([pa.nulls(size, pa.string())]) for size in sizes)
        pieces = (part.columns.get(key, blank) for part, blank in zip(parts, blanks, strict=True))
        table.columns[key] = pa.chunked_array([c for p in pieces for c in p.chunks], pa.string())
    for part, start in zip(parts, np.cumsum([0, *sizes]).tolist(), strict=False):
        table.malformed |= {start + n: fault for n, fault in part.malformed.items()}
        table.in_percent |= part.in_percent
        table.in_basis_points |= part.in_basis_points
    return table
