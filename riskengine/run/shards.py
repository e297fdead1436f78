"""Shards on disk: Parquet tables of resolved trades, of any mix of products."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from riskengine.columns import Ragged, groups_of
from riskengine.products import PRODUCTS
from riskengine.products.base import Trades, compact

_GROUP = "group"


def shard_table(groups: Sequence[Trades]) -> pa.Table:
    """A column that a group lacks is null in its rows."""
    tables = []
    for trades in groups:
        label = f"{trades.product.key}/{trades.model}/{trades.method}"
        columns = {
            name: column.to_arrow() if isinstance(column, Ragged) else np.ascontiguousarray(column)
            for name, column in trades.columns.items()
        }
        tables.append(pa.table({_GROUP: pa.repeat(label, len(trades)), **columns}))
    return pa.concat_tables(tables, promote_options="permissive")


def groups_in(table: pa.Table) -> Iterator[Trades]:
    labels = table[_GROUP].combine_chunks().dictionary_encode()
    for code, rows in groups_of(labels.indices.to_numpy()):
        key, model, method = labels.dictionary[code].as_py().split("/")
        part, columns = table.slice(rows[0], len(rows)).drop_columns(_GROUP), {}
        for name in part.column_names:
            column = part[name].combine_chunks()
            if column.null_count == 0:
                is_list = pa.types.is_list(column.type)
                columns[name] = (
                    Ragged.from_arrow(column) if is_list else compact(column.to_numpy(False))
                )
        yield Trades(PRODUCTS[key], model, method, columns)
