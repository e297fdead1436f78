"""Which limits are near?"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import pyarrow.compute as pc
from markupsafe import Markup

from riskengine.reports.frame import Section
from riskengine.reports.results import Results
from riskengine.reports.tables import FIRST_ROWS, NEAR, Field, Row, table
from riskengine.reports.text import BLANK, COLUMN_NAMES, counted, level_name

_MOST, _MOST_AT_FIRST = 500, 60
_MEASURES = COLUMN_NAMES | {
    **{"var": "VaR", "es": "ES", "stressed_var": "Stressed VaR", "stressed_es": "Stressed ES"},
    **{"mc_var": "Monte Carlo VaR", "mc_es": "Monte Carlo ES"},
    **{"worst_stress": "Worst stress", "jump_to_default": "Jump to default"},
}
_FIELDS = (
    *(Field("utilisation", "Utilisation", "gauge"), Field("state", "State", "text")),
    *(Field("group", "Of", "text"), Field("figure", "Measure", "text")),
    *(Field("value", "Now"), Field("limit", "Limit"), Field("headroom", "Headroom")),
)


def state_of(limit: Row) -> str:
    """As a style of the page."""
    return "bad" if limit["breached"] else "near" if limit["utilisation"] >= NEAR else ""


def limit_name(limit: Row) -> str:
    return f"{limit['figure']}, {limit['group']}"


def _described(limit: dict[str, Any], columns: Collection[str]) -> dict[str, Any]:
    """A measure that has no name here, and is no column of the totals, is a stress scenario."""
    level, measure, used = limit["level"], limit["measure"], limit["utilisation"]
    complete = limit.pop("complete")  # which the state tells, in place of the table's own mark
    state = "Incomplete" if not complete else "Near" if used >= NEAR else "Within"
    figure = _MEASURES.get(measure, measure if measure in columns else f"Loss in {measure}")
    group = f"{level_name(level)} {limit['name'] or BLANK}"
    return limit | {
        "group": "the total" if level == "total" else group,
        "figure": f"{figure} {100 * limit['confidence']:g}%" if limit["confidence"] else figure,
        "state": "Breached" + ", incomplete" * (not complete) if used > 1 else state,
        "headroom": limit["limit"] * (1 - used) if complete else None,
    }


@dataclass(frozen=True)
class Limits:
    rows: list[dict[str, Any]]  # the most pressing
    fullest: dict[str, Any]
    count: int
    breached: int
    incomplete: int
    near: int

    @classmethod
    def of(cls, run: Results) -> Self | None:
        if not (limits := run.read("limits")):
            return None
        used, breached, complete = (
            limits[name].to_numpy() for name in ("utilisation", "breached", "complete")
        )
        order = pc.sort_indices(limits, [("breached", "descending"), ("utilisation", "descending")])
        rows = [_described(row, run.total) for row in limits.take(order[:_MOST]).to_pylist()]
        counts = (used > 1, ~complete & (used <= 1), ~breached & (used >= NEAR))
        fullest = _described(limits.slice(used.argmax(), 1).to_pylist()[0], run.total)
        return cls(rows, fullest, len(limits), *(int(own.sum()) for own in counts))

    def verdict(self) -> Markup:
        text = f"of {counted(self.count, 'limit')}, {self.breached:,} breached"
        if self.incomplete:
            text += f", {self.incomplete:,} on incomplete totals, which never count as within,"
        text += f" and {self.near:,} near, at {NEAR:.0%} or more."
        style, word = ("near" * bool(self.near), "Within limits")
        if self.breached or self.incomplete:
            style, word = "bad", "Breached" if self.breached else "Not known to be within limits"
        return Markup('<p class="banner {}"><b>{}:</b> {}</p>').format(style, word, text)

    def section(self) -> Section:
        pressing = self.breached + self.incomplete + self.near
        block = table(
            "Limits by utilisation",
            _FIELDS,
            self.rows,
            note="VaR, ES, stress and default are losses. A Greek counts long or short.",
            more=self.count - len(self.rows),
            first=min(max(FIRST_ROWS, pressing), _MOST_AT_FIRST),
        )
        return Section("limits", "Which limits are near?", [block], "Limits")
