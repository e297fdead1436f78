"""The flat Black-Scholes volatility at which a trade is worth its `market_price`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from riskengine.columns import Array, repeated
from riskengine.market.underliers import Slices
from riskengine.models import BLACK_SCHOLES
from riskengine.pricers import PRICERS, prices_of
from riskengine.pricers.choice import AUTO, choose_methods
from riskengine.pricers.engine import Engine
from riskengine.pricers.montecarlo import first_paths
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

SEARCHES = 10  # valuations, roughly
_LADDER = np.array([1e-6, 0.02, 0.08, 0.15, 0.25, 0.4, 0.65, 1.0, 1.8, 3.0, 5.0])


def implied_groups(trades: Trades, numerics: Numerics) -> Iterator[tuple[Trades, Array]]:
    """The trades that have a market price, under Black-Scholes, with their places."""
    places = np.flatnonzero(~np.isnan(trades.positions.market_price))
    if PRICERS[trades.method].piecewise_linear or not len(places):
        return
    quoted = trades.take(places).with_market(
        smiles=Slices.empty(len(places)), skewed=repeated(False, len(places))
    )
    quoted = quoted.with_choices(paths=first_paths(numerics))
    if trades.model.lognormal:
        yield quoted, places
        return
    for group in choose_methods(replace(quoted, model=BLACK_SCHOLES), AUTO, numerics)[0]:
        yield group, places[np.isin(quoted.positions.row, group.positions.row)]


def _solve(engine: Engine, trades: Trades) -> Array:
    """Walks a ladder of vols outwards from the trade's own, so that where a barrier or a
    convertible has several answers it finds a near one; then closes in on the root."""
    from scipy.optimize.elementwise import find_root

    def gap(vols: Array, rows: Array) -> Array:
        tried = trades.take(rows.astype(int)).with_market(vol=vols, typical_vol=vols)
        gaps = prices_of(engine, Request(tried))[:, 0] - tried.positions.market_price
        return np.where(np.abs(gaps) < 1e-13 * tried.positions.market_price, 0, gaps)

    size = len(trades)
    own = np.nan_to_num(trades.underliers.typical_vol, nan=0.3)
    start = np.abs(_LADDER - own[:, None]).argmin(axis=1)
    at_start = gap(_LADDER[start], np.arange(size))
    implied = np.where(at_start == 0, _LADDER[start], np.nan)
    lower_rung = np.full(size, -1)
    for direction in (np.where(at_start > 0, -1, 1), np.where(at_start > 0, 1, -1)):
        rung, previous = start.copy(), at_start.copy()
        while True:
            rung += direction
            unsolved = np.isnan(implied) & (lower_rung < 0)
            if not len(rows := np.flatnonzero(unsolved & (rung >= 0) & (rung < len(_LADDER)))):
                break
            gaps = gap(_LADDER[rung[rows]], rows)
            implied[rows[gaps == 0]] = _LADDER[rung[rows[gaps == 0]]]
            crossed = rows[gaps * previous[rows] < 0]
            lower_rung[crossed] = np.minimum(rung, rung - direction)[crossed]
            previous[rows] = gaps
    if len(rows := np.flatnonzero(lower_rung >= 0)):
        bracket = _LADDER[lower_rung[rows]], _LADDER[lower_rung[rows] + 1]
        tolerances = {"xatol": PRICERS[trades.method].vol_tolerance, "xrtol": 0}
        roots = find_root(gap, bracket, args=(rows.astype(float),), tolerances=tolerances)
        implied[rows] = np.where(roots.success, roots.x, np.nan)
    # A price of zero is met by every volatility small enough, and so implies none.
    return np.where(trades.positions.market_price > 0, implied, np.nan)


def implied_vols(engine: Engine, trades: Trades) -> Array:
    """NaN where there is no market price, or no volatility up to 500% gives it."""
    implied = np.full(len(trades), np.nan)
    for group, places in implied_groups(trades, engine.numerics):
        implied[places] = _solve(engine, group)
    return implied
