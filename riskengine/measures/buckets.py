"""Slopes of prices by tenor and moneyness, from moving the quotes of one bucket at a time."""

from dataclasses import dataclass, replace

import numpy as np

from riskengine.columns import Array, chunks_of, examples_of, groups_of, row_codes, starts_of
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


def hat_weights(centres: Array, places: Array) -> Array:
    return np.column_stack([np.interp(places, centres, hat) for hat in np.eye(len(centres))])


def tenor_weights(years: Array) -> Array:
    return hat_weights(_TIMES, years)


def between(centres: Array, low: Array, high: Array) -> Array:
    """The buckets that have some weight from `low` to `high`."""
    edges = np.concatenate([[-np.inf], centres, [np.inf]])
    return np.asarray((edges[2:] > low[:, None]) & (edges[:-2] < high[:, None]))


def _tenors_read(knot_times: Array, knots: Slices, years: Array) -> Array:
    """The buckets of the knots up to the first at or beyond expiry."""
    read = between(_TIMES, 0 * years, years)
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


@dataclass(frozen=True)
class Moves:
    """Of quotes, each for one trade."""

    shapes: Array  # rows of points: the weight that a move has at each time
    bands: Array  # or a zero, if all strikes move alike
    owners: Array  # in order
    codes: Array  # shape * len(bands) + band


def _shocks(kind: Kind, moves: Moves, codes: Array, central: bool) -> Array:
    """A row for each pattern of moves: up, then down or else the base. The points that they index
    are those of every shape as it rises, and then as it falls."""
    count, (shapes, length) = codes.shape[1], moves.shapes.shape
    picked, bands = np.divmod(codes, len(moves.bands))
    table = np.zeros((len(codes), 2 * count if central else count + 1), SHOCK.dtype)
    table["on_buckets"] = 1
    slices = table["by_tenor"]["vol" if kind is Kind.VOL else kind.move]
    for side in range(1 + central):
        own = slice(side * count, (side + 1) * count)
        hats = picked if kind is Kind.VOL else picked + side * shapes
        slices["start"][:, own], slices["count"][:, own] = hats * length, length
        if kind is Kind.VOL:
            table["vol_bump"][:, own], table["band"][:, own] = 1 + side, moves.bands[bands]
    return table


def slopes_by(
    engine: Engine,
    trades: Trades,
    kind: Kind,
    moves: Moves,
    central: bool = True,
    leg: int | None = None,
) -> tuple[Array, Array]:
    """The price's slope by each move, and each trade's status. The method must take curves. With a
    `leg`, only that one moves."""
    pricer, download = PRICERS[trades.method], engine.backend.download
    slopes, status = np.zeros(len(moves.codes)), np.zeros(len(trades), np.int32)

    bumps, size = np.zeros_like(usual := bumps_of(trades)), pricer.bump_sizes(trades).rate
    ups, downs = np.full(len(trades), size), np.full(len(trades), -size)
    if kind is Kind.VOL:
        ups, size = usual["vol_1"], 1
        if trades.model.reads_whole_surface:
            ups = np.minimum(ups, _MOST_LOCAL_BUMP)
        bumps["vol_1"], bumps["vol_2"] = ups, (downs := np.where(usual["vol_2"] < 0, -ups, 0))
    hats = size * moves.shapes["value"].ravel()
    tenors = points(np.tile(moves.shapes["time"].ravel(), 2), np.append(hats, -hats))

    # It repays its cost over bands, and not over a few tenors.
    has_adjoint = pricer.has_adjoint(trades, engine.numerics) & (len(moves.bands) > 1)
    firsts = starts_of(counts := np.bincount(moves.owners, minlength=len(trades)))
    for code, alike in groups_of(2 * counts + has_adjoint):
        count, adjoint = code // 2, bool(code % 2)
        for chunk in chunks_of(np.full(len(alike), count), _CELLS_AT_ONCE) if count else ():
            rows = alike[chunk]
            places = firsts[rows, None] + np.arange(count)
            shock_rows = row_codes(codes := moves.codes[places])
            shocks = _shocks(kind, moves, codes[examples_of(shock_rows)], central)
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
            slopes[places] = (prices[:, :count] - prices[:, count:]) / spans
    return slopes, status


def bucket_slopes(
    engine: Engine,
    trades: Trades,
    kind: Kind,
    touched: Array,
    central: bool = True,
    leg: int | None = None,
) -> tuple[Array, Array]:
    """The same by each bucket that is `touched`, which is by trade, tenor and band."""
    hats = points(np.tile(_TIMES, len(_TIMES)), np.eye(len(_TIMES)).ravel())
    bands = BANDS if touched.shape[2] > 1 else np.zeros(1)
    moves = Moves(hats.reshape(len(_TIMES), -1), bands, *touched.reshape(len(trades), -1).nonzero())
    slopes = np.zeros(touched.shape)
    slopes[touched], status = slopes_by(engine, trades, kind, moves, central, leg)
    return slopes, status
