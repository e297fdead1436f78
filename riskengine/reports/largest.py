"""Finds the largest trades of many groups in one pass, holding a piece of the trades at a time."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from riskengine.backends.cpu import available_cores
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

    def add(self, piece: pa.Table, labels: pa.ChunkedArray | None) -> None:
        ranks = piece[self.column].to_numpy()
        ranks = ranks if self.signed else np.abs(ranks)
        held = len(self._ranks)
        places = np.arange(-held, 0)
        for start, end in pairwise([*(step for step in _STEPS if step < len(piece)), len(piece)]):
            rows = start + np.flatnonzero(ranks[start:end] > self._floors.min())
            groups = np.zeros(len(rows), int)
            if labels is not None:
                groups = places_in(as_text(labels.take(rows)).fill_null(""), self.names)
            above = ranks[rows] > self._floors[groups]
            places = np.append(places, rows[above])[self._keep(groups[above], ranks[rows[above]])]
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
    present = folder.columns_of("trades")
    levels = [one.level and _column_of(one.level, present) for one in searches]
    kept = [c for c in dict.fromkeys((*shown, *(s.column for s in searches))) if c in present]
    with ThreadPoolExecutor(available_cores()) as pool:
        for piece in folder.pieces("trades", [*dict.fromkeys((*kept, *filter(None, levels)))]):
            labels = [piece[level] if level else None for level in levels]
            list(pool.map(Search.add, searches, repeat(piece.select(kept)), labels))
