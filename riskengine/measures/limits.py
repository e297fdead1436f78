"""Limits, and how much of each a run's results use."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import places_in
from riskengine.measures.group_totals import DEFAULT, DEFAULT_UNKNOWN

EACH = "*"
COLUMNS = pa.schema(
    {
        **dict.fromkeys(("level", "name", "measure"), pa.string()),
        **dict.fromkeys(("confidence", "limit", "value", "utilisation"), pa.float64()),
        **dict.fromkeys(("breached", "complete"), pa.bool_()),
    }
)


@dataclass(frozen=True)
class Figure:
    """What a limit watches, for any group."""

    measure: str  # as the limits table names it
    table: Literal["totals", "risk", "pnl"]
    key: str | None  # a column of the totals, var or es, or a stress scenario; None for the worst
    kind: str = "stress"
    confidence: float | None = None

    @property
    def is_loss(self) -> bool:
        """Otherwise it counts in both directions, as a Greek does."""
        return self.table != "totals" or self.key == DEFAULT

    def read(self, table: pa.Table) -> pa.Table:
        """The `name`, `value` and `complete` of each group, from rows of one level and kind."""
        if self.table == "totals":
            value, complete = table[self.key], table["complete"]
            if self.key == DEFAULT and DEFAULT_UNKNOWN in table.column_names:
                complete = pc.and_(complete, pc.equal(table[DEFAULT_UNKNOWN], 0))
            value = pc.subtract(0.0, value) if self.is_loss else value
            return pa.table({"name": table["name"], "value": value, "complete": complete})
        if self.table == "risk":
            own = (pc.field("measure") == self.key) & (pc.field("confidence") == self.confidence)
            return table.filter(own).select(["name", "value", "complete"])
        table = table if self.key is None else table.filter(pc.field("scenario") == self.key)
        worst = table.group_by("name").aggregate([("pnl", "min"), ("complete", "all")])
        loss = pc.subtract(0.0, worst["pnl_min"])
        return pa.table({"name": worst["name"], "value": loss, "complete": worst["complete_all"]})


@dataclass(frozen=True)
class Limit:
    level: str
    name: str  # or EACH, for every group that has no limit of its own on this figure
    figure: Figure
    amount: float


def _used(level: str, figure: Figure, amounts: dict[str, float], table: pa.Table) -> pa.Table:
    found = figure.read(table)
    places = places_in(found["name"], pa.array(amounts))
    limits = np.array([*amounts.values(), amounts.get(EACH, np.nan)])[places]
    found, limits = found.filter(limited := ~np.isnan(limits)), limits[limited]
    values, complete = found["value"].to_numpy(), found["complete"].to_numpy()
    used = np.maximum(values, 0) if figure.is_loss else np.abs(values)
    labels = {"level": level, "measure": figure.measure, "confidence": figure.confidence}
    columns = {name: pa.repeat(label, len(found)) for name, label in labels.items()}
    columns |= {"name": found["name"], "limit": limits, "value": values}
    columns |= {"utilisation": used / limits, "breached": (used > limits) | ~complete}
    return pa.table(columns | {"complete": complete}).select(COLUMNS.names).cast(COLUMNS)


def _used_in(
    piece: pa.Table, amounts: dict[tuple[str, Figure], dict[str, float]]
) -> Iterator[pa.Table]:
    @functools.cache
    def rows_of(level: str, kind: str) -> pa.Table:
        own = piece.filter(pc.field("level") == level)
        return own.filter(pc.field("kind") == kind) if "kind" in own.column_names else own

    for (level, figure), own in amounts.items():
        if len(rows := rows_of(level, figure.kind)):
            yield _used(level, figure, own, rows)


def limits_table(limits: Sequence[Limit], pieces: Callable[[str], Iterable[pa.Table]]) -> pa.Table:
    """A row for each limit and each of its groups in the result tables, the most used first. A
    group's rows must lie in one of the `pieces` of its table. An incomplete figure counts as a
    breach, since what it lacks could be of any size."""
    amounts: dict[str, dict[tuple[str, Figure], dict[str, float]]] = defaultdict(dict)  # by table
    for limit in limits:
        own = amounts[limit.figure.table].setdefault((limit.level, limit.figure), {})
        own[limit.name] = limit.amount
    parts = [
        part
        for name, limited in amounts.items()
        for piece in pieces(name)
        for part in _used_in(piece, limited)
    ]
    ties = [(name, "ascending") for name in ("level", "name", "measure", "confidence")]
    return pa.concat_tables([COLUMNS.empty_table(), *parts]).sort_by(
        [("utilisation", "descending"), *ties]
    )
