"""Which books and underlyings lost most in a few scenarios."""

from typing import Any

import pyarrow as pa

from riskengine.reports.results import Results, highest, where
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

        def worst(table: pa.Table, scenario: str, most: int) -> list[dict[str, Any]]:
            own = where(table, scenario=scenario)
            return list(own.take(highest(-own["pnl"].to_numpy(), most)).to_pylist())

        books, stocks = (where(self._pnl, kind=kind, level=own) for own in ("book", "underlying"))
        rows = totals.to_pylist()
        for row in rows if self._has_books else ():
            (book,) = worst(books, row["scenario"], 1)
            row |= {"worst_book": book["name"], "worst_book_pnl": book["pnl"]}
        return rows, [worst(stocks, row["scenario"], _LOSERS) for row in rows]
