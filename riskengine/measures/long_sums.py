"""Sums by group that may be too large to hold, such as those by scenario or by trade."""

import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from riskengine.columns import Array, places_in
from riskengine.measures.sums import Groups, Sums, added_tables, integers_in

_INTEGERS_A_PIECE = 1 << 20
_INTEGERS_A_KEY = 8  # that take about as much room


@dataclass(frozen=True)
class LongSums:
    """Each reading gives the rows in order, in one table or more."""

    read: Callable[[], Iterator[pa.Table]]

    def __iter__(self) -> Iterator[pa.Table]:
        return self.read()


def _key(table: pa.Table, row: int) -> tuple[int, str]:
    return table["rank"][row].as_py(), table["name"][row].as_py()


class Cursor:
    """Hands out the rows of sums in the order of their groups."""

    def __init__(self, pieces: Iterable[pa.Table]) -> None:
        self._pieces = iter(pieces)
        self._held = next(self._pieces)

    def _read_on(self) -> bool:
        if (piece := next(self._pieces, None)) is not None:
            self._held = pa.concat_tables([self._held, piece])
        return piece is not None

    def ahead(self) -> tuple[int, str] | None:
        """The group that is a piece further on, or else the last. None at the end."""
        rows = -(-_INTEGERS_A_PIECE // (_INTEGERS_A_KEY + integers_in(self._held[:0]).shape[1]))
        while len(self._held) < rows and self._read_on():
            pass
        return _key(self._held, min(rows, len(self._held)) - 1) if len(self._held) else None

    def through(self, last: tuple[int, str]) -> pa.Table:
        while (not len(self._held) or _key(self._held, -1) <= last) and self._read_on():
            pass
        held = self._held
        end = bisect.bisect_right(range(len(held)), last, key=lambda row: _key(held, row))
        self._held = held[end:]
        return held[:end]

    def part_for(self, groups: Groups) -> tuple[pa.Table, Array]:
        """The rows of these groups, which come next, and the place of each one's group."""
        own = self.through((groups.rank, groups.names[-1].as_py()))
        return own, places_in(own["name"], groups.names)


def _merged(parts: Sequence[LongSums]) -> Iterator[pa.Table]:
    cursors = [Cursor(part) for part in parts]
    yield cursors[0].through((-1, ""))  # no rows, so that there is always a table
    while ends := [end for cursor in cursors if (end := cursor.ahead())]:
        yield added_tables([cursor.through(min(ends)) for cursor in cursors])


def added(parts: Sequence[Sums]) -> Sums:
    """Long sums are added as they are read."""

    def add(own: list[pa.Table]) -> pa.Table:
        is_long = isinstance(own[0], LongSums)
        return LongSums(lambda: _merged(own)) if is_long else added_tables(own)

    kinds = dict.fromkeys(kind for part in parts for kind in part)
    return {kind: add([part[kind] for part in parts if kind in part]) for kind in kinds}
