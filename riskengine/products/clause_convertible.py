"""Convertibles with m-of-n call, put and reset clauses."""

from dataclasses import replace

import numpy as np

from riskengine.backends.records import F64, I32, Record
from riskengine.columns import (
    DAY,
    DAYS_PER_YEAR,
    Array,
    Columns,
    Ragged,
    groups_of,
    positions_within,
)
from riskengine.inputs.rows import NOT_NEGATIVE, PROBABILITY, Range, Rows
from riskengine.market.records import SLICE
from riskengine.products import bond
from riskengine.products.base import Contract, Outputs, Today, Tuning
from riskengine.products.bond_models import TERMS, any_given, lasts_until_maturity
from riskengine.products.calendars import read_calendars
from riskengine.products.term_sheet import exercise_days, read_periods
from riskengine.products.terms import LONGEST_CLOSURE_DAYS
from riskengine.products.trades import Observations, Trades

TRADING_DAYS = 252
_SHORT_WINDOW, LONGEST_WINDOW = 32, 64  # the bits of the kernel's hit windows
_LONGEST_RUN = 500
_CLAUSES = ("call", "put", "reset")
_ANY_RESET = ("reset_markup", "reset_floor")  # which a put may bring about too
_MARKUP = Range(0, 10, "it must be a multiplier such as 1.1", open_below=True)


class ClauseConvertible(bond.Bond):
    key, kernel, model_name = "clause_convertible", "ClauseConvertible", "clause"
    terms = Record(
        "ClauseConvertibleTerms",
        **bond.BOND_FIELDS,
        **dict.fromkeys(("call_price", "call_start", "put_trigger", "put_start", "put_price"), F64),
        **dict.fromkeys(("put_reset_probability", "reset_trigger", "reset_probability"), F64),
        **dict.fromkeys(("reset_markup", "reset_floor"), F64),
        **dict.fromkeys(("days", "call_days", "call_window", "put_days", "put_always"), I32),
        **dict.fromkeys(("reset_days", "reset_window"), I32),
        history=SLICE,
        puts=SLICE,
    )
    values_default = True
    methods = ("mc",)
    tuning = Tuning(
        accuracy=bond.ACCURACY,
        jumps=True,
        steps_only_on_observations=True,
        plans_dates=True,
        tile=1,
        step_cost=6,
        greek_slack=8,  # clauses make every Greek noisy
        scenario_paths=4,  # a hedged bond's P&L is small beside its price
        most_greek_paths=2**17,
        simulated_theta_from_gamma=True,
    )
    outputs = (
        bond.straight_bond(kernel),
        Outputs(bond.ENDINGS, "ClauseConvertibleEndings", with_greeks=True),
    )

    def guided(self, trades: Trades) -> Array:
        return np.asarray(sum(trades.terms[f"{clause}_trigger"] for clause in _CLAUSES) > 0)

    def spot_jumps(self, trades: Trades) -> list[Array]:
        """Today's close counts towards a clause on one side of its trigger."""
        return [bond.trigger_level(trades.terms, clause) for clause in _CLAUSES]

    def payoffs(self, trades: Trades) -> Array:
        short = (
            np.maximum(trades.terms["call_window"], trades.terms["reset_window"]) <= _SHORT_WINDOW
        )
        return np.where(short, "Payoff", "LongWindowPayoff")

    def read(self, rows: Rows, today: Today) -> Contract:
        columns, calendars = self.read_bond(rows, today.years), read_calendars(rows)
        for clause in ("call", "reset"):
            window = rows.whole_number(f"{clause}_window", 1, LONGEST_WINDOW, 30)
            needed = rows.whole_number(f"{clause}_days", 1, LONGEST_WINDOW, 15)
            rows.reject(needed > window, f"{clause}_days", f"it must not exceed {clause}_window")
            columns |= {f"{clause}_window": window, f"{clause}_days": needed}
        for name in TERMS["clause"]:
            clause, _, part = name.partition("_")
            if clause in _CLAUSES and part not in ("trigger", "periods"):
                triggers = (f"{clause}_trigger", *["put_trigger"] * (name in _ANY_RESET))
                idle = rows.given(name) & ~any_given(rows, triggers)
                rows.warn_of(idle, name, f"it has no effect without {triggers[0]}")
        terms: Columns = (
            columns
            | _periods(rows, today.years, calendars)
            | {
                "days": _trading_days(rows, today.years, calendars),
                "put_trigger": rows.number("put_trigger", bond.TRIGGER, 0),
                "put_days": rows.whole_number("put_days", 1, _LONGEST_RUN, 30),
                "put_always": rows.choice("put_rule", ("above_floor", "always"), "above_floor")
                == 1,
                "put_reset_probability": rows.number("put_reset_probability", PROBABILITY, 0),
                "reset_trigger": rows.number("reset_trigger", bond.TRIGGER, 0),
                "reset_probability": rows.number("reset_probability", PROBABILITY, 0),
                "reset_markup": rows.number("reset_markup", _MARKUP, 1),
                "reset_floor": rows.number("reset_floor", NOT_NEGATIVE, 0),
                "history": _history(rows, today, calendars),
            }
        )
        daily = replace(Observations.none(len(rows)), count=terms["days"])
        return Contract(terms, daily, terms["conversion_price"])


def _trading_days(rows: Rows, years: Array, calendars: list[np.busdaycalendar]) -> Array:
    days = np.floor(TRADING_DAYS * np.nan_to_num(years) + 0.5 + 1e-9)
    for row in np.flatnonzero(rows.given("exchange") & rows.good).tolist():
        tomorrow = np.datetime64(rows.reader.today("exchange") + 1, "D")
        end = tomorrow + round(years[row] * DAYS_PER_YEAR) * DAY
        days[row] = np.busday_count(tomorrow, end, busdaycal=calendars[row])
    return np.asarray(np.maximum(1, days), np.int32)


def _periods(rows: Rows, years: Array, calendars: list[np.busdaycalendar]) -> Columns:
    """When each clause opens and what it pays, from its own columns or from periods. A put period
    that stops before maturity, or has no trigger, is a right on its dates."""
    columns = Columns()
    for clause in ("call", "put"):
        name, triggered = f"{clause}_periods", rows.given(f"{clause}_trigger")
        (start, price), dated = np.full((2, len(rows)), np.nan), {}
        for row, periods in read_periods(rows, name, years).items():
            last = periods[-1]
            if triggered[row] and lasts_until_maturity(rows, last.last, years[row]):
                start[row] = (last.first - rows.reader.today(name)) / DAYS_PER_YEAR
                price[row], periods = last.price, periods[:-1]
            dated[row] = periods
        others = np.isin(np.arange(len(rows)), [row for row, own in dated.items() if own])
        if clause == "call":
            rows.reject(
                others & ~triggered, "call_trigger", "a period needs one in the clause model"
            )
            rows.reject(
                others, name, "the clause model takes one period, which lasts until maturity"
            )
        else:
            spans = [row for row, own in dated.items() if any(p.last > p.first for p in own)]
            remedy = "with put_trigger, a period must last until maturity, or be a single date"
            rows.reject(np.isin(np.arange(len(rows)), spans) & triggered, name, remedy)
            days = exercise_days(rows, dated, years, calendars)
            columns["puts"] = puts = bond.read_dated_prices(rows, "puts", days, years)
            remedy = "the clause model takes none at maturity; raise redemption instead"
            rows.reject(puts.any(puts.times == puts.each(years)), "puts", remedy)
        twice = ~np.isnan(start) & any_given(rows, (f"{clause}_price", f"{clause}_start"))
        rows.reject(twice, name, "its start or price is also in a column of its own; keep one")
        default = np.nan_to_num(price, nan=100)
        columns[f"{clause}_price"] = rows.number(f"{clause}_price", NOT_NEGATIVE, default)
        columns[f"{clause}_start"] = np.nan_to_num(start)
    return columns | {"put_start": rows.time("put_start", columns["put_start"])}


def _history(rows: Rows, today: Today, calendars: list[np.busdaycalendar]) -> Ragged:
    """The row's own, or else the underlying's fixings: on its exchange's trading days, or without
    one, each counted as a trading day."""
    own = rows.schedule("history")
    whole_days = (own.times == np.round(own.times)) & (own.times <= -1) & (own.values > 0)
    remedy = "write day:close;day:close, each day once, -1 being yesterday and closes above 0"
    rows.reject(own.any(~whole_days | own.repeats()), "history", remedy)
    if len(today.fixings.keys):
        now = np.full(len(rows), rows.reader.today("history"))
        recent = today.fixings.between(today.listing, now - 2 * _LONGEST_RUN, now - 1)
        from_market = ~rows.given("history") & (recent.counts > 0)
        fresh = recent.any(recent.times >= recent.each(now) - LONGEST_CLOSURE_DAYS)
        remedy = "the market's fixings of its underlying stop short of today; extend them"
        rows.reject(from_market & ~fresh, "history", remedy)
        days = (positions_within(recent.counts) - recent.each(recent.counts)).astype(float)
        for row, places in groups_of(
            np.where(recent.each(rows.given("exchange")), recent.owners, -1)
        ):
            if row >= 0:
                dates, calendar = recent.times[places].astype("M8[D]"), calendars[row]
                before = np.busday_count(dates, now[0].astype("M8[D]"), busdaycal=calendar)
                days[places] = -before * np.is_busday(dates, busdaycal=calendar)
        own = own.replaced(from_market, Ragged(recent.counts, days, recent.values).keep(days < 0))
    return own.keep(own.times >= -_LONGEST_RUN)
