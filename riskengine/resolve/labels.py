"""What is read of every row, whatever its product: its id, book, underlying and currency."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array
from riskengine.inputs.cells import as_text, distinct
from riskengine.inputs.names import matched
from riskengine.inputs.rows import Rows
from riskengine.inputs.table import Table
from riskengine.market.snapshot import MarketSnapshot
from riskengine.products import PRODUCTS
from riskengine.products.terms import YES
from riskengine.resolve.columns import heading_of, product_names


def encoded(column: pa.ChunkedArray) -> pa.DictionaryArray:
    return column.combine_chunks().dictionary_encode()


def without_totals(table: Table) -> Table:
    table = table.copy()
    table.drop_totals(unless_given=("product", "strike", "expiry", "years"))
    return table


def repeats_in(ids: pa.ChunkedArray) -> Array:
    """The places of all the rows that share an id."""
    if pc.count_distinct(ids).as_py() == len(ids) - ids.null_count:
        return np.empty(0, np.int64)
    codes = encoded(ids).indices.fill_null(-1).to_numpy() + 1
    return np.flatnonzero((np.bincount(codes)[codes] > 1) & (codes > 0))


@dataclass(frozen=True)
class Labels:
    """The dictionaries are of these rows alone."""

    ids: pa.ChunkedArray
    kinds: Array  # places among the names of products, or -1
    books: pa.DictionaryArray
    underlyings: pa.DictionaryArray  # as the market spells them
    listings: Array  # places among the market's underlyings, or -1
    currencies: pa.DictionaryArray  # the row's own, or else the market's, or else ""
    has_legs: Array
    may_be_quanto: Array


def _underlyings(
    rows: Rows, ids: pa.ChunkedArray, has_legs: Array, market: MarketSnapshot
) -> pa.DictionaryArray:
    found = encoded(pc.coalesce(as_text(rows.column("underlying")), ids).fill_null(""))
    if not len(lists := np.unique(found.indices.to_numpy()[has_legs])) and not market.underlyings:
        return found
    names = matched(found.dictionary.to_pylist(), market.underlyings)
    legs = {n: [name.strip() for name in names[n].strip("; ").split(";")] for n in lists.tolist()}
    written = sorted({name for own in legs.values() for name in own})
    spellings = dict(zip(written, matched(written, market.underlyings), strict=True))
    for n, own in legs.items():
        names[n] = ";".join(spellings[name] for name in own)
    merged = pa.array(names, pa.string()).dictionary_encode()
    return pa.DictionaryArray.from_arrays(merged.indices.take(found.indices), merged.dictionary)


def listings_of(underlyings: pa.Array, market: MarketSnapshot) -> Array:
    listed = pc.index_in(underlyings, pa.array(list(market.underlyings), pa.string()))
    return np.asarray(listed.fill_null(-1).to_numpy())


def _shared_listing(label: str, market: MarketSnapshot, places: dict[str, int]) -> int:
    """Of a leg whose currency all the others have, or -1."""
    legs = [name for name in label.split(";") if name in places]
    alike = len({market.underlyings[name].currency for name in legs}) == 1
    return places[legs[0]] if alike else -1


def _currencies(
    rows: Rows, market: MarketSnapshot, listings: Array, quantos: Array
) -> pa.DictionaryArray:
    texts, codes = distinct(rows.column("currency"))
    quoted = [*(entry.currency or "" for entry in market.underlyings.values()), ""]
    names = sorted({*(text.upper() for text in texts), *quoted})
    own = np.array([*(names.index(text.upper()) for text in texts), 0])[codes]
    listed = np.array([names.index(currency) for currency in quoted])[listings]
    foreign = (own > 0) & (listed > 0) & (own != listed) & ~rows.given("spot") & ~quantos
    remedy = "the market quotes its underlying in another; if it pays one for one, set quanto true"
    rows.reject(foreign, "currency", remedy)
    return pa.DictionaryArray.from_arrays(np.where(own > 0, own, listed), names)


def read_labels(rows: Rows, market: MarketSnapshot, duplicates: Array | None) -> Labels:
    """`duplicates` are the rows whose id is used again in the file, unless these are all of it."""
    ids, shared = as_text(rows.column("trade_id")), np.zeros(len(rows), bool)
    rows.reject(~rows.given("trade_id"), "trade_id", "every row needs its own")
    # Neither row of a pair can be trusted to be the right one, whatever their order.
    shared[repeats_in(ids) if duplicates is None else duplicates] = True
    rows.reject(shared, "trade_id", "it is a duplicate; give each row its own id")
    names, synonyms = product_names()
    kinds = rows.choice("product", names, synonyms=synonyms)
    books = encoded(as_text(rows.column("book")).fill_null("default"))
    has_legs = np.isin(kinds, [names.index(p.name) for p in PRODUCTS.values() if p.has_legs])
    underlyings = _underlyings(rows, ids, has_legs, market)
    labels, codes = underlyings.dictionary, underlyings.indices.to_numpy()
    listed, lists = listings_of(labels, market), np.unique(codes[has_legs])
    quoted, places = np.array(listed), {name: n for n, name in enumerate(market.underlyings)}
    quoted[lists] = [_shared_listing(own, market, places) for own in labels.take(lists).to_pylist()]
    quantos = np.array(has_legs)
    if (stated := rows.given(heading := heading_of(rows.table, "quanto"))).any():
        quantos[stated] |= pc.is_in(
            pc.utf8_lower(as_text(rows.subset(stated).column(heading))), pa.array(YES)
        ).to_numpy()
    currencies = _currencies(rows, market, quoted[codes], quantos)
    return Labels(ids, kinds, books, underlyings, listed[codes], currencies, has_legs, quantos)
