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
from riskengine.inputs.limits import MAX_SCHEDULE
from riskengine.inputs.spelling import (
    SpellingError,
    evidence_for,
    order_shown_by,
    parse_date,
    parse_number,
)
from riskengine.inputs.table import Table, is_text
from riskengine.settings import Reading

NOT_A_SHARE = "it must be the amount itself, and not a percentage of something else"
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


def _matching(columns: list[pa.Array], pattern: str, most: int | None = None) -> list[str]:
    found = (texts.filter(pc.match_substring_regex(texts, pattern))[:most] for texts in columns)
    return [text for texts in found for text in texts.to_pylist()]


def _orders_in(columns: list[pa.Array]) -> frozenset[str]:
    parts = (part for cell in _matching(columns, _DATE_LIKE) for part in cell.split(";"))
    return frozenset(filter(None, map(order_shown_by, parts)))


@dataclass(frozen=True)
class Evidence:
    """What a file's cells show of its conventions."""

    has_comma: bool = False
    marks: frozenset[str] = frozenset()
    orders: frozenset[str] = frozenset()
    orders_in_tags: frozenset[str] = frozenset()

    def __or__(self, other: "Evidence") -> "Evidence":
        return Evidence(**{name: own | vars(other)[name] for name, own in vars(self).items()})


class TableEvidence:
    """The same, looked for only when it is asked about, since scanning is slow."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def _texts(self, tags: bool = False) -> list[pa.ChunkedArray]:
        kind = self._table.headings
        return [
            column
            for name, column in self._table.columns.items()
            if is_text(column) and name not in kind.labels and kind.holds_figures(name) != tags
        ]

    @functools.cached_property
    def _distinct_texts(self) -> list[pa.Array]:
        return [column.unique() for column in self._texts()]

    @property
    def has_comma(self) -> bool:
        return any(pc.any(pc.match_substring(column, ",")).as_py() for column in self._texts())

    @property
    def marks(self) -> frozenset[str]:
        return frozenset(m for m in ".," if _matching(self._distinct_texts, evidence_for(m), 1))

    @property
    def orders(self) -> frozenset[str]:
        return _orders_in(self._distinct_texts)

    @property
    def orders_in_tags(self) -> frozenset[str]:
        return _orders_in([column.unique() for column in self._texts(tags=True)])

    def in_full(self) -> Evidence:
        return Evidence(self.has_comma, self.marks, self.orders, self.orders_in_tags)


class CellReader:
    """Reads a table by its own conventions, which it works out once from all its cells. A chunk is
    given the `evidence` of its whole file."""

    def __init__(self, table: Table, reading: Reading, evidence: Evidence | None = None) -> None:
        self.table, self.reading, self._evidence = table, reading, evidence or TableEvidence(table)

    @functools.cached_property
    def decimal_mark(self) -> str | None:
        if self.reading.decimal:
            return self.reading.decimal
        plain = self.table.delimiter in (",", None)
        if plain and not self._evidence.has_comma:
            return "."
        if len(shown := self._evidence.marks) == 1:
            return min(shown)
        return "." if plain and not shown else None

    @functools.cached_property
    def date_order(self) -> str | None:
        if self.reading.date_order:
            return self.reading.date_order
        # A tag's date, such as the day of the trade, counts only where ours show nothing.
        shown = self._evidence.orders or self._evidence.orders_in_tags
        return min(shown) if len(shown) == 1 else None

    def _casts_cleanly(self, column: pa.ChunkedArray) -> bool:
        """Whether Arrow's own reading of a plain number would be the right one."""
        if not is_text(column):
            return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))
        mark = self.decimal_mark
        return mark == "." or (mark is None and self.table.delimiter in (",", None))

    def number(self, text: str, scale: float | None = 1) -> float:
        """`scale` divides a number that has no unit of its own. None is for amounts."""
        value, has_unit = parse_number(text, self.decimal_mark)
        if not np.isfinite(value):
            raise SpellingError("it is not a finite number")
        if has_unit and scale is None:
            raise SpellingError(NOT_A_SHARE)
        return value if has_unit else value / (scale or 1)

    def amount(self, text: str) -> float:
        return self.number(text, None)

    def scale_of(self, name: str) -> int:
        if name in self.table.in_basis_points:
            return 10_000
        return 100 if name in self.reading.percent or name in self.table.in_percent else 1

    def numbers(self, column: pa.ChunkedArray, scale: int | None) -> Parsed:
        if self._casts_cleanly(column):
            try:
                values = column.cast(pa.float64(), safe=False).to_numpy() / (scale or 1)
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
            years = self.amount(text)
            if abs(years) < 20_000:  # beyond that it is a date such as 20260320, or Excel's serial
                return years
        except SpellingError as error:
            if "--decimal" in str(error):
                raise
        return (self.day(text) - self.today(name)) / DAYS_PER_YEAR

    def times(self, name: str, column: pa.ChunkedArray) -> Parsed:
        try:
            plain = self._casts_cleanly(column)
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
        amount_of = functools.cache(self.amount)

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
