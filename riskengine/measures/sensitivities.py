"""Vega by tenor and moneyness, rho and CS01 by tenor, cash delta and FX, for every group."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, Columns
from riskengine.market.factors import Kind
from riskengine.measures.base import Figures, Measure, Merged, Need, Scope, faults_of, overflows
from riskengine.measures.buckets import BANDS, TENORS, bucket_slopes, touched_bands, touched_tenors
from riskengine.measures.greeks import greek_groups
from riskengine.measures.results import PRICED, Grouping, TradeResults
from riskengine.measures.sums import Sums, integers_in, levels_in, sums_of
from riskengine.measures.totals import from_limbs, limb_totals
from riskengine.pricers import PRICERS
from riskengine.pricers.choice import refitted
from riskengine.pricers.engine import Engine
from riskengine.pricers.records import Status
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades
from riskengine.settings import Job, Numerics


@dataclass(frozen=True)
class _Bucket:
    kind: str
    factor: Kind
    tenor: str | None = None
    moneyness: float | None = None


_BUCKETS = (
    _Bucket("cash_delta", Kind.SPOT),
    *(_Bucket("vega", Kind.VOL, tenor, band) for tenor in TENORS for band in BANDS.tolist()),
    *(_Bucket("rho", Kind.RATE, tenor) for tenor in TENORS),
    *(_Bucket("cs01", Kind.CREDIT, tenor) for tenor in TENORS),
    _Bucket("fx", Kind.FX),
)
_FIRST = {kind: [bucket.factor for bucket in _BUCKETS].index(kind) for kind in Kind}
_UNITS = {Kind.VOL: 1e-2, Kind.RATE: 1e-4, Kind.CREDIT: 1e-4}
_ENTRIES = pa.schema({"row": pa.int64(), "bucket": pa.int64(), "value": pa.float64()})


def _groups(trades: Trades, numerics: Numerics) -> Iterator[tuple[Trades, Array]]:
    """The trades under a method that takes curves, with their rows."""
    if not PRICERS[trades.method].piecewise_linear:
        bent = trades.with_market(flat=np.zeros(len(trades), bool))
        for fitted, rows in refitted(bent, numerics):
            for group, among in greek_groups(fitted, numerics):
                yield group, rows[among]


def _entries(rows: Array, amounts: Array, first: int) -> pa.Table:
    """`amounts` has a column for each bucket from the first. Zeros are left out."""
    owners, buckets = np.nonzero(amounts)
    return pa.table([rows[owners], first + buckets, amounts[owners, buckets]], _ENTRIES)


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
            if not adjoint.all():
                yield Need(request.take(~adjoint), rows[~adjoint], bands)
            if adjoint.any():
                wide = Request.of_width(group.take(adjoint), 8 * bands)
                yield Need(replace(wide, adjoint=True), rows[adjoint])

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        status, tables = np.zeros(len(trades), np.int32), [_ENTRIES.empty_table()]
        if not PRICERS[trades.method].piecewise_linear:
            status[:] = Status.NO_METHOD
        for group, rows in _groups(trades, engine.numerics):
            paths = np.fmax(group.choices.paths, known["greek_paths"][rows])
            group, status[rows] = group.with_choices(paths=paths.astype(np.int64)), 0
            for kind in (kind for kind in _UNITS if kind in group.product.needs):
                touched = touched_tenors(group, engine.pools, kind)[:, :, None]
                if kind is Kind.VOL:
                    touched = touched & touched_bands(group, engine.pools)[:, None, :]
                slopes, own = bucket_slopes(engine, group, kind, touched)
                amounts = slopes.reshape(len(rows), -1) * _UNITS[kind]
                amounts *= group.positions.size[:, None]
                status[rows] = np.max([status[rows], own, overflows(*amounts.T)], axis=0)
                tables.append(_entries(group.positions.row, amounts, _FIRST[kind]))
        faults = faults_of(status, "when bumped ")
        return Figures(faults=faults, parts={self.key: pa.concat_tables(tables)})

    def add_up(self, results: TradeResults, scope: Scope) -> Sums:
        job = scope.job
        counted = results.status == PRICED
        counted &= ~results.left_out_of(self.key) & ~np.isnan(results.numbers["cash_delta"])
        names = (Grouping.by(0, name, results.rows[name]) for name in ("underlying", "currency"))
        underlyings, currencies = names
        home = np.array(currencies.names.to_pylist()) == (job.currency or "").upper()
        foreign = ~home[currencies.codes] & (job.currency is not None)
        everyone = np.arange(len(counted))
        plain = {
            Kind.SPOT: results.numbers["cash_delta"],
            Kind.FX: foreign * results.numbers["value"] / 100,
        }
        own = [_entries(everyone, a[:, None], _FIRST[kind]) for kind, a in plain.items()]
        entries = pa.concat_tables([*own, *results.parts(self.key)])
        entries = entries.filter(counted[entries["row"].to_numpy()])
        rows, buckets, amounts = (column.to_numpy() for column in entries.columns)

        keys = pa.concat_arrays([underlyings.names, currencies.names])
        of_a_currency = np.array([bucket.factor.of_a_currency for bucket in _BUCKETS])[buckets]
        key_codes = np.where(
            of_a_currency, len(underlyings.names) + currencies.codes[rows], underlyings.codes[rows]
        )
        groupings = [
            g for g in results.groupings if g.level != "product" or g.level in job.group_by
        ]
        if job.sensitivities_by_trade:
            groupings.append(Grouping.by(len(results.groupings), "trade", results.rows["trade_id"]))
        lacking = ~counted & ~results.rows["expired"].to_numpy()
        tables = []
        for grouping in groupings:
            shape = len(grouping.names), len(keys), len(_BUCKETS)
            places = np.ravel_multi_index((grouping.codes[rows], key_codes, buckets), shape)
            cells, codes = np.unique(places, return_inverse=True)
            group, key, bucket = np.unravel_index(cells, shape)
            by_key = {"of_a_currency": key >= len(underlyings.names), "key": keys.take(key)}
            limbs = limb_totals(amounts, codes, len(cells))
            tables.append(sums_of(grouping.keys(group) | by_key | {"bucket": bucket}, limbs))
        counts = (sums_of(grouping.keys(), grouping.count(lacking)) for grouping in groupings)
        return {"values": pa.concat_tables(tables), "lacking": pa.concat_tables(counts)}

    def merge(self, sums: Sums, scope: Scope) -> Merged:
        return Merged((lambda: {self.key: _table(sums)},))


def _table(sums: Sums) -> pa.Table:
    tables = []
    for groups, lacking in levels_in(sums["lacking"]):
        cells, group = groups.part_of(sums["values"])
        columns = {
            "level": cells["level"],
            "name": cells["name"],
            "kind": pa.array([one.kind for one in _BUCKETS]).take(cells["bucket"]),
            "key": cells["key"],
            "tenor": pa.array([one.tenor for one in _BUCKETS]).take(cells["bucket"]),
            "moneyness": pa.array([one.moneyness for one in _BUCKETS]).take(cells["bucket"]),
            "value": from_limbs(integers_in(cells)),
            "complete": lacking[group, 0] == 0,
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)
