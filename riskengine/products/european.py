"""Calls and puts exercised at expiry."""

from riskengine.backends.records import F64, Record
from riskengine.columns import Columns
from riskengine.inputs.rows import Rows
from riskengine.products.base import Known, Product
from riskengine.products.terms import OPTION_COLUMNS, read_garch_steps, read_option


class European(Product):
    name, kernel = "european", "European"
    terms = Record("EuropeanTerms", sign=F64, strike=F64)
    columns = (*OPTION_COLUMNS, "observations")
    methods = ("analytic", "pde", "lattice", "mc")
    has_fourier_formula = True

    def read(self, rows: Rows, known: Known) -> Columns:
        return read_option(rows) | read_garch_steps(rows, known)
