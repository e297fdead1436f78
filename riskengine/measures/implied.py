"""The volatility or the credit spread at which a trade is worth its `market_price`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from riskengine.columns import Array, repeated
from riskengine.market.underliers import Curves, Slices
from riskengine.measures.fitting import base_prices
from riskengine.models import BLACK_SCHOLES
from riskengine.pricers import PRICERS
from riskengine.pricers.choice import AUTO, choose_methods
from riskengine.pricers.engine import Engine
from riskengine.pricers.montecarlo import first_paths
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

SEARCHES = 10  # valuations, roughly


@dataclass(frozen=True)
class Input:
    """Of a trade's market, as one number."""

    ladder: Array
    raises_prices: bool  # usually
    level: Callable[[Trades], Array]
    precision: float = 1  # of a root, beside a volatility's


VOL = Input(
    np.array([1e-6, 0.02, 0.08, 0.15, 0.25, 0.4, 0.65, 1.0, 1.8, 3.0, 5.0]),
    raises_prices=True,
    level=lambda trades: np.nan_to_num(trades.underliers.typical_vol, nan=0.3),
)
SPREAD = Input(
    np.array([-0.1, -0.03, 0, 0.015, 0.04, 0.08, 0.15, 0.3, 0.55, 1.0]),
    raises_prices=False,
    level=lambda trades: trades.underliers.spread.flat,
    precision=0.1,
)


def solve(
    engine: Engine, trades: Trades, moved: Input, at_level: Callable[[Trades, Array], Trades]
) -> Array:
    """Walks the ladder outwards from the trade's own level, so that where a barrier or a
    convertible has several answers it finds a near one; then closes in on the root. NaN if there
    is none."""
    from scipy.optimize.elementwise import find_minimum, find_root

    engine, ladder = replace(engine, sharing=None), moved.ladder

    def gap(levels: Array, rows: Array) -> Array:
        tried = at_level(trades.take(rows.astype(int)), levels)
        gaps = base_prices(engine, tried) - tried.positions.market_price
        return np.where(np.abs(gaps) < 1e-13 * tried.positions.market_price, 0, gaps)

    size = len(trades)
    start = np.abs(ladder - moved.level(trades)[:, None]).argmin(axis=1)
    seen, (low, high) = np.full((size, len(ladder)), np.nan), np.full((2, size), np.nan)
    seen[np.arange(size), start] = at_start = gap(ladder[start], np.arange(size))
    implied = np.where(at_start == 0, ladder[start], np.nan)
    likely = np.where((at_start > 0) == moved.raises_prices, -1, 1)
    for direction in (likely, -likely):
        rung = start.copy()
        while True:
            rung += direction
            unsolved = np.isnan(implied) & np.isnan(low)
            if not len(rows := np.flatnonzero(unsolved & (rung >= 0) & (rung < len(ladder)))):
                break
            seen[rows, rung[rows]] = gaps = gap(ladder[rung[rows]], rows)
            implied[rows[gaps == 0]] = ladder[rung[rows[gaps == 0]]]
            crossed = rows[gaps * seen[rows, (rung - direction)[rows]] < 0]
            low[crossed] = ladder[np.minimum(rung, rung - direction)[crossed]]
            high[crossed] = ladder[np.maximum(rung, rung - direction)[crossed]]

    # A price that turns back may have met the mark between two rungs.
    nearest = np.nan_to_num(np.abs(seen), nan=np.inf).argmin(axis=1)
    turns = np.isnan(implied) & np.isnan(low) & (nearest > 0) & (nearest < len(ladder) - 1)
    if len(rows := np.flatnonzero(turns)):
        turn = find_minimum(
            lambda levels, rows, signs: signs * gap(levels, rows),
            [ladder[nearest[rows] + side] for side in (-1, 0, 1)],
            args=(rows.astype(float), np.sign(seen[rows, nearest[rows]])),
            tolerances={"xrtol": 0.01, "xatol": 1e-4},
        )
        met = turn.f_x < 0
        low[rows[met]], high[rows[met]] = ladder[nearest[rows[met]] - 1], turn.x[met]
    if len(rows := np.flatnonzero(~np.isnan(low))):
        bracket = low[rows], high[rows]
        tolerances = {"xatol": moved.precision * PRICERS[trades.method].vol_tolerance, "xrtol": 0}
        roots = find_root(gap, bracket, args=(rows.astype(float),), tolerances=tolerances)
        implied[rows] = np.where(roots.success, roots.x, np.nan)
    # A price of zero is met by every volatility small enough, and so implies none.
    return np.where(trades.positions.market_price > 0, implied, np.nan)


def quoted_among(trades: Trades, numerics: Numerics) -> tuple[Trades, Array]:
    """Those that have a market price and time left, with their places."""
    live = not PRICERS[trades.method].piecewise_linear
    places = np.flatnonzero(~np.isnan(trades.positions.market_price) & live)
    return trades.take(places).with_choices(paths=first_paths(numerics)), places


def implied_groups(trades: Trades, numerics: Numerics) -> Iterator[tuple[Trades, Array]]:
    """The same under Black-Scholes, without their surfaces."""
    quoted, places = quoted_among(trades, numerics)
    if not len(places) or trades.legs:  # which have no one volatility
        return
    quoted = quoted.with_market(
        smiles=Slices.empty(len(places)), skewed=repeated(False, len(places))
    )
    if trades.model.lognormal:
        yield quoted, places
        return
    for group in choose_methods(replace(quoted, model=BLACK_SCHOLES), AUTO, numerics)[0]:
        yield group, places[np.isin(quoted.positions.row, group.positions.row)]


def implied_vols(engine: Engine, trades: Trades) -> Array:
    """Flat ones. NaN where there is no market price, or no volatility up to 500% gives it."""
    implied = np.full(len(trades), np.nan)
    for group, places in implied_groups(trades, engine.numerics):
        implied[places] = solve(
            engine, group, VOL, lambda own, vols: own.with_market(vol=vols, typical_vol=vols)
        )
    return implied


def implied_spreads(engine: Engine, trades: Trades) -> Array:
    """Flat ones, at the trades' own volatilities."""

    def flat(own: Trades, spreads: Array) -> Trades:
        return own.with_market(spread=Curves(spreads, Slices.empty(len(own))))

    implied, (quoted, places) = np.full(len(trades), np.nan), quoted_among(trades, engine.numerics)
    if len(places):
        implied[places] = solve(engine, quoted, SPREAD, flat)
    return implied
