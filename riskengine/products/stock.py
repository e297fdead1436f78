"""Shares."""

from riskengine.backends.records import Record
from riskengine.inputs.rows import Rows
from riskengine.market.factors import Kind
from riskengine.products.base import Contract, Product, Today
from riskengine.products.cash_flows import read_own_dividends


class Stock(Product):
    name, kernel = "stock", "Stock"
    synonyms = ("equity", "share", "shares")
    terms = Record("StockTerms")
    columns = ()
    methods = ()
    values_default = True
    needs = frozenset({Kind.SPOT})
    has_expiry = False
    receives_dividends = True

    def read(self, rows: Rows, today: Today) -> Contract:
        return Contract(read_own_dividends(rows))
