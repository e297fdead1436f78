"""Calls and puts that may be exercised on given dates, and at expiry."""

from riskengine.backends.records import F64, I32, Record
from riskengine.inputs.rows import Rows
from riskengine.market.records import SLICE
from riskengine.products.base import Contract, Product, Today, Tuning
from riskengine.products.terms import (
    OPTION_COLUMNS,
    option_contract,
    read_observations,
    read_option,
)


class Bermudan(Product):
    name, kernel = "bermudan", "Bermudan"
    terms = Record("BermudanTerms", sign=F64, strike=F64, observations=I32, dates=SLICE)
    columns = (*OPTION_COLUMNS, "observations")
    on_the_smile = False
    methods = ("pde",)
    values_default = True
    tuning = Tuning(free_between_dates=True)

    def read(self, rows: Rows, today: Today) -> Contract:
        option = read_option(rows)
        dates, _ = read_observations(rows, today.years)
        remedy = "give the number of exercise dates, or list them; or make it an american"
        rows.reject(dates.continuous, "observations", remedy)
        return option_contract(option, dates)
