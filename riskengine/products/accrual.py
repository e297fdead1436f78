"""Day counts; see kernels/products/accrual.hpp."""

import datetime
from enum import IntEnum

import numpy as np

from riskengine.columns import Columns
from riskengine.inputs.rows import Rows
from riskengine.inputs.spelling import simplified


class DayCount(IntEnum):
    UNSTATED = 0
    ACTUAL_ACTUAL = 1
    ACTUAL_365 = 2
    ACTUAL_360 = 3
    THIRTY_360 = 4
    THIRTY_E_360 = 5


_NAMES = ("act/act", "act/365", "act/360", "30/360", "30e/360")
_SPELLINGS = {
    **{name: name for name in _NAMES},
    **dict.fromkeys(
        ("actual/actual", "act/act icma", "act/act isma", "act/act isda", "nl/365"), "act/act"
    ),
    **dict.fromkeys(("actual/365", "act/365f", "actual/365 fixed", "a/365"), "act/365"),
    **dict.fromkeys(("actual/360", "a/360"), "act/360"),
    **dict.fromkeys(("30/360 us", "30u/360", "bond basis"), "30/360"),
    "eurobond basis": "30e/360",
}
_SYNONYMS = {simplified(spelling): name for spelling, name in _SPELLINGS.items()}


def read_day_count(rows: Rows) -> Columns:
    counts, stated = np.zeros(len(rows), np.int32), rows.given("day_count")
    counts[stated] = 1 + rows.subset(stated).choice("day_count", _NAMES, synonyms=_SYNONYMS)
    by_months = counts >= DayCount.THIRTY_360
    if rows.reader.reading.date is None:
        rows.reject(by_months, "day_count", "it counts the days of months, and so needs --date")
    today = rows.reader.today("day_count") if (by_months & rows.good).any() else 0
    return {"day_count": counts, "valuation_day": np.where(by_months, today, 0).astype(np.int32)}


def year_fraction(start: datetime.date, end: datetime.date, day_count: int) -> float:
    """Under a day count that has a fixed year."""
    if day_count < DayCount.THIRTY_360:
        return (end - start).days / (365 if day_count == DayCount.ACTUAL_365 else 360)
    shortened = day_count == DayCount.THIRTY_E_360 or start.day >= 30
    days = (min(end.day, 30) if shortened else end.day) - min(start.day, 30)
    return end.year - start.year + (end.month - start.month) / 12 + days / 360
