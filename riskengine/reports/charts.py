"""Charts of a page. Each is its data alone, which charts.js has BokehJS draw."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from markupsafe import Markup

from riskengine.columns import Array
from riskengine.reports.frame import CHART, data
from riskengine.reports.tables import is_blank

Series: TypeAlias = Mapping[str, Iterable[float | None]]


def _chart(title: str, **content: Any) -> Markup:
    figure = Markup("{}<figcaption><h3>{}</h3></figcaption><div></div>{}</figure>")
    return figure.format(CHART, title, data(content))


def _listed(series: Series | None) -> list[tuple[str, list[float | None]]]:
    return [
        (name, [None if v is None or is_blank(v) else float(f"{v:.8g}") for v in values])
        for name, values in (series or {}).items()
    ]


def by_date(
    title: str,
    dates: Sequence[str],
    lines: Series | None = None,
    bars: Series | None = None,
    marks: Series | None = None,
    percent: bool = False,
    levels: Mapping[str, float] | None = None,
) -> Markup:
    """The dates are evenly spaced, and a None is a gap. `levels` are ruled across it."""
    series = {"lines": _listed(lines), "bars": _listed(bars), "marks": _listed(marks)}
    ruled = list((levels or {}).items())
    dates = list(map(str, dates))
    return _chart(title, kind="byDate", dates=dates, percent=percent, levels=ruled, **series)


def histogram(title: str, pnl: Array, levels: Mapping[str, float]) -> Markup:
    span = pnl.min(initial=0), pnl.max(initial=0)
    counts, edges = np.histogram(pnl, int(np.clip(2 * np.sqrt(len(pnl)), 5, 80)), span)
    bins = {"counts": counts.tolist(), "edges": edges.tolist()}
    return _chart(title, kind="histogram", levels=list(levels.items()), **bins)


def waterfall(title: str, steps: Mapping[str, float], total: str) -> Markup:
    """Each step starts where the last ended, and a last bar is their sum."""
    return _chart(title, kind="waterfall", steps=list(steps.items()), total=total)
