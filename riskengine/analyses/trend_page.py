"""A trend as one page of charts."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from markupsafe import Markup

from riskengine.analyses.compare import PNL_EFFECTS
from riskengine.reports import charts
from riskengine.reports.frame import Section, paragraph, side_by_side, write_page
from riskengine.reports.tables import Field, table, with_figures
from riskengine.reports.text import BLANK, COLUMN_NAMES, counted, full_label, shortened

if TYPE_CHECKING:
    from riskengine.analyses.trend import Trend

_MOST_LINES, _LONGEST_NAME = 6, 40
_FIGURE = ["kind", "measure", "confidence"]
_DATE = Field("date", "Date", "day")
_TESTS = [
    Field("figure", "VaR", "text"),
    Field("name", "Book", "text"),
    Field("days", "Days", "count"),
    Field("exceptions", "Exceptions", "count"),
    Field("expected", "Expected", "price"),
    Field("kupiec_p_value", "Kupiec p", "percent"),
    Field("christoffersen_p_value", "Christoffersen p", "percent"),
    Field("basel_zone", "Basel zone", "text"),
]


def _lines(
    title: str, rows: pd.DataFrame, names: pd.Series, column: str, percent: bool = False
) -> Markup:
    """Of the names that reach furthest from zero."""
    wide = rows.assign(line=names).pivot_table(column, "date", "line", "first")
    kept = wide.abs().max().nlargest(_MOST_LINES).index
    title += f": the largest {len(kept)} of {wide.shape[1]:,}" * (len(kept) < wide.shape[1])
    lines = {shortened(name, _LONGEST_NAME): wide[name] for name in kept}
    return charts.by_date(title, list(map(str, wide.index)), lines, percent=percent)


def _risk(trend: "Trend") -> Iterator[Markup]:
    if len(total := trend.at_total("risk")):
        yield _lines("VaR and ES", total, total.apply(full_label, axis=1), "value")
        first = trend.risk.merge(total[_FIGURE][:1])
        for level, own in first[first["level"] != "total"].groupby("level", sort=False):
            title = f"{full_label(own.iloc[0])} by {level}"
            yield _lines(title, own, own["name"].replace("", BLANK), "value")
    if len(stress := trend.at_total("stress")):
        yield _lines("Stress P&L", stress, stress["scenario"], "pnl")


def _limits(trend: "Trend") -> Iterator[Markup]:
    if len(own := trend.limits):
        level = (100 * own["confidence"]).map(" {:g}%".format, "ignore").fillna("").astype(str)
        names = own["name"].replace("", BLANK) + " " + own["measure"] + level
        yield _lines("Utilisation", own, names, "utilisation", percent=True)
        fields = [_DATE, *(Field(n, n.title(), "text") for n in ("level", "name", "measure"))]
        fields += [Field("value", "Value"), Field("limit", "Limit")]
        fields += [Field("utilisation", "Used", "gauge")]
        yield table("Breaches", fields, own[own["breached"]][::-1][:500].to_dict("records"))


def _positions(trend: "Trend") -> Iterator[Markup]:
    total = trend.at_total("totals")
    for column in (name for name in COLUMN_NAMES if name in total and total[name].any()):
        yield _lines(COLUMN_NAMES[column], total, total["name"].str.title(), column)


def _pnl(trend: "Trend") -> Iterator[Markup]:
    if len(trend.pnl):
        days = trend.pnl.drop(columns="book").groupby("date", as_index=False).sum()
        rows = days.assign(complete=days["left_out"] == 0).to_dict("records")
        fields = [Field(name, name.title().replace("Fx", "FX")) for name in PNL_EFFECTS]
        fields = [_DATE, Field("pnl", "P&L", bar=True), *with_figures(fields, rows)]
        note = "Of the trades in both runs, at the earlier sizes, and of those that settled."
        yield table("P&L since the run before, by cause", fields, rows, note=note)


def _backtest(trend: "Trend") -> Iterator[Markup]:
    if not len(total := trend.at_total("backtest")):
        return
    yield paragraph("Each day's VaR, against what its book made by the next, held as it was.")
    for (kind, confidence), days in total.groupby(["kind", "confidence"], sort=False):
        title = full_label({"kind": kind, "measure": "var", "confidence": confidence})
        series = {"Minus VaR": -days["var"]}, {"P&L": days["pnl"]}
        marks = {"Exception": days["pnl"].where(days["exception"])}
        yield charts.by_date(title, list(map(str, days["next_date"])), *series, marks)
    rows = [
        row | {"figure": full_label(row | {"measure": "var"})}
        for row in trend.tests.to_dict("records")
    ]
    yield table("Coverage", _TESTS, rows, note="A small p-value speaks against the VaR.")


def write_trend(path: Path, trend: "Trend") -> Path:
    days = trend.by_date()
    names = COLUMN_NAMES | {"pnl": "P&L", "worst_stress": "Worst stress loss"}
    counts = {"trades": "Trades", "breached": "Breaches"}
    fields = [
        Field(c, counts[c], "count") if c in counts else Field(c, names.get(c, c))
        for c in days.columns.drop(["date", "complete"])
    ]
    sections = [
        Section("days", "By date", [table("Totals", [_DATE, *fields], days.to_dict("records"))]),
        Section("limits", "Limits", list(_limits(trend))),
        Section("risk", "Risk", [side_by_side(*_risk(trend))]),
        Section("backtest", "Backtest", list(_backtest(trend))),
        Section("pnl", "P&L", list(_pnl(trend))),
        Section("positions", "Value and Greeks", [side_by_side(*_positions(trend))]),
    ]
    span = f"{counted(len(days), 'run')}, {days['date'].min()} to {days['date'].max()}"
    return write_page(
        path, "Trend", span + f", in {trend.currency}" * bool(trend.currency), sections
    )
