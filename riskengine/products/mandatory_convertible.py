"""Bonds that must convert at maturity."""

import numpy as np

from riskengine.backends.records import F64, Record
from riskengine.columns import Array, Columns
from riskengine.inputs.rows import POSITIVE, PROBABILITY, Rows
from riskengine.products import bond
from riskengine.products.base import Contract, Today, Tuning
from riskengine.products.trades import Trades


class MandatoryConvertible(bond.Bond):
    key, kernel, model_name = "mandatory_convertible", "MandatoryConvertible", "mandatory"
    terms = Record(
        "MandatoryConvertibleTerms", mandatory_price=F64, dividend_cap=F64, **bond.BOND_FIELDS
    )
    methods = ("analytic", "pde")
    values_default = True
    tuning = Tuning(accuracy=bond.ACCURACY, free_between_dates=True)
    outputs = (bond.straight_bond(kernel),)

    def read(self, rows: Rows, today: Today) -> Contract:
        """It has two strikes, and so names none. It repays nothing, and ranks with the shares."""
        terms = self.read_bond(rows, today.years) | {
            "mandatory_price": rows.number("mandatory_price", POSITIVE),
            "dividend_cap": bond.read_dividend_cap(rows),
            "redemption": np.zeros(len(rows)),
            "recovery": rows.number("recovery", PROBABILITY, 0),
        }
        crossed = terms["mandatory_price"] > terms["conversion_price"]
        rows.reject(crossed, "mandatory_price", "it must not be above conversion_price")
        return Contract(terms, without_yield=terms["dividend_cap"] == 0)

    def parity(self, trades: Trades) -> Array:
        spot, terms = trades.underliers.spot, trades.terms
        price = np.clip(spot, terms["mandatory_price"], terms["conversion_price"])
        return np.asarray(100 * spot / price)

    def yields(self, trades: Trades, price: Array) -> Columns:
        return {}

    def gain_by_converting(self, trades: Trades) -> Array:
        """It has no choice, and keeps the coupon."""
        return np.zeros(len(trades))
