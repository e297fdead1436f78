"""What the two convertible models share. Amounts are per 100 of face."""

import numpy as np

from riskengine.backends.records import F64, FieldType
from riskengine.columns import SAME_DATE, Array, Columns, Ragged, joined
from riskengine.inputs.rows import NOT_NEGATIVE, POSITIVE, PROBABILITY, Range, Rows
from riskengine.market.factors import Kind
from riskengine.market.records import SLICE
from riskengine.products.base import Column, Outputs, Product
from riskengine.products.term_sheet import COUPON_COLUMNS, PERIOD_COLUMNS, read_coupons
from riskengine.products.trades import Trades

TRIGGER = Range(
    0, 20, "it must be a multiple of the conversion price, such as 1.3", open_below=True
)
BOND_FIELDS: dict[str, FieldType] = {
    **dict.fromkeys(
        ("conversion_price", "conversion_start", "accrual_start", "redemption", "call_trigger"), F64
    ),
    "coupons": SLICE,
}
BOND_COLUMNS = (
    *("conversion_price", "conversion_start", "coupons", "accrual_start", "redemption"),
    *("call_trigger", "recovery", *COUPON_COLUMNS, *PERIOD_COLUMNS),
)
SPLIT_COLUMNS = ("calls", "puts")
CLAUSE_COLUMNS = (
    *("call_days", "call_window", "call_price", "put_trigger", "put_start", "put_days"),
    *("put_price", "put_rule", "put_reset_probability", "reset_trigger", "reset_days"),
    *("reset_window", "reset_probability", "reset_markup", "reset_floor", "history"),
)
CHANCES = ("call_probability", "put_probability", "reset_probability")
# An error of 0.1 per 100 face at the default target of 5e-4.
_ERROR_SCALE = 200.0
ACCURACY = 0.05 / _ERROR_SCALE


def straight_bond(kernel: str) -> Outputs:
    return Outputs(("bond_floor", "accrued"), f"StraightBond<{kernel}>", by_formula=True)


def any_given(rows: Rows, names: tuple[str, ...]) -> Array:
    return np.asarray(np.logical_or.reduce([rows.given(name) for name in names]))


def is_clause_model(rows: Rows) -> Array:
    stated = rows.given("model")
    clause = any_given(rows, CLAUSE_COLUMNS)
    synonyms = {"tsiveriotis_fernandes": "tf"}
    clause[stated] = rows.subset(stated).choice("model", ("tf", "clause"), synonyms=synonyms) == 1
    return clause


def still_to_come(rows: Rows, name: str, schedule: Ragged, years: Array) -> Ragged:
    """Keeps what falls after today. Times written to a few decimals may overshoot maturity."""
    maturity = schedule.each(years)
    rows.reject(schedule.any(schedule.times > maturity + 1e-5), name, "one is after maturity")
    times = np.where(schedule.times > maturity - 1e-5, maturity, schedule.times)
    return Ragged(schedule.counts, times, schedule.values).keep(times > SAME_DATE)


class Bond(Product):
    name, synonyms = "convertible", ("convertible_bond", "cb")
    needs = Product.needs | {Kind.CREDIT}
    on_the_smile = False
    results = (
        *map(Column, ("dirty_price", "clean_price", "accrued", "bond_floor", "parity", "premium")),
        Column("jump_to_default", additive=True),
        *map(Column, CHANCES),
    )

    def read_models(self, rows: Rows, default: str) -> Array:
        """Its `model` column tells the two products apart, and the stock is lognormal in both."""
        return np.zeros(len(rows), int)

    def derive(self, trades: Trades, figures: Columns) -> Columns:
        price, terms = figures["price"], trades.terms
        clean, parity = (
            price - figures["accrued"],
            100 * trades.underliers.spot / terms["conversion_price"],
        )
        return {
            "dirty_price": price,
            "clean_price": clean,
            "parity": parity,
            "premium": clean / parity - 1,
            "jump_to_default": (100 * terms["recovery"] - price) * trades.positions.size,
        }

    def error_scale(self, trades: Trades, prices: Array) -> Array:
        return np.full(len(trades), _ERROR_SCALE)

    def read_bond(self, rows: Rows, years: Array, foreign_columns: tuple[str, ...]) -> Columns:
        for name in foreign_columns:
            rows.reject(rows.given(name), name, "it belongs to the other convertible model")
        conversion_price = rows.number("conversion_price", POSITIVE)
        # A schedule that lists coupons already paid shows when the current period began.
        listed = joined([rows.schedule("coupons"), read_coupons(rows, years)])
        paid = listed.keep(listed.times <= SAME_DATE)
        last_paid = np.zeros(len(rows))
        last_paid[paid.owners] = paid.times
        accrual_start = rows.time("accrual_start", last_paid)
        rows.reject(accrual_start > SAME_DATE, "accrual_start", "it must not be after today")
        return {
            "conversion_price": conversion_price,
            "conversion_start": rows.time("conversion_start", 0),
            "coupons": still_to_come(rows, "coupons", listed, years),
            "accrual_start": accrual_start,
            "redemption": rows.number("redemption", NOT_NEGATIVE, 100),
            "call_trigger": rows.number("call_trigger", TRIGGER, 0),
            "recovery": rows.number("recovery", PROBABILITY, 0.4),
        }
