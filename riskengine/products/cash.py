"""Money. Its quantity is the amount, and its only risk is its currency's."""

from riskengine.backends.records import Record
from riskengine.inputs.rows import Rows
from riskengine.products.base import Contract, Product, Today


class Cash(Product):
    name, kernel = "cash", "Cash"
    terms = Record("CashTerms")
    columns = ()
    methods = ()
    values_default = True
    needs = frozenset()
    has_expiry = False

    def read(self, rows: Rows, today: Today) -> Contract:
        return Contract({})
