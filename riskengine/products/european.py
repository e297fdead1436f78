"""Calls and puts exercised at expiry."""

from riskengine.backends.records import F64, Record
from riskengine.inputs.rows import Rows
from riskengine.products.base import Contract, Product, Today, Tuning
from riskengine.products.terms import (
    FUTURE_COLUMNS,
    OPTION_COLUMNS,
    option_contract,
    read_option,
    read_steps,
    with_future,
)


class European(Product):
    name, kernel = "european", "European"
    terms = Record("EuropeanTerms", sign=F64, strike=F64)
    columns = (*OPTION_COLUMNS, "observations")
    tag_columns = FUTURE_COLUMNS
    on_the_smile = False
    methods = ("analytic", "pde", "lattice", "mc")
    values_default = True
    tuning = Tuning(
        free_between_dates=True, affine_grids=1, has_fourier_formula=True, shares_samples=True
    )

    def read(self, rows: Rows, today: Today) -> Contract:
        return with_future(option_contract(read_option(rows), read_steps(rows, today)), rows, today)
