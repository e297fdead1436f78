"""Convertibles with calls and puts on dates, and US terms, whichever model has their credit."""

import numpy as np

from riskengine.backends.records import F64, I32, FieldType
from riskengine.columns import DAYS_PER_YEAR, Array, Columns, Ragged
from riskengine.errors import suggestion
from riskengine.inputs.cells import distinct
from riskengine.inputs.names import matched
from riskengine.inputs.rows import Rows
from riskengine.market.records import SLICE
from riskengine.products import bond
from riskengine.products.base import Contract, Today, Tuning
from riskengine.products.bond_models import any_given
from riskengine.products.calendars import read_calendars
from riskengine.products.soft_call import SHIFTS, read_soft_call
from riskengine.products.term_sheet import PERIOD_COLUMNS, exercise_days, read_periods
from riskengine.products.trades import Trades

DATED_FIELDS: dict[str, FieldType] = {
    **bond.BOND_FIELDS,
    **dict.fromkeys(("call_notice", "dividend_cap", "lone_day_shift", *SHIFTS), F64),
    **dict.fromkeys(("calls", "puts", "counted_days", "make_whole_dates", "make_whole"), SLICE),
    **dict.fromkeys(("call_days", "call_window", "today_counts_for"), I32),
}
_LONGEST_NOTICE = 366
_SLACK_YEARS = 7 / DAYS_PER_YEAR


def _read_make_whole(rows: Rows, today: Today, calls: Ragged) -> Columns:
    """Each row's table: its dates, and then for each of them the stock prices and shares."""
    names, codes = distinct(rows.column("make_whole"))
    dates, cells = [(np.empty(0), np.empty(0))] * (len(names) + 1), {}
    for code, name in enumerate(matched(names, today.make_whole)):
        if (table := today.make_whole.get(name)) is None:
            hint = suggestion(name, list(today.make_whole))
            rows.reject(codes == code, "make_whole", f"--market's make_whole table lacks it{hint}")
            continue
        dates[code] = table.times, 0 * table.times
        cells[code] = np.tile(table.prices, len(table.times)), table.shares.ravel() / 10
        early, late = table.times[0] - _SLACK_YEARS, table.times[-1] + _SLACK_YEARS
        outside = calls.any((calls.times < early) | (calls.times > late)) & (len(table.times) > 1)
        remark = "calls fall outside its table's dates, and take the nearest date's shares"
        rows.warn_of(outside & (codes == code), "make_whole", remark)

    def by_row(lists: list[tuple[Array, Array]]) -> Ragged:
        counts = np.array([len(times) for times, _ in lists], np.int32)
        return Ragged(counts, *map(np.concatenate, zip(*lists, strict=True)))[codes]

    tables = [cells.get(code, dates[-1]) for code in range(len(dates))]
    return {"make_whole_dates": by_row(dates), "make_whole": by_row(tables)}


class DatedConvertible(bond.Bond):
    methods = ("pde",)
    tuning = Tuning(accuracy=bond.ACCURACY, rough_on_grids=True)

    def read(self, rows: Rows, today: Today) -> Contract:
        terms = self.read_bond(rows, today.years)
        calendars = read_calendars(rows, any_given(rows, PERIOD_COLUMNS))
        for right in ("call", "put"):
            periods = read_periods(rows, f"{right}_periods", today.years)
            days = exercise_days(rows, periods, today.years, calendars)
            terms[f"{right}s"] = bond.read_dated_prices(rows, f"{right}s", days, today.years)
        callable = rows.given("calls") | rows.given("call_periods")
        for name in ("call_notice_days", "make_whole"):
            remedy = "it applies to calls, and the row has no calls or call_periods"
            rows.reject(rows.given(name) & ~callable, name, remedy)
        remark = "the row has no calls or call_periods, so the bond cannot be called"
        rows.warn_of(rows.given("call_trigger") & ~callable, "call_trigger", remark)
        notice = rows.whole_number("call_notice_days", 0, _LONGEST_NOTICE, 0)
        terms |= {
            "call_notice": notice / DAYS_PER_YEAR,
            "dividend_cap": bond.read_dividend_cap(rows),
        }
        terms |= _read_make_whole(rows, today, terms["calls"])
        terms |= read_soft_call(rows, today, terms, calendars)
        return Contract(terms, None, terms["conversion_price"], terms["dividend_cap"] == 0)

    def spot_jumps(self, trades: Trades) -> list[Array]:
        """Where today's close begins to count towards a soft call."""
        level = bond.trigger_level(trades.terms, "call")
        return [np.where(trades.terms["today_counts_for"] > 0, level, np.nan)]

    def event_counts(self, trades: Trades) -> Array:
        return np.asarray(sum(trades.terms[name].counts for name in ("coupons", "calls", "puts")))
