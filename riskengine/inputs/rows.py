"""Checked, typed access to some rows of a table. A bad cell marks its row and nothing else."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import DAYS_PER_YEAR, Array, Ragged
from riskengine.errors import InputError, suggestion
from riskengine.inputs.cells import NOT_A_SHARE, CellReader, Evidence, Parsed, as_text, distinct
from riskengine.inputs.spelling import simplified
from riskengine.inputs.table import Table
from riskengine.notices import some, warn
from riskengine.settings import Reading

# Amounts in one table and decimals in another, so --percent may be meant for the other.
_OF_BOTH_KINDS = ("rate", "spot")
_FAULTS_SHOWN = 10


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    remedy: str
    open_below: bool = False
    is_decimal: bool = True  # so it may be written in percent or basis points
    usual: tuple[float, float] = (-np.inf, np.inf)  # beyond which it is probably in percent
    in_percent: bool = False  # whatever its column is called

    def excludes(self, values: Array) -> Array:
        below = values <= self.low if self.open_below else values < self.low
        return below | (values > self.high)


def _decimal(low: float, high: float, example: str) -> Range:
    return Range(
        low,
        high,
        f"it must be a decimal from {low:g} to {high:g}: write {example}, or name the column in "
        "--percent",
    )


AMOUNT = Range(-1e15, 1e15, "its size must be at most 1e15", is_decimal=False)
POSITIVE = Range(1e-12, 1e15, "it must be above 0 (from 1e-12 to 1e15)", is_decimal=False)
NOT_NEGATIVE = Range(0, 1e15, "it must be from 0 to 1e15", is_decimal=False)
PROBABILITY = _decimal(0, 1, "60% as 0.6")
VOLATILITY = _decimal(0, 5, "20% as 0.2")
RATE = replace(_decimal(-1, 1, "5% as 0.05"), usual=(-0.05, 0.24))
SPREAD = replace(_decimal(-0.5, 1, "2% as 0.02"), usual=(-0.05, 0.3))


def refusal(file: str, first_faults: Sequence[str], count: int) -> InputError:
    more = [f"and {count - _FAULTS_SHOWN} more"] * (count > _FAULTS_SHOWN)
    return InputError("\n  ".join([f"{file} has bad rows:", *first_faults[:_FAULTS_SHOWN], *more]))


def require_columns(file: str, columns: Sequence[str], names: Iterable[str]) -> None:
    for name in names:
        if name not in columns:
            listed = ", ".join(columns[:40])
            raise InputError(f"{file} has no '{name}' column. Its columns are: {listed}.")


class Rows:
    """`faults` holds the first fault found in each row, and is shared by all subsets."""

    def __init__(self, table: Table, reading: Reading, evidence: Evidence | None = None) -> None:
        self.table, self.reader = table, CellReader(table, reading, evidence)
        self.positions: Array = np.arange(len(table))
        self._whole = True  # every row, in the order of the table
        self.faults: dict[int, str] = {}
        self._bad = np.zeros(len(table), bool)
        self.fail(np.array(list(table.malformed), int), list(table.malformed.values()))

    def __len__(self) -> int:
        return len(self.positions)

    def subset(self, chosen: Array) -> "Rows":
        subset = object.__new__(Rows)
        positions = self.positions[chosen]
        whole = self._whole and np.array_equal(positions, self.positions)
        vars(subset).update(vars(self), positions=positions, _whole=whole)
        return subset

    def with_cells(self, name: str, cells: pa.Array) -> "Rows":
        """The same rows and faults, seen with other cells in one column."""
        places = np.full(len(self.table), -1)
        places[self.positions] = np.arange(len(self))
        view = self.subset(np.ones(len(self), bool))
        view.table = self.table.copy()
        view.table.columns[name] = pa.chunked_array([cells.take(pa.array(places, mask=places < 0))])
        return view

    def without_cells(self) -> "Rows":
        """The same faults, for when the reading is done."""
        bare = Rows(replace(self.table, columns={}), self.reader.reading)
        bare.faults, bare._bad = self.faults, self._bad
        return bare

    @property
    def good(self) -> Array:
        return ~self._bad[self.positions]

    def column(self, name: str) -> pa.ChunkedArray:
        column = self.table.columns.get(name)
        if column is None:
            return pa.chunked_array([pa.nulls(len(self), pa.string())])
        return column if self._whole else column.take(self.positions)

    def given(self, name: str) -> Array:
        if name not in self.table.columns:
            return np.zeros(len(self), bool)
        column = self.table.columns[name]
        if 50 * len(self) < len(column):  # as for each ticker of a long history
            return np.asarray(self.column(name).is_valid().to_numpy())
        filled: Array = column.is_valid().to_numpy()[self.positions]
        return filled

    def says_one_of(self, name: str, words: set[str]) -> Array:
        """Whether each cell is one of these lower-case words, or a stored NaN."""
        column = self.column(name)
        if pa.types.is_floating(column.type):
            return np.asarray(np.isnan(column.to_numpy()))
        said = pc.is_in(pc.utf8_lower(as_text(column)), pa.array(sorted(words)))
        return np.asarray(said.to_numpy())

    def fail(self, where: Array, message: str | Sequence[str]) -> None:
        """`where` is a mask or places. `message` is one for all, or one for each of them."""
        positions = self.positions[where].tolist()
        messages = [message] * len(positions) if isinstance(message, str) else message
        for position, text in zip(positions, messages, strict=True):
            self.faults.setdefault(position, f"{self.table.place_of(position)}: {text}")
        self._bad[positions] = True

    def reject(self, where: Array, name: str, remedy: str) -> None:
        """Marks rows as bad, naming the field and its value."""
        where = where & self.good
        if where.any():
            cells = as_text(self.subset(where).column(name)).to_pylist()
            shown = (
                "blank" if c is None else repr(c if len(c) < 60 else c[:57] + "...") for c in cells
            )
            self.fail(where, [f"{name} is {cell}: {remedy}" for cell in shown])

    def refuse_faults(self) -> None:
        """For files that are of no use unless every row is good."""
        if self.faults:
            first = [fault for _, fault in sorted(self.faults.items())[:_FAULTS_SHOWN]]
            raise refusal(self.table.name, first, len(self.faults))

    def require_columns(self, *names: str) -> None:
        require_columns(self.table.name, list(self.table.columns), names)

    def warn_of_unknown_columns(self, used: Iterable[str] = ()) -> None:
        """For tables that carry no tags."""
        known = (*self.table.headings.known, *used)
        absent = [name for name in known if name not in self.table.columns]
        unknown = [
            f"'{name}'{suggestion(simplified(name), absent, 0.75)}"
            for name, column in self.table.columns.items()
            if name not in (*known, "column_1") and column.null_count < len(column)
        ]
        if unknown:
            warn(f"{self.table.name}: no use is made of the column {some(unknown, 20)}.")

    def warn_of(self, where: Array, name: str, remark: str) -> None:
        """Like `reject`, for cells that are used all the same."""
        if len(places := np.flatnonzero(where & self.good)):
            cell = as_text(self.subset(places[:1]).column(name))[0].as_py()
            shown = "blank" if cell is None else repr(cell[:60])
            template = "{0}, {place}{more}: {1} is {cell}: {2}."
            self.table.warn_of(self.positions[places], template, name, remark, cell=shown)

    def _accept(self, name: str, parsed: Parsed) -> Any:
        for remedy, where in parsed.faults.items():
            self.reject(where, name, remedy)
        return parsed.values

    def _complete(self, name: str, values: Array, default: Any, needed: Array | bool) -> Array:
        blank = np.isnan(values)
        if default is None:
            self.reject(blank & needed, name, "this row needs one")
            return values
        return np.where(blank, default, values)

    def _scale(self, name: str, allowed: Range) -> int | None:
        if allowed.is_decimal:
            return 100 if allowed.in_percent else self.reader.scale_of(name)
        if name in self.table.in_percent | self.table.in_basis_points or (
            name in self.reader.reading.percent and name not in _OF_BOTH_KINDS
        ):
            self.reject(self.given(name), name, f"it is said to be in percent, but {NOT_A_SHARE}")
        return None

    def number(
        self, name: str, allowed: Range = AMOUNT, default: Any = None, needed: Array | bool = True
    ) -> Array:
        """NaN where bad, or blank with no default. A blank is bad where `needed`."""
        values = np.full(len(self), np.nan)
        if name in self.table.columns:
            scale = self._scale(name, allowed)
            values = self._accept(name, self.reader.numbers(self.column(name), scale))
            outside = allowed.excludes(values)
            self.reject(outside, name, allowed.remedy)
            values[outside] = np.nan
            odd = (values < allowed.usual[0]) | (values > allowed.usual[1])
            if scale == 1 and odd.any():
                bare = pc.match_substring_regex(as_text(self.column(name)), r"\d$").fill_null(False)
                remark = "as a decimal that is unusually large; if it is in percent, use --percent"
                self.warn_of(odd & bare.to_numpy(), name, remark)
        return self._complete(name, values, default, needed)

    def whole_number(self, name: str, low: int, high: int, default: int) -> Array:
        remedy = f"it must be a whole number from {low} to {high:,}"
        values = self.number(name, Range(low, high, remedy, is_decimal=False), default)
        self.reject(values != np.round(values), name, remedy)
        return values.astype(np.int32)

    def day(self, name: str, needed: Array | bool = True) -> Array:
        """Days since 1970."""
        days = self._accept(name, self.reader.days(self.column(name)))
        return self._complete(name, days, None, needed)

    def years_until(self, name: str, needed: Array | bool = True) -> Array:
        """From the valuation date to a column of dates."""
        days = self.day(name, needed)
        return days if np.isnan(days).all() else (days - self.reader.today(name)) / DAYS_PER_YEAR

    def time(self, name: str, default: Any = None) -> Array:
        """Years from the valuation date, given as such or as a date."""
        times = self._accept(name, self.reader.times(name, self.column(name)))
        return self._complete(name, times, default, True)

    def schedule(self, name: str, with_amounts: bool = True) -> Ragged:
        if name not in self.table.columns:
            return Ragged.empty(len(self))
        parsed = self.reader.schedules(name, self.column(name), with_amounts)
        schedule: Ragged = self._accept(name, parsed)
        outside = schedule.any(NOT_NEGATIVE.excludes(schedule.values))
        self.reject(outside, name, "its amounts must be from 0 to 1e15")
        return schedule

    def choice(
        self,
        name: str,
        options: Sequence[str],
        default: str | None = None,
        synonyms: Mapping[str, str] | None = None,
    ) -> Array:
        """Each row's place in `options`, or -1 if it is bad."""
        texts, codes = distinct(self.column(name))
        spellings = {word.replace("_", ""): word for word in options} | {
            word.replace("_", ""): meaning for word, meaning in (synonyms or {}).items()
        }
        whole = (re.sub(r"^(\d+)[.,]0+$", r"\1", text) for text in texts)  # pandas writes 2 as 2.0
        words = [spellings.get(simplified(text).replace("_", "")) for text in whole] + [default]
        chosen: Array = np.array([options.index(w) if w in options else -1 for w in words])[codes]
        remedy = f"it must be one of {', '.join(options)}"
        for code in np.unique(codes[chosen < 0])[:100]:
            hint = suggestion(simplified(texts[code]), options) if code >= 0 else ""
            self.reject(codes == code, name, remedy + hint)
        self.reject(chosen < 0, name, remedy)
        return chosen

    def labels(self, name: str) -> tuple[list[str], Array]:
        """A text column that every row needs: its distinct values, and each row's place in them."""
        texts, codes = distinct(self.column(name))
        self.reject(codes < 0, name, "this row needs one")
        return texts, codes
