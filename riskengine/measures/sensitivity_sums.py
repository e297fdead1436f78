"""Trades' sensitivities as entries by bucket, and their sums by group."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, places_in, sorted_codes
from riskengine.market.factors import Kind
from riskengine.measures.buckets import BANDS, TENORS
from riskengine.measures.long_sums import Cursor, LongSums
from riskengine.measures.results import PRICED, Grouping, TradeResults
from riskengine.measures.sums import Sums, integers_in, levels_in, sums_of
from riskengine.measures.totals import from_limbs, limb_totals
from riskengine.settings import Job

_GROUPS_A_PIECE = 1 << 14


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
CROSS_GAMMA = len(_BUCKETS) - 2
FIRST = {kind: [bucket.factor for bucket in _BUCKETS].index(kind) for kind in Kind}
# An entry of one leg, or of a pair, names their underlyings.
ENTRIES = pa.schema(
    {
        "row": pa.int64(),
        "bucket": pa.int64(),
        "value": pa.float64(),
        "first": pa.int64(),
        "second": pa.int64(),
    }
)


def entries_of(rows: Array, amounts: Array, first: int, *underlyings: Array) -> pa.Table:
    """`amounts` has a column for each bucket from the first. Zeros are left out."""
    owners, buckets = np.nonzero(amounts)
    named = [*(own[owners] for own in underlyings), *[pa.nulls(len(owners))] * 2][:2]
    return pa.table([rows[owners], first + buckets, amounts[owners, buckets], *named], ENTRIES)


def _keys_of_legs(entries: pa.Table, names: pa.Array) -> pa.ChunkedArray:
    """Null for an entry that names none."""
    first, second = (names.take(entries[side]) for side in ("first", "second"))
    pair = pc.min_element_wise(first, second), pc.max_element_wise(first, second)
    return pc.if_else(second.is_valid(), pc.binary_join_element_wise(*pair, ";"), first)


def _from_results(results: TradeResults, currencies: Grouping, job: Job) -> list[pa.Table]:
    """The entries that need no valuation of their own: cash delta and FX."""
    home = np.array(currencies.names.to_pylist()) == (job.currency or "").upper()
    foreign = ~home[currencies.codes] & (job.currency is not None)
    everyone = np.arange(len(results.rows))
    owners, stocks, deltas = results.by_leg("cash_delta")
    stocks = places_in(stocks, results.numbering["underlying"])
    plain = {
        Kind.SPOT: np.where(np.isin(everyone, owners), 0, results.numbers["cash_delta"]),
        Kind.FX: foreign * results.numbers["value"] / 100,
    }
    own = [entries_of(everyone, a[:, None], FIRST[kind]) for kind, a in plain.items()]
    return [*own, entries_of(owners, deltas[:, None], FIRST[Kind.SPOT], stocks)]


def _keys(
    entries: pa.Table, of_legs: pa.ChunkedArray, underlyings: Grouping, currencies: Grouping
) -> tuple[pa.Table, Array]:
    """In order, the stocks and pairs and then the currencies; and each entry's place among them."""
    rows, buckets = entries["row"].to_numpy(), entries["bucket"].to_numpy()
    named = of_legs.drop_null().unique().cast(underlyings.names.type)
    stocks = pa.concat_arrays([underlyings.names, named]).unique().sort()
    own, leg_codes = places_in(underlyings.names, stocks), places_in(of_legs, stocks)
    codes = np.where(
        np.array([bucket.factor.of_a_currency for bucket in _BUCKETS])[buckets],
        len(stocks) + currencies.codes[rows],
        np.where(leg_codes < 0, own[underlyings.codes[rows]], leg_codes),
    )
    keys = pa.concat_arrays([stocks, currencies.names])
    return pa.table({"of_a_currency": np.arange(len(keys)) >= len(stocks), "key": keys}), codes


def add_up_entries(results: TradeResults, part: str, job: Job) -> Sums:
    counted = results.status == PRICED
    counted &= ~results.left_out_of(part) & ~np.isnan(results.numbers["cash_delta"])
    currencies = Grouping.by(0, "currency", results.rows["currency"])
    entries = pa.concat_tables([*_from_results(results, currencies, job), *results.parts(part)])
    entries = entries.filter(counted[entries["row"].to_numpy()])
    rows, buckets, amounts = (column.to_numpy() for column in entries.columns[:3])
    of_legs = _keys_of_legs(entries, results.numbering["underlying"])
    keys, key_codes = _keys(entries, of_legs, results.by_underlying, currencies)
    groupings = [*results.risk_groupings]
    if job.sensitivities_by_trade:
        groupings.append(Grouping.by(len(results.groupings), "trade", results.rows["trade_id"]))

    def values(grouping: Grouping) -> pa.Table:
        shape, groups = (len(grouping.names), len(keys), len(_BUCKETS)), grouping.codes[rows]
        if grouping is results.by_underlying:  # where a leg's entry goes under its own
            own, is_pair = places_in(of_legs, grouping.names), entries["second"].is_valid()
            groups = np.where((own < 0) | is_pair.to_numpy(), groups, own)
        places = np.ravel_multi_index((groups, key_codes, buckets), shape)
        cells, codes = sorted_codes(pa.array(places))
        group, key, bucket = np.unravel_index(cells.to_numpy(), shape)
        by_key = {name: keys[name].take(key) for name in keys.column_names} | {"bucket": bucket}
        return sums_of(grouping.keys(group) | by_key, limb_totals(amounts, codes, len(cells)))

    def lacking(grouping: Grouping) -> pa.Table:
        live = ~results.rows["expired"].to_numpy()
        return sums_of(grouping.keys(), results.count_touching(grouping, ~counted & live))

    return {
        "values": LongSums(lambda: map(values, groupings)),
        "lacking": LongSums(lambda: map(lacking, groupings)),
    }


def sensitivity_pieces(sums: Sums) -> Iterator[pa.Table]:
    values, size = Cursor(sums["values"]), _GROUPS_A_PIECE
    bands = (own[n : n + size] for own in sums["lacking"] for n in range(0, len(own), size))
    for groups, lacking in (level for band in bands for level in levels_in(band)):
        cells, group = values.part_for(groups)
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
        yield pa.table(columns)
