"""Options that a barrier switches on or off."""

import numpy as np

from riskengine.backends.records import F64, I32, Record
from riskengine.columns import Array
from riskengine.inputs.rows import NOT_NEGATIVE, POSITIVE, Rows
from riskengine.market.records import SLICE
from riskengine.products.base import Contract, Obstacles, Product, Today, Tuning
from riskengine.products.cash_flows import CashFlows, Period
from riskengine.products.terms import (
    OPTION_COLUMNS,
    option_contract,
    past_closes,
    read_observations,
    read_option,
)
from riskengine.products.trades import Trades

_TYPES = ("down_in", "down_out", "up_in", "up_out")
_SYNONYMS = {
    spelling: name
    for name in _TYPES
    for spelling in (name.replace("_", "_and_"), name[0] + name.partition("_")[2][0])
}
# Standard deviations of drift beyond which a grid that stands still cannot resolve the payoff.
_MOST_DRIFT = 3


class Barrier(Product):
    name, kernel = "barrier", "Barrier"
    terms = Record(
        "BarrierTerms",
        sign=F64,
        strike=F64,
        cash=F64,
        side=F64,
        barrier=F64,
        rebate=F64,
        pays_cash=I32,
        knock_in=I32,
        breached=I32,
        continuous=I32,
        observations=I32,
        dates=SLICE,
    )
    columns = (
        *OPTION_COLUMNS,
        *("barrier_type", "barrier", "rebate", "payoff", "cash", "observations", "start_date"),
    )
    fixed_terms = ("sign", "strike", "cash", "side", "barrier", "knock_in")
    methods = ("analytic", "pde", "mc")
    values_default = True
    tuning = Tuning(
        jumps=True,
        rough_on_grids=True,
        free_between_dates=True,
        affine_grids=2,
        path_dependent=True,
        undated_payoffs=("Payoff",),
        watches_extremes=True,
        greeks_method="pde",
    )

    def read(self, rows: Rows, today: Today) -> Contract:
        option = read_option(rows)
        kind = rows.choice("barrier_type", _TYPES, synonyms=_SYNONYMS)
        side, knock_in = np.where(kind >= 2, 1.0, -1.0), kind % 2 == 0
        barrier, rebate = rows.number("barrier", POSITIVE), rows.number("rebate", NOT_NEGATIVE, 0)
        pays_cash = rows.choice("payoff", ("vanilla", "cash"), "vanilla") == 1
        cash = np.where(pays_cash, rows.number("cash", NOT_NEGATIVE, needed=pays_cash), 0)
        dates, past_dates = read_observations(rows, today.years)

        listed = (past_dates.counts > 0) | (dates.dates.counts > 0)
        closes = past_closes(rows, today, past_dates, listed, np.ones(len(rows), bool))
        hits = closes.each(side) * (closes.values - closes.each(barrier)) >= 0
        hit_earlier = closes.any(hits & (closes.times < 0))
        hit_today = closes.any(hits) | (dates.continuous & (side * (today.spot - barrier) >= 0))
        terms = option | {
            "side": side,
            "barrier": barrier,
            "knock_in": knock_in,
            "pays_cash": pays_cash,
            "cash": cash,
            "rebate": np.where(hit_earlier & ~knock_in, 0, rebate),  # it was paid at the hit
            "breached": hit_earlier | hit_today,
        }
        return option_contract(terms, dates)

    def cash_flows(self, trades: Trades, period: Period) -> CashFlows:
        """A knock-out is worth its rebate on the day of the hit, and has been paid it after."""
        terms = trades.terms
        if (later := period.later) is not None:
            out = later["breached"] & ~terms["knock_in"]
            return period.settlement(trades).plus(out * (terms["rebate"] - later["rebate"]))
        closes = period.watched(trades)
        beyond = closes.each(terms["side"]) * (closes.values - closes.each(terms["barrier"])) >= 0
        hit = terms["breached"] | closes.any(beyond)
        flows = period.settlement(trades.with_terms(breached=hit))
        out = hit & ~terms["knock_in"] & (period.years > 0)
        return CashFlows(np.where(out, terms["rebate"], flows.amounts), out | flows.ended)

    def obstacles(self, trades: Trades, method: str) -> Obstacles:
        if method == "analytic":
            return [
                (~trades.observations.continuous, "has no formula for a discrete barrier"),
                (~trades.underliers.flat, "needs flat rates and volatility"),
            ]
        if method == "pde":
            market = trades.underliers
            drift = np.abs(market.rate.flat - market.carry.flat) * np.sqrt(market.years)
            steep = drift > _MOST_DRIFT * market.typical_vol
            return [(steep, "cannot resolve a barrier when the drift dwarfs the volatility")]
        return []

    def can_condition(self, trades: Trades) -> Array:
        plain = trades.model.lognormal
        return np.asarray(
            plain & ~trades.observations.continuous & ~trades.underliers.has_dividends
        )

    def payoffs(self, trades: Trades) -> Array:
        timed_rebate = (trades.terms["rebate"] > 0) & ~trades.terms["knock_in"]
        conditioned = trades.choices.conditioned & self.can_condition(trades)
        return np.select(
            [trades.observations.continuous, conditioned, timed_rebate],
            ["ContinuousPayoff", "ConditionedPayoff", "RebatePayoff"],
            "Payoff",
        )

    def fixed_payments(self, trades: Trades) -> Array:
        return np.asarray(trades.terms["cash"] + trades.terms["rebate"])

    def spot_kinks(self, trades: Trades) -> Array:
        watched = trades.observations.continuous & ~trades.terms["breached"]
        return np.where(watched, trades.terms["barrier"], np.nan)

    def spot_limits(self, trades: Trades) -> tuple[Array, Array]:
        watched = trades.observations.continuous & ~trades.terms["breached"]
        return (
            np.where(watched & (trades.terms["side"] < 0), trades.terms["barrier"], 0),
            np.where(watched & (trades.terms["side"] > 0), trades.terms["barrier"], np.inf),
        )
