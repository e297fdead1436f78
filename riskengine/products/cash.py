"""Money. Its quantity is the amount, and its only risk is its currency's."""

from riskengine.backends.records import I32, Record
from riskengine.columns import Columns
from riskengine.inputs.rows import Rows
from riskengine.products.base import Known, Product


class Cash(Product):
    name, kernel = "cash", "Cash"
    terms = Record("CashTerms", unused=I32)  # C++ has no struct of size zero
    columns = ()
    methods = ()
    has_expiry = has_spot = False

    def read(self, rows: Rows, known: Known) -> Columns:
        return {}
