"""Convertibles with m-of-n call, put and reset clauses."""

from dataclasses import replace

import numpy as np

from riskengine.backends.records import F64, I32, Record
from riskengine.columns import SAME_DATE, Array, Columns, Ragged, positions_within
from riskengine.inputs.rows import NOT_NEGATIVE, PROBABILITY, Range, Rows
from riskengine.market.records import SLICE
from riskengine.products import bond
from riskengine.products.base import Contract, Outputs, Today, Tuning
from riskengine.products.term_sheet import read_open_period
from riskengine.products.terms import LONGEST_CLOSURE_DAYS
from riskengine.products.trades import Observations, Trades

TRADING_DAYS = 252
_SHORT_WINDOW, LONGEST_WINDOW = 32, 64  # the bits of the kernel's hit windows
_LONGEST_RUN = 500
_MARKUP = Range(0, 10, "it must be a multiplier such as 1.1", open_below=True)


class ClauseConvertible(bond.Bond):
    key, kernel = "clause_convertible", "ClauseConvertible"
    terms = Record(
        "ClauseConvertibleTerms",
        **bond.BOND_FIELDS,
        **dict.fromkeys(("call_price", "put_trigger", "put_start", "put_price"), F64),
        **dict.fromkeys(("put_reset_probability", "reset_trigger", "reset_probability"), F64),
        **dict.fromkeys(("reset_markup", "reset_floor"), F64),
        **dict.fromkeys(("days", "call_days", "call_window", "put_days", "put_always"), I32),
        **dict.fromkeys(("reset_days", "reset_window"), I32),
        history=SLICE,
    )
    columns = (*bond.BOND_COLUMNS, *bond.CLAUSE_COLUMNS)
    methods = ("mc",)
    tuning = Tuning(
        accuracy=bond.ACCURACY,
        jumps=True,
        steps_only_on_observations=True,
        tile=1,
        step_cost=3,
        greek_slack=8,  # clauses make every Greek noisy
        scenario_paths=4,  # a hedged bond's P&L is small beside its price
        most_greek_paths=2**17,
        simulated_theta_from_gamma=True,
    )
    outputs = (
        bond.straight_bond(kernel),
        Outputs(bond.CHANCES, "ClauseConvertibleChances", with_greeks=True),
    )

    def claims(self, rows: Rows) -> Array:
        return bond.is_clause_model(rows)

    def guided(self, trades: Trades) -> Array:
        triggers = (trades.terms[f"{clause}_trigger"] for clause in ("call", "put", "reset"))
        return np.asarray(sum(triggers) > 0)

    def payoffs(self, trades: Trades) -> Array:
        short = (
            np.maximum(trades.terms["call_window"], trades.terms["reset_window"]) <= _SHORT_WINDOW
        )
        return np.where(short, "Payoff", "LongWindowPayoff")

    def read(self, rows: Rows, today: Today) -> Contract:
        columns = self.read_bond(rows, today.years, bond.SPLIT_COLUMNS)
        days = np.maximum(1, np.floor(TRADING_DAYS * np.nan_to_num(today.years) + 0.5 + 1e-9))
        for clause in ("call", "reset"):
            window = rows.whole_number(f"{clause}_window", 1, LONGEST_WINDOW, 30)
            needed = rows.whole_number(f"{clause}_days", 1, LONGEST_WINDOW, 15)
            rows.reject(needed > window, f"{clause}_days", f"it must not exceed {clause}_window")
            columns |= {f"{clause}_window": window, f"{clause}_days": needed}
        terms: Columns = (
            columns
            | _periods(rows, today.years, columns["conversion_start"])
            | {
                "days": days.astype(np.int32),
                "put_trigger": rows.number("put_trigger", bond.TRIGGER, 0),
                "put_days": rows.whole_number("put_days", 1, _LONGEST_RUN, 30),
                "put_always": rows.choice("put_rule", ("above_floor", "always"), "above_floor")
                == 1,
                "put_reset_probability": rows.number("put_reset_probability", PROBABILITY, 0),
                "reset_trigger": rows.number("reset_trigger", bond.TRIGGER, 0),
                "reset_probability": rows.number("reset_probability", PROBABILITY, 0),
                "reset_markup": rows.number("reset_markup", _MARKUP, 1),
                "reset_floor": rows.number("reset_floor", NOT_NEGATIVE, 0),
                "history": _history(rows, today),
            }
        )
        daily = replace(Observations.none(len(rows)), count=terms["days"])
        return Contract(terms, daily, terms["conversion_price"])


def _periods(rows: Rows, years: Array, conversion_start: Array) -> Columns:
    """When the put opens and what each clause pays, from their own columns or from periods."""
    starts, columns = {}, {}
    for clause in ("call", "put"):
        name = f"{clause}_periods"
        starts[clause], price = read_open_period(rows, name, years)
        rows.reject(
            rows.given(name) & ~rows.given(f"{clause}_trigger"),
            f"{clause}_trigger",
            "a period needs one in the clause model",
        )
        twice = rows.given(name) & bond.any_given(rows, (f"{clause}_price", f"{clause}_start"))
        rows.reject(twice, name, "its start or price is also in a column of its own; keep one")
        columns[f"{clause}_price"] = rows.number(
            f"{clause}_price", NOT_NEGATIVE, np.nan_to_num(price, nan=100)
        )
    apart = np.abs(np.maximum(0, starts["call"]) - np.maximum(0, conversion_start)) > SAME_DATE
    rows.reject(apart, "call_periods", "in the clause model, calls open at conversion_start")
    return columns | {"put_start": rows.time("put_start", np.nan_to_num(starts["put"]))}


def _history(rows: Rows, today: Today) -> Ragged:
    """The row's own, or else the underlying's fixings, each counted as one trading day."""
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
        own = own.replaced(from_market, Ragged(recent.counts, days, recent.values))
    return own.keep(own.times >= -_LONGEST_RUN)
