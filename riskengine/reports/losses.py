"""Which books and underlyings lost most in a few scenarios."""

from typing import Any

import numpy as np
import pyarrow as pa

from riskengine.columns import places_in
from riskengine.reports.results import Results, where
from riskengine.reports.tables import Field

PNL = Field("pnl", "P&L")
LOSS_FIELDS = (
    *(Field("pnl", "P&L", error="std_error", bar=True), Field("delta_gamma_vega", "By Greeks")),
    *(Field("worst_book", "Worst book", "text"), Field("worst_book_pnl", "Its P&L")),
)
_LOSERS = 8


class Losses:
    def __init__(self, run: Results, chosen: dict[str, pa.ChunkedArray]) -> None:
        """`chosen` names the scenarios of each kind."""
        levels = ("level", "in", ["book", "underlying"])
        filters = [
            [levels, ("kind", "=", kind), ("scenario", "in", names.to_pylist())]
            for kind, names in chosen.items()
        ]
        self._pnl = run.folder.table("pnl", ["level", "name", "kind", "scenario", "pnl"], filters)
        self._has_books = len(run.groups["book"]) > 1

    def explained(
        self, kind: str, totals: pa.Table
    ) -> tuple[list[dict[str, Any]], list[list[dict[str, Any]]]]:
        """The total's rows, each with its worst book, and each one's worst underlyings."""

        def worst(level: str, most: int) -> list[list[dict[str, Any]]]:
            own = where(self._pnl, kind=kind, level=level)
            scenarios = places_in(own["scenario"], totals["scenario"])
            order = np.lexsort((own["pnl"].to_numpy(), scenarios))
            ends = np.bincount(scenarios, minlength=len(totals)).cumsum()
            return [own.take(rows[:most]).to_pylist() for rows in np.split(order, ends[:-1])]

        rows = totals.to_pylist()
        if self._has_books:
            for row, (book,) in zip(rows, worst("book", 1), strict=True):
                row |= {"worst_book": book["name"], "worst_book_pnl": book["pnl"]}
        return rows, worst("underlying", _LOSERS)
