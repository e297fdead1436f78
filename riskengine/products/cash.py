"""Money. Its quantity is the amount, which is paid now or at an expiry."""

from riskengine.backends.records import Record
from riskengine.columns import Array
from riskengine.inputs.rows import Rows
from riskengine.market.factors import Kind
from riskengine.products.base import Contract, Product, Today, Tuning


def _is_dated(rows: Rows) -> Array:
    return rows.given("expiry") | rows.given("years")


class Cash(Product):
    name, kernel = "cash", "Cash"
    terms = Record("CashTerms")
    columns = ()
    methods = ()
    values_default = True
    needs = frozenset()
    has_expiry = False

    def claims(self, rows: Rows) -> Array:
        return ~_is_dated(rows)

    def read(self, rows: Rows, today: Today) -> Contract:
        return Contract({})


class DatedCash(Product):
    name, key, kernel = "cash", "dated_cash", "DatedCash"
    terms = Record("DatedCashTerms")
    columns = ()
    methods = ("analytic",)
    values_default = True
    needs = frozenset({Kind.RATE})
    tuning = Tuning(linear=True)

    def claims(self, rows: Rows) -> Array:
        return _is_dated(rows)

    def read(self, rows: Rows, today: Today) -> Contract:
        return Contract({}, without_yield=True)
