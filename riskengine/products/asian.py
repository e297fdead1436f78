"""Options on the arithmetic or geometric mean of the stock."""

import numpy as np

from riskengine.backends.records import F64, I32, Record
from riskengine.columns import Array
from riskengine.inputs.rows import POSITIVE, Rows
from riskengine.market.records import SLICE
from riskengine.products.base import Contract, Obstacles, Product, Today, Tuning
from riskengine.products.cash_flows import CashFlows, Period
from riskengine.products.terms import (
    OPTION_COLUMNS,
    closes_on,
    option_contract,
    read_observations,
    read_option,
)
from riskengine.products.trades import Trades


class Asian(Product):
    name, kernel = "asian", "Asian"
    terms = Record(
        "AsianTerms",
        sign=F64,
        strike=F64,
        past_share=F64,
        past_average=F64,
        geometric=I32,
        floating=I32,
        continuous=I32,
        observations=I32,
        dates=SLICE,
    )
    columns = (
        *OPTION_COLUMNS,
        *("average", "strike_type", "observations", "past_observations", "past_average"),
    )
    methods = ("analytic", "mc")
    values_default = True
    tuning = Tuning(
        path_dependent=True, undated_payoffs=("Payoff",), differentiable_payoffs=("WeightedPayoff",)
    )

    def read(self, rows: Rows, today: Today) -> Contract:
        geometric = rows.choice("average", ("arithmetic", "geometric"), "arithmetic") == 1
        floating = rows.choice("strike_type", ("fixed", "floating"), "fixed") == 1
        option = read_option(rows, needs_strike=~floating)
        dates, past_dates = read_observations(rows, today.years)

        stated = rows.given("past_observations")
        past = rows.whole_number("past_observations", 0, 10**6, 0)
        average = rows.number("past_average", POSITIVE, needed=past > 0)
        rows.reject(
            rows.given("past_average") & ~stated, "past_observations", "past_average needs it"
        )
        remedy = "continuous averaging has no count of fixings; give observations"
        rows.reject(dates.continuous & (past > 0), "past_observations", remedy)

        closes = closes_on(rows, today, past_dates.keep(past_dates.each(~stated)))
        summands = np.where(closes.each(geometric), np.log(closes.values), closes.values)
        mean = closes.total(summands) / np.maximum(1, closes.counts)
        mean[geometric] = np.exp(mean[geometric])
        past = np.where(stated, past, closes.counts)
        total = past + dates.count
        rows.reject(~dates.continuous & (total == 0), "past_observations", "nothing is averaged")
        terms = option | {
            "geometric": geometric,
            "floating": floating,
            "past_share": past / np.maximum(1, total),
            "past_average": np.where(past > 0, np.where(stated, average, mean), 0),
        }
        return option_contract(terms, dates)

    def cash_flows(self, trades: Trades, period: Period) -> CashFlows:
        terms, closes = trades.terms, period.before_expiry(trades, period.settles(trades))
        each = (1 - terms["past_share"]) / np.maximum(1, trades.observations.count)
        share = terms["past_share"] + each * closes.counts

        def mean(past: Array, new: Array) -> Array:
            total = terms["past_share"] * past + each * closes.total(new)
            return np.asarray(total / np.where(share > 0, share, 1))

        past = np.where(terms["past_share"] > 0, terms["past_average"], 1)
        geometric = np.exp(mean(np.log(past), np.log(closes.values)))
        average = np.where(terms["geometric"], geometric, mean(past, closes.values))
        return period.settlement(trades.with_terms(past_share=share, past_average=average))

    def obstacles(self, trades: Trades, method: str) -> Obstacles:
        if method != "analytic":
            return []
        return [
            (~trades.terms["geometric"], "has no formula for an arithmetic mean"),
            (
                trades.observations.continuous & ~trades.underliers.flat,
                "needs a flat market for a continuous mean",
            ),
        ]

    def payoffs(self, trades: Trades) -> Array:
        listed = (trades.observations.dates.counts > 0) | (trades.observations.count == 0)
        equal = ~listed & ~trades.underliers.has_dividends & (trades.model.lognormal)
        return np.where(equal, "Payoff", "WeightedPayoff")
