"""The knots and quotes of a run's curves and surfaces, end to end, as kernels index them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from riskengine.columns import SAME_DATE, Array
from riskengine.market.curves import Curve
from riskengine.market.records import POINT, QUOTE, SMILE, points
from riskengine.market.surfaces import Surface


@dataclass
class Pools:
    """Never empty, so that every pool has an address."""

    knots: Array = field(default_factory=lambda: np.zeros(1, POINT.dtype))
    smiles: Array = field(default_factory=lambda: np.zeros(1, SMILE.dtype))
    quotes: Array = field(default_factory=lambda: np.zeros(1, QUOTE.dtype))

    def followed_by(self, other: "Pools") -> "Pools":
        """One pool for two markets. The other's slices move on by the sizes of this one's."""
        smiles = other.smiles.copy()
        smiles["quotes"]["start"] += len(self.quotes)
        pairs = (self.knots, other.knots), (self.smiles, smiles), (self.quotes, other.quotes)
        return Pools(*map(np.concatenate, pairs))

    def after(self, elapsed: float) -> "Pools":
        """With each knot and smile on its date. One that has passed keeps its time."""
        knots, smiles = self.knots.copy(), self.smiles.copy()
        for pool in (knots, smiles):
            pool["time"] -= elapsed * (pool["time"] > elapsed + SAME_DATE)
        return Pools(knots, smiles, self.quotes)


class PoolBuilder:
    """Each curve or surface is stored once, however many trades use it."""

    def __init__(self) -> None:
        empty = Pools()
        self._parts = {name: [getattr(empty, name)] for name in ("knots", "smiles", "quotes")}
        self._sizes = dict.fromkeys(self._parts, 1)
        self._placed: dict[int, tuple[object, int]] = {}
        self.is_closed = False  # to new tables, once copies of it have been handed out

    def __setstate__(self, state: dict[str, Any]) -> None:
        placed = {id(table): (table, start) for table, start in state["_placed"].values()}
        vars(self).update(state, _placed=placed)

    def _append(self, pool: str, entries: Array) -> int:
        self._parts[pool].append(entries)
        self._sizes[pool] += len(entries)
        return self._sizes[pool] - len(entries)

    def start_of(self, table: Curve | Surface) -> int:
        if id(table) not in self._placed:
            assert not self.is_closed
            if isinstance(table, Curve):
                start = self._append("knots", points(table.times, table.rates))
            else:
                smiles = [
                    (smile.time, (self._append("quotes", smile.quotes()), len(smile.strikes)))
                    for smile in table.smiles
                ]
                start = self._append("smiles", np.array(smiles, SMILE.dtype))
            self._placed[id(table)] = table, start  # held, so that its id is not reused
        return self._placed[id(table)][1]

    def pools(self) -> Pools:
        return Pools(**{name: np.concatenate(parts) for name, parts in self._parts.items()})
