"""Total return swaps on one share."""

import numpy as np

from riskengine.backends.records import F64, Record
from riskengine.inputs.rows import POSITIVE, RATE, Rows
from riskengine.market.factors import Kind
from riskengine.products.base import Contract, Product, Today, Tuning
from riskengine.products.cash_flows import read_own_dividends


class EquitySwap(Product):
    name, kernel = "equity_swap", "EquitySwap"
    synonyms = ("total_return_swap", "trs")
    terms = Record("EquitySwapTerms", strike=F64, funding_spread=F64, age=F64)
    columns, tag_columns = ("strike", "start_date"), ("funding_spread",)
    methods = ("analytic",)
    values_default = True
    needs = frozenset({Kind.SPOT, Kind.RATE})
    tuning = Tuning(linear=True)
    receives_dividends = True
    fixed_terms = ("strike", "funding_spread")

    def read(self, rows: Rows, today: Today) -> Contract:
        age = 0 - np.nan_to_num(rows.years_until("start_date", needed=False))
        rows.reject(age < 0, "start_date", "forward starts are not supported")
        terms = {
            "strike": rows.number("strike", POSITIVE),
            "funding_spread": rows.number("funding_spread", RATE, 0),
            "age": age,
        }
        return Contract(terms | read_own_dividends(rows), without_yield=True)
