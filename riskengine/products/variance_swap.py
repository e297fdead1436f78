"""Swaps on realised variance, for 100 of vega notional."""

from dataclasses import replace

import numpy as np

from riskengine.backends.records import F64, I32, Record
from riskengine.columns import Array, starts_of
from riskengine.inputs.rows import VOLATILITY, Range, Rows
from riskengine.market.records import SLICE
from riskengine.products.base import Contract, Obstacles, Product, Today, Tuning
from riskengine.products.cash_flows import CashFlows, Period
from riskengine.products.terms import closes_on, read_observations
from riskengine.products.trades import Trades

_CAP = Range(1, 100, "it must be a multiple of the strike, such as 2.5", is_decimal=False)
_FEWEST_A_YEAR_TO_REPLICATE = 200


class VarianceSwap(Product):
    name, kernel = "variance_swap", "VarianceSwap"
    synonyms = ("var_swap",)
    terms = Record(
        "VarianceSwapTerms",
        **dict.fromkeys(("strike", "cap", "returns", "past_squares", "last_close"), F64),
        observations=I32,
        dates=SLICE,
    )
    columns, tag_columns = ("strike", "observations", "past_observations"), ("past_vol", "cap")
    methods = ("analytic", "pde", "mc")
    values_default = True
    tuning = Tuning(path_dependent=True, free_between_dates=True, greeks_by_bumps=True)

    def read(self, rows: Rows, today: Today) -> Contract:
        dates, past_dates = read_observations(rows, today.years)
        rows.reject(dates.continuous, "observations", "give the count of returns to come, or dates")
        stated, past = (
            rows.given("past_observations"),
            rows.whole_number("past_observations", 0, 10**6, 0),
        )
        rows.reject(rows.given("past_vol") & ~stated, "past_observations", "past_vol needs it")
        past_vol = np.nan_to_num(rows.number("past_vol", VOLATILITY, needed=past > 0))

        # Of listed dates that have passed, the first is the opening close.
        closes = closes_on(rows, today, past_dates.keep(past_dates.each(~stated)))
        follows = np.diff(closes.owners, prepend=-1) == 0
        moves = np.log(closes.values / np.roll(closes.values, 1)) * follows
        last_close, seasoned = np.array(today.spot), closes.counts > 0
        last_close[seasoned] = closes.values[
            (starts_of(closes.counts) + closes.counts - 1)[seasoned]
        ]
        returns = past + closes.total(follows) + dates.count
        rows.reject(returns == 0, "observations", "they make no return")
        terms = {
            "strike": rows.number("strike", replace(VOLATILITY, open_below=True)),
            "cap": rows.number("cap", _CAP, 0),
            "returns": np.maximum(1.0, returns),
            "past_squares": past * past_vol**2 / 252 + closes.total(moves**2),
            "last_close": last_close,
        }
        return Contract(terms, dates)

    def cash_flows(self, trades: Trades, period: Period) -> CashFlows:
        terms, closes = trades.terms, period.before_expiry(trades, period.settles(trades))
        opens = np.diff(closes.owners, prepend=-1) > 0
        before = np.where(opens, closes.each(terms["last_close"]), np.roll(closes.values, 1))
        squares = terms["past_squares"] + closes.total(np.log(closes.values / before) ** 2)
        last = np.array(terms["last_close"])
        last[closes.owners] = closes.values
        return period.settlement(trades.with_terms(past_squares=squares, last_close=last))

    def obstacles(self, trades: Trades, method: str) -> Obstacles:
        if method == "mc":
            return []
        market, dates = trades.underliers, trades.observations
        found: Obstacles = [
            (trades.terms["cap"] > 0, "cannot value a cap"),
            (market.has_dividends, "cannot take cash dividends, whose drops are realised"),
        ]
        if method == "pde":
            sparse = dates.count < _FEWEST_A_YEAR_TO_REPLICATE * market.years
            found.append((sparse, "replicates only daily observations"))
            found.append((not trades.model.reads_vol, f"cannot replicate under {trades.model.key}"))
        return found

    def error_scale(self, trades: Trades, prices: Array) -> Array:
        return np.asarray(np.maximum(100, np.abs(prices)))
