"""Writes report.html. Every table is cut to its largest rows, so the page stays small."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array
from riskengine.files import published
from riskengine.measures import MEASURES, measures_of
from riskengine.measures.buckets import TENORS
from riskengine.measures.results import LEFT_OUT
from riskengine.measures.risk import CONTRIBUTIONS
from riskengine.reports import plots
from riskengine.reports.revaluation import run_in_words
from riskengine.resolve.stress import LADDER_SPOTS, LADDER_VOLS, ladder_name
from riskengine.run.folder import RunFolder

KIND_NAMES = {"historical": "Historical", "stressed": "Stressed", "monte_carlo": "Monte Carlo"}
MEASURE_NAMES = {"var": "VaR", "es": "ES"}
_MOST_ROWS, _MOST_FAILURES, _TOP = 40, 50, 10
_OPEN_WARNINGS = 20
_LONGEST_TEXT = 400
_TOTAL_COLUMNS = (
    *("name", "trades", "failed", "value", "std_error", "cash_delta", "cash_gamma", "vega_1pt"),
    *("rho_1bp", "cs01", "theta_1d", "es_contribution"),
)


@dataclass(frozen=True)
class Listing:
    title: str
    rows: list[dict[str, Any]]
    left_out: int = 0


def risk_label(figure: dict[str, Any]) -> str:
    return f"{MEASURE_NAMES[figure['measure']]} {100 * figure['confidence']:g}%"


def _listing(
    title: str, table: pa.Table, columns: tuple[str, ...], rank: Any = None, most: int = _MOST_ROWS
) -> Listing:
    """The rows where `rank` is highest, or else the first."""
    if rank is not None and len(table):
        table_in_order = table.take(pc.top_k_unstable(rank, most))
    else:
        table_in_order = table.slice(0, most)
    shown = table_in_order.select([name for name in columns if name in table.column_names])
    return Listing(title, shown.to_pylist(), len(table) - len(shown))


def _totals(folder: RunFolder, levels: tuple[str, ...]) -> list[Listing]:
    listings = []
    for level in dict.fromkeys(levels):
        table = folder.table("totals", filters=[("level", "=", level)])
        rank = pc.abs(
            table["es_contribution" if "es_contribution" in table.column_names else "value"]
        )
        listings.append(
            _listing(
                f"By {level}",
                table,
                _TOTAL_COLUMNS,
                rank,
                _TOP if level == "underlying" else _MOST_ROWS,
            )
        )
    return listings


def _largest_trades(folder: RunFolder, title: str, column: str) -> Listing:
    def ranks(amounts: pa.Table) -> Array:
        own = amounts[column].to_numpy()
        return np.asarray(np.nan_to_num(np.abs(own) if column == "value" else own, nan=-np.inf))

    best, places, start = np.empty(0), np.empty(0, int), 0
    for piece in folder.pieces("trades", [column]):
        best = np.append(best, ranks(piece))
        places = np.append(places, np.arange(start, start := start + len(piece)))
        kept = np.argpartition(-best, min(_TOP, len(best)) - 1)[:_TOP] if len(best) else places
        best, places = best[kept], places[kept]
    names = ["trade_id", "book", "product", "underlying", *dict.fromkeys(("value", column))]
    table = folder.rows_at("trades", places, names)
    return Listing(title, table.take(np.argsort(-ranks(table), kind="stable")).to_pylist())


def _first_trades(folder: RunFolder, wanted: pc.Expression, most: int) -> list[dict[str, Any]]:
    columns, found = ["trade_id", "book", "product", "message"], list[dict[str, Any]]()
    for piece in folder.pieces("trades", [*columns, "status"]):
        found += piece.filter(wanted).select(columns)[: most - len(found)].to_pylist()
        if len(found) == most:
            break
    return found


def failed_trades(folder: RunFolder, count: int) -> list[dict[str, Any]]:
    return _first_trades(folder, pc.field("status") == "failed", count)


def left_out_trades(folder: RunFolder, count: int) -> list[dict[str, Any]]:
    noted = pc.match_substring(pc.field("message"), LEFT_OUT)
    return _first_trades(folder, (pc.field("status") == "priced") & noted, count)


def _sensitivities(table: pa.Table) -> list[Listing]:
    """The total's, over all keys: vega by moneyness and tenor, and the rest by tenor."""
    sums = table.group_by(["kind", "tenor", "moneyness"]).aggregate([("value", "sum")])
    lines: dict[tuple[str, float], dict[str, Any]] = {}
    for cell in sums.filter(pc.field("tenor").is_valid()).to_pylist():
        band = cell["moneyness"] or 0
        label = {"figure": f"{cell['kind']} at {band:.0%}" if band else cell["kind"]}
        line = lines.setdefault((cell["kind"], band), label | dict.fromkeys(TENORS, 0.0))
        line[cell["tenor"]] = cell["value_sum"]
    rows = [line for _, line in sorted(lines.items(), reverse=True)]
    return [Listing("For a point of volatility, or a basis point", rows)] if rows else []


def _tail_sections(
    folder: RunFolder, summary: dict[str, Any], total: pa.Table
) -> list[dict[str, Any]]:
    sections = []
    for kind, name in KIND_NAMES.items():
        if figures := [figure for figure in summary.get("risk", []) if figure["kind"] == kind]:
            own = total.filter(pc.field("kind") == kind)
            books = folder.table(
                "risk",
                filters=[("level", "in", ["total", "book"]), ("kind", "=", kind)],
            )
            books = books.append_column("figure", pa.array(map(risk_label, books.to_pylist())))
            worst = _listing(
                "Worst scenarios",
                own,
                ("scenario", "pnl", "std_error", "delta_gamma_vega"),
                pc.negate(own["pnl"]),
                _TOP,
            )
            listings = [
                _listing(
                    "By book",
                    books,
                    ("name", "figure", "value", "std_error", "delta_gamma_vega"),
                    books["value"],
                    30,
                ),
                Listing(worst.title, worst.rows),
                _largest_trades(
                    folder, "Largest contributions to expected shortfall", CONTRIBUTIONS[kind]
                ),
            ]
            plot = plots.distribution(
                own["pnl"].to_numpy(), {risk_label(f): f["value"] for f in figures}
            )
            notes = [run_in_words(f) for f in summary.get("revaluation", []) if f["kind"] == kind]
            section = {"title": f"{name} VaR", "scenarios": len(own), "notes": notes}
            sections.append(section | {"plot": plot, "listings": listings})
    return sections


def _stress(total: pa.Table) -> dict[str, Any]:
    stress = total.filter(pc.field("kind") == "stress")
    rungs = pa.array([ladder_name(spot, vol) for vol in LADDER_VOLS for spot in LADDER_SPOTS])
    places, found = pc.index_in(rungs, stress["scenario"]), dict[str, Any]()
    if not places.null_count:
        pnl = np.reshape(stress["pnl"].take(places).to_numpy(), (len(LADDER_VOLS), -1))
        found["ladder"] = plots.heat_map(pnl, LADDER_SPOTS, LADDER_VOLS)
        stress = stress.filter(pc.invert(pc.is_in(stress["scenario"], rungs)))
    if len(stress):
        found["stress"] = _listing(
            "Scenarios, worst first",
            stress,
            ("scenario", "pnl", "std_error", "delta_gamma_vega"),
            pc.negate(stress["pnl"]),
        )
    return found


def _cell(value: Any) -> str:
    if isinstance(value, int | float):
        return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"
    text = "" if value is None else ", ".join(value) if isinstance(value, list) else str(value)
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"


def write_report(folder: RunFolder, summary: dict[str, Any]) -> Path:
    import jinja2

    job, notes = folder.job(), folder.read_json("plan/plan.json")["history_notes"]
    content: dict[str, Any] = {
        "summary": summary,
        "manifest": folder.manifest(),
        "has_greeks": MEASURES["greeks"] in measures_of(job),
        "warnings": summary.get("warnings", []),
        "open_warnings": _OPEN_WARNINGS,
        "headlines": [
            (f"{KIND_NAMES[f['kind']]} {risk_label(f)}", f["value"], f.get("std_error"))
            for f in summary.get("risk", [])
        ],
        "totals": _totals(folder, ("book", *job.group_by, "product", "underlying")),
        "largest": _largest_trades(folder, "Largest positions", "value"),
        "notes": Listing(
            "Gaps, jumps and proxies in the history",
            sorted(notes, key=lambda n: n["kind"] == "proxy")[:100],
            max(0, len(notes) - 100),
        ),
        "timings": Listing(
            "Timings",
            [{"stage": name, "seconds": s} for name, s in summary["stage_seconds"].items()],
        ),
    }
    if count := summary["failed"]:
        shown = failed_trades(folder, min(count, _MOST_FAILURES))
        content["failures"] = Listing("Failed trades", shown, count - len(shown))
    if count := summary.get("left_out"):
        shown = left_out_trades(folder, min(count, _MOST_FAILURES))
        content["left_out"] = Listing("Left out of some measures", shown, count - len(shown))
    if (total := folder.result("sensitivities", filters=[("level", "=", "total")])) is not None:
        content["sensitivities"] = _sensitivities(total)
    if (total := folder.result("pnl", filters=[("level", "=", "total")])) is not None:
        content |= {"tails": _tail_sections(folder, summary, total), **_stress(total)}
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["cell"] = _cell
    template = environment.from_string(
        Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    )
    with published(folder / "report.html") as draft:
        draft.write_text(template.render(content), encoding="utf-8")
    return folder / "report.html"
