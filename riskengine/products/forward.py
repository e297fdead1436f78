"""Futures and forwards."""

from typing import ClassVar

import numpy as np

from riskengine.backends.records import F64, I32, Record
from riskengine.inputs.rows import NOT_NEGATIVE, Rows
from riskengine.market.factors import Kind
from riskengine.products.base import Contract, Outputs, Product, Today, Tuning
from riskengine.products.cash_flows import CashFlows, Period
from riskengine.products.terms import read_switch
from riskengine.products.trades import Trades


class Future(Product):
    name, kernel, header = "future", "Future", "products/forward.hpp"
    synonyms: ClassVar[tuple[str, ...]] = ("futures",)
    terms = Record("ForwardTerms", contract_price=F64, at_market=I32)
    columns, tag_columns = ("strike",), ("spot_is_future",)
    methods = ("analytic",)
    values_default = True
    needs = frozenset({Kind.SPOT, Kind.RATE})
    margined: ClassVar[bool] = True
    tuning = Tuning(linear=True)
    fitted = Outputs(("contract_price",), kernel, first=1)

    def read(self, rows: Rows, today: Today) -> Contract:
        strike = rows.number("strike", NOT_NEGATIVE, np.nan)
        terms = {"contract_price": np.nan_to_num(strike), "at_market": np.isnan(strike)}
        return Contract(terms, on_future=read_switch(rows, "spot_is_future"))

    def cash_flows(self, trades: Trades, period: Period) -> CashFlows:
        """One with no strike is struck again each day, and the difference is its margin."""
        flows, terms = period.settlement(trades), trades.terms
        if period.later is None or not self.margined:
            return flows
        margin = period.later["contract_price"] - terms["contract_price"]
        return flows.plus(margin * (terms["at_market"] & period.later["at_market"]))


class Forward(Future):
    name, kernel, header = "forward", "Forward", Future.header
    synonyms = ("equity_forward",)
    margined = False
    values_default = True
    fitted = Outputs(("contract_price",), kernel, first=1)
