"""Terms that several products share: call or put, strike, observation dates and past closes."""

import datetime
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from riskengine.columns import DAYS_PER_YEAR, SAME_DATE, Array, Columns, Ragged
from riskengine.inputs.cells import as_text
from riskengine.inputs.limits import MAX_SCHEDULE, MAX_YEARS
from riskengine.inputs.rows import NOT_NEGATIVE, Rows
from riskengine.products.base import Contract, Today
from riskengine.products.trades import Observations

OPTION_COLUMNS = ("option_type", "strike")
YES = ("true", "yes", "y", "1", "1.0")
FUTURE_COLUMNS = ("future_expiry", "spot_is_future")
# The longest that a market closes. A longer hole in the fixings is missing data.
LONGEST_CLOSURE_DAYS = 12
_LIST_OF_DATES = r";|\d[/.-]\d+[/.-]\d|[A-Za-z]{3}.*\d|^\d{8}(\.0)?$"


def read_switch(rows: Rows, name: str, default: bool = False) -> Array:
    synonyms = dict.fromkeys(YES, "true") | dict.fromkeys(("no", "n", "0"), "false")
    return np.asarray(rows.choice(name, ("false", "true"), str(default).lower(), synonyms) == 1)


def read_sign(rows: Rows) -> Array:
    calls = rows.choice("option_type", ("call", "put"), synonyms={"c": "call", "p": "put"}) == 0
    return np.where(calls, 1.0, -1.0)


def read_option(rows: Rows, needs_strike: Array | bool = True) -> Columns:
    sign = read_sign(rows)
    strike = np.where(needs_strike, rows.number("strike", NOT_NEGATIVE, needed=needs_strike), 0)
    return {"sign": sign, "strike": strike}


def option_contract(terms: Columns, observations: Observations | None = None) -> Contract:
    """An option reads the surface at its strike."""
    return Contract(terms, observations, terms["strike"])


def with_future(contract: Contract, rows: Rows, today: Today) -> Contract:
    """For an option that may be on a future."""
    dated = rows.given("future_expiry")
    if not (dated | rows.given("spot_is_future")).any():
        return contract
    quoted, delivery = read_switch(rows, "spot_is_future"), rows.time("future_expiry", today.years)
    rows.reject(delivery < today.years - 1e-5, "future_expiry", "it is before the option's expiry")
    rows.reject(delivery > MAX_YEARS, "future_expiry", f"it must be within {MAX_YEARS} years")
    delivery = np.where(dated & ~quoted & rows.good, np.maximum(delivery, today.years), 0)
    return replace(contract, on_future=dated | quoted, delivery=delivery)


def read_observations(rows: Rows, years: Array) -> tuple[Observations, Ragged]:
    """The future observations, and the listed dates up to today."""
    given = rows.given("observations")
    is_list = pc.match_substring_regex(as_text(rows.column("observations")), _LIST_OF_DATES)
    listed = is_list.fill_null(False).to_numpy()
    counts = np.zeros(len(rows), np.int32)
    counts[~listed] = rows.subset(~listed).whole_number("observations", 1, MAX_SCHEDULE, 0)

    parsed = rows.subset(listed).schedule("observations", with_amounts=False)
    list_counts = np.zeros(len(rows), np.int32)
    list_counts[listed] = parsed.counts
    dates = Ragged(list_counts, parsed.times, parsed.values)
    expiry = dates.each(years)
    rows.reject(dates.any(dates.times > expiry + SAME_DATE), "observations", "one is after expiry")
    rows.reject(listed & (list_counts == 0), "observations", "give a count, or dates")
    rows.reject(dates.any(dates.repeats()), "observations", "a date is listed twice")
    future = Ragged(list_counts, np.minimum(dates.times, expiry), dates.values).keep(
        dates.times > SAME_DATE
    )
    return Observations(counts + future.counts, future, ~given), dates.keep(
        dates.times <= SAME_DATE
    )


def _iso(day: float) -> str:
    return (datetime.date(1970, 1, 1) + datetime.timedelta(days=day)).isoformat()


def closes_on(rows: Rows, today: Today, dates: Ragged) -> Ragged:
    """The fixings of past observation dates. Today's is the spot unless the market has one."""
    if not len(dates.times):
        return dates
    days = rows.reader.today("observations") + np.round(dates.times * DAYS_PER_YEAR)
    closes = today.fixings.on(dates.each(today.listing), days)
    closes = np.where(np.isnan(closes) & (dates.times > -SAME_DATE), dates.each(today.spot), closes)
    missing = Ragged(dates.counts, days, closes).keep(np.isnan(closes))
    firsts = missing.times[np.diff(missing.owners, prepend=-1) > 0]
    lacking = missing.counts > 0
    names = rows.subset(lacking).column("underlying").to_pylist()
    messages = [
        f"observations include {_iso(day)}, but the market's fixings table has no close of "
        f"{name or 'its underlying'} on that date; add it"
        for day, name in zip(firsts, names, strict=True)
    ]
    rows.fail(lacking, messages)
    return Ragged(dates.counts, dates.times, np.nan_to_num(closes, nan=1.0))


def past_closes(
    rows: Rows, today: Today, past_dates: Ragged, listed: Array, wanted: Array
) -> Ragged:
    """What a trade has observed so far: its listed dates, or else every close since
    `start_date`."""
    closes = closes_on(rows, today, past_dates.keep(past_dates.each(wanted)))
    since_start = rows.given("start_date") & ~listed & wanted
    if not since_start.any():
        return closes
    now = rows.reader.today("start_date")
    first = np.nan_to_num(rows.day("start_date", needed=False), nan=now)
    rows.reject(since_start & (first > now), "start_date", "forward starts are not supported")
    run = today.fixings.between(today.listing, first, np.full(len(rows), now))
    earlier = np.where(np.diff(run.owners, prepend=-1) > 0, run.each(first), np.roll(run.times, 1))
    last = first.copy()
    last[run.owners] = run.times
    holed = run.any(run.times - earlier > LONGEST_CLOSURE_DAYS) | (
        now - last > LONGEST_CLOSURE_DAYS
    )
    holed |= (run.counts == 0) & (
        np.busday_count(first.astype("M8[D]"), np.datetime64(now, "D")) > 0
    )
    remedy = "the market's fixings table lacks closes of its underlying since then; add them"
    rows.reject(since_start & holed, "start_date", remedy)
    years = (run.times - now) / DAYS_PER_YEAR
    return closes.replaced(since_start, Ragged(run.counts, years, run.values))


def extreme_of(closes: Ragged, start: Array, pick: np.ufunc) -> Array:
    extremes = np.array(start, float)
    pick.at(extremes, closes.owners, closes.values)
    return extremes


def read_steps(rows: Rows, today: Today) -> Observations | None:
    """For payoffs that look only at the last price, observations are the steps of a model that
    takes no others."""
    if not rows.given("observations").any():
        return None
    found, _ = read_observations(rows, today.years)
    return replace(found, continuous=np.zeros(len(rows), bool))
