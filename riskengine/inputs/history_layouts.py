"""Finds each factor's column in a history as vendors lay it out: wide, long, or daily bars."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np

from riskengine.columns import Array, groups_of
from riskengine.errors import InputError
from riskengine.inputs.headings import Headings, split_unit
from riskengine.inputs.rows import Rows
from riskengine.inputs.spelling import simplified
from riskengine.inputs.tables import SUFFIXES, read_table
from riskengine.notices import some, warn
from riskengine.settings import Reading

# Best first: a close that is not adjusted shows splits and dividends as losses.
_CLOSES = (
    *("adj_close", "adjusted_close", "adjclose", "adjusted", "close", "close_last", "close_price"),
    *("closing_price", "zamkniecie", "px_last", "last", "price", "level", "value"),
)
_BARS = (
    *("open", "high", "low", "volume", "vol", "openint", "per", "time", "change", "dividends"),
    *("stock_splits", "capital_gains", "repaired", "otwarcie", "najwyzszy", "najnizszy", "wolumen"),
)
_NAMES = ("ticker", "symbol", "underlying", "factor", "series", "security", "name")
_LEVEL_NAMES = {"", "price", "ticker", "date", "attributes", "symbols"}
_PAIR = re.compile(r"\('(.*)', '(.*)'\)")  # as pandas names a column of two levels


def _is_field(heading: str) -> bool:
    return simplified(heading) in (*_CLOSES, *_BARS)


def _paired_heading(upper: list[str], lower: list[str]) -> list[str] | None:
    """One heading row in place of a row of fields and a row of tickers, in either order."""
    upper, lower = ([cell.strip() for cell in row] for row in (upper, lower))
    blanks = [""] * sum(1 for _ in takewhile(lambda cell: not cell, reversed(lower)))
    lower = lower[: len(lower) - len(blanks)]
    if len(upper) < 2 or len(lower) < 2 or not all([upper[1], *lower[1:]]):
        return None
    if not {upper[0].lower(), lower[0].lower()} <= _LEVEL_NAMES:
        return None
    spread = (upper + [""] * len(lower))[1 : len(lower)]
    for place in range(1, len(spread)):  # a workbook merges the upper row's cells
        spread[place] = spread[place] or spread[place - 1]
    if not (all(map(_is_field, spread)) or all(map(_is_field, lower[1:]))):
        return None
    return ["date", *(f"('{a}', '{b}')" for a, b in zip(spread, lower[1:], strict=True)), *blanks]


class _HistoryHeadings(Headings):
    def unstacked(self, rows: list[list[str]]) -> list[list[str]]:
        """yfinance writes fields and tickers as two rows, and "Date" alone on a third."""
        alone = ("".join(row).strip().lower() in ("date", "datetime") for row in rows)
        rows = [[""] * len(row) if lone else row for row, lone in zip(rows, alone, strict=True)]
        for n, (upper, lower) in enumerate(pairwise(rows)):
            if heading := _paired_heading(upper, lower):
                return [*rows[:n], [], heading, *rows[n + 2 :]]
        return rows


_HEADINGS = _HistoryHeadings(("date",), first_is_key=True, most_columns=100_000)


@dataclass(frozen=True)
class Series:
    """The cells of one factor."""

    name: str
    rows: Rows
    days: Array
    column: str
    aliases: tuple[str, ...] = ()
    is_bar: bool = False  # a field such as Open, which nobody expects to be used


def _aliases(ticker: str) -> tuple[str, ...]:
    """Stooq's AAPL.US and ^SPX are also AAPL and SPX."""
    return (re.sub(r"^\^|\.us$", "", ticker, flags=re.I),)


def _ticker_of(path: Path) -> str:
    """From AAPL.csv, aapl.us.txt or Stooq's aapl_us_d.csv."""
    suffix = max((s for s in SUFFIXES if path.name.lower().endswith(s)), key=len)
    stem = path.name[: len(path.name) - len(suffix)]
    return re.sub(r"_d$", "", re.sub(r"_([a-z]{2})_d$", r".\1", stem))


def _first_of(headings: list[str], words: tuple[str, ...]) -> str | None:
    plain = {simplified(split_unit(heading)[0]): heading for heading in headings}
    return next((plain[word] for word in words if word in plain), None)


def _dated(rows: Rows, days: Array, date: str) -> Array:
    order = np.argsort(days, kind="stable")
    repeated = np.zeros(len(rows), bool)
    repeated[order[1:]] = np.diff(days[order]) == 0
    rows.reject(repeated, date, "this date is listed twice; keep one row")
    return days


def _long(rows: Rows, days: Array, date: str, label: str, close: str) -> Iterator[Series]:
    names, codes = rows.labels(label)
    for code, places in groups_of(codes):
        if code >= 0:
            own = rows.subset(places)
            name = names[code]
            yield Series(name, own, _dated(own, days[places], date), close, _aliases(name))


def _paired(rows: Rows, days: Array, headings: list[str]) -> Iterator[Series]:
    pairs = [found.groups() for found in map(_PAIR.fullmatch, headings) if found]
    if not all(_is_field(field) for field, _ in pairs):
        pairs = [pair[::-1] for pair in pairs]
    fields: dict[str, dict[str, str]] = {}
    for (field, ticker), heading in zip(pairs, headings, strict=True):
        fields.setdefault(ticker, {})[field] = heading
    for ticker, own in fields.items():
        if (close := _first_of(list(own), _CLOSES)) is None:
            raise InputError(f"{rows.table.name} has no Close of {ticker}, only {some(list(own))}.")
        yield Series(ticker, rows, days, own[close], _aliases(ticker))


def _series_in(path: Path, reading: Reading) -> list[Series]:
    rows = Rows(table := read_table(path, _HEADINGS, reading), reading)
    if len(table.columns) < 2 or not len(table):
        raise InputError(f"{path} needs a date column, then a column of levels for each factor.")
    columns = list(table.columns)
    date = _first_of(columns, ("date",)) or next(iter(columns))
    if date != "date":  # behind pandas' row numbers, or a ticker
        date = _first_of(columns, ("datetime", "timestamp", "trade_date", "as_of_date")) or date
    others = [heading for heading in columns if heading != date]
    days, close, label = rows.day(date), _first_of(others, _CLOSES), _first_of(others, _NAMES)
    if label and not close and len(others) == 2:
        close = next(heading for heading in others if heading != label)
    if label and close:
        found = list(_long(rows, days, date, label, close))
        if unused := [
            h
            for h in others
            if h not in (label, "column_1")
            and h != close
            and (not _is_field(h) or h.lower() == "vol")
        ]:
            warn(f"{path.name}: only '{close}' is read for each {label}, and not {some(unused)}.")
    elif all(map(_PAIR.fullmatch, others)):
        found = list(_paired(rows, _dated(rows, days, date), others))
    else:
        _dated(rows, days, date)
        bars = close is not None and (
            len(others) == 1 or sum(map(_is_field, others)) > len(others) / 2
        )
        names = (split_unit(heading)[0] for heading in others)
        found = [
            Series(name, rows, days, heading, _aliases(name), bars and _is_field(heading))
            for name, heading in zip(names, others, strict=True)
        ]
        if bars and close:
            ticker = _ticker_of(path)
            found.append(Series(ticker, rows, days, close, _aliases(ticker)))
    rows.refuse_faults()
    return found


def read_series(path: Path, reading: Reading) -> list[Series]:
    """From a file, a folder of Parquet files that make one table, or a folder of downloads."""
    files = sorted(p for p in path.iterdir() if p.name[0] not in "._") if path.is_dir() else []
    if not any(file.is_file() and file.suffix not in ("", ".parquet") for file in files):
        return _series_in(path, reading)
    tables = [f for f in files if f.is_file() and f.name.lower().endswith(SUFFIXES[:-1])]
    if unused := [file.name for file in files if file not in tables]:
        warn(f"{path.name}: {some(unused)} is not a table, and is not used.")
    return [one for file in tables for one in _series_in(file, reading) if not one.is_bar]
