"""Options on the highest or lowest price, and on the sum of excesses over the last."""

import numpy as np

from riskengine.backends.records import F64, I32, Record
from riskengine.columns import Array
from riskengine.inputs.rows import POSITIVE, Rows
from riskengine.market.records import SLICE
from riskengine.products.base import Contract, Obstacles, Product, Today, Tuning
from riskengine.products.cash_flows import CashFlows, Period
from riskengine.products.terms import (
    OPTION_COLUMNS,
    extreme_of,
    option_contract,
    past_closes,
    read_observations,
    read_option,
)
from riskengine.products.trades import Trades

_STORED_COUNTS = range(1, 9)  # of observations; each has a kernel of its own


class Lookback(Product):
    name, kernel = "lookback", "Lookback"
    terms = Record(
        "LookbackTerms",
        sign=F64,
        strike=F64,
        running_min=F64,
        running_max=F64,
        floating=I32,
        summed=I32,
        observations=I32,
        dates=SLICE,
    )
    columns = (
        *OPTION_COLUMNS,
        *("strike_type", "observations", "running_min", "running_max", "start_date"),
    )
    methods = ("analytic", "mc")
    values_default = True
    tuning = Tuning(
        path_dependent=True,
        undated_payoffs=("Payoff",),
        watches_extremes=True,
        differentiable_payoffs=("Payoff",),
    )

    def read(self, rows: Rows, today: Today) -> Contract:
        kind = rows.choice("strike_type", ("fixed", "floating", "sum"), "floating")
        floating, summed = kind == 1, kind == 2
        option = read_option(rows, needs_strike=kind == 0)
        dates, past_dates = read_observations(rows, today.years)
        rows.reject(summed & dates.continuous, "observations", "a sum lookback needs them")
        seasoned = past_dates.any(past_dates.times < 0) | rows.given("start_date")
        rows.reject(
            summed & seasoned, "strike_type", "a sum lookback starts today; drop past dates"
        )

        looks_up = np.where(floating, -option["sign"], option["sign"]) > 0
        unstated = ~np.where(looks_up, rows.given("running_max"), rows.given("running_min"))
        listed = (past_dates.counts > 0) | (dates.dates.counts > 0)
        closes = past_closes(rows, today, past_dates, listed, unstated & ~summed)
        lowest = rows.number("running_min", POSITIVE, extreme_of(closes, today.spot, np.fmin))
        highest = rows.number("running_max", POSITIVE, extreme_of(closes, today.spot, np.fmax))
        crossed = rows.given("running_min") & rows.given("running_max") & (lowest > highest)
        rows.reject(crossed, "running_min", "it must not be above running_max")
        extrema = {"running_min": lowest, "running_max": highest}
        return option_contract(option | extrema | {"floating": floating, "summed": summed}, dates)

    def cash_flows(self, trades: Trades, period: Period) -> CashFlows:
        terms, ends = trades.terms, period.settles(trades)
        if not ends.any():
            return period.settlement(trades)
        closes = period.watched(trades)
        flows = period.settlement(
            trades.with_terms(
                running_min=extreme_of(closes, terms["running_min"], np.fmin),
                running_max=extreme_of(closes, terms["running_max"], np.fmax),
            )
        )
        if not (summed := ends & terms["summed"]).any():
            return flows
        last = np.zeros(len(trades))
        last[summed] = period.at_expiry(trades.take(summed)).underliers.spot
        earlier = period.before_expiry(trades, summed)
        first = np.maximum(0, terms["sign"] * (last - trades.underliers.spot))
        rest = np.maximum(0, earlier.each(terms["sign"]) * (earlier.each(last) - earlier.values))
        return flows.plus(summed * (first + earlier.total(rest)))

    def obstacles(self, trades: Trades, method: str) -> Obstacles:
        if method != "analytic":
            return []
        extreme = ~trades.terms["summed"]
        return [
            (extreme & ~trades.observations.continuous, "has no formula for a discrete extreme"),
            (extreme & ~trades.underliers.flat, "needs flat rates and volatility"),
        ]

    def spot_kinks(self, trades: Trades) -> Array:
        """Where the spot becomes the record. A fixed strike counts as one."""
        terms = trades.terms
        strike = np.where(terms["floating"], np.nan, terms["strike"])
        looks_up = np.where(terms["floating"], -terms["sign"], terms["sign"]) > 0
        records = np.fmax(terms["running_max"], strike), np.fmin(terms["running_min"], strike)
        return np.where(terms["summed"], np.nan, np.where(looks_up, *records))

    def payoffs(self, trades: Trades) -> Array:
        stored = {
            f"Stored<{count}>::Payoff": trades.terms["summed"]
            & (trades.observations.count == count)
            for count in _STORED_COUNTS
        }
        kinds = stored | {
            "SumPayoff": trades.terms["summed"],
            "ContinuousPayoff": trades.observations.continuous,
        }
        return np.select(list(kinds.values()), list(kinds), "Payoff")
