"""Vega by tenor and moneyness, from the quotes that each trade reads.

A trade that reads its surface at one strike sees one volatility for each expiry. Its slopes by
those give all its buckets by the chain rule, and a long trade has far fewer expiries than buckets.
"""

from dataclasses import dataclass

import numpy as np

from riskengine.columns import Array, examples_of, groups_of, positions_within, row_codes
from riskengine.market.factors import Kind
from riskengine.market.pools import Pools
from riskengine.market.records import points
from riskengine.market.underliers import Underliers
from riskengine.measures.buckets import (
    BANDS,
    Moves,
    between,
    bucket_slopes,
    hat_weights,
    slopes_by,
    tenor_weights,
    touched_tenors,
)
from riskengine.pricers import PRICERS
from riskengine.pricers.engine import Engine
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

# An expiry that is nearer than this share of its time to another moves less, or the variance
# between the two would be taken below zero.
_ROOMY_GAP = 0.25


@dataclass(frozen=True)
class _Reading:
    """A row for each smile that a trade reads, as in kernels/core/market.hpp."""

    owners: Array
    times: Array
    gaps: Array  # to the nearest other expiry, or to today
    moneyness: Array  # of the quotes on either side of the strike
    shares: Array  # that each of those has in a move of both

    def of(self, trades: Array) -> "_Reading":
        """For these rows of the trades alone, which must be in order."""
        own = np.isin(self.owners, trades)
        owners = np.searchsorted(trades, self.owners[own])
        return _Reading(
            owners, self.times[own], self.gaps[own], self.moneyness[own], self.shares[own]
        )


def _first_at_or_above(strikes: Array, quoted: Array, start: Array, end: Array) -> Array:
    """A binary search in each row's own slice of `quoted`."""
    while (open_ := start < end).any():
        middle = (start + end) // 2
        below = open_ & (quoted.take(middle, mode="clip") < strikes)
        start, end = np.where(below, middle + 1, start), np.where(below, end, middle)
    return start


def _reading(market: Underliers, pools: Pools) -> _Reading:
    counts = market.smiles.count
    owners, places = np.repeat(np.arange(len(counts)), counts), positions_within(counts)
    smiles = pools.smiles[market.smiles.start[owners] + places]
    times = smiles["time"]
    earlier = np.where(places > 0, np.roll(times, 1), 0)
    later = np.where(places + 1 < counts[owners], np.roll(times, -1), np.inf)
    read = earlier < market.years[owners]
    owners, quotes = owners[read], smiles["quotes"][read]

    first, end = quotes["start"], quotes["start"] + quotes["count"]
    strikes = market.smile_strike[owners]
    right = _first_at_or_above(strikes, pools.quotes["strike"], first, end)
    sides = pools.quotes[
        np.column_stack([np.maximum(right - 1, first), np.minimum(right, end - 1)])
    ]
    low, high = sides["strike"].T
    weight = np.divide(strikes - low, high - low, np.ones(len(owners)), where=low < high)
    vols = np.maximum(1e-12, sides["vol"] + market.vol_shift[owners, None])
    shares = np.column_stack([1 - weight, weight]) * vols
    levels = np.where(quotes["count"][:, None] > 1, sides["strike"], strikes[:, None])
    gaps = np.minimum(times - earlier, later - times)[read]
    moneyness = levels / market.spot[owners, None]
    return _Reading(owners, times[read], gaps, moneyness, shares / shares.sum(axis=1)[:, None])


def _touched_bands(trades: Trades, reading: _Reading) -> Array:
    """Those of the quotes on either side of a trade's strike, or all if it has none to read."""
    market = trades.underliers
    low, high = np.tile(market.smile_strike / market.spot, (2, 1))
    np.minimum.at(low, reading.owners, reading.moneyness[:, 0])
    np.maximum.at(high, reading.owners, reading.moneyness[:, 1])
    anywhere = (market.smile_strike == 0) | trades.model.reads_whole_surface
    return np.asarray(between(BANDS, low, high) | anywhere[:, None])


def _by_expiry(engine: Engine, trades: Trades, reading: _Reading) -> tuple[Array, Array]:
    owners, times = reading.owners, reading.times
    heights = np.minimum(1, reading.gaps / (_ROOMY_GAP * times))
    # Hats that no other expiry comes under.
    distinct = examples_of(codes := row_codes(np.column_stack([times, reading.gaps])))
    corners = times[distinct, None] + np.outer(reading.gaps[distinct], [-0.5, 0, 0.5])
    shapes = points(corners.ravel(), np.outer(heights[distinct], [0, 1, 0]).ravel()).reshape(-1, 3)
    found, status = slopes_by(engine, trades, Kind.VOL, Moves(shapes, np.zeros(1), owners, codes))

    sides = zip(reading.moneyness.T, reading.shares.T, strict=True)
    by_band = sum(hat_weights(BANDS, own) * share[:, None] for own, share in sides)
    by_tenor = tenor_weights(times) * (found / heights)[:, None]
    slopes = np.zeros((len(trades), by_tenor.shape[1], len(BANDS)))
    for tenor, own in enumerate(by_tenor.T):
        rows = np.flatnonzero(own)
        np.add.at(slopes[:, tenor], owners[rows], (by_band * own[:, None])[rows])
    return slopes, status


def _shared_by_adjoints(trades: Trades, numerics: Numerics, touched: Array) -> Array:
    """More buckets cost an adjoint next to nothing, and trades that ask for the same ones share
    their tables of local variance. So each asks for all those of its underlying."""
    asked = touched.copy()
    rows = np.flatnonzero(PRICERS[trades.method].has_adjoint(trades, numerics))
    for _, own in groups_of(trades.positions.underlying[rows]):
        asked[rows[own]] = touched[rows[own]].any(axis=0)
    return asked


def vega_slopes(
    engine: Engine, trades: Trades, view: Trades, leg: int | None
) -> tuple[Array, Array]:
    """By trade, tenor and band, and each trade's status. The `view` has the market of `leg`."""
    market, model = view.underliers, trades.model
    reading = _reading(market, engine.pools)
    touched = touched_tenors(view, engine.pools, Kind.VOL)[:, :, None]
    touched = touched & _touched_bands(view, reading)[:, None, :]
    expiries = np.bincount(reading.owners, minlength=len(trades))
    able = model.reads_vol and not model.reads_whole_surface and not trades.legs
    fewer = (expiries > 0) & (expiries < touched.sum(axis=(1, 2)))
    rows = np.flatnonzero(able & fewer & (market.smile_strike > 0))
    touched[rows] = False
    asked = _shared_by_adjoints(trades, engine.numerics, touched)
    slopes, status = bucket_slopes(engine, trades, Kind.VOL, asked, leg=leg)
    slopes[~touched] = 0
    if len(rows):
        slopes[rows], status[rows] = _by_expiry(engine, trades.take(rows), reading.of(rows))
    return slopes, status
