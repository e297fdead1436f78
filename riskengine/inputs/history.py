"""Reads a history of daily market levels."""

import functools
from pathlib import Path

import numpy as np

from riskengine.columns import Array
from riskengine.errors import InputError
from riskengine.inputs.rows import POSITIVE, RATE, SPREAD, Range, Rows
from riskengine.inputs.tables import Headings, read_table
from riskengine.settings import Reading

_LEVELS = {
    "": POSITIVE,
    "fx": POSITIVE,
    "vol": Range(0, 1e3, "a volatility must be above 0", open_below=True),
    "rate": RATE,
    "credit": SPREAD,
}
_NO_VALUE = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "."}


def factor_kind(factor: str) -> str:
    """ "vol", "credit", "rate", "fx", or "" for a spot."""
    _, colon, suffix = factor.rpartition(":")
    return suffix.strip().lower() if colon and suffix.strip().lower() in _LEVELS else ""


def _factor_name(heading: str) -> str:
    kind = factor_kind(heading)
    owner = heading.rpartition(":")[0].strip() if kind else heading
    return f"{owner.upper() if kind in ('rate', 'fx') else owner}:{kind}" if kind else owner


class History:
    """The dates up to the valuation date, oldest first. A column is checked when it is first
    used."""

    def __init__(self, path: Path, reading: Reading) -> None:
        table = read_table(path, Headings(("date",), first_is_key=True), reading)
        if len(table.columns) < 2 or not len(table):
            raise InputError(
                f"{path} needs a date column, then a column of levels for each factor."
            )
        date_column = "date" if "date" in table.columns else next(iter(table.columns))
        self.name, self._headings = path.name, dict[str, str]()
        for heading in table.columns.keys() - {date_column}:
            if self._headings.setdefault(_factor_name(heading), heading) != heading:
                raise InputError(f"{path} has two columns for {_factor_name(heading)}; keep one.")
        self._by_case: dict[str, list[str]] = {}
        for factor, heading in self._headings.items():
            self._by_case.setdefault(factor.casefold(), []).append(heading)
        self._rows = rows = Rows(table, reading)
        days = rows.day(date_column)
        order = np.argsort(days, kind="stable")
        repeated = np.zeros(len(rows), bool)
        repeated[order[1:]] = np.diff(days[order]) == 0
        rows.reject(repeated, date_column, "this date is listed twice; keep one row")
        rows.refuse_faults()
        self.today = rows.reader.today(date_column)
        # A date with no level at all is a holiday, not a day on which nothing moved.
        traded = np.logical_or.reduce([rows.given(heading) for heading in self._headings.values()])
        self._order = order[(days[order] <= self.today) & traded[order]]
        self.dates: Array = days[self._order].astype("M8[D]")
        self.levels = functools.cache(self._read_levels)

    def __contains__(self, factor: str) -> bool:
        return self._heading(factor) is not None

    def _heading(self, factor: str) -> str | None:
        """In any case, unless the file has several columns that differ only in that."""
        alike = self._by_case.get(factor.casefold(), [])
        return self._headings.get(factor) or (alike[0] if len(alike) == 1 else None)

    @property
    def factors(self) -> list[str]:
        return sorted(self._headings)

    def _read_levels(self, factor: str) -> Array:
        """NaN where the file has none."""
        heading, rows = self._heading(factor) or factor, self._rows.subset(self._order)
        rows = rows.subset(present := ~rows.says_one_of(heading, _NO_VALUE))
        levels = np.full(len(present), np.nan)
        levels[present] = rows.number(heading, _LEVELS[factor_kind(factor)], np.nan)
        rows.refuse_faults()
        return levels

    def realised_vols(self, days: int = 60) -> dict[str, float]:
        """Annualised, over each underlying's last closes; absent if it has too few."""
        closes = {f: self.levels(f) for f in self.factors if not factor_kind(f)}
        recent = {name: levels[~np.isnan(levels)][-days - 1 :] for name, levels in closes.items()}
        return {
            name: float(np.diff(np.log(levels)).std(ddof=1) * np.sqrt(252))
            for name, levels in recent.items()
            if len(levels) > days
        }
