"""What the convertible models share. Amounts are per 100 of face."""

from typing import ClassVar

import numpy as np

from riskengine.backends.records import F64, I32, FieldType, enumeration
from riskengine.columns import SAME_DATE, Array, Columns, Ragged, joined
from riskengine.inputs.rows import NOT_NEGATIVE, POSITIVE, PROBABILITY, Range, Rows
from riskengine.market.factors import Kind
from riskengine.market.records import SLICE
from riskengine.products import bond_models
from riskengine.products.accrual import DayCount, read_day_count
from riskengine.products.base import Column, Outputs, Product
from riskengine.products.cash_flows import CashFlows, Period
from riskengine.products.term_sheet import read_coupons
from riskengine.products.trades import Trades
from riskengine.products.yields import first_put, yield_until

TRIGGER = Range(
    0, 20, "it must be a multiple of the conversion price, such as 1.3", open_below=True
)
BOND_FIELDS: dict[str, FieldType] = {
    **dict.fromkeys(("conversion_price", "conversion_start", "accrual_start", "redemption"), F64),
    **dict.fromkeys(("call_trigger", "recovery"), F64),
    **dict.fromkeys(("day_count", "valuation_day"), I32),
    "coupons": SLICE,
}
ENDINGS = ("call_probability", "put_probability", "expected_life", "reset_probability")
# An error of 0.1 per 100 face at the default target of 5e-4.
_ERROR_SCALE = 200.0
ACCURACY = 0.05 / _ERROR_SCALE
_TIE = 1e-9  # as in kernels/products/bond.hpp


def trigger_level(terms: Columns, clause: str) -> Array:
    """The lowest close that counts as at or above the clause's trigger; NaN if it has none."""
    trigger = terms[f"{clause}_trigger"]
    return np.where(trigger > 0, trigger * terms["conversion_price"] * (1 - _TIE), np.nan)


def straight_bond(kernel: str) -> Outputs:
    return Outputs(("bond_floor", "accrued"), f"StraightBond<{kernel}>", by_formula=True)


def still_to_come(rows: Rows, name: str, schedule: Ragged, years: Array) -> Ragged:
    """Keeps what falls after today. Times written to a few decimals may overshoot maturity."""
    maturity = schedule.each(years)
    rows.reject(schedule.any(schedule.times > maturity + 1e-5), name, "one is after maturity")
    times = np.where(schedule.times > maturity - 1e-5, maturity, schedule.times)
    return Ragged(schedule.counts, times, schedule.values).keep(times > SAME_DATE)


def read_dated_prices(rows: Rows, name: str, from_periods: Ragged, years: Array) -> Ragged:
    dated = still_to_come(rows, name, joined([rows.schedule(name), from_periods]), years)
    rows.reject(dated.any(dated.values == 0), name, "its prices must be above 0")
    rows.reject(dated.any(dated.repeats()), name, "a date is listed twice")
    return dated


def read_dividend_cap(rows: Rows) -> Array:
    return rows.number("dividend_protection", NOT_NEGATIVE, np.inf)


class Bond(Product):
    name, synonyms = "convertible", ("convertible_bond", "cb")
    model_name: ClassVar[str]
    columns, tag_columns = bond_models.COLUMNS, bond_models.TAG_COLUMNS
    definitions = (enumeration(DayCount),)
    needs = Product.needs | {Kind.CREDIT}
    on_the_smile = False
    fixed_terms = ("conversion_price", "redemption", "call_trigger")
    results = (
        *map(Column, ("dirty_price", "clean_price", "accrued", "bond_floor", "parity", "premium")),
        *map(Column, ("yield_to_maturity", "yield_to_put", "hedge_shares", "parity_delta")),
        *map(Column, ENDINGS),
    )

    def claims(self, rows: Rows) -> Array:
        return bond_models.has_model(rows, self.model_name)

    def read_models(self, rows: Rows, default: str) -> Array:
        """Its `model` column tells the products apart, and the stock diffuses alike in all."""
        return np.zeros(len(rows), int)

    def review(self, rows: Rows, trades: Trades) -> None:
        market, cap = trades.underliers, trades.terms.get("dividend_cap", 0)
        idle = (cap > 0) & np.isfinite(cap) & ~market.has_dividends & (market.carry.flat > 0)
        remark = "a threshold caps cash dividends, and its stock has only a yield, which stays"
        rows.warn_of(idle, "dividend_protection", remark)

    def parity(self, trades: Trades) -> Array:
        return np.asarray(100 * trades.underliers.spot / trades.terms["conversion_price"])

    def yields(self, trades: Trades, price: Array) -> Columns:
        terms, coupons = trades.terms, trades.terms["coupons"]
        put = first_put(terms["puts"], coupons, terms["accrual_start"])
        ends = {"maturity": (trades.underliers.years, terms["redemption"]), "put": put}
        return {f"yield_to_{end}": yield_until(price, coupons, *own) for end, own in ends.items()}

    def derive(self, trades: Trades, figures: Columns) -> Columns:
        price, parity, held = figures["price"], self.parity(trades), trades.positions
        clean = price - figures["accrued"]
        found = {"dirty_price": price, "clean_price": clean, "parity": parity}
        found["premium"] = clean / parity - 1
        found |= self.yields(
            trades, np.where(np.isnan(held.market_price), price, held.market_price)
        )
        if "delta" in figures:
            found["hedge_shares"] = 0 - figures["delta"] * held.size / held.fx
            found["parity_delta"] = figures["delta"] * trades.underliers.spot / parity
            # What the model has no figure for cannot happen in it.
            never = dict.fromkeys(ENDINGS, np.zeros(len(trades)))
            never["expected_life"] = trades.underliers.years
            found |= {name: own for name, own in never.items() if name not in figures}
        return found

    def cash_flows(self, trades: Trades, period: Period) -> CashFlows:
        coupons, years = trades.terms["coupons"], trades.underliers.years
        due, lost = period.due(coupons), np.zeros(len(trades))
        last = due.total(due.values * (due.times > due.each(years) - SAME_DATE))
        if (matured := last > 0).any():
            converted = self.gain_by_converting(period.at_expiry(trades.take(matured)))
            lost[matured] = np.clip(converted, 0, last[matured])
        return period.settlement(trades).plus(period.paid(coupons) - lost)

    def gain_by_converting(self, trades: Trades) -> Array:
        """At maturity, when it forfeits the last coupon."""
        return np.asarray(self.parity(trades) - trades.terms["redemption"])

    def error_scale(self, trades: Trades, prices: Array) -> Array:
        return np.full(len(trades), _ERROR_SCALE)

    def read_bond(self, rows: Rows, years: Array) -> Columns:
        bond_models.reject_other_terms(rows, self.model_name)
        conversion_price, accrual = rows.number("conversion_price", POSITIVE), read_day_count(rows)
        # A schedule that lists coupons already paid shows when the current period began.
        listed = joined([rows.schedule("coupons"), read_coupons(rows, years, accrual["day_count"])])
        paid = listed.keep(listed.times <= SAME_DATE)
        last_paid = np.zeros(len(rows))
        last_paid[paid.owners] = paid.times
        accrual_start = rows.time("accrual_start", last_paid)
        rows.reject(accrual_start > SAME_DATE, "accrual_start", "it must not be after today")
        return accrual | {
            "conversion_price": conversion_price,
            "conversion_start": rows.time("conversion_start", 0),
            "coupons": still_to_come(rows, "coupons", listed, years),
            "accrual_start": accrual_start,
            "redemption": rows.number("redemption", NOT_NEGATIVE, 100),
            "call_trigger": rows.number("call_trigger", TRIGGER, 0),
            "recovery": rows.number("recovery", PROBABILITY, 0.4),
        }
