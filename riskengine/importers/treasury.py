"""The US Treasury's daily par yields, as a zero curve."""

import datetime
import re

import numpy as np

from riskengine.columns import Array
from riskengine.errors import InputError
from riskengine.importers.sections import amounts
from riskengine.inputs.rows import Range, Rows
from riskengine.inputs.tables import Headings, Sheet
from riskengine.market.curves import Curve
from riskengine.notices import some, warn
from riskengine.settings import Reading

HEADINGS = Headings(("date",))
_TENOR = re.compile(r"(\d+(?:[.,]\d+)?)[\s_-]*(w|m|y)(?:k|eek|o|onth|r|ear)?s?", re.I)
_UNITS = {"w": 7 / 365, "m": 1 / 12, "y": 1.0}
_PERCENT = Range(-0.05, 0.3, "it must be a yield in percent, such as 4.25")
_STALE_DAYS = 7
_SHORT_YEARS = 1  # real yields start at five years, and nominal ones at a month


def tenor_of(heading: str) -> float | None:
    match = _TENOR.fullmatch(heading.strip())
    return float(match[1].replace(",", ".")) * _UNITS[match[2].lower()] if match else None


def bootstrap(tenors: Array, yields: Array) -> Curve:
    """Up to six months a yield is simple interest. Beyond that it is the half-yearly coupon of a
    bond worth par, and linear between tenors."""
    short = tenors < 0.5
    halves = np.arange(1, int(2 * tenors[-1]) + 1) / 2
    discounts: list[float] = []
    for coupon in np.interp(halves, tenors, yields) / 2:
        discounts.append((1 - coupon * sum(discounts)) / (1 + coupon))
    times = np.append(tenors[short], halves)
    return Curve(times, -np.log(np.append(1 / (1 + (tenors * yields)[short]), discounts)) / times)


def read_treasury(sheet: Sheet, reading: Reading) -> tuple[datetime.date, Curve]:
    """The curve of the valuation date, or of the last business day before it. With no date, the
    newest."""
    table = sheet.table(HEADINGS)
    tenors = dict(sorted((t, name) for name in table.columns if (t := tenor_of(name))))
    table.in_percent |= set(tenors.values())
    rows = Rows(table, reading)
    if rows.reader.date_order is None:  # as the Treasury writes them
        rows.reader.date_order = "mdy"
    days = rows.day("date").astype("M8[D]")
    rows.refuse_faults()
    quoted = np.logical_or.reduce([rows.given(name) for name in tenors.values()], initial=False)
    if not np.any(quoted):
        raise InputError(f"{sheet.name} has no yields under headings such as 3 Mo or 10 Yr.")
    wanted = np.datetime64(reading.date) if reading.date else days[quoted].max()
    recent = np.flatnonzero(
        quoted & (days <= wanted) & (days >= wanted - np.timedelta64(_STALE_DAYS, "D"))
    )
    if not len(recent):
        raise InputError(
            f"{sheet.name} has no yields in the week up to {wanted}; it runs from {days.min()} "
            f"to {days.max()}."
        )
    day = days[recent].max()
    chosen = rows.subset(quoted & (days == day))
    yields = np.array([amounts(chosen, name, _PERCENT) for name in tenors.values()])
    rows.refuse_faults()
    if np.unique(np.nan_to_num(yields), axis=1).shape[1] > 1:
        raise InputError(f"{sheet.name} has different rows for {day}; keep one.")
    known = ~np.isnan(yields[:, 0])
    years = np.array(list(tenors))[known]
    if not (years <= _SHORT_YEARS).any():
        raise InputError(
            f"{sheet.name} has no short tenors on {day}, so these look like real (inflation-linked)"
            " yields, which cannot discount dollars. Download the Par Yield Curve Rates."
        )
    if unused := [name for name in table.columns if name not in ("date", *tenors.values())]:
        warn(f"{sheet.name}: column {some(unused)} is no tenor, and is not used.")
    if day < np.busday_offset(wanted, 0, roll="backward"):
        warn(f"{sheet.name} has no yields for {wanted}, so those of {day} are used.")
    return day.item(), bootstrap(years, yields[known, 0])
