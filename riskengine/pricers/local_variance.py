"""Tables of local variance, one for each market in each scenario, which its trades share."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from riskengine.backends.records import Pointer, Record
from riskengine.backends.source import Kernel
from riskengine.columns import (
    DAYS_PER_YEAR,
    SAME_DATE,
    Array,
    Ragged,
    chunks_of,
    joined,
    positions_within,
    row_codes,
    starts_of,
)
from riskengine.market.pools import Pools
from riskengine.market.records import BUMPS, LOCAL_SLICE, LOCAL_TABLE, POINT, SLICE, points
from riskengine.market.underliers import Underliers
from riskengine.pricers.engine import Engine
from riskengine.pricers.records import CELLS, COMMON
from riskengine.pricers.request import LocalTables, Request

DUPIRE_LAUNCH = Record(
    "DupireLaunch",
    cells=CELLS,
    ends=Pointer(POINT),
    slices=Pointer(SLICE),
    tables=Pointer(LOCAL_SLICE, writable=True),
)
DUPIRE = Kernel(
    "dupire", ("methods/dupire.hpp",), DUPIRE_LAUNCH, (("run", "Dupire::tabulate"),), 2, COMMON
)
# Slices are even in the root of time, since a smile changes fastest at first.
_SLICES_IN_A_YEAR = 24
_SECONDS_A_SLICE = 1.5e-5


def local_kernels(request: Request) -> set[Kernel]:
    return {DUPIRE} if request.trades.model.reads_whole_surface else set()


def _even_slices(years: Array) -> Array:
    return np.asarray(np.floor(_SLICES_IN_A_YEAR * np.sqrt(years)) + 1, np.int32)


def slice_counts(request: Request) -> Array:
    """At most, for each trade on its own; zero if the model has no tables."""
    counts = sum(
        _even_slices(market.years) + market.smiles.count + 2 * market.dividends.counts
        for market in request.trades.markets
    )
    return np.asarray(counts * request.trades.model.reads_whole_surface)


def _shared_markets(request: Request) -> Array:
    """Numbers the distinct markets. Strikes and expiries make no difference to a table."""
    market, size = request.trades.underliers, len(request)
    columns = [market.spot, market.smiles.start, np.where(market.smiles.count, 0, market.vol)]
    columns.append(market.vol_shift)
    # A quanto's drift depends on its own volatility.
    columns += [
        market.quanto * own for own in (1, market.years, market.smile_strike, market.fx_covariance)
    ]
    for curves in (market.rate, market.carry, market.home_rate):
        columns += [np.where(curves.knots.count, 0, curves.flat), curves.knots.start]
    columns += [] if request.shock_rows is None else [request.shock_rows]
    if request.bumps is not None:
        picked = (n for n in BUMPS.fields if request.shocks[f"{n.partition('_')[0]}_bump"].any())
        columns += [request.bumps[name] for name in picked]
    paid = market.dividends
    dividends = np.zeros((2, size, int(paid.counts.max(initial=0))))
    dividends[:, paid.owners, positions_within(paid.counts)] = paid.times, paid.values
    return row_codes(np.column_stack([*columns, *dividends]))


def _slice_ends(market: Underliers, pools: Pools) -> Ragged:
    """Up to the first beyond expiry, so that a longer trade's table begins with a shorter's."""
    even = _even_slices(market.years)
    lattice = ((positions_within(even) + 1) / _SLICES_IN_A_YEAR) ** 2
    smiles, paid = market.smiles, market.dividends
    expiries = pools.smiles["time"][
        np.repeat(smiles.start, smiles.count) + positions_within(smiles.count)
    ]
    lists = (
        *((even, lattice), (smiles.count, expiries)),
        *((paid.counts, paid.times), (paid.counts, paid.times - 1 / DAYS_PER_YEAR)),
    )
    ends = joined([Ragged(counts, times, 0 * times) for counts, times in lists])
    horizon = ends.each((even / _SLICES_IN_A_YEAR) ** 2)
    return ends.keep(~ends.repeats() & (ends.times > SAME_DATE) & (ends.times <= horizon))


def _longest(request: Request, codes: Array) -> Array:
    """The row of each market's longest trade."""
    order = np.lexsort((request.trades.underliers.years, codes))
    return np.asarray(order[np.diff(codes[order], append=-1) != 0])


def with_local_variance(engine: Engine, request: Request) -> Request:
    if request.local or not request.trades.model.reads_whole_surface:
        return request
    if request.trades.legs:
        return replace(request, local=with_local_variance(engine, request.of_legs()).local)
    backend, codes = engine.backend, _shared_markets(request)
    markets = request.take(_longest(request, codes))
    ends = _slice_ends(markets.trades.underliers, engine.pools)
    places, slices = (np.zeros(len(markets), record.dtype) for record in (LOCAL_TABLE, SLICE))
    slices["start"], places["count"] = starts_of(ends.counts), ends.counts
    places["first"] = starts_of(ends.counts) * request.width
    tables = backend.xp.empty(
        len(ends.times) * request.width * LOCAL_SLICE.dtype.itemsize, np.uint8
    )
    arguments = {
        "cells": engine.cells(replace(markets, local=LocalTables(tables, places))),
        "ends": backend.upload(points(ends.times, ends.values)),
        "slices": backend.upload(slices),
        "tables": tables,
    }
    backend.launch(DUPIRE, "run", len(markets) * request.width, arguments)
    return replace(request, local=LocalTables(tables, places[codes]))


def tabulated(engine: Engine, request: Request) -> Iterator[tuple[Request, Array]]:
    """Parts of a request whose tables fit the device, with their rows."""
    codes = np.arange(len(request)) if request.trades.legs else _shared_markets(request)
    slices = slice_counts(request)[_longest(request, codes)].astype(float)
    sizes = slices * request.width * LOCAL_SLICE.dtype.itemsize
    for chunk in chunks_of(sizes, engine.backend.scratch_bytes):
        rows = np.flatnonzero((codes >= chunk.start) & (codes < chunk.stop))
        yield with_local_variance(engine, request.take(rows)), rows


def table_seconds(request: Request) -> Array | float:
    """Roughly, on one core. An underlying's trades share the work."""
    if not request.trades.model.reads_whole_surface:
        return 0.0
    owners = request.trades.positions.underlying
    sharers = np.maximum(1, np.bincount(owners)[owners] / 8)
    return np.asarray(_SECONDS_A_SLICE * slice_counts(request) * request.width / sharers)
