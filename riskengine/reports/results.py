"""What several sections of a report read from a run, each read once."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array
from riskengine.reports.text import KIND_NAMES
from riskengine.resolve.stress import LADDER_SPOTS, LADDER_VOLS, ladder_name
from riskengine.run.folder import RunFolder

RUNGS = [ladder_name(spot, vol) for vol in LADDER_VOLS for spot in LADDER_SPOTS]
_MOST_GROUPS = 1000  # over all levels, which with their trades is what bounds a report's size


def where(table: pa.Table, **values: Any) -> pa.Table:
    for name, value in values.items():
        table = table.filter(pc.equal(table[name], value))
    return table


def highest(ranks: Array, most: int) -> Array:
    """Their places, in order. Ties go to the earlier."""
    return np.argsort(-ranks, kind="stable")[:most]


def shares_of(room: int, sizes: list[int]) -> list[int]:
    """Equal shares, except that none takes more than its size."""
    shares = list(sizes)
    for served, place in enumerate(np.argsort(sizes, kind="stable")):
        shares[place] = min(sizes[place], room // (len(sizes) - served))
        room -= shares[place]
    return shares


class Results:
    def __init__(self, folder: RunFolder, summary: dict[str, Any]) -> None:
        self.folder, self.summary = folder, summary
        self.manifest, self.job = folder.manifest(), folder.job()
        self.tables = set(folder.table_names())
        totals = folder.table("totals")
        self.total: dict[str, Any] = where(totals, level="total").to_pylist()[0]
        levels = dict.fromkeys(("book", *self.job.group_by, "product", "underlying"))
        self.groups = {level: where(totals, level=level) for level in levels}
        sizes = [len(table) for table in self.groups.values()]
        self.room = dict(zip(levels, shares_of(_MOST_GROUPS, sizes), strict=True))
        self.figures: list[dict[str, Any]] = [
            figure
            for kind in KIND_NAMES
            for figure in summary.get("risk", [])
            if figure["kind"] == kind
        ]
        self.tails = list(dict.fromkeys(figure["kind"] for figure in self.figures))

    def read(self, name: str, filters: Any = None) -> pa.Table | None:
        """None if the run has no such table."""
        return self.folder.table(name, filters=filters) if name in self.tables else None

    @cached_property
    def _total_pnl(self) -> pa.Table | None:
        return self.read("pnl", [("level", "=", "total")])

    def pnl(self, kind: str) -> pa.Table | None:
        """The total's, in the order of the scenarios."""
        return (self._total_pnl and where(self._total_pnl, kind=kind)) or None

    @cached_property
    def stress(self) -> pa.Table | None:
        """The total's P&L, worst first. The ladder counts only where there is nothing else."""
        if (every := self.pnl("stress")) is None:
            return None
        named = every.filter(pc.invert(pc.is_in(every["scenario"], pa.array(RUNGS))))
        return (named or every).sort_by("pnl")

    @cached_property
    def defaults(self) -> pa.Table:
        """The underlyings whose default would be a loss, worst first."""
        issuers = self.groups["underlying"]
        if "jump_to_default" not in issuers.column_names:
            return issuers[:0]
        return issuers.filter(pc.less(issuers["jump_to_default"], 0)).sort_by("jump_to_default")

    @property
    def horizon(self) -> str:
        return f"{self.job.horizon} day{'s' * (self.job.horizon > 1)}"
