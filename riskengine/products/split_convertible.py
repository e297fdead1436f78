"""Convertibles under the Tsiveriotis-Fernandes model."""

from riskengine.backends.records import Record
from riskengine.columns import Array, Columns
from riskengine.inputs.rows import Rows
from riskengine.market.records import SLICE
from riskengine.products import bond
from riskengine.products.base import Known


class SplitConvertible(bond.Bond):
    key, kernel = "split_convertible", "SplitConvertible"
    terms = Record("SplitConvertibleTerms", **bond.BOND_FIELDS, calls=SLICE, puts=SLICE)
    columns = (*bond.BOND_COLUMNS, *bond.SPLIT_COLUMNS)
    methods = ("pde",)

    def claims(self, rows: Rows) -> Array:
        return ~bond.is_clause_model(rows)

    def read(self, rows: Rows, known: Known) -> Columns:
        columns = self.read_bond(rows, known.years, bond.CLAUSE_COLUMNS)
        for name in bond.SPLIT_COLUMNS:
            columns[name] = dated = bond.read_dated_amounts(rows, name, known.years)
            rows.reject(dated.any(dated.values == 0), name, "its prices must be above 0")
            rows.reject(dated.any(dated.repeats()), name, "a date is listed twice")
        return columns
