"""Slopes of prices by tenor and moneyness, from moving the quotes of one bucket at a time."""

from dataclasses import replace

import numpy as np

from riskengine.columns import Array, chunks_of, groups_of
from riskengine.market.factors import Kind
from riskengine.market.pools import Pools
from riskengine.market.records import SHOCK, points
from riskengine.market.underliers import Slices
from riskengine.measures.bumps import bumps_of
from riskengine.pricers import PRICERS
from riskengine.pricers.engine import Engine
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades

TENORS = {"1m": 1 / 12, "3m": 0.25, "6m": 0.5, "1y": 1, "2y": 2, "5y": 5, "10y": 10}
BANDS = np.arange(7, 14) / 10  # of strike over spot, as in kernels/core/moves.hpp
_TIMES = np.array(list(TENORS.values()))
# A band's corners are arbitrage unless the move is small.
_MOST_LOCAL_BUMP = 2.0**-12
_CELLS_AT_ONCE = 1 << 18


def tenor_weights(years: Array) -> Array:
    return np.column_stack([np.interp(years, _TIMES, hat) for hat in np.eye(len(_TIMES))])


def _between(centres: Array, low: Array, high: Array) -> Array:
    """The buckets that have some weight from `low` to `high`."""
    edges = np.concatenate([[-np.inf], centres, [np.inf]])
    return np.asarray((edges[2:] > low[:, None]) & (edges[:-2] < high[:, None]))


def _tenors_read(knot_times: Array, knots: Slices, years: Array) -> Array:
    """The buckets of the knots up to the first at or beyond expiry."""
    read = _between(_TIMES, 0 * years, years)
    quoted = np.flatnonzero(knots.count)
    for start, places in groups_of(knots.start[quoted]):
        rows = quoted[places]
        times = knot_times[start:][: knots.count[rows[0]]]
        so_far = np.logical_or.accumulate(tenor_weights(times) > 0)
        read[rows] = so_far[np.minimum(np.searchsorted(times, years[rows]), len(times) - 1)]
    return read


def touched_tenors(trades: Trades, pools: Pools, kind: Kind) -> Array:
    market = trades.underliers
    if kind is Kind.VOL:
        return _tenors_read(pools.smiles["time"], market.smiles, market.years)
    curves = market.rate if kind is Kind.RATE else market.spread
    return _tenors_read(pools.knots["time"], curves.knots, market.horizon)


def touched_bands(trades: Trades, pools: Pools) -> Array:
    """Those of the quotes on either side of a trade's strike, or all if it has none to read."""
    market = trades.underliers
    strikes = market.smile_strike
    low, high = np.array(strikes, float), np.array(strikes, float)
    quoted = np.flatnonzero(market.smiles.count)
    for start, places in groups_of(market.smiles.start[quoted]):
        rows = quoted[places]
        for first, count in pools.smiles["quotes"][start:][: market.smiles.count[rows[0]]].tolist():
            listed = pools.quotes["strike"][first:][:count]
            for side, shift in (("right", -1), ("left", 0)):
                found = np.searchsorted(listed, strikes[rows], side) + shift  # type: ignore[call-overload]
                nearest = listed[np.clip(found, 0, count - 1)] if count > 1 else strikes[rows]
                low[rows], high[rows] = (
                    np.minimum(low[rows], nearest),
                    np.maximum(high[rows], nearest),
                )
    anywhere = (strikes == 0) | trades.model.reads_whole_surface
    return np.asarray(_between(BANDS, low / market.spot, high / market.spot) | anywhere[:, None])


def _shocks(kind: Kind, tenors: Array, bands: Array, central: bool) -> Array:
    """A row for each pattern of buckets: their moves up, then their moves down or else the base.
    The hats of `_request` are laid out by tenor, those that rise before those that fall."""
    count = tenors.shape[1]
    table = np.zeros((len(tenors), 2 * count if central else count + 1), SHOCK.dtype)
    table["on_buckets"] = 1
    moves = table["by_tenor"]["vol" if kind is Kind.VOL else kind.move]
    for side in range(1 + central):
        own = slice(side * count, (side + 1) * count)
        hats = tenors if kind is Kind.VOL else tenors + side * len(_TIMES)
        moves["start"][:, own], moves["count"][:, own] = hats * len(_TIMES), len(_TIMES)
        if kind is Kind.VOL:
            table["vol_bump"][:, own], table["band"][:, own] = 1 + side, bands
    return table


def bucket_slopes(
    engine: Engine,
    trades: Trades,
    kind: Kind,
    touched: Array,
    central: bool = True,
    leg: int | None = None,
) -> tuple[Array, Array]:
    """The price's slope by each bucket that is `touched`, which is by trade, tenor and band, and
    each trade's status. With one band, all strikes move alike. The method must take curves.
    With a `leg`, only that one moves."""
    pricer, download = PRICERS[trades.method], engine.backend.download
    bands = BANDS if touched.shape[2] > 1 else np.zeros(1)
    wanted = touched.reshape(len(trades), -1)
    slopes, status = np.zeros(wanted.shape), np.zeros(len(trades), np.int32)

    bumps, size = np.zeros_like(usual := bumps_of(trades)), pricer.bump_sizes(trades).rate
    ups, downs = np.full(len(trades), size), np.full(len(trades), -size)
    if kind is Kind.VOL:
        ups, size = usual["vol_1"], 1
        if trades.model.reads_whole_surface:
            ups = np.minimum(ups, _MOST_LOCAL_BUMP)
        bumps["vol_1"], bumps["vol_2"] = ups, (downs := np.where(usual["vol_2"] < 0, -ups, 0))
    hats = size * np.eye(len(_TIMES)).ravel()
    tenors = points(np.tile(_TIMES, 2 * len(_TIMES)), np.append(hats, -hats))

    # It repays its cost over bands, and not over a few tenors.
    has_adjoint = pricer.has_adjoint(trades, engine.numerics) & (len(bands) > 1)
    for code, alike in groups_of(2 * wanted.sum(axis=1) + has_adjoint):
        count, adjoint = code // 2, bool(code % 2)
        for chunk in chunks_of(np.full(len(alike), count), _CELLS_AT_ONCE) if count else ():
            rows = alike[chunk]
            buckets = np.nonzero(wanted[rows])[1].reshape(len(rows), count)
            patterns, shock_rows = np.unique(buckets, axis=0, return_inverse=True)
            shocks = _shocks(kind, patterns // len(bands), bands[patterns % len(bands)], central)
            if adjoint:
                shocks = np.insert(shocks, 0, np.zeros((), SHOCK.dtype), axis=1)
            asked = trades.take(rows), shocks, shock_rows, bumps[rows], tenors
            request = Request(*asked, detail=pricer.has_nodes and not adjoint, adjoint=adjoint)
            if leg is not None:
                still = np.zeros((1, request.width), SHOCK.dtype)
                moving = np.arange(len(trades.legs)) == leg
                leg_rows = np.where(moving, shock_rows[:, None], len(shocks))
                request = replace(request, shocks=np.vstack([shocks, still]), leg_rows=leg_rows)
            valuation = pricer.value_cells(engine, request)
            status[rows] = download(valuation.status).max(axis=1)
            prices = np.where(status[rows, None] == 0, download(valuation.price)[:, adjoint:], 0)
            spans = (ups - central * downs)[rows, None]
            slopes[rows[:, None], buckets] = (prices[:, :count] - prices[:, count:]) / spans
    return slopes.reshape(touched.shape), status
