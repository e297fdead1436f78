"""Vega by tenor and moneyness, rho and CS01 by tenor, cash delta and FX, for every group."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, Columns, places_in
from riskengine.market.factors import Kind
from riskengine.measures import legs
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
    _Bucket("cross_gamma", Kind.SPOT),
    _Bucket("correlation", Kind.SPOT),
)
_CROSS_GAMMA = len(_BUCKETS) - 2
_FIRST = {kind: [bucket.factor for bucket in _BUCKETS].index(kind) for kind in Kind}
_UNITS = {Kind.VOL: 1e-2, Kind.RATE: 1e-4, Kind.CREDIT: 1e-4}
# An entry of one leg, or of a pair, names their underlyings.
_ENTRIES = pa.schema(
    {
        "row": pa.int64(),
        "bucket": pa.int64(),
        "value": pa.float64(),
        "first": pa.int64(),
        "second": pa.int64(),
    }
)


def _groups(trades: Trades, numerics: Numerics) -> Iterator[tuple[Trades, Array]]:
    """The trades under a method that takes curves, with their rows."""
    if not PRICERS[trades.method].piecewise_linear:
        bent = trades.with_market(flat=np.zeros(len(trades), bool))
        for fitted, rows in refitted(bent, numerics):
            for group, among in greek_groups(fitted, numerics):
                yield group, rows[among]


def _entries(rows: Array, amounts: Array, first: int, *underlyings: Array) -> pa.Table:
    """`amounts` has a column for each bucket from the first. Zeros are left out."""
    owners, buckets = np.nonzero(amounts)
    named = [*(own[owners] for own in underlyings), *[pa.nulls(len(owners))] * 2][:2]
    return pa.table([rows[owners], first + buckets, amounts[owners, buckets], *named], _ENTRIES)


def _by_bucket(engine: Engine, trades: Trades, kind: Kind) -> Iterator[tuple[pa.Table, Array]]:
    """With each trade's status. Each leg has volatilities of its own."""
    views: list[tuple[int | None, Trades, list[Array]]] = [(None, trades, [])]
    if kind is Kind.VOL and trades.legs:
        own = enumerate(trades.legs.values())
        views = [
            (n, replace(trades, underliers=leg.underliers), [leg.underlying]) for n, leg in own
        ]
    for leg, view, names in views:
        touched = touched_tenors(view, engine.pools, kind)[:, :, None]
        if kind is Kind.VOL:
            touched = touched & touched_bands(view, engine.pools)[:, None, :]
        slopes, status = bucket_slopes(engine, trades, kind, touched, leg=leg)
        amounts = slopes.reshape(len(trades), -1) * _UNITS[kind]
        amounts *= trades.positions.size[:, None]
        entries = _entries(trades.positions.row, amounts, _FIRST[kind], *names)
        yield entries, np.maximum(status, overflows(*amounts.T))


def _by_pair(engine: Engine, trades: Trades) -> Iterator[tuple[pa.Table, Array]]:
    *slopes, status = legs.slopes_by_pair(engine, trades)
    amounts = np.stack(slopes, axis=2) * trades.positions.size[:, None, None] / 100
    for number, pair in enumerate(legs.pairs_of(trades)):
        names = trades.leg_underlyings[:, pair].T
        entries = _entries(trades.positions.row, amounts[:, number], _CROSS_GAMMA, *names)
        yield entries, np.maximum(status, overflows(*amounts[:, number].T))


def _keys_of_legs(entries: pa.Table, names: pa.Array) -> pa.ChunkedArray:
    """Null for an entry that names none."""
    first, second = (names.take(entries[side]) for side in ("first", "second"))
    pair = pc.min_element_wise(first, second), pc.max_element_wise(first, second)
    return pc.if_else(second.is_valid(), pc.binary_join_element_wise(*pair, ";"), first)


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
        status, tables = np.zeros(len(trades), np.int32), [_ENTRIES.empty_table()]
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
        job = scope.job
        counted = results.status == PRICED
        counted &= ~results.left_out_of(self.key) & ~np.isnan(results.numbers["cash_delta"])
        underlyings, currencies = (
            results.by_underlying,
            Grouping.by(0, "currency", results.rows["currency"]),
        )
        home = np.array(currencies.names.to_pylist()) == (job.currency or "").upper()
        foreign = ~home[currencies.codes] & (job.currency is not None)
        everyone = np.arange(len(counted))
        owners, stocks, deltas = results.by_leg("cash_delta")
        stocks = places_in(stocks, results.numbering["underlying"])
        plain = {
            Kind.SPOT: np.where(np.isin(everyone, owners), 0, results.numbers["cash_delta"]),
            Kind.FX: foreign * results.numbers["value"] / 100,
        }
        own = [_entries(everyone, a[:, None], _FIRST[kind]) for kind, a in plain.items()]
        own.append(_entries(owners, deltas[:, None], _FIRST[Kind.SPOT], stocks))
        entries = pa.concat_tables([*own, *results.parts(self.key)])
        entries = entries.filter(counted[entries["row"].to_numpy()])
        rows, buckets, amounts = (column.to_numpy() for column in entries.columns[:3])

        of_legs = _keys_of_legs(entries, results.numbering["underlying"])
        keys = pa.concat_arrays(
            [underlyings.names, of_legs.drop_null().unique().cast(underlyings.names.type)]
        ).unique()
        stock_codes = places_in(of_legs, keys.take(by_name := pc.sort_indices(keys)))
        own_codes = np.argsort(by_name.to_numpy())[underlyings.codes[rows]]
        first_currency, keys = len(keys), pa.concat_arrays([keys.take(by_name), currencies.names])
        of_a_currency = np.array([bucket.factor.of_a_currency for bucket in _BUCKETS])[buckets]
        key_codes = np.where(
            of_a_currency,
            first_currency + currencies.codes[rows],
            np.where(stock_codes < 0, own_codes, stock_codes),
        )
        groupings = [*results.risk_groupings]
        if job.sensitivities_by_trade:
            groupings.append(Grouping.by(len(results.groupings), "trade", results.rows["trade_id"]))
        lacking = ~counted & ~results.rows["expired"].to_numpy()
        tables = []
        for grouping in groupings:
            shape = len(grouping.names), len(keys), len(_BUCKETS)
            groups = grouping.codes[rows]
            if grouping is underlyings:  # where a leg's entry goes under its own
                legs_own = places_in(of_legs, grouping.names)
                groups = np.where(
                    (legs_own < 0) | entries["second"].is_valid().to_numpy(), groups, legs_own
                )
            places = np.ravel_multi_index((groups, key_codes, buckets), shape)
            cells, codes = np.unique(places, return_inverse=True)
            group, key, bucket = np.unravel_index(cells, shape)
            by_key = {"of_a_currency": key >= first_currency, "key": keys.take(key)}
            limbs = limb_totals(amounts, codes, len(cells))
            tables.append(sums_of(grouping.keys(group) | by_key | {"bucket": bucket}, limbs))
        counts = (
            sums_of(grouping.keys(), results.count_touching(grouping, lacking))
            for grouping in groupings
        )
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
