"""Where the risk is, by market factor: volatility, curves, currencies and correlations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from riskengine.measures.buckets import TENORS
from riskengine.reports.frame import NOTHING, heading, paragraph, side_by_side, tabs
from riskengine.reports.results import Results, highest, where
from riskengine.reports.tables import FIRST_ROWS, Field, table
from riskengine.reports.text import level_name

_MOST = 50
_FIELDS = [*(Field(tenor, tenor, shaded=True) for tenor in TENORS), Field("all", "All")]


def _by_tenor(
    title: str,
    cells: pa.Table,
    by: str,
    note: str = "",
    in_order: Callable[[Any], str] | None = None,
) -> Markup:
    """`cells` has a key, a tenor and a value. Keys go by size, unless `in_order` names them."""
    key, tenor, value = cells.columns
    if not np.any(amounts := value.to_numpy()):
        return NOTHING
    keys = key.combine_chunks().dictionary_encode()
    tenors = pc.index_in(tenor, pa.array(TENORS)).to_numpy()
    grid = np.zeros((len(keys.dictionary), len(TENORS)))
    np.add.at(grid, (keys.indices.to_numpy(), tenors), amounts)
    gross = np.abs(grid).sum(axis=1)
    held = int(np.count_nonzero(gross))
    order = np.argsort(keys.dictionary) if in_order else highest(gross, min(held, _MOST))

    def row(name: str, own: Any) -> dict[str, Any]:
        return dict(zip(TENORS, own.tolist(), strict=True)) | {"name": name, "all": own.sum()}

    names = map(in_order or str, keys.dictionary.take(order).to_pylist())
    rows = list(map(row, names, grid[order]))
    return table(
        title,
        [Field("name", by, "text"), *_FIELDS],
        rows,
        row("Total", grid.sum(axis=0)) if len(rows) > 1 else None,
        note,
        more=max(0, held - len(rows)),
        first=None if in_order else FIRST_ROWS,
    )


def _vega(run: Results, total: pa.Table | None) -> Markup:
    note, panels = "P&L for a point of volatility.", {}
    if total:
        cells = where(total, kind="vega").select(["moneyness", "tenor", "value"])
        title = "Vega by tenor and moneyness"
        panels["By moneyness"] = _by_tenor(title, cells, "Strike over spot", note, "{:.0%}".format)
    if buckets := run.read("vega_buckets"):
        for level in run.groups:
            cells = where(buckets, level=level).select(["name", "bucket", "vega_1pt"])
            name = level_name(level)
            title = f"Vega by tenor and {name}"
            panels[f"By {name}"] = _by_tenor(title, cells, name.capitalize(), note)
    return tabs(panels)


def _by_key(title: str, cells: pa.Table, by: str, figure: str) -> Markup:
    sizes = np.abs(cells["value"].to_numpy())
    held = int(np.count_nonzero(sizes))
    rows = cells.take(highest(sizes, min(held, _MOST))).select(["key", "value"]).to_pylist()
    fields = [Field("key", by, "text"), Field("value", figure, bar=True)]
    return table(title, fields, rows, more=held - len(rows))


def _curves(total: pa.Table) -> list[Markup]:
    rates, credit = (
        where(total, kind=k).select(["key", "tenor", "value"]) for k in ("rho", "cs01")
    )
    return [
        _by_tenor("Rates by tenor", rates, "Currency", "P&L for a basis point on the zero curve."),
        _by_tenor("Credit by tenor", credit, "Issuer", "P&L for a basis point of spread."),
        side_by_side(
            _by_key("Currencies", where(total, kind="fx"), "Currency", "P&L if it rises 1%"),
            _by_key("Correlations", where(total, kind="correlation"), "Pair", "P&L for 0.01 more"),
        ),
    ]


def sensitivities(run: Results) -> list[Markup]:
    total = run.read("sensitivities", [("level", "=", "total")])
    blocks = [_vega(run, total), *(_curves(total) if total else ())]
    if not any(blocks):
        return []
    if total is None:
        text = "The measure sensitivities adds vega by moneyness, and curve and currency risk."
        blocks.append(paragraph(text, "note"))
    complete = pc.all(total["complete"]).as_py() if total else run.total["complete"]
    lacking = paragraph("Incomplete: some trades are left out.", "loss") * (not complete)
    return [heading("Market factors"), lacking, *blocks]
