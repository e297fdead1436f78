"""The P&L that one run's book would have made by the next, had nobody traded."""

import numpy as np
import pandas as pd

from riskengine.analyses.compare import compared
from riskengine.analyses.effects import Revaluation
from riskengine.analyses.interval import Interval
from riskengine.analyses.pairs import Held, Piece
from riskengine.columns import DAYS_PER_YEAR, Array, groups_of
from riskengine.market.ageing import ex_dividend
from riskengine.market.curves import Curve
from riskengine.market.factors import Kind
from riskengine.market.records import SHOCK
from riskengine.market.snapshot import MarketSnapshot, Underlying
from riskengine.market.underliers import Underliers
from riskengine.pricers import prices_of
from riskengine.pricers.request import Request

_MOVES = ("spot", "vol", "rate", "carry", "spread")


def _quotes(
    market: MarketSnapshot, name: str, currency: str, strikes: Array, years: Array
) -> Array:
    """By trade and each of `_MOVES`, with NaN for what the market lacks."""
    entry, years = market.underlyings.get(name, Underlying()), np.maximum(years, 1 / DAYS_PER_YEAR)

    def zero_rates(curve: Curve | None) -> Array:
        return np.asarray(curve.integral(years) / years) if curve else np.nan * years

    vols = entry.surface.read(strikes, years)[0] if entry.surface else np.nan * years
    curves = market.curve_for(currency), market.carry(entry, currency), entry.credit
    return np.column_stack([np.full(len(years), entry.spot), vols, *map(zero_rates, curves)])


def _shocks(
    market: Underliers, stocks: Array, currencies: Array, spots: Array, interval: Interval
) -> Array:
    """Each quote moves as the one at the trade's strike and expiry did. `spots` are for the
    stocks that the two markets do not both quote."""
    shocks = np.zeros(len(market), SHOCK.dtype)
    strikes = np.where(market.smile_strike > 0, market.smile_strike, market.spot)
    names, codes = np.unique(currencies, return_inverse=True)
    for _, rows in groups_of(stocks.astype(np.int64) * len(names) + codes):
        owner = interval.names[stocks[rows[0]]], currencies[rows[0]], strikes[rows]
        before = _quotes(interval.before, *owner, market.years[rows])
        after = _quotes(interval.after, *owner, market.years[rows] - interval.years)
        moved = market.spot[rows] * after[:, 0] / before[:, 0]
        shocks["spot"][rows] = np.where(np.isnan(moved), spots[rows], moved)
        for name, move in zip(_MOVES[1:], np.nan_to_num(after - before).T[1:], strict=True):
            shocks[name][rows] = move
    shocks["spot"] = shocks["spot"] / market.spot - 1
    shocks["elapsed"] = interval.years
    return shocks


def _carried_over(revaluation: Revaluation, old: Held) -> Array:
    """Of trades that the second run does not value. NaN where it has no spot for them."""
    interval, trades, held = revaluation.interval, old.trades, old.trades.positions
    currencies, spots = interval.currencies(trades), trades.spots
    if Kind.SPOT in trades.product.needs:
        spots = interval.last_spots(old)
    each = zip(trades.markets, trades.stocks.T, spots.T, strict=True)
    shocks = np.stack([_shocks(m, stocks, currencies, own, interval) for m, stocks, own in each])
    known = ~np.isnan(shocks["spot"]).any(axis=0)
    moved = trades.with_each_market(lambda market: ex_dividend(market, interval.years))
    moved = moved.with_spots(trades.spots * (1 + np.nan_to_num(shocks["spot"].T)))
    shocks["spot"] = 0
    shocks["carry"] *= not trades.product.receives_dividends
    rows = np.arange(shocks.size).reshape(shocks.shape).T
    legs = rows if trades.legs else None
    request = Request(moved, shocks.reshape(-1, 1), rows[:, 0], leg_rows=legs)
    worth = prices_of(revaluation.then, request)[:, 0]
    if trades.product.receives_dividends:
        paid = interval.dividends(trades)
        worth += paid.total(paid.values)
    change = worth * interval.last_fx(trades) / held.fx - old.column("price")
    return np.where(known, change * held.size, np.nan)


def held_pnl(piece: Piece, revaluation: Revaluation) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of `compare`, and this P&L for the first run's books, with the count of trades that
    are `left_out` of it."""
    table, replaced = compared(piece, revaluation, by_greeks=False)
    both, pnl = piece.both, table["pnl"].to_numpy(copy=True)
    for old in piece.held(0, replaced):
        pnl[old.places] = _carried_over(revaluation, old)
    pnl[both["status_a"] == "expired"] = 0
    held = pd.DataFrame({"book": both["book_a"], "pnl": pnl, "left_out": np.isnan(pnl)})
    return table, held[both["status_a"].notna()].groupby("book").sum()
