"""Types whole columns of a table. Clean columns take Arrow's fast path; others are parsed once for
each distinct spelling."""

import datetime
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import DAYS_PER_YEAR, Array, Ragged
from riskengine.errors import InputError
from riskengine.inputs.spelling import (
    SpellingError,
    evidence_for,
    order_shown_by,
    parse_date,
    parse_number,
)
from riskengine.inputs.tables import Table, is_text
from riskengine.settings import Reading

MAX_SCHEDULE = 20_000
_EPOCH = datetime.date(1970, 1, 1)
_DATE_LIKE = r"\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}"


@dataclass(frozen=True)
class Parsed:
    values: Any  # an Array with NaN where blank or bad, or a Ragged
    faults: dict[str, Array]  # for each remedy, a mask of the rows that need it


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if is_text(column):
        return column.cast(pa.string())
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        cells = column.to_pylist()
        return pa.chunked_array([[None if c is None else str(c) for c in cells]], pa.string())


def distinct(column: pa.ChunkedArray) -> tuple[list[str], Array]:
    """The distinct texts, and each row's place among them: -1 if blank."""
    encoded = as_text(column).combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()


def _each_distinct(
    column: pa.ChunkedArray, parse: Callable[[str], Any], blank: Any
) -> tuple[list[Any], Array, dict[str, Array]]:
    texts, codes = distinct(column)
    results, bad = [], dict[str, list[int]]()
    for code, text in enumerate(texts):
        try:
            results.append(parse(text))
        except SpellingError as error:
            results.append(blank)
            bad.setdefault(str(error), []).append(code)
    faults = {remedy: np.isin(codes, which) for remedy, which in bad.items()}
    return [*results, blank], codes, faults


class CellReader:
    """Reads a table by its own conventions, which it works out once from all its cells."""

    def __init__(self, table: Table, reading: Reading) -> None:
        self.table, self.reading = table, reading

    @functools.cached_property
    def _distinct_texts(self) -> list[pa.Array]:
        columns = self.table.columns.items()
        return [c.unique() for name, c in columns if is_text(c) and name != "trade_id"]

    def _matches(self, pattern: str) -> list[pa.Array]:
        return [
            texts.filter(pc.match_substring_regex(texts, pattern)) for texts in self._distinct_texts
        ]

    @functools.cached_property
    def decimal_mark(self) -> str | None:
        if self.reading.decimal:
            return self.reading.decimal
        shown = [mark for mark in ".," if any(map(len, self._matches(evidence_for(mark))))]
        if len(shown) == 1:
            return shown[0]
        return "." if self.table.delimiter in (",", None) and not shown else None

    @functools.cached_property
    def date_order(self) -> str | None:
        if self.reading.date_order:
            return self.reading.date_order
        cells = (cell for found in self._matches(_DATE_LIKE) for cell in found.to_pylist())
        shown = {order_shown_by(part) for cell in cells for part in cell.split(";")} - {None}
        return shown.pop() if len(shown) == 1 else None

    def _dot_is_decimal(self) -> bool:
        # Scanning for evidence is slow, and a comma-separated file with plain numbers needs none.
        return (self.table.delimiter in (",", None) and not self.reading.decimal) or (
            self.decimal_mark == "."
        )

    def number(self, text: str, scale: float = 1) -> float:
        value, has_unit = parse_number(text, self.decimal_mark)
        if not np.isfinite(value):
            raise SpellingError("it is not a finite number")
        return value if has_unit else value / scale

    def scale_of(self, name: str) -> int:
        return 100 if name in self.reading.percent or name in self.table.in_percent else 1

    def numbers(self, name: str, column: pa.ChunkedArray) -> Parsed:
        scale = self.scale_of(name)
        typed = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        if typed or (is_text(column) and self._dot_is_decimal()):
            try:
                values = column.cast(pa.float64(), safe=False).to_numpy() / scale
            except pa.ArrowInvalid:
                pass
            else:
                bad = ~np.isfinite(values) & column.is_valid().to_numpy()
                values[bad] = np.nan
                return Parsed(values, {"it is not a finite number": bad})
        results, codes, faults = _each_distinct(column, lambda t: self.number(t, scale), np.nan)
        return Parsed(np.array(results)[codes], faults)

    def day(self, text: str) -> int:
        """Days since 1970."""
        iso = len(text) == 10 and text[4] == "-"
        return (parse_date(text, None if iso else self.date_order) - _EPOCH).days

    def days(self, column: pa.ChunkedArray) -> Parsed:
        results, codes, faults = _each_distinct(column, self.day, np.nan)
        return Parsed(np.array(results, float)[codes], faults)

    def today(self, name: str) -> int:
        if self.reading.date is None:
            raise InputError(
                f"{self.table.name} holds dates in '{name}', so give the valuation date: "
                "--date YYYY-MM-DD."
            )
        return (self.reading.date - _EPOCH).days

    def time(self, name: str, text: str) -> float:
        """Years from the valuation date, given as such or as a date."""
        try:
            years = self.number(text)
            if abs(years) < 20_000:  # beyond that it is a date such as 20260320, or Excel's serial
                return years
        except SpellingError as error:
            if "--decimal" in str(error):
                raise
        return (self.day(text) - self.today(name)) / DAYS_PER_YEAR

    def times(self, name: str, column: pa.ChunkedArray) -> Parsed:
        try:
            plain = is_text(column) and self._dot_is_decimal()
            quick = column.cast(pa.float64()).to_numpy() if plain else None
            if (
                quick is not None
                and (np.abs(quick) < 20_000).sum() == len(column) - column.null_count
            ):
                return Parsed(quick.copy(), {})
        except pa.ArrowInvalid:
            pass
        results, codes, faults = _each_distinct(column, lambda t: self.time(name, t), np.nan)
        return Parsed(np.array(results)[codes], faults)

    def schedules(self, name: str, column: pa.ChunkedArray, with_amounts: bool) -> Parsed:
        """Lists of `time:amount;...`, or of times alone."""
        time_of = functools.cache(lambda text: self.time(name, text))
        amount_of = functools.cache(self.number)

        def parse(text: str) -> list[tuple[float, float]]:
            items = [item.strip() for item in text.split(";") if item.strip()]
            if len(items) > MAX_SCHEDULE:
                raise SpellingError(f"a list may hold at most {MAX_SCHEDULE:,} entries")
            if not with_amounts:
                return [(time_of(item), 0.0) for item in items]
            if any(":" not in item for item in items):
                raise SpellingError("write it as time:amount;time:amount")
            pairs = (item.rpartition(":") for item in items)
            return [(time_of(time.strip()), amount_of(amount.strip())) for time, _, amount in pairs]

        lists, codes, faults = _each_distinct(column, parse, [])
        counts = np.array([len(entries) for entries in lists])
        times, values = np.array([e for entries in lists for e in entries]).reshape(-1, 2).T
        owners = np.repeat(np.arange(len(lists)), counts)
        return Parsed(Ragged.from_entries(len(lists), owners, times, values)[codes], faults)
