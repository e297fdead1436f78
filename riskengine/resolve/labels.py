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
from riskengine.resolve.columns import product_names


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


def _underlyings(rows: Rows, ids: pa.ChunkedArray, market: MarketSnapshot) -> pa.DictionaryArray:
    found = encoded(pc.coalesce(as_text(rows.column("underlying")), ids).fill_null(""))
    if not market.underlyings:
        return found
    spelt = pa.array(matched(found.dictionary.to_pylist(), market.underlyings), pa.string())
    merged = spelt.dictionary_encode()
    return pa.DictionaryArray.from_arrays(merged.indices.take(found.indices), merged.dictionary)


def listings_of(underlyings: pa.Array, market: MarketSnapshot) -> Array:
    listed = pc.index_in(underlyings, pa.array(list(market.underlyings), pa.string()))
    return np.asarray(listed.fill_null(-1).to_numpy())


def _currencies(rows: Rows, market: MarketSnapshot, listings: Array) -> pa.DictionaryArray:
    texts, codes = distinct(rows.column("currency"))
    quoted = [*(entry.currency or "" for entry in market.underlyings.values()), ""]
    names = sorted({*(text.upper() for text in texts), *quoted})
    own = np.array([*(names.index(text.upper()) for text in texts), 0])[codes]
    listed = np.array([names.index(currency) for currency in quoted])[listings]
    foreign = (own > 0) & (listed > 0) & (own != listed) & ~rows.given("spot")
    remedy = "the market quotes its underlying in another; quantos are not supported"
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
    underlyings = _underlyings(rows, ids, market)
    listings = listings_of(underlyings.dictionary, market)[underlyings.indices.to_numpy()]
    return Labels(ids, kinds, books, underlyings, listings, _currencies(rows, market, listings))
