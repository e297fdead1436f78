"""Tables in delimited text. Even rows take Arrow's reader, and others Python's."""

import csv
import io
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
_SEARCHED_BYTES = 1 << 22
# The limit on a cell is ours, and is checked where it can name the column.
csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))


def _first_lines(text: bytes) -> list[bytes]:
    return text[:_SEARCHED_BYTES].splitlines(keepends=True)[:SEARCHED_ROWS]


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


def delimited_table(name: str, text: bytes, headings: Headings) -> Table:
    limits.check_size(name, text.count(b"\n") - 1, limits.MAX_ROWS, "rows")
    delimiter, top = _first_rows(name, text, headings)
    *above, header = top[: 1 + max(n for n, row in enumerate(top) if any(row))]
    limits.check_size(name, sum(map(bool, header)), headings.most_columns, "columns")
    body = pa.py_buffer(text)[sum(map(len, _first_lines(text)[: len(top)])) :]
    places = [str(place) for place in range(len(header))]
    try:
        if text.count(b'"') % 2:
            raise pa.ArrowInvalid("an open quote would swallow the rows after it")
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=places, block_size=_SEARCHED_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=b'"' in text, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid:  # rows of uneven length
        parsed = None
    if parsed is None or _has_sections(parsed, header, headings):
        sheet = Sheet(name, [*top, *_split(body.to_pybytes(), delimiter)], delimiter)
        return sheet.table(headings, warn_if_short=True)
    warn_of_skipped(name, above, 1, headings)
    table = assemble(name, header, parsed.columns, np.arange(len(parsed)) + len(top) + 1, headings)
    table.delimiter = delimiter
    return table
