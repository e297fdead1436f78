"""An m-of-n call on a grid; see kernels/products/counted_calls.hpp.

The first window that can allow a call is counted, if it is near. On later days, a single close at
a higher level stands in for the count. scripts/fit_soft_call.py finds that level, in daily standard
deviations.
"""

import numpy as np

from riskengine.columns import DAY, DAYS_PER_YEAR, SAME_DATE, Array, Columns, Ragged
from riskengine.inputs.rows import Rows
from riskengine.products.base import Today
from riskengine.products.bond import trigger_level
from riskengine.products.calendars import WEEKDAYS
from riskengine.products.terms import LONGEST_CLOSURE_DAYS

LONGEST_WINDOW = 64
OVERSHOOT = 0.5826  # by which a Gaussian walk first passes a far level, on average (Siegmund, 1979)
# The weights of `features`: for most days; for a period's first, before which closes have been
# counting already; and for the day after the counted ones.
SHIFTS = {
    "trigger_shift": (-0.2727, 0.6483, 0.8748, -0.8205, 0.4917, -0.5416, 0.0051, -0.4092),
    "first_day_shift": (0.1952, 0.7892, 0.9483, -0.8087, 0.5242, -0.3739, -1.0163, -0.2615),
    "handover_shift": (0.5051, -0.3988, 2.0879, -1.7175, 0.709, -0.8361, 0.0326, -0.3658),
}
# A walk's mean highest level, by its steps. Its m-th highest of n closes is the highest of n - m
# steps plus the lowest of m - 1 (Wendel, 1960), which gives the trigger for a lone call date.
_HIGHEST = np.append(0, np.cumsum(1 / np.sqrt(2 * np.pi * np.arange(1, LONGEST_WINDOW))))
_HOLIDAYS = 2  # weekdays in a window that may have no close, where no exchange is named
_NEAR_YEARS = 0.75  # beyond which the stock's spread is too wide for its route to matter


def features(days: Array, windows: Array) -> Array:
    root, share = np.sqrt(days), days / windows
    powers = (root * share**power for power in (0, 1, 2, 4))
    return np.column_stack([np.ones(len(days)), *powers, share, np.sqrt(windows), 1 / root])


def _counted_days(
    rows: Rows, today: Today, terms: Columns, calendars: list[np.busdaycalendar]
) -> Columns:
    """For the bonds that may be called soon."""
    now = np.datetime64(rows.reader.today("call_periods"), "D")
    calls, levels, entries = terms["calls"], trigger_level(terms, "call"), []
    first_call = np.full(len(rows), np.inf)
    np.minimum.at(first_call, calls.owners, calls.times)
    today_counts_for = np.zeros(len(rows), np.int32)
    unknown, stale = np.zeros((2, len(rows)), bool)
    for row in np.flatnonzero((terms["call_days"] > 0) & rows.good).tolist():
        window, calendar = int(terms["call_window"][row]), calendars[row]
        if first_call[row] > _NEAR_YEARS:
            continue
        opening = now + round(first_call[row] * DAYS_PER_YEAR) * DAY
        last = max(window, 1 + int(np.busday_count(now + DAY, opening, busdaycal=calendar)))
        numbers = np.arange(last - window + 1, last + 1)
        ahead = np.busday_offset(now, numbers, "backward", busdaycal=calendar)
        times = (ahead - now).astype(float) / DAYS_PER_YEAR
        trading = int(np.is_busday(now, busdaycal=calendar))
        back = -np.arange(1, window - trading)
        past = np.busday_offset(now, back, "forward", busdaycal=calendar).astype(np.int64)
        closes = today.fixings.on(np.full(len(past), today.listing[row]), past)
        # Day j's window reaches back over the last window - j - trading of those closes.
        reach = np.maximum(0, window - trading - numbers)
        hits = np.append(0, np.cumsum(closes >= levels[row]))[reach]
        if needed := reach[np.searchsorted(times, first_call[row] - SAME_DATE)]:
            missing = np.isnan(closes[:needed])
            unknown[row] = missing.all() or missing.sum() > _HOLIDAYS * (calendar is WEEKDAYS)
            recent = past >= now.astype(np.int64) - LONGEST_CLOSURE_DAYS
            stale[row] = np.isnan(closes[recent]).all() and not np.isnan(closes).all()
        today_counts_for[row] = trading * (numbers < window).sum()
        alive = times < today.years[row] - SAME_DATE
        entries.append((np.full(alive.sum(), row), times[alive], hits[alive]))
    remark = "the market's fixings lack closes in its window, and those days score nothing"
    rows.warn_of(unknown, "call_days", remark)
    remedy = "the market's fixings of its underlying stop short of today; extend them"
    rows.reject(stale, "call_days", remedy)
    days = Ragged.empty(len(rows))
    if entries:
        days = Ragged.from_entries(len(rows), *map(np.concatenate, zip(*entries, strict=True)))
    return {"counted_days": days, "today_counts_for": today_counts_for}


def read_soft_call(
    rows: Rows, today: Today, terms: Columns, calendars: list[np.busdaycalendar]
) -> Columns:
    stated = rows.given("call_days")
    rows.reject(rows.given("call_window") & ~stated, "call_days", "call_window needs it")
    for name in ("call_periods", "call_trigger"):
        rows.reject(stated & ~rows.given(name), name, "call_days needs it")
    remedy = "call_days counts closes before call_periods; give these dates as periods"
    rows.reject(stated & rows.given("calls"), "calls", remedy)
    days = rows.whole_number("call_days", 1, LONGEST_WINDOW, 1)
    window = rows.whole_number("call_window", 1, LONGEST_WINDOW, 30)
    rows.reject(days > window, "call_days", "it must not exceed call_window")
    counts = stated & rows.good & (window > 1)
    shape = features(np.where(counts, days, 1), np.where(counts, window, 1))
    found: Columns = {
        "call_days": days * counts,
        "call_window": window * counts,
        **{name: counts * (shape * weights).sum(axis=1) for name, weights in SHIFTS.items()},
        "lone_day_shift": counts
        * (_HIGHEST[days * counts - 1] - _HIGHEST[(window - days) * counts]),
        "counted_days": Ragged.empty(len(rows)),
        "today_counts_for": np.zeros(len(rows), np.int32),
    }
    return found | (_counted_days(rows, today, terms | found, calendars) if counts.any() else {})
