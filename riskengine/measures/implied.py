"""The flat Black-Scholes volatility at which a trade is worth its `market_price`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from riskengine.columns import Array
from riskengine.pricers import choose_methods, value_cells
from riskengine.pricers.engine import BASE, Engine
from riskengine.pricers.montecarlo import first_paths
from riskengine.products.base import Trades
from riskengine.settings import Numerics

_LADDER = np.array([1e-6, 0.02, 0.08, 0.15, 0.25, 0.4, 0.65, 1.0, 1.8, 3.0, 5.0])
_TOLERANCES = {"analytic": 1e-12, "mc": 2e-4, "shared_samples": 1e-7}


def implied_groups(trades: Trades, numerics: Numerics) -> Iterator[Trades]:
    """The trades that have a market price, under Black-Scholes, with their rows in `position`."""
    quoted = ~np.isnan(trades.get("market_price", np.nan))
    if trades.method == "intrinsic" or not quoted.any():
        return
    flattened = {
        "position": np.arange(len(trades)),
        "smiles.count": 0,
        "paths": first_paths(numerics),
    }
    trades = trades.with_columns(flattened).take(quoted)
    if trades.model == "black_scholes":
        yield trades
    else:
        lognormal = replace(trades, model="black_scholes")
        yield from choose_methods(lognormal, np.zeros(len(trades), int), numerics)[0]


def _solve(engine: Engine, trades: Trades) -> Array:
    """Walks a ladder of vols outwards from the trade's own, so that where a barrier or a
    convertible has several answers it finds a near one; then closes in on the root."""
    from scipy.optimize.elementwise import find_root

    def gap(vols: Array, rows: Array) -> Array:
        tried = trades.take(rows.astype(int)).with_columns({"vol": vols, "typical_vol": vols})
        valuation, download = value_cells(engine, tried, BASE), engine.backend.download
        gaps = download(valuation.price)[:, 0] - tried["market_price"]
        gaps[np.abs(gaps) < 1e-13 * tried["market_price"]] = 0
        return np.where(download(valuation.status)[:, 0] == 0, gaps, np.nan)

    size = len(trades)
    start = np.abs(_LADDER - np.nan_to_num(trades["typical_vol"], nan=0.3)[:, None]).argmin(axis=1)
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
        tolerances = {"xatol": _TOLERANCES.get(trades.method, 1e-7), "xrtol": 0}
        roots = find_root(gap, bracket, args=(rows.astype(float),), tolerances=tolerances)
        implied[rows] = np.where(roots.success, roots.x, np.nan)
    # A price of zero is met by every volatility small enough, and so implies none.
    return np.where(trades["market_price"] > 0, implied, np.nan)


def implied_vols(engine: Engine, trades: Trades) -> Array:
    """NaN where there is no market price, or no volatility up to 500% gives it."""
    implied = np.full(len(trades), np.nan)
    for group in implied_groups(trades, engine.numerics):
        implied[group["position"]] = _solve(engine, group)
    return implied
