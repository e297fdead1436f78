"""Notes on the worst performance, which end early when it is high."""

from dataclasses import replace

import numpy as np

from riskengine.backends.records import F64, I32, Record
from riskengine.columns import (
    DAYS_PER_YEAR,
    SAME_DATE,
    Array,
    Columns,
    Ragged,
    joined,
    positions_within,
    starts_of,
)
from riskengine.inputs.limits import MAX_SCHEDULE
from riskengine.inputs.rows import Range, Rows
from riskengine.market.records import SLICE
from riskengine.products import legs
from riskengine.products.base import Column, Contract, Outputs, Today
from riskengine.products.cash_flows import CashFlows, Period, in_turn
from riskengine.products.terms import past_closes, read_observations, read_switch
from riskengine.products.trades import Observations, Trades

_LEVEL = Range(0, 20, "it must be a share of the initial level: write 70% as 0.7")
_COUPON = Range(0, 1, "it must be a share of the notional for one period: write 2% as 0.02")
_TRADING_DAYS, _TIE = 252, 1e-9


def _even_dates(counts: Array, years: Array) -> Ragged:
    times = np.repeat(years / np.maximum(1, counts), counts) * (1 + positions_within(counts))
    return Ragged(counts, times, 0 * times)


def _all_dates(future: Observations, past: Ragged, years: Array) -> Ragged:
    counts = future.count * (future.dates.counts == 0)
    return joined([past, future.dates, _even_dates(counts, years)])


def _with_barriers(rows: Rows, dates: Ragged) -> Ragged:
    barriers = legs.read_numbers(rows, "autocall_barrier", _LEVEL)
    rows.reject(barriers.counts == 0, "autocall_barrier", "this row needs one")
    remedy = "give one, or one for each of its observations, those that have passed included"
    rows.reject(
        (barriers.counts > 1) & (barriers.counts != dates.counts), "autocall_barrier", remedy
    )
    places = np.minimum(positions_within(dates.counts), dates.each(barriers.counts) - 1)
    levels = np.append(barriers.values, 0)[dates.each(starts_of(barriers.counts)) + places]
    return replace(dates, values=levels)


def _seasoned(rows: Rows, today: Today, terms: Columns, past: Ragged, initial: Array) -> Columns:
    """What the dates that have passed leave: the missed coupons, and whether it has ended."""
    worst = (legs.past_levels(rows, today, past) / initial[past.owners]).min(axis=1) * (1 + _TIE)
    last_paid, earned = np.zeros(len(rows), int), worst >= past.each(terms["coupon_barrier"])
    last_paid[past.owners[earned]] = 1 + positions_within(past.counts)[earned]
    missed = rows.whole_number("missed_coupons", 0, MAX_SCHEDULE, 0)
    missed = np.where(rows.given("missed_coupons"), missed, past.counts - last_paid)

    knocked, unstated = read_switch(rows, "knocked_in"), terms["daily"] & ~rows.given("knocked_in")
    remedy = "it is watched daily and has a past; give it, or start_date and the fixings since"
    rows.reject(unstated & (past.counts > 0) & ~rows.given("start_date"), "knocked_in", remedy)
    for number, leg in enumerate(today.legs):
        own, none = replace(today, spot=leg.spot, listing=leg.listing), Ragged.empty(len(rows))
        closes = past_closes(leg.rows, own, none, np.zeros(len(rows), bool), unstated)
        knocked |= closes.any(
            closes.values < closes.each(terms["knock_in_barrier"] * initial[:, number])
        )
    return {
        "missed_coupons": missed * terms["memory"] * 1.0,
        "knocked_in": knocked,
        "ended": past.any(worst >= past.values),
    }


def _watched_days(rows: Rows, years: Array, daily: Array) -> Ragged:
    """Each weekday, or with no valuation date, 252 even ones a year."""
    if rows.reader.reading.date is None:
        return _even_dates((np.round(_TRADING_DAYS * years) * daily).astype(np.int32), years)
    counts = (np.floor(DAYS_PER_YEAR * years + 1e-6) * daily).astype(np.int32)
    days = 1 + positions_within(counts)
    weekdays = np.is_busday((rows.reader.today("knock_in_watch") + days).astype("M8[D]"))
    return Ragged(counts, days / DAYS_PER_YEAR, 0.0 * days).keep(weekdays)


class Autocallable(legs.OnLegs):
    name, kernel = "autocallable", "Autocallable"
    synonyms = ("autocall", "phoenix")
    terms = Record(
        "AutocallableTerms",
        **dict.fromkeys(("period_coupon", "coupon_barrier", "knock_in_barrier"), F64),
        missed_coupons=F64,
        **dict.fromkeys(("memory", "daily", "knocked_in", "ended"), I32),
        **dict.fromkeys(("initial_levels", "autocalls"), SLICE),
    )
    columns = ("observations", "start_date")
    tag_columns = (
        *("initial_levels", "period_coupon", "coupon_barrier", "memory", "missed_coupons"),
        *("autocall_barrier", "knock_in", "knock_in_watch", "knocked_in"),
    )
    tuning = replace(legs.TUNING, jumps=True)
    fixed_terms = ("period_coupon", "coupon_barrier", "knock_in_barrier")
    results = (Column("expected_life"), Column("ending_probabilities", text=True))

    def read(self, rows: Rows, today: Today) -> Contract:
        future, past = read_observations(rows, today.years)
        rows.reject(future.continuous, "observations", "give a count, or dates")
        dates = _with_barriers(rows, _all_dates(future, past, today.years))
        last = dates.any(dates.times > dates.each(today.years) - 1e-5)
        rows.reject(~last, "observations", "the last must be on its expiry")
        to_come = dates.times > np.minimum(SAME_DATE, dates.each(today.years) - SAME_DATE)
        initial = legs.read_initial_levels(rows, today)
        terms: Columns = {
            "period_coupon": rows.number("period_coupon", _COUPON),
            "coupon_barrier": rows.number("coupon_barrier", _LEVEL),
            "knock_in_barrier": rows.number("knock_in", _LEVEL),
            "memory": read_switch(rows, "memory", default=True),
            "daily": rows.choice("knock_in_watch", ("expiry", "daily"), "expiry") == 1,
            "initial_levels": legs.by_leg(initial),
            "autocalls": dates.keep(to_come),
        }
        terms |= _seasoned(rows, today, terms, dates.keep(~to_come), initial)
        daily = terms["daily"] & rows.good
        seen = joined([terms["autocalls"], _watched_days(rows, today.years, daily)])
        seen = seen.keep(~seen.repeats() & seen.each(daily))
        listed = future.dates.replaced(daily, replace(seen, values=0 * seen.values))
        count = np.where(daily, seen.counts, future.count).astype(np.int32)
        return Contract(terms, replace(future, count=count, dates=listed))

    def cash_flows(self, trades: Trades, period: Period) -> CashFlows:
        terms, years = trades.terms, trades.underliers.years
        initial = terms["initial_levels"].values.reshape(len(trades), -1)

        def worst_on(dates: Ragged, needed: bool) -> Array:
            levels = period.closes(trades, dates, needed) / initial[dates.owners]
            return np.asarray(levels.min(axis=1) * (1 + _TIE))

        last = terms["autocalls"].times > terms["autocalls"].each(years) - 1e-5
        dates = period.due(terms["autocalls"].keep(~last))
        worst, paid = worst_on(dates, True), np.zeros(len(trades))
        missed, ended = np.array(terms["missed_coupons"]), np.array(terms["ended"])
        for owners, entries in in_turn(dates):
            earns = worst[entries] >= terms["coupon_barrier"][owners]
            called = worst[entries] >= dates.values[entries]
            coupons = earns * terms["period_coupon"][owners] * (1 + missed[owners])
            paid[owners] += 100 * (coupons + called) * ~ended[owners]
            missed[owners] = ~earns * (missed[owners] + terms["memory"][owners])
            ended[owners] |= called
        days = period.due(trades.observation_dates(terms["daily"] & period.settles(trades)))
        knocked = days.any(worst_on(days, False) < days.each(terms["knock_in_barrier"]))
        seasoned = trades.with_terms(
            missed_coupons=missed,
            ended=ended,
            knocked_in=terms["knocked_in"] | knocked,
            autocalls=terms["autocalls"].keep(last),
        )
        flows = period.settlement(seasoned)
        return CashFlows(flows.amounts + paid, flows.ended | ended)

    def guided(self, trades: Trades) -> Array:
        return np.ones(len(trades), bool)

    def payoffs(self, trades: Trades) -> Array:
        return np.full(len(trades), f"Of<{len(trades.legs)}>::Payoff")

    def fixed_payments(self, trades: Trades) -> float:
        return 100.0

    def outputs_of(self, trades: Trades) -> tuple[Outputs, ...]:
        dates = (f"_{n}" for n in range(trades.terms["autocalls"].counts.max()))
        return (
            Outputs(("expected_life", *dates), "AutocallableLife", with_greeks=True, apart=True),
        )

    def derive(self, trades: Trades, figures: Columns) -> Columns:
        if "expected_life" not in figures:
            return {}
        dates, texts = trades.terms["autocalls"], np.empty(len(trades), object)
        for row, first in enumerate(starts_of(dates.counts).tolist()):
            times = enumerate(dates.times[first:][: dates.counts[row]])
            texts[row] = ";".join(f"{t:.6g}:{figures[f'_{n}'][row]:.4f}" for n, t in times)
        return {"ending_probabilities": texts}
