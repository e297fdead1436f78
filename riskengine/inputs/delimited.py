"""Tables in delimited text. Even rows take Arrow's reader, and others Python's."""

import csv
import io
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from riskengine.inputs import limits
from riskengine.inputs.headings import SEARCHED_ROWS, Headings
from riskengine.inputs.sheets import Sheet, warn_of_skipped
from riskengine.inputs.table import Table, assemble

_DELIMITERS = ",;\t|"
SEARCHED_BYTES = 1 << 22
# The limit on a cell is ours, and is checked where it can name the column.
csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))


def _first_lines(text: bytes) -> list[bytes]:
    return text[:SEARCHED_BYTES].splitlines(keepends=True)[:SEARCHED_ROWS]


def _first_rows(name: str, text: bytes, headings: Headings) -> tuple[str, list[list[str]]]:
    """The delimiter under which the heading fits best, and the rows down to that heading, with
    any blank ones just after it."""
    lines = [line.decode(errors="replace").strip("\r\n\0") for line in _first_lines(text)]
    candidates = []
    for delimiter in _DELIMITERS:
        split = [next(csv.reader([line], delimiter=delimiter)) for line in lines]
        place, score = headings.first_among(rows := headings.unstacked(split))
        if score:
            blank = takewhile(lambda row: not any(row), rows[place + 1 :])
            fit = score, -place, len(rows[place])
            candidates.append((fit, delimiter, [*rows[: place + 1], *blank]))
    if not candidates:
        raise headings.missing_from(name)
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _split(text: bytes, delimiter: str) -> list[list[str]]:
    stream = io.StringIO(text.decode(), newline="")
    return list(csv.reader(stream, delimiter=delimiter, strict=True))


def delimited_sheet(name: str, text: bytes, headings: Headings) -> Sheet:
    delimiter, _ = _first_rows(name, text, headings)
    return Sheet(name, _split(text, delimiter), delimiter)


def _has_sections(body: pa.Table, header: list[str], headings: Headings) -> bool:
    """A later heading row would put a known name in a first column, or in the key's."""
    keys = [place for place, cell in enumerate(header) if headings.resolve(cell) in headings.keys]
    spellings = pa.array(headings.plain_spellings)
    for place in {*range(min(2, len(header))), *keys} if headings.keys else ():
        words = pc.ascii_lower(pc.ascii_trim_whitespace(body.column(place)))
        if pc.any(suspect := pc.is_in(words, spellings)).as_py():
            named = pa.array(headings.key_spellings)
            suspects = body.filter(suspect)
            for column in suspects.columns:
                found = pc.is_in(pc.ascii_lower(pc.ascii_trim_whitespace(column)), named)
                if pc.any(found).as_py():
                    return True
    return False


@dataclass(frozen=True)
class Head:
    """A text's rows down to its headings, with any blank ones just after them."""

    delimiter: str
    rows: list[list[str]]
    size: int  # in bytes

    @classmethod
    def of(cls, name: str, text: bytes, headings: Headings) -> "Head":
        delimiter, rows = _first_rows(name, text, headings)
        head = cls(delimiter, rows, sum(map(len, _first_lines(text)[: len(rows)])))
        limits.check_size(name, sum(map(bool, head.header)), headings.most_columns, "columns")
        return head

    @property
    def above(self) -> list[list[str]]:
        return self.rows[: max(n for n, row in enumerate(self.rows) if any(row))]

    @property
    def header(self) -> list[str]:
        return self.rows[len(self.above)]

    def even_rows(self, text: bytes, start: int, headings: Headings) -> pa.Table | None:
        """The cells from `start` on, or None unless they make one plain table."""
        if text.count(b'"') % 2:  # an open quote would swallow the rows after it
            return None
        places, quoted = [str(place) for place in range(len(self.header))], b'"' in text
        try:
            parsed = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(text)[start:]),
                pyarrow.csv.ReadOptions(column_names=places, block_size=SEARCHED_BYTES),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=quoted, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
            )
        except pa.ArrowInvalid:  # rows of uneven length
            return None
        return None if _has_sections(parsed, self.header, headings) else parsed


def delimited_table(name: str, text: bytes, headings: Headings) -> Table:
    limits.check_whole(name, text.count(b"\n") - 1)
    head = Head.of(name, text, headings)
    if (parsed := head.even_rows(text, head.size, headings)) is None:
        rows = [*head.rows, *_split(text[head.size :], head.delimiter)]
        return Sheet(name, rows, head.delimiter).table(headings, warn_if_short=True)
    warn_of_skipped(name, head.above, 1, headings)
    numbers = np.arange(len(parsed)) + len(head.rows) + 1
    table = assemble(name, head.header, parsed.columns, numbers, headings)
    table.delimiter = head.delimiter
    return table
