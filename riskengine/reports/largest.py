"""Finds the largest trades of many groups in one pass, holding a piece of the trades at a time."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, places_in, positions_within
from riskengine.inputs.cells import as_text
from riskengine.measures import result_columns
from riskengine.measures.results import FIXED_COLUMNS
from riskengine.run.folder import RunFolder

# A piece's first rows set a floor that spares sorting most of the rest.
_STEPS = (0, 8192, 65536)
_OWN_LEVELS = ("book", "product", "underlying")


class Search:
    """For the `most` trades of each named group at a level, or else of the whole book, by the size
    of a column or its signed value. Ties go to the earlier row, however the table is cut."""

    def __init__(
        self,
        column: str,
        most: int,
        level: str | None = None,
        names: Sequence[str] = ("",),
        signed: bool = False,
    ) -> None:
        self.column, self.most, self.level, self.signed = column, most, level, signed
        self.names = pa.array(names, pa.string())
        # The last is for the trades of no group.
        self._floors = np.append(np.full(len(names), -np.inf), np.inf)
        self._groups, self._ranks = np.empty(0, int), np.empty(0)
        self._trades: pa.Table | None = None

    def add(self, piece: pa.Table, groups: Array) -> None:
        ranks = piece[self.column].to_numpy()
        ranks = ranks if self.signed else np.abs(ranks)
        held = len(self._ranks)
        places = np.arange(-held, 0)
        for start, end in pairwise((*_STEPS, max(len(piece), _STEPS[-1]))):
            above = start + np.flatnonzero(ranks[start:end] > self._floors[groups[start:end]])
            kept = self._keep(groups[above], ranks[above])
            places = np.append(places, above)[kept]
        new = places >= 0
        pieces = [piece[:0] if self._trades is None else self._trades, piece.take(places[new])]
        self._trades = pa.concat_tables(pieces).take(held + np.where(new, new.cumsum() - 1, places))

    def _keep(self, groups: Array, ranks: Array) -> Array:
        """The places, among the held and then these, of those to hold now."""
        groups, ranks = np.append(self._groups, groups), np.append(self._ranks, ranks)
        order = np.lexsort((-ranks, groups))
        within = positions_within(np.bincount(groups))
        last, kept = order[within == self.most - 1], order[within < self.most]
        self._floors[groups[last]] = ranks[last]
        self._groups, self._ranks = groups[kept], ranks[kept]
        return np.asarray(kept)

    def found(self) -> list[list[dict[str, Any]]]:
        """For each group, largest first."""
        found: list[list[dict[str, Any]]] = [[] for _ in range(len(self.names))]
        trades = self._trades.to_pylist() if self._trades else []
        for group, trade in zip(self._groups.tolist(), trades, strict=True):
            found[group].append(trade)
        return found


def _column_of(level: str, columns: Sequence[str]) -> str:
    """A tag that shares a result's name has a prefix among the trades."""
    taken = level in FIXED_COLUMNS or any(level == column.name for column in result_columns())
    renamed = taken and level not in _OWN_LEVELS and f"tag_{level}" in columns
    return f"tag_{level}" if renamed else level


def search(folder: RunFolder, searches: Sequence[Search], shown: Sequence[str]) -> None:
    """The trades that are found have whichever of the `shown` columns the run has."""
    present, by_level = folder.columns_of("trades"), defaultdict[str | None, list[Search]](list)
    for one in searches:
        by_level[one.level and _column_of(one.level, present)].append(one)
    kept = [c for c in dict.fromkeys((*shown, *(s.column for s in searches))) if c in present]

    def add(piece: pa.Table, level: str | None) -> None:
        if level is not None:
            labels = as_text(piece[level]).fill_null("").combine_chunks().dictionary_encode()
        for one in by_level[level]:
            groups = np.zeros(len(piece), int)
            if level is not None:
                groups = places_in(labels.dictionary, one.names)[labels.indices.to_numpy()]
            one.add(piece.select(kept), groups)

    with ThreadPoolExecutor(len(by_level)) as pool:
        for piece in folder.pieces("trades", [*dict.fromkeys((*kept, *filter(None, by_level)))]):
            if len(piece):
                list(pool.map(add, [piece] * len(by_level), by_level))
