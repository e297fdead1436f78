"""What would the stress scenarios cost, and whom?"""

import numpy as np
import pyarrow as pa
from markupsafe import Markup

from riskengine.columns import places_in
from riskengine.reports.frame import NOTHING, Section, paragraph, tabs
from riskengine.reports.losses import LOSS_FIELDS, PNL, Losses
from riskengine.reports.results import RUNGS, Results
from riskengine.reports.tables import Field, Inner, table, with_figures
from riskengine.reports.text import level_name, shortened
from riskengine.resolve.stress import LADDER_SPOTS, LADDER_VOLS

_MOST_SCENARIOS, _MOST_GROUPS, _COLUMNS, _LONGEST_HEADING = 50, 100, 6, 60


def _scenarios(run: Results, stress: pa.Table) -> Markup:
    shown = stress[:_MOST_SCENARIOS]
    rows, losers = Losses(run, {"stress": shown["scenario"]}).explained("stress", shown)
    return table(
        "Scenarios, worst first",
        [
            Field("scenario", "Scenario", "text"),
            LOSS_FIELDS[0],
            *with_figures(LOSS_FIELDS[1:], rows),
        ],
        rows,
        note="A row opens to the underlyings that lose most.",
        inner=Inner([Field("name", "Underlying", "text"), PNL], losers),
        more=len(stress) - len(rows),
    )


def _worst_groups(run: Results, level: str, stress: pa.Table) -> tuple[pa.Array, pa.Table, int]:
    """Their names, worst first, and their rows of P&L; and how many groups there are in all."""

    def worst_of(rows: pa.Table) -> pa.Table:
        found = rows.group_by("name", use_threads=False).aggregate([("pnl", "min")])
        return pa.table({"name": found["name"], "pnl": found["pnl_min"]})

    shown = ("scenario", "in", stress["scenario"].to_pylist())
    where = [("level", "=", level), ("kind", "=", "stress"), shown]
    pieces = run.folder.pieces("pnl", ["name", "pnl"], where)
    worst = worst_of(pa.concat_tables(map(worst_of, pieces)))
    names = worst.sort_by([("pnl", "ascending"), ("name", "ascending")])["name"][:_MOST_GROUPS]
    where.append(("name", "in", names.to_pylist() or [""]))
    cells = run.folder.table("pnl", ["name", "scenario", "pnl", "complete"], where)
    return names, cells, len(worst)


def _by_group(run: Results, level: str, stress: pa.Table) -> Markup:
    """The total's worst scenarios are the columns. A group's own worst may be another."""
    if len(run.groups[level]) < 2:
        return NOTHING
    names, cells, count = _worst_groups(run, level, stress)
    if not count:  # it has totals alone
        return NOTHING
    scenarios = stress["scenario"].to_pylist()
    groups, columns = (
        places_in(cells["name"], names),
        places_in(cells["scenario"], stress["scenario"]),
    )
    pnl, complete = np.zeros((len(names), len(stress))), np.ones(len(names), bool)
    pnl[groups, columns] = cells["pnl"].to_numpy()
    complete[groups] = cells["complete"].to_numpy()
    has_room = len(scenarios) <= _COLUMNS
    shown = [
        Field(str(n), shortened(name, _LONGEST_HEADING), shaded=True)
        for n, name in enumerate(scenarios if has_room else scenarios[: _COLUMNS - 2])
    ]

    def row(name: str, own: np.ndarray, is_complete: bool) -> dict[str, object]:
        found = {field.key: own[n] for n, field in enumerate(shown)}
        worst = {"worst": own.min(), "scenario": scenarios[own.argmin()]}
        return found | worst | {"name": name, "complete": is_complete}

    rows = list(map(row, names.to_pylist(), pnl, complete))
    fields = [Field("name", level_name(level).capitalize(), "text"), *shown]
    if not has_room:
        fields += [Field("worst", "Its worst", shaded=True), Field("scenario", "In", "text")]
    total = row("Total", stress["pnl"].to_numpy(), stress["complete"][0].as_py())
    title = f"Stress by {level_name(level)}"
    return table(title, fields, rows, total, more=count - len(rows))


def _ladder(every: pa.Table) -> Markup:
    if (places := places_in(pa.array(RUNGS), every["scenario"])).min() < 0:
        return NOTHING
    grid = every["pnl"].to_numpy()[places].reshape(len(LADDER_VOLS), -1)
    spots = [f"{move:+.0%}" if move else "0" for move in LADDER_SPOTS]
    rows = [
        {"vol": f"{move:+.0%}" if move else "0", **dict(zip(spots, own, strict=True))}
        for move, own in zip(LADDER_VOLS[::-1], grid[::-1], strict=True)
    ]
    fields = [Field("vol", "Vol \\ spot", "day"), *(Field(s, s, shaded=True) for s in spots)]
    note = "P&L if every spot and every volatility moves by this share of itself."
    lacking = paragraph("Incomplete: some trades are left out.", "loss")
    return table("Ladder", fields, rows, note=note, first=None) + lacking * (
        not every["complete"][0].as_py()
    )


def stress(run: Results) -> Section:
    blocks = []
    if run.stress and (every := run.pnl("stress")):
        levels = [level for level in run.groups if level != "underlying"]
        panels = {f"By {level_name(level)}": _by_group(run, level, run.stress) for level in levels}
        blocks = [_scenarios(run, run.stress), tabs(panels), _ladder(every)]
    return Section("stress", "What would stress cost?", blocks, "Stress")
