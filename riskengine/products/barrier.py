"""Options that a barrier switches on or off."""

import numpy as np

from riskengine.backends.records import F64, I32, Record
from riskengine.columns import Array, Columns
from riskengine.inputs.rows import NOT_NEGATIVE, POSITIVE, Rows
from riskengine.market.records import SLICE
from riskengine.products.base import Known, Obstacles, Product, Trades
from riskengine.products.terms import OPTION_COLUMNS, past_closes, read_observations, read_option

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
    methods = ("analytic", "pde", "mc")
    undated_payoffs = ("Payoff",)
    watches_extremes = True

    def read(self, rows: Rows, known: Known) -> Columns:
        option = read_option(rows)
        kind = rows.choice("barrier_type", _TYPES, synonyms=_SYNONYMS)
        side, knock_in = np.where(kind >= 2, 1.0, -1.0), kind % 2 == 0
        barrier, rebate = rows.number("barrier", POSITIVE), rows.number("rebate", NOT_NEGATIVE, 0)
        pays_cash = rows.choice("payoff", ("vanilla", "cash"), "vanilla") == 1
        cash = np.where(pays_cash, rows.number("cash", NOT_NEGATIVE, needed=pays_cash), 0)
        dates, past_dates = read_observations(rows, known.years)

        listed = (past_dates.counts > 0) | (dates["dates"].counts > 0)
        closes = past_closes(rows, known, past_dates, listed, np.ones(len(rows), bool))
        hits = closes.each(side) * (closes.values - closes.each(barrier)) >= 0
        hit_earlier = closes.any(hits & (closes.times < 0))
        hit_today = closes.any(hits) | (dates["continuous"] & (side * (known.spot - barrier) >= 0))
        return option | dates | {
            "side": side,
            "barrier": barrier,
            "knock_in": knock_in,
            "pays_cash": pays_cash,
            "cash": cash,
            "rebate": np.where(hit_earlier & ~knock_in, 0, rebate),  # it was paid at the hit
            "breached": hit_earlier | hit_today,
        }  # fmt: skip

    def obstacles(self, trades: Trades, method: str) -> Obstacles:
        if method == "analytic":
            return [
                (~trades["continuous"], "has no formula for a discrete barrier"),
                (~trades["flat"], "needs flat rates and volatility"),
            ]
        if method == "pde":
            drift = np.abs(trades["rate.flat"] - trades["carry.flat"]) * np.sqrt(trades["years"])
            steep = drift > _MOST_DRIFT * trades["typical_vol"]
            return [(steep, "cannot resolve a barrier when the drift dwarfs the volatility")]
        return []

    def preferred_method(self, trades: Trades) -> Array:
        """A grid must restart at every date, so paths are quicker once scenarios share them."""
        return np.where(trades["continuous"], "", "mc")

    def can_condition(self, trades: Trades) -> Array:
        plain = trades.model == "black_scholes"
        return np.asarray(
            plain & ~trades["continuous"] & (trades.schedule("dividends").counts == 0)
        )

    def payoffs(self, trades: Trades, conditioned: Array) -> Array:
        timed_rebate = (trades["rebate"] > 0) & ~trades["knock_in"]
        return np.select(
            [trades["continuous"], conditioned, timed_rebate],
            ["ContinuousPayoff", "ConditionedPayoff", "RebatePayoff"],
            "Payoff",
        )

    def is_discontinuous(self, trades: Trades) -> bool:
        return True

    def spot_limits(self, trades: Trades) -> tuple[Array, Array]:
        watched = trades["continuous"] & ~trades["breached"]
        return (
            np.where(watched & (trades["side"] < 0), trades["barrier"], 0),
            np.where(watched & (trades["side"] > 0), trades["barrier"], np.inf),
        )
