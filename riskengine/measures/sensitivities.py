"""Vega by tenor and moneyness, rho and CS01 by tenor, cash delta and FX, for every group."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, Columns
from riskengine.market.factors import Kind
from riskengine.measures import legs
from riskengine.measures.base import Figures, Measure, Merged, Need, Scope, faults_of, overflows
from riskengine.measures.buckets import BANDS, bucket_slopes, touched_tenors
from riskengine.measures.greeks import greek_groups
from riskengine.measures.results import TradeResults
from riskengine.measures.sensitivity_sums import (
    CROSS_GAMMA,
    ENTRIES,
    FIRST,
    add_up_entries,
    entries_of,
    sensitivity_pieces,
)
from riskengine.measures.sums import Sums
from riskengine.measures.vega_quotes import vega_slopes
from riskengine.pricers import PRICERS
from riskengine.pricers.choice import refitted
from riskengine.pricers.engine import Engine
from riskengine.pricers.records import Status
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades
from riskengine.settings import Job, Numerics

_UNITS = {Kind.VOL: 1e-2, Kind.RATE: 1e-4, Kind.CREDIT: 1e-4}


def _groups(trades: Trades, numerics: Numerics) -> Iterator[tuple[Trades, Array]]:
    """The trades under a method that takes curves, with their rows."""
    if not PRICERS[trades.method].piecewise_linear:
        bent = trades.with_market(flat=np.zeros(len(trades), bool))
        for fitted, rows in refitted(bent, numerics):
            for group, among in greek_groups(fitted, numerics):
                yield group, rows[among]


def _by_bucket(engine: Engine, trades: Trades, kind: Kind) -> Iterator[tuple[pa.Table, Array]]:
    """With each trade's status. Each leg has volatilities of its own."""
    views: list[tuple[int | None, Trades, list[Array]]] = [(None, trades, [])]
    if kind is Kind.VOL and trades.legs:
        own = enumerate(trades.legs.values())
        views = [
            (n, replace(trades, underliers=leg.underliers), [leg.underlying]) for n, leg in own
        ]
    for leg, view, names in views:
        if kind is Kind.VOL:
            slopes, status = vega_slopes(engine, trades, view, leg)
        else:
            touched = touched_tenors(trades, engine.pools, kind)[:, :, None]
            slopes, status = bucket_slopes(engine, trades, kind, touched)
        amounts = slopes.reshape(len(trades), -1) * _UNITS[kind]
        amounts *= trades.positions.size[:, None]
        entries = entries_of(trades.positions.row, amounts, FIRST[kind], *names)
        yield entries, np.maximum(status, overflows(*amounts.T))


def _by_pair(engine: Engine, trades: Trades) -> Iterator[tuple[pa.Table, Array]]:
    *slopes, status = legs.slopes_by_pair(engine, trades)
    amounts = np.stack(slopes, axis=2) * trades.positions.size[:, None, None] / 100
    for number, pair in enumerate(legs.pairs_of(trades)):
        names = trades.leg_underlyings[:, pair].T
        entries = entries_of(trades.positions.row, amounts[:, number], CROSS_GAMMA, *names)
        yield entries, np.maximum(status, overflows(*amounts[:, number].T))


class Sensitivities(Measure):
    key = "sensitivities"
    columns = ()
    requires = ("greeks",)

    def tables(self, job: Job) -> Mapping[str, str]:
        return {self.key: "level name kind key tenor moneyness value complete"}

    def needs(self, trades: Trades, scope: Scope) -> Iterator[Need]:
        for group, rows in _groups(trades, scope.job):
            request = Request.of_width(group, 8)
            adjoint = PRICERS[group.method].has_adjoint(group, scope.job)
            bands = len(BANDS) if group.model.reads_whole_surface else 2
            yield Need(request, rows)
            bands *= len(group.markets)
            if legs.has_several_legs(group):
                yield Need(legs.pairs_request(group), rows)
            if not adjoint.all():
                yield Need(request.take(~adjoint), rows[~adjoint], bands)
            if adjoint.any():
                wide = Request.of_width(group.take(adjoint), 8 * bands)
                yield Need(replace(wide, adjoint=True), rows[adjoint])

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        status, tables = np.zeros(len(trades), np.int32), [ENTRIES.empty_table()]
        if not PRICERS[trades.method].piecewise_linear:
            status[:] = Status.NO_METHOD
        for group, rows in _groups(trades, engine.numerics):
            paths = np.fmax(group.choices.paths, known["bucket_paths"][rows])
            group, status[rows] = group.with_choices(paths=paths.astype(np.int64)), 0
            found = [
                _by_bucket(engine, group, kind) for kind in _UNITS if kind in group.product.needs
            ]
            found += [_by_pair(engine, group)] * legs.has_several_legs(group)
            for entries, own in itertools.chain(*found):
                status[rows] = np.maximum(status[rows], own)
                tables.append(entries)
        faults = faults_of(status, "when bumped ")
        return Figures(faults=faults, parts={self.key: pa.concat_tables(tables)})

    def add_up(self, results: TradeResults, scope: Scope) -> Sums:
        return add_up_entries(results, self.key, scope.job)

    def merge(self, sums: Sums, scope: Scope) -> Merged:
        return Merged((lambda: {self.key: sensitivity_pieces(sums)},))
