"""Reads a trade's scenario prices from a few exact ones; see kernels/scenarios/interpolation.hpp.

Each round values a trade at some more nodes, and first compares those values with the fit so far.
If they all agree, as the last round's did, the trade is done. One that never gets there is left to
direct valuation.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from riskengine.backends.records import F32, F64, I32, I64, Pointer, Record
from riskengine.backends.source import Kernel, warps_for
from riskengine.columns import Array, groups_of, matrix_of
from riskengine.market.scenarios import Shocks
from riskengine.measures.nodes import NODE_TABLES, Nodes, breaks_of
from riskengine.pricers import PRICERS, value_cells
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.montecarlo import standard_errors
from riskengine.pricers.records import BATCHES
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades

FIT_LAUNCH = Record(
    "FitLaunch",
    tables=NODE_TABLES,
    rows=Pointer(I64),
    orders=Pointer(I64),
    counts=Pointer(I32),
    terms=Pointer(F32, writable=True),
    **dict.fromkeys(("bases", "prices", "batches", "misses"), Pointer(F64, writable=True)),
    **dict.fromkeys(("trades", "series", "scenarios", "fitted", "first", "end"), I32),
)
FIT = Kernel(
    "fit",
    ("scenarios/interpolation.hpp",),
    FIT_LAUNCH,
    (("fit", "fit_nodes"), ("read_off", "read_scenarios")),
)

# Nodes after each round, the base market among them. The first two are valued together.
_COUNTS = (10, 16, 22, 28, 36, 44, 56, 68, 84, 104, 128, 160)
USUAL_COUNT = 22
_MOST_SHARE = 1 / 3  # of the scenarios that is worth valuing before giving up
# Of the promise, since a check sees only some of the scenarios. An exercise boundary that few of
# them cross can slip through one round, so two in a row must hold.
_CHECK_SHARE = 1 / 4
# A simulation's rounds cost far more, and have noise of their own, so one looser round serves.
_SIMULATED_SHARE, _CHECK_ERRORS = 1 / 3, 2


def node_counts(trades: Trades, scenarios: int) -> list[int]:
    """Empty if interpolation cannot pay."""
    counts = [count for count in _COUNTS if count <= _MOST_SHARE * scenarios]
    return counts if len(counts) > 1 and not PRICERS[trades.method].is_instant(trades) else []


def round_widths(counts: list[int]) -> list[int]:
    return np.diff([0, *counts[1:]]).tolist()  # type: ignore[no-any-return]


def fit_bytes(trades: Trades, scenarios: int, most: int) -> Array:
    """On the device, for each trade. Neighbours share their nodes, unless their breaks differ."""
    held, series = trades.positions, 1 + BATCHES * PRICERS[trades.method].simulates
    keys = held.underlying, held.currency, *np.nan_to_num(breaks_of(trades), nan=-9)
    new_order = np.any([np.diff(key, prepend=-10) != 0 for key in keys], axis=0)
    return np.asarray(most * (4.0 * series + 8 * scenarios * new_order))


@dataclass
class Fits:
    """Of a block of trades. One whose count is zero has none."""

    engine: Engine
    nodes: Nodes
    counts: Array
    terms: Any  # on the device, by trade, series and node
    bases: Any

    def launch(self, entry: str, rows: Array, values: Valuation, **more: Any) -> None:
        backend, series = self.engine.backend, self.bases.shape[1]
        arguments = {
            "tables": self.nodes.tables,
            "rows": backend.upload(rows.astype(np.int64)),
            "orders": backend.upload(self.nodes.orders.astype(np.int64)),
            "terms": self.terms,
            "bases": self.bases,
            "prices": values.price,
            "batches": values.batches,
            "trades": len(rows),
            "series": series,
        }
        items = len(rows) * series
        backend.launch(FIT, entry, warps_for(items) if entry == "fit" else items, arguments | more)

    def read_into(self, valuation: Valuation) -> None:
        counts, width = self.engine.backend.upload(self.counts), valuation.price.shape[1]
        rows = np.flatnonzero(self.counts)
        self.launch("read_off", rows, valuation, counts=counts, scenarios=width)

    def table(self, rows: Array) -> pa.Table:
        """What `stored_fits` needs to read the prices again. `rows` are the portfolio's."""
        download, fitted = self.engine.backend.download, self.counts > 0
        longest = max(1, int(self.counts.max()))
        terms = download(self.engine.backend.xp.ascontiguousarray(self.terms[:, 0, :longest]))
        offsets = np.append(0, np.cumsum(self.counts[fitted])).astype(np.int32)
        lists = pa.ListArray.from_arrays(offsets, terms[np.arange(longest) < self.counts[:, None]])
        bases = download(self.bases)[fitted, 0]
        return pa.table({"row": rows[fitted], "base": bases, "terms": lists})


def stored_fits(engine: Engine, trades: Trades, shocks: Shocks, stored: pa.Table) -> Fits:
    """`stored` has a row for each trade."""
    counts = stored["terms"].combine_chunks().value_lengths().to_numpy()
    nodes = Nodes(engine.backend, trades, shocks, most := int(counts.max()))
    terms = np.zeros((len(trades), 1, most), np.float32)
    for count, rows in groups_of(counts):
        nodes.extend(np.unique(nodes.orders[counts >= count]), count)
        terms[rows, 0, :count] = matrix_of(stored["terms"].take(rows))
    bases = np.array(stored["base"].to_numpy())[:, None]
    return Fits(engine, nodes, counts, *map(engine.backend.upload, (terms, bases)))


@dataclass
class Fitting:
    fits: Fits
    valuations: Array  # the exact ones that each trade has had
    errors: Array  # the largest miss in its last check, over its scale
    failed: Array  # in an exact valuation, whose status is in the whole block's


def fit(
    engine: Engine, request: Request, shocks: Shocks, counts: list[int], whole: Valuation
) -> Fitting:
    """The statuses and repairs of the exact valuations go to their cells of `whole`."""
    backend, trades, size = engine.backend, request.trades, len(request)
    nodes, series = Nodes(backend, trades, shocks, counts[-1]), 1 + BATCHES * request.detail
    terms = backend.xp.zeros((size, series, counts[-1]), np.float32)
    fits = Fits(engine, nodes, np.zeros(size, np.int32), terms, backend.xp.zeros((size, series)))
    found = Fitting(fits, np.zeros(size), np.full(size, np.nan), np.zeros(size, bool))
    pending, first, bases = np.arange(size), 0, np.zeros((size, BATCHES))
    scales, held_before = np.ones(size), np.ones(size, bool)
    for fitted, end in pairwise(counts):
        orders, shock_rows = np.unique(nodes.orders[pending], return_inverse=True)
        nodes.extend(orders, end)
        columns = nodes.columns(orders, first, end)
        table = shocks.table[nodes.holdings[orders, :, None], columns[:, None]]
        rows = shock_rows[:, None] * table.shape[1] + np.arange(table.shape[1])
        asked = replace(
            request.take(pending),
            shocks=table.reshape(-1, end - first),
            shock_rows=rows[:, 0],
            leg_rows=rows[:, 1:] if trades.legs else None,
        )
        values = value_cells(engine, asked)
        cells = backend.upload(pending[:, None] * request.width + columns[shock_rows])
        for name in ("status", "repair"):
            if (own := getattr(whole, name)) is not None:
                own.reshape(-1)[cells] = getattr(values, name)
        misses = backend.xp.empty(values.price.shape)
        fits.launch("fit", pending, values, misses=misses, fitted=fitted, first=first, end=end)

        failed, misses = backend.download(values.status).max(axis=1) > 0, backend.download(misses)
        if not first:
            prices = np.where(failed, 0, backend.download(fits.bases)[:, 0])
            scales = trades.product.error_scale(trades, prices)
        promise = trades.product.tuning.accuracy * scales[pending, None]
        slack = _CHECK_SHARE * promise
        if values.batches is not None:
            batches = np.where(failed[:, None, None], 0, backend.download(values.batches))
            bases = bases if first else batches[:, 0]
            noise = standard_errors(batches - bases[pending, None])
            slack = _SIMULATED_SHARE * promise + _CHECK_ERRORS * noise
        # A feature narrower than the gaps between the nodes could lie unseen in one.
        resolved = nodes.gaps(end)[orders[shock_rows]] <= trades.underliers.deviation[pending]
        holds = (misses <= slack).all(axis=1)
        passed = holds & held_before[pending] & resolved & ~failed
        held_before[pending] = holds | (values.batches is not None)
        fits.counts[done := pending[passed]], found.valuations[pending] = end, end
        found.errors[done] = misses[passed].max(axis=1) / scales[done]
        found.failed[pending[failed]] = True
        if not len(pending := pending[~passed & ~failed]):
            break
        first = end
    return found
