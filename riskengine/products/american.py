"""Calls and puts that may be exercised at any time."""

from riskengine.backends.records import F64, Record
from riskengine.inputs.rows import Rows
from riskengine.products.base import Contract, Product, Today, Tuning
from riskengine.products.terms import (
    FUTURE_COLUMNS,
    OPTION_COLUMNS,
    option_contract,
    read_option,
    with_future,
)


class American(Product):
    name, kernel = "american", "American"
    terms = Record("AmericanTerms", sign=F64, strike=F64)
    columns = OPTION_COLUMNS
    tag_columns = FUTURE_COLUMNS
    on_the_smile = False
    methods = ("collocation", "pde", "lattice")
    values_default = True
    tuning = Tuning(ends_early=True)

    def read(self, rows: Rows, today: Today) -> Contract:
        return with_future(option_contract(read_option(rows)), rows, today)
