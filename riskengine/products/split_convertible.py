"""Convertibles under the Tsiveriotis-Fernandes model."""

import numpy as np

from riskengine.backends.records import Record
from riskengine.columns import Array, Columns, joined
from riskengine.inputs.rows import Rows
from riskengine.market.records import SLICE
from riskengine.products import bond
from riskengine.products.base import Contract, Outputs, Today, Tuning
from riskengine.products.term_sheet import PERIOD_COLUMNS, read_exercise_days
from riskengine.products.trades import Trades


class SplitConvertible(bond.Bond):
    key, kernel = "split_convertible", "SplitConvertible"
    terms = Record("SplitConvertibleTerms", **bond.BOND_FIELDS, calls=SLICE, puts=SLICE)
    columns = (*bond.BOND_COLUMNS, *bond.SPLIT_COLUMNS)
    methods = ("pde",)
    tuning = Tuning(accuracy=bond.ACCURACY, rough_on_grids=True)
    outputs = (
        bond.straight_bond(kernel),
        Outputs(bond.CHANCES[:2], "SplitConvertibleChances", with_greeks=True),
    )

    def claims(self, rows: Rows) -> Array:
        return ~bond.is_clause_model(rows)

    def read(self, rows: Rows, today: Today) -> Contract:
        columns = self.read_bond(rows, today.years, bond.CLAUSE_COLUMNS)
        for name, periods in zip(bond.SPLIT_COLUMNS, PERIOD_COLUMNS, strict=True):
            listed = joined([rows.schedule(name), read_exercise_days(rows, periods, today.years)])
            columns[name] = dated = bond.still_to_come(rows, name, listed, today.years)
            rows.reject(dated.any(dated.values == 0), name, "its prices must be above 0")
            rows.reject(dated.any(dated.repeats()), name, "a date is listed twice")
        return Contract(columns, smile_strike=columns["conversion_price"])

    def derive(self, trades: Trades, figures: Columns) -> Columns:
        never = {"reset_probability": np.zeros(len(trades))}  # the model has no resets
        return super().derive(trades, figures) | (never if "call_probability" in figures else {})

    def event_counts(self, trades: Trades) -> Array:
        return np.asarray(trades.terms["coupons"].counts + trades.terms["calls"].counts)
