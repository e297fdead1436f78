"""Calls and puts that may be exercised at any time."""

from riskengine.backends.records import F64, Record
from riskengine.columns import Columns
from riskengine.inputs.rows import Rows
from riskengine.products.base import Known, Product
from riskengine.products.terms import OPTION_COLUMNS, read_option


class American(Product):
    name, kernel = "american", "American"
    terms = Record("AmericanTerms", sign=F64, strike=F64)
    columns = OPTION_COLUMNS
    methods = ("collocation", "pde", "lattice")

    def read(self, rows: Rows, known: Known) -> Columns:
        return read_option(rows)
