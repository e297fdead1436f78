"""Reads a history of daily market levels."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np

from riskengine.columns import Array
from riskengine.errors import InputError
from riskengine.inputs.history_layouts import Series, read_series
from riskengine.inputs.rows import POSITIVE, RATE, SPREAD, Range
from riskengine.market.factors import Kind, RiskFactor
from riskengine.settings import Reading

_LEVELS = {
    Kind.SPOT: POSITIVE,
    Kind.FX: POSITIVE,
    Kind.VOL: Range(0, 1e3, "a volatility must be above 0", open_below=True),
    Kind.RATE: RATE,
    Kind.CREDIT: SPREAD,
}
_NO_VALUE = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "."}


class History:
    """The dates up to the valuation date, oldest first. A column is checked when it is first
    used."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.name, self._reading, self._series = path.name, reading, dict[RiskFactor, Series]()
        found = read_series(path, reading)
        if not found:
            raise InputError(f"{path} holds no table of levels.")
        self._alike: dict[str, list[RiskFactor]] = {}
        for one in found:
            if self._series.setdefault(factor := RiskFactor.parse(one.name), one) is not one:
                raise InputError(f"{path} has two columns for {factor}; keep one.")
            for word in {word.casefold() for word in (str(factor), *one.aliases)}:
                self._alike.setdefault(word, []).append(factor)
        self.today = found[0].rows.reader.today("date")
        # A date with no level at all is a holiday, not a day on which nothing moved.
        days = np.unique(np.concatenate([one.days[one.rows.given(one.column)] for one in found]))
        self._days = days[days <= self.today]
        self.dates: Array = self._days.astype("M8[D]")
        self.levels = functools.cache(self._read_levels)
        self._used: set[RiskFactor] = set()

    def __contains__(self, factor: RiskFactor) -> bool:
        return self._spelling(factor) is not None

    def _spelling(self, factor: RiskFactor) -> RiskFactor | None:
        """In any case, unless the file has several columns that differ only in that."""
        alike = self._alike.get(str(factor).casefold(), [])
        return factor if factor in self._series else alike[0] if len(alike) == 1 else None

    @property
    def factors(self) -> list[RiskFactor]:
        return sorted((factor for factor, one in self._series.items() if not one.is_bar), key=str)

    @property
    def unused(self) -> list[RiskFactor]:
        return [factor for factor in self.factors if factor not in self._used]

    @property
    def is_one_ticker(self) -> bool:
        """Whether it holds daily bars, which only the file's name puts a ticker to."""
        return any(one.is_bar for one in self._series.values())

    def _read_levels(self, factor: RiskFactor) -> Array:
        """NaN where the file has none."""
        self._used.add(factor := self._spelling(factor) or factor)
        one = self._series[factor]
        rows = one.rows.subset(wanted := np.isin(one.days, self._days))
        rows = rows.subset(present := ~rows.says_one_of(one.column, _NO_VALUE))
        allowed = _LEVELS[factor.kind]
        if str(factor) in self._reading.percent and allowed.is_decimal:
            allowed = replace(allowed, in_percent=True)
        levels = np.full(len(self._days), np.nan)
        places = np.searchsorted(self._days, one.days[wanted][present])
        levels[places] = rows.number(one.column, allowed, np.nan)
        rows.refuse_faults()
        return levels

    def realised_vol(self, name: str, days: int = 60) -> float:
        """Annualised, over the underlying's last closes; NaN if it has too few."""
        spot = RiskFactor(Kind.SPOT, name)
        closes = self.levels(spot) if spot in self else np.empty(0)
        recent = closes[~np.isnan(closes)][-days - 1 :]
        if len(recent) <= days:
            return np.nan
        return float(np.diff(np.log(recent)).std(ddof=1) * np.sqrt(252))
