"""Convertibles under the Tsiveriotis-Fernandes model."""

from riskengine.backends.records import Record
from riskengine.columns import Array, Columns, joined
from riskengine.inputs.rows import Rows
from riskengine.market.records import SLICE
from riskengine.products import bond
from riskengine.products.base import Known
from riskengine.products.term_sheet import PERIOD_COLUMNS, read_exercise_days


class SplitConvertible(bond.Bond):
    key, kernel = "split_convertible", "SplitConvertible"
    terms = Record("SplitConvertibleTerms", **bond.BOND_FIELDS, calls=SLICE, puts=SLICE)
    columns = (*bond.BOND_COLUMNS, *bond.SPLIT_COLUMNS)
    methods = ("pde",)

    def claims(self, rows: Rows) -> Array:
        return ~bond.is_clause_model(rows)

    def read(self, rows: Rows, known: Known) -> Columns:
        columns = self.read_bond(rows, known.years, bond.CLAUSE_COLUMNS)
        for name, periods in zip(bond.SPLIT_COLUMNS, PERIOD_COLUMNS, strict=True):
            listed = joined([rows.schedule(name), read_exercise_days(rows, periods, known.years)])
            columns[name] = dated = bond.still_to_come(rows, name, listed, known.years)
            rows.reject(dated.any(dated.values == 0), name, "its prices must be above 0")
            rows.reject(dated.any(dated.repeats()), name, "a date is listed twice")
        return columns
