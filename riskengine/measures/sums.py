"""Tables of integer sums, which chunks of a book make and which add up exactly in any order.

Such a table has some columns of keys, by which it is sorted, and then packed `integers`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, groups_of, packed, unpacked

Sums: TypeAlias = dict[str, pa.Table]  # or LongSums
_INTEGERS = "integers"


def sums_of(keys: Mapping[str, Any], *integers: Array) -> pa.Table:
    """Each array has a row for each key, and is flattened beyond that."""
    columns = [one.reshape(len(one), int(np.prod(one.shape[1:]))) for one in integers]
    matrix = columns[0] if len(columns) == 1 else np.hstack(columns)
    return pa.table({**keys, _INTEGERS: packed(matrix.astype(np.int64, copy=False))})


def integers_in(table: pa.Table) -> Array:
    return unpacked(table[_INTEGERS])


def added_tables(tables: Sequence[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    keys = pa.concat_tables(table.drop_columns(_INTEGERS) for table in tables)
    if not len(keys):
        return tables[0]
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
    keys = keys.take(order)
    changes = (pc.not_equal(column[1:], column[:-1]).to_numpy() for column in keys.columns)
    is_new = np.append(True, np.logical_or.reduce(list(changes)))
    places = np.empty(len(order), np.int64)
    places[order] = np.cumsum(is_new) - 1
    total, start = np.zeros((is_new.sum(), integers_in(tables[0][:0]).shape[1]), np.int64), 0
    for table in tables:
        total[places[start : (start := start + len(table))]] += integers_in(table)
    return keys.filter(is_new).append_column(_INTEGERS, packed(total))


@dataclass(frozen=True)
class Groups:
    """One way of dividing the book. Names are sorted, so that row order leaves no trace."""

    rank: int  # of its level, in the results
    level: str
    names: pa.Array

    def keys(self, places: Array | None = None) -> dict[str, pa.Array]:
        """For the sums of these groups, or of all."""
        names = self.names if places is None else self.names.take(places)
        ranks = pa.repeat(self.rank, len(names))
        return {"rank": ranks, "level": pa.repeat(self.level, len(names)), "name": names}

    def labels(self, repeats: int = 1) -> dict[str, pa.Array]:
        """For a table of results."""
        places = None if repeats == 1 else np.repeat(np.arange(len(self.names)), repeats)
        return {name: keys for name, keys in self.keys(places).items() if name != "rank"}


def levels_in(sums: pa.Table) -> Iterator[tuple[Groups, Array]]:
    """Of sums that have a row for every group, with their integers."""
    for rank, rows in groups_of(sums["rank"].to_numpy()):
        own = sums.slice(rows[0], len(rows))
        yield Groups(rank, own["level"][0].as_py(), own["name"].combine_chunks()), integers_in(own)
