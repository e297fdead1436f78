"""A market move as the first run's Greeks would have it."""

import numpy as np

from riskengine.analyses.interval import Interval
from riskengine.analyses.pairs import Held
from riskengine.columns import Array, Columns, groups_of
from riskengine.market.ageing import ex_dividend
from riskengine.market.underliers import Underliers
from riskengine.measures.legs import greeks_by_leg, has_several_legs
from riskengine.pricers.engine import Engine

GREEKS = (
    *("cash_delta", "cash_gamma", "vega_1pt", "cash_vanna"),
    *("rho_1bp", "dividend_rho_1bp", "dividend_1pct", "cs01"),
)
BY_GREEKS = (
    *("delta_pnl", "gamma_pnl", "vega_pnl", "vanna_pnl"),
    *("rho_pnl", "dividend_pnl", "credit_pnl", "unexplained"),
)


def _vol_moves(
    old: Underliers, new: Underliers, stocks: Array, interval: Interval, follows_spot: bool
) -> Array:
    """At each trade's strike and expiry, less what the move of the spot alone brings about."""
    moves = np.nan_to_num(new.typical_vol - old.typical_vol)
    struck = old.smile_strike > 0
    before = np.where(struck, old.smile_strike, old.spot)
    after = np.where(struck, old.smile_strike, new.spot)
    after = after * old.spot / new.spot if follows_spot else after
    sliding = np.flatnonzero(old.skewed & (after != before))
    for stock, places in groups_of(stocks[sliding]):
        rows, surface = sliding[places], interval.before.underlyings[interval.names[stock]].surface
        assert surface is not None
        at_first, at_last = (surface.read(own[rows], old.years[rows])[0] for own in (before, after))
        moves[rows] -= at_last - at_first
    return np.asarray(moves)


def split_by_greeks(
    engine: Engine, old: Held, spots: Array, new: Held | None, interval: Interval
) -> Columns:
    """`spots` are the later ones, by trade and stock. Without `new`, nothing else moves."""
    trades, greeks = old.trades, {name: np.nan_to_num(old.column(name)) for name in GREEKS}
    delta, gamma, vega = (greeks[name][:, None] for name in GREEKS[:3])
    if has_several_legs(trades):  # the results have only their sums
        own, size = greeks_by_leg(engine, trades)[0], trades.positions.size[:, None]
        delta, gamma, vega = (
            own["delta"] * size,
            own["gamma"] * size / 100,
            own["vega"] * size / 100,
        )
    starts = [ex_dividend(market, interval.years) for market in trades.markets]
    moves = (spots - np.column_stack([market.spot for market in starts])) / trades.spots
    found = {
        "delta_pnl": (delta * moves).sum(axis=1),
        "gamma_pnl": (50 * gamma * moves**2).sum(axis=1),
    }
    if new is None:
        return found
    was, now = trades.underliers, new.trades.underliers
    live = now.years > 0  # a trade at its expiry reads no curve and no surface
    follows = engine.numerics.smile == "sticky_moneyness"
    markets = zip(trades.markets, new.trades.markets, trades.stocks.T, strict=True)
    vols = (
        100 * live[:, None] * np.column_stack([_vol_moves(*m, interval, follows) for m in markets])
    )
    carry = np.mean(
        [b.carry.flat - a.carry.flat for a, b in zip(starts, new.trades.markets, strict=True)], 0
    )
    expected, forecast = (
        sum(m.dividends.total(m.dividends.values) for m in own)
        for own in (starts, new.trades.markets)
    )
    all_cash = sum(m.dividends.total(m.dividends.values) for m in trades.markets)
    cash = (forecast - expected) / np.where(all_cash > 0, all_cash, np.inf)
    spread = now.spread.flat + now.spread_shift - was.spread.flat - was.spread_shift
    return found | {
        "vega_pnl": (vega * vols).sum(axis=1),
        "vanna_pnl": greeks["cash_vanna"] * moves.mean(axis=1) * vols.mean(axis=1),
        "rho_pnl": greeks["rho_1bp"] * 1e4 * (now.rate.flat - was.rate.flat) * live,
        "dividend_pnl": (greeks["dividend_rho_1bp"] * 1e4 * carry * live)
        + greeks["dividend_1pct"] * 100 * cash,
        "credit_pnl": greeks["cs01"] * 1e4 * spread * live,
    }
