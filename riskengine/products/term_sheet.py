"""Turns a convertible's term sheet (rates, a frequency and periods) into dated amounts."""

import calendar
import datetime
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from riskengine.columns import DAYS_PER_YEAR, Array, Ragged
from riskengine.inputs.cells import distinct
from riskengine.inputs.rows import Rows
from riskengine.inputs.spelling import SpellingError
from riskengine.products.accrual import DayCount, year_fraction

COUPON_COLUMNS = ("issue_date", "coupon_rate", "coupon_frequency")
PERIOD_COLUMNS = ("call_periods", "put_periods")
_FREQUENCIES = {"annual": 1, "semiannual": 2, "quarterly": 4, "monthly": 12}
_HIGHEST_COUPON = 0.25
# Maturity is often the eve of an anniversary, which must not make the first period a short one.
_SLACK_DAYS = 7
_EPOCH = datetime.date(1970, 1, 1)
_Parsed = TypeVar("_Parsed")


def parse_each(rows: Rows, name: str, parse: Callable[[str], _Parsed]) -> dict[int, _Parsed]:
    """By row, for the good rows that fill in this column."""
    texts, codes = distinct(rows.column(name))
    parsed, faults = {}, dict[str, list[int]]()
    for code, text in enumerate(texts):
        try:
            parsed[code] = parse(text)
        except SpellingError as error:
            faults.setdefault(str(error), []).append(code)
    for remedy, which in faults.items():
        rows.reject(np.isin(codes, which), name, remedy)
    return {row: parsed[codes[row]] for row in np.flatnonzero((codes >= 0) & rows.good).tolist()}


def _as_ragged(size: int, today: int, entries: list[tuple[int, Array, Array]]) -> Ragged:
    if not entries:
        return Ragged.empty(size)
    owners = np.concatenate([np.full(len(days), row) for row, days, _ in entries])
    days, amounts = (np.concatenate([entry[n] for entry in entries]) for n in (1, 2))
    return Ragged.from_entries(size, owners, (days - today) / DAYS_PER_YEAR, amounts)


def _months_before(day: int, months: int) -> int:
    """A month's last day stays a last day."""
    date = _EPOCH + datetime.timedelta(days=day)
    year, month = divmod(12 * date.year + date.month - 1 - months, 12)
    length = calendar.monthrange(year, month + 1)[1]
    at_end = date.day == calendar.monthrange(date.year, date.month)[1]
    return (
        datetime.date(year, month + 1, length if at_end else min(date.day, length)) - _EPOCH
    ).days


def coupon_schedule(
    issue: int, maturity: int, rates: list[float], frequency: int, day_count: int = 0
) -> tuple[Array, Array]:
    """Days and amounts per 100, counted back from maturity. A short first period is pro rata."""
    bounds = [maturity]
    while len(bounds) == 1 or bounds[-1] > issue + _SLACK_DAYS:
        bounds.append(_months_before(maturity, len(bounds) * 12 // frequency))
    starts, ends = np.array(bounds[:0:-1]), np.array(bounds[-2::-1])
    years = (np.maximum(starts, issue) - issue + _SLACK_DAYS) // 365.25
    if len(rates) not in (1, years[-1] + 1):
        raise SpellingError(f"give one rate, or one for each of its {years[-1] + 1:.0f} years")
    yearly = 100 * np.array(rates)[np.minimum(years.astype(int), len(rates) - 1)]
    amounts, short = yearly / frequency, issue - starts[0] > _SLACK_DAYS
    if short:
        amounts[0] *= (ends[0] - issue) / (ends[0] - starts[0])
    # A year of 360 days in twelve equal months leaves whole periods as they are.
    by_days = len(ends) if day_count < DayCount.THIRTY_360 else int(short)
    starts[0] = issue if short else starts[0]
    for n in range(by_days if day_count > DayCount.ACTUAL_ACTUAL else 0):
        dates = (_EPOCH + datetime.timedelta(days=int(day)) for day in (starts[n], ends[n]))
        amounts[n] = yearly[n] * year_fraction(next(dates), next(dates), day_count)
    return ends, amounts


def read_coupons(rows: Rows, years: Array, day_counts: Array) -> Ragged:
    """Every coupon since issue, after a zero on the issue date, from which the first accrues."""
    stated = rows.given("coupon_rate")
    rows.reject(rows.given("coupon_frequency") & ~stated, "coupon_rate", "a frequency needs one")
    if not stated.any():
        return Ragged.empty(len(rows))
    rows.reject(stated & rows.given("coupons"), "coupon_rate", "give it or coupons, not both")
    today, issues = rows.reader.today("issue_date"), rows.day("issue_date", needed=stated)
    rows.reject(stated & (issues > today), "issue_date", "it must not be after today")
    frequencies = np.zeros(len(rows), int)
    numerals = {str(count): word for word, count in _FREQUENCIES.items()}
    chosen = rows.subset(stated).choice("coupon_frequency", tuple(_FREQUENCIES), synonyms=numerals)
    frequencies[stated] = np.array(list(_FREQUENCIES.values()))[chosen]

    def parse(text: str) -> list[float]:
        scale = rows.reader.scale_of("coupon_rate")
        rates = [rows.reader.number(item.strip(), scale) for item in text.strip(";").split(";")]
        if not all(0 <= rate <= _HIGHEST_COUPON for rate in rates):
            raise SpellingError("write 2.5% as 0.025 or 2.5%, or name the column in --percent")
        return rates

    entries, faults = [], dict[str, list[int]]()
    for row, rates in parse_each(rows, "coupon_rate", parse).items():
        issue, maturity = int(issues[row]), today + round(years[row] * DAYS_PER_YEAR)
        try:
            days, amounts = coupon_schedule(
                issue, maturity, rates, int(frequencies[row]), day_counts[row]
            )
        except SpellingError as error:
            faults.setdefault(str(error), []).append(row)
        else:
            entries.append((row, np.append(issue, days), np.append(0, amounts)))
    for remedy, which in faults.items():
        rows.reject(np.isin(np.arange(len(rows)), which), "coupon_rate", remedy)
    return _as_ragged(len(rows), today, entries)


@dataclass(frozen=True)
class Period:
    first: int
    last: int
    price: float


def read_periods(rows: Rows, name: str, years: Array | None = None) -> dict[int, list[Period]]:
    """By row. With the `years` to maturity, none may end later."""

    def parse(text: str) -> list[Period]:
        periods: list[Period] = []
        for item in filter(str.strip, text.split(";")):
            if len(parts := [part.strip() for part in item.split(":")]) != 3:
                raise SpellingError("write it as first date:last date:price;...")
            first, last = map(rows.reader.day, parts[:2])
            period = Period(first, last, rows.reader.amount(parts[2]))
            if period.last < period.first or (periods and period.first <= periods[-1].last):
                raise SpellingError("its periods must be in order, and must not overlap")
            if not 0 < period.price <= 1e15:
                raise SpellingError("its prices must be above 0")
            periods.append(period)
        if not periods:
            raise SpellingError("write it as first date:last date:price;...")
        return periods

    found, late = parse_each(rows, name, parse), np.zeros(len(rows), bool)
    if years is None:
        return found
    for row, periods in found.items():
        late[row] = periods[-1].last - rows.reader.today(name) > years[row] * DAYS_PER_YEAR + 0.5
    rows.reject(late, name, "a period ends after maturity")
    return {row: periods for row, periods in found.items() if not late[row]}


def exercise_days(
    rows: Rows, periods: dict[int, list[Period]], years: Array, calendars: list[np.busdaycalendar]
) -> Ragged:
    """The price on each trading day of the periods, and on their first and last days, from
    tomorrow until the eve of maturity."""
    today, entries = rows.reader.today("call_periods") if periods else 0, []
    for row, own in periods.items():
        eve = today + round(years[row] * DAYS_PER_YEAR) - 1
        for period in own:
            days = np.arange(max(period.first, today + 1), min(period.last, eve) + 1)
            trading = np.is_busday(days.astype("M8[D]"), busdaycal=calendars[row])
            days = days[trading | np.isin(days, (period.first, period.last))]
            entries.append((row, days, np.full(len(days), period.price)))
    return _as_ragged(len(rows), today, entries)
