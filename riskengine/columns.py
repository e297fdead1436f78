"""Columns of trades: NumPy arrays, and ragged lists of dated amounts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# Each value is an Array or a Ragged, with one entry a trade.
Columns: TypeAlias = dict[str, Any]

DAY = np.timedelta64(1, "D")
DAYS_PER_YEAR = 365
MORNING_YEARS = 6.5 / 24 / DAYS_PER_YEAR  # from the opening bell to the close
SAME_DATE = 1e-9


def starts_of(counts: Array) -> Array:
    return np.cumsum(counts, dtype=np.int64) - counts


def positions_within(counts: Array) -> Array:
    """0, 1, ... count - 1 for each count in turn."""
    positions: Array = np.arange(int(counts.sum())) - np.repeat(starts_of(counts), counts)
    return positions


def groups_of(keys: Array) -> Iterator[tuple[Any, Array]]:
    """Each distinct key, with the positions that hold it."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    for positions in np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1):
        if len(positions):
            yield keys[positions[0]].item(), positions


def row_codes(matrix: Array) -> Array:
    """Numbers the distinct rows as they first appear. Hashing is ten times faster than a sort."""
    return np.asarray(packed(matrix).dictionary_encode().indices.to_numpy())


def sorted_codes(values: pa.Array) -> tuple[pa.Array, Array]:
    """The distinct values in order, and the place of each value among them."""
    encoded = values.dictionary_encode()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    return encoded.dictionary.take(order), places[encoded.indices.to_numpy()]


def examples_of(codes: Array) -> Array:
    """A row for each of those numbers."""
    examples = np.zeros(codes.max(initial=-1) + 1, int)
    examples[codes] = np.arange(len(codes))
    return examples


def chunks_of(sizes: Array, limit: float) -> Iterator[slice]:
    """Consecutive runs whose sizes add up to `limit` at most, or that hold one item."""
    ends, start = np.cumsum(sizes, dtype=np.float64), 0
    while start < len(sizes):
        used = ends[start - 1] if start else 0
        stop = max(start + 1, int(np.searchsorted(ends, used + limit, side="right")))
        yield slice(start, stop)
        start = stop


def places_in(names: pa.ChunkedArray | pa.Array, among: pa.ChunkedArray | pa.Array) -> Array:
    """-1 where there is none."""
    found = pc.index_in(names.cast(pa.string()), among.cast(pa.string()))
    return np.array(found.fill_null(-1).to_numpy())


def texts_at(size: int, by_place: dict[int, str], default: str | None = None) -> pa.Array:
    codes = np.zeros(size, np.int32)
    codes[list(by_place)] = 1 + np.arange(len(by_place))
    return pa.array([default, *by_place.values()], pa.string()).take(codes)


def lists_of(matrix: Array) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def matrix_of(lists: pa.ChunkedArray) -> Array:
    return np.asarray(lists.combine_chunks().flatten().to_numpy().reshape(len(lists), -1))


def packed(matrix: Array) -> pa.Array:
    """Each row as one value, which Parquet writes and reads faster than a list."""
    cells = np.ascontiguousarray(matrix)
    kind = pa.binary(cells.itemsize * cells.shape[1])
    return pa.Array.from_buffers(kind, len(cells), [None, pa.py_buffer(cells.reshape(-1))])


def unpacked(column: pa.ChunkedArray) -> Array:
    """Of rows of 64-bit integers."""
    whole, size = column.combine_chunks(), column.type.byte_width
    data = whole.buffers()[1][whole.offset * size :][: len(whole) * size] if len(whole) else b""
    return np.frombuffer(data, np.int64).reshape(len(whole), size // 8)


@dataclass(frozen=True)
class Ragged:
    """A list of (time, value) pairs for each trade, stored end to end."""

    counts: Array
    times: Array
    values: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(np.zeros(size, np.int32), np.empty(0), np.empty(0))

    @classmethod
    def counted(cls, counts: Array, values: Array) -> Self:
        """Plain lists, whose times number their entries."""
        return cls(counts, positions_within(counts).astype(float), values)

    @classmethod
    def from_entries(cls, size: int, owners: Array, times: Array, values: Array) -> Self:
        order = np.lexsort((times, owners))
        counts = np.bincount(owners, minlength=size).astype(np.int32)
        return cls(counts, times[order].astype(float), values[order].astype(float))

    @classmethod
    def from_arrow(cls, lists: pa.Array) -> Self:
        entries = lists.flatten()
        times, values = (entries.field(name).to_numpy() for name in ("time", "value"))
        return cls(lists.value_lengths().to_numpy(), times, values)

    def to_arrow(self) -> pa.Array:
        offsets = np.append(0, np.cumsum(self.counts)).astype(np.int32)
        entries = pa.StructArray.from_arrays([self.times, self.values], ["time", "value"])
        return pa.ListArray.from_arrays(offsets, entries)

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: Array | slice) -> "Ragged":
        counts = self.counts[rows]
        if not len(self.times):
            return Ragged(counts, self.times, self.values)
        entries = np.repeat(starts_of(self.counts)[rows], counts) + positions_within(counts)
        return Ragged(counts, self.times[entries], self.values[entries])

    @property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self)), self.counts)

    def each(self, per_trade: Array) -> Array:
        """A value of each trade, repeated for each of its entries."""
        return np.repeat(per_trade, self.counts)

    def total(self, per_entry: Array) -> Array:
        return np.bincount(self.owners, per_entry, len(self))

    def any(self, per_entry: Array) -> Array:
        return np.bincount(self.owners[per_entry], minlength=len(self)) > 0

    def repeats(self) -> Array:
        """The entries that share their time with the one before."""
        same_time = np.diff(self.times, prepend=np.nan) < SAME_DATE
        return np.asarray(same_time & (np.diff(self.owners, prepend=-1) == 0))

    def keep(self, per_entry: Array) -> "Ragged":
        counts = np.bincount(self.owners[per_entry], minlength=len(self)).astype(np.int32)
        return Ragged(counts, self.times[per_entry], self.values[per_entry])

    def replaced(self, rows: Array, other: "Ragged") -> "Ragged":
        """These lists, but `other`'s in the rows where the mask is set."""
        if not rows.any():
            return self
        both = Ragged(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )
        return both[np.arange(len(self)) + len(self) * rows]


class Columnar:
    """A frozen dataclass with an entry a trade in each field: an Array, a Ragged, a dict of them,
    or another such dataclass. Any other field is common to all the trades."""

    def __len__(self) -> int:
        raise NotImplementedError

    def take(self, rows: Array | slice) -> Self:
        size = len(np.empty(len(self), bool)[rows])
        if size == len(self) and np.array_equal(np.arange(size)[rows], np.arange(size)):
            return self

        def part(column: Any) -> Any:
            if isinstance(column, Ragged) or column.strides != (0,) or not len(column):
                return column[rows]
            return column[:size] if size <= len(column) else repeated(column[:1], size)

        return cast(Self, _mapped(self, part))

    def compacted(self) -> Self:
        return cast(Self, _mapped(self, compact))

    def leaves(self) -> Columns:
        """Every column, under its dotted path."""
        return dict(_leaves(self, ""))


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, np.ndarray | Ragged):
        return change(value)
    if isinstance(value, dict):
        return {name: _mapped(part, change) for name, part in value.items()}
    return type(value)(**_mapped(vars(value), change)) if isinstance(value, Columnar) else value


def stacked(parts: Sequence[Any]) -> Any:
    """Like Columnars or columns, one after another."""
    if isinstance(first := parts[0], np.ndarray):
        return np.concatenate(parts)
    if isinstance(first, dict):
        return {name: stacked([part[name] for part in parts]) for name in first}
    return type(first)(**stacked([vars(part) for part in parts]))


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.ndarray | Ragged):
        yield path[1:], value
    elif isinstance(value, Columnar | dict):
        for name, part in (value if isinstance(value, dict) else vars(value)).items():
            yield from _leaves(part, f"{path}.{name}")


def repeated(value: Any, size: int) -> Array:
    """A column of one value, which takes no memory."""
    return np.broadcast_to(value, size)


def compact(column: Any) -> Any:
    """Stores a column of one repeated value as that value alone."""
    if isinstance(column, np.ndarray) and len(column) > 1:
        same = column == column[0] if column[0] == column[0] else column != column
        if same.all():
            return repeated(column[:1].copy(), len(column))
    return column


def joined(lists: Sequence[Ragged]) -> Ragged:
    """Each trade's entries from all the lists, in time order."""
    owners, times, values = (
        np.concatenate([getattr(part, name) for part in lists])
        for name in ("owners", "times", "values")
    )
    return Ragged.from_entries(len(lists[0]), owners, times, values)
