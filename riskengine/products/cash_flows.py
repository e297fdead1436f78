"""What trades pay between two valuation dates.

A price leaves out the coupons and dividends of its own day, but includes what the trade settles
for if that day is its expiry. So a settlement is paid once the trade is no longer valued.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from riskengine.columns import DAYS_PER_YEAR, SAME_DATE, Array, Columns, Ragged, joined
from riskengine.inputs.rows import Rows
from riskengine.products.trades import Trades

OWN_DIVIDENDS = "own_dividends"


@dataclass(frozen=True)
class CashFlows:
    amounts: Array  # for one unit, in the trade's currency
    ended: Array  # so the trade has nothing more to pay

    def plus(self, amounts: Array) -> "CashFlows":
        return replace(self, amounts=self.amounts + amounts)


@dataclass(frozen=True)
class Period:
    """Times are in years from its start, on which the trades were priced."""

    years: float
    later: Columns | None  # the trades' terms at its end, if they are still valued then
    # By date and stock. One that is not known is NaN, unless it is needed: then another stands in.
    closes: Callable[[Trades, Ragged, bool], Array]
    # The prices at these times, with whatever has fallen due by then.
    value: Callable[[Trades, Array], Array]

    def due(self, schedule: Ragged) -> Ragged:
        return schedule.keep(schedule.times < self.years + SAME_DATE)

    def paid(self, schedule: Ragged) -> Array:
        due = self.due(schedule)
        return due.total(due.values)

    def settles(self, trades: Trades) -> Array:
        may = trades.product.has_expiry and self.later is None and self.years > 0
        return np.asarray((trades.underliers.years < self.years + SAME_DATE) & may)

    def at_expiry(self, trades: Trades) -> Trades:
        """With the spots of their expiry."""
        ends = _one_each(trades.underliers.years)
        return trades.with_spots(self.closes(trades, ends, True))

    def settlement(self, trades: Trades) -> CashFlows:
        """Of trades whose terms hold all that they observed before their expiry."""
        ended, amounts = self.settles(trades), np.zeros(len(trades))
        if ended.any():
            last = self.at_expiry(trades.take(ended)).priced_by("intrinsic")
            amounts[ended] = self.value(last, last.underliers.years)
        return CashFlows(amounts, ended)

    def before_expiry(self, trades: Trades, wanted: Array) -> Ragged:
        """The closes on these trades' observation dates so far, but for that of their expiry."""
        dates = self.due(trades.observation_dates(wanted))
        dates = dates.keep(dates.times < dates.each(trades.underliers.years) - SAME_DATE)
        return replace(dates, values=self.closes(trades, dates, True)[:, 0])

    def watched(self, trades: Trades) -> Ragged:
        """The closes that are known on the trades' observation dates, or on any day if they are
        watched continuously."""
        seen, days = trades.observations, round(self.years * DAYS_PER_YEAR)
        daily = Ragged.counted(days * seen.continuous, np.zeros(days * seen.continuous.sum()))
        daily = replace(daily, times=(1 + daily.times) / DAYS_PER_YEAR)
        dates = joined([self.due(trades.observation_dates()), daily])
        dates = dates.keep(dates.times < dates.each(trades.underliers.years) + SAME_DATE)
        closes = replace(dates, values=self.closes(trades, dates, False)[:, 0])
        return closes.keep(~np.isnan(closes.values))


def _one_each(times: Array) -> Ragged:
    return Ragged(np.ones(len(times), np.int32), np.asarray(times), np.zeros(len(times)))


def in_turn(dates: Ragged) -> list[tuple[Array, Array]]:
    """The trades that have a first date and those entries, then the same for a second, and on."""
    firsts = np.cumsum(dates.counts) - dates.counts
    having = (np.flatnonzero(dates.counts > n) for n in range(dates.counts.max(initial=0)))
    return [(owners, firsts[owners] + n) for n, owners in enumerate(having)]


def read_own_dividends(rows: Rows) -> Columns:
    """For a product that receives them. A row that lists none receives the market's."""
    return {OWN_DIVIDENDS: rows.schedule("dividends")}
