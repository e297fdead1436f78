"""A first look at a portfolio's rows, for whatever can only be settled over the whole file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array
from riskengine.inputs.cells import Evidence, TableEvidence, as_text
from riskengine.inputs.positions import QuantityEvidence
from riskengine.inputs.rows import Rows
from riskengine.inputs.spelling import simplified
from riskengine.inputs.symbols import fill_from_symbols
from riskengine.inputs.table import Table
from riskengine.market.snapshot import MarketSnapshot
from riskengine.notices import withholding
from riskengine.resolve.columns import is_tag
from riskengine.resolve.labels import Labels, encoded, read_labels, without_totals
from riskengine.settings import Job


def _distinct_pairs(first: pa.DictionaryArray, second: pa.DictionaryArray) -> pa.Table:
    """Of texts, in the order of their first rows. A null in the second makes no pair."""
    codes = pa.table([first.indices, second.indices], ["first", "second"]).drop_null()
    found = _distinct_rows(codes)
    texts = first.dictionary.take(found["first"]), second.dictionary.take(found["second"])
    return pa.table(texts, ["underlying", "value"])


def _distinct_rows(table: pa.Table) -> pa.Table:
    return table.group_by(table.column_names, use_threads=False).aggregate([])


def _by_leg(holdings: pa.Table) -> pa.Table:
    legs = pc.split_pattern(holdings["underlying"], ";").combine_chunks()
    currencies = holdings["value"].take(legs.value_parent_indices())
    return pa.table([legs.flatten(), currencies], holdings.schema)


@dataclass(frozen=True)
class Survey:
    """Of one chunk, or of several in their order."""

    rows: int
    evidence: Evidence | None  # none for a whole table, which can look for its own
    quantities: QuantityEvidence
    columns: tuple[str, ...]  # with those that symbols fill in
    filled: frozenset[str]
    unnamed: frozenset[str]
    names: dict[str, pa.Array]  # the distinct books, underlyings and --group-by tags
    holdings: pa.Table  # each underlying's currencies, in rows that may yet be good
    traits: dict[str, pa.Table]  # each underlying's values of the tags that stress selects by
    baskets: frozenset[str] = frozenset()  # the underlyings of products with legs, as ALFA;BETA
    quantos: frozenset[tuple[str, str]] = frozenset()  # stocks paid in a currency not their own

    @classmethod
    def joined(cls, parts: Sequence["Survey"]) -> "Survey":
        first, *rest = parts
        if not rest:
            return first
        evidence, quantities = Evidence(), QuantityEvidence()
        for part in parts:
            evidence, quantities = (
                evidence | (part.evidence or evidence),
                quantities | part.quantities,
            )
        return cls(
            sum(part.rows for part in parts),
            evidence,
            quantities,
            tuple(dict.fromkeys(name for part in parts for name in part.columns)),
            frozenset().union(*(part.filled for part in parts)),
            first.unnamed,
            {n: pa.chunked_array([p.names[n] for p in parts]).unique() for n in first.names},
            _distinct_rows(pa.concat_tables(part.holdings for part in parts)),
            {n: _distinct_rows(pa.concat_tables(p.traits[n] for p in parts)) for n in first.traits},
            frozenset().union(*(part.baskets for part in parts)),
            frozenset().union(*(part.quantos for part in parts)),
        )


def survey(
    table: Table, market: MarketSnapshot, job: Job, selectors: Collection[str], whole: bool
) -> tuple[Survey, Labels]:
    """`selectors` are the stress file's columns, simplified. Resolving gives the warnings."""
    with withholding():
        table = without_totals(table)
        (quantities := QuantityEvidence.of(table, job)).fill_in(table)
        evidence = None if whole else TableEvidence(table).in_full()
        fill_from_symbols(Rows(table, job, evidence))
        # Faults that depend on conventions are left out, so no row is given up too soon.
        labels = read_labels(rows := Rows(table, job), market, np.empty(0, int))
    tags = {name: column for name, column in table.columns.items() if is_tag(name)}

    def held(where: Array) -> pa.Table:
        return _distinct_pairs(labels.underlyings.filter(where), labels.currencies.filter(where))

    baskets = labels.underlyings.filter(labels.has_legs).unique().dictionary_decode()
    paid, legs = (
        _by_leg(held(labels.may_be_quanto & rows.good)),
        pc.split_pattern(baskets, ";").flatten(),
    )
    underlyings = labels.underlyings.dictionary
    if len(legs):
        underlyings = pa.concat_arrays([underlyings, legs.cast(underlyings.type)]).unique()
    pairs = zip(*(column.to_pylist() for column in paid.columns), strict=True)
    homes = {name: entry.currency for name, entry in market.underlyings.items()}
    names = {"book": labels.books.dictionary, "underlying": underlyings}
    selecting = [name for name in tags if simplified(name) in selectors]
    found = Survey(
        len(table),
        evidence,
        quantities,
        tuple(table.columns),
        frozenset(name for name, own in table.columns.items() if own.null_count < len(own)),
        frozenset(table.unnamed),
        names,
        _distinct_rows(pa.concat_tables([held(rows.good), paid])),
        {n: _distinct_pairs(labels.underlyings, encoded(as_text(tags[n]))) for n in selecting},
        frozenset(baskets.to_pylist()),
        frozenset((name, own) for name, own in pairs if homes.get(name) not in (None, own)),
    )
    return found, labels
