"""Shares."""

from riskengine.backends.records import I32, Record
from riskengine.columns import Columns
from riskengine.inputs.rows import Rows
from riskengine.products.base import Known, Product


class Stock(Product):
    name, kernel = "stock", "Stock"
    terms = Record("StockTerms", unused=I32)  # C++ has no struct of size zero
    columns = ()
    methods = ()
    has_expiry = False

    def read(self, rows: Rows, known: Known) -> Columns:
        return {}
