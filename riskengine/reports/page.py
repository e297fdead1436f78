"""Writes report.html, a section for each of a reader's questions. Every table is cut to its
largest rows, so the page stays small."""

import datetime
from pathlib import Path
from typing import Any

from riskengine.reports.changes import Since, changes
from riskengine.reports.completeness import completeness, failed_trades, left_out_trades
from riskengine.reports.frame import Section, facts, write_page
from riskengine.reports.headlines import headlines
from riskengine.reports.limits import Limits
from riskengine.reports.positions import Positions
from riskengine.reports.results import Results
from riskengine.reports.sensitivities import sensitivities
from riskengine.reports.stress import stress
from riskengine.reports.text import KIND_NAMES, MEASURE_NAMES, counted, risk_label
from riskengine.reports.worst_days import worst_days
from riskengine.run.folder import RunFolder

__all__ = [
    "KIND_NAMES",
    "MEASURE_NAMES",
    "failed_trades",
    "left_out_trades",
    "risk_label",
    "write_report",
]


def _provenance(run: Results) -> Section:
    summary, manifest = run.summary, run.manifest
    stages = (
        f"{name}\xa0{seconds:,.2f}\xa0s" for name, seconds in summary["stage_seconds"].items()
    )
    inputs = (
        f"{Path(entry['path']).name or name} ({entry['sha256'][:8]})"
        for name, entry in manifest["inputs"].items()
    )
    found = {
        "Ran": f"{summary['seconds']:,.2f} s on {manifest['hardware']['device']}, with the "
        f"{summary['executor']} executor, {counted(summary['workers'], 'worker')} and "
        f"{counted(summary['shards'], 'shard')}",
        "Timings": ", ".join(stages),
        "Inputs": ", ".join(inputs),
        "Engine": f"riskengine {manifest['versions']['riskengine']}, generator {run.job.rng}, "
        f"seed {run.job.seed}",
    }
    return Section("run", "The run", [facts(found.items())])


def _subtitle(run: Results) -> str:
    date, currency = run.summary.get("date"), run.summary["currency"]
    started = datetime.datetime.fromisoformat(run.manifest["created"])
    return (
        f"Valued on {date}. " * bool(date)
        + f"Amounts in {currency}. " * bool(currency)
        + f"Run started {started:%Y-%m-%d %H:%M %Z}."
    )


def write_report(folder: RunFolder, summary: dict[str, Any], since: Since | None = None) -> Path:
    run = Results(folder, summary)
    limits, positions = Limits.of(run), Positions(run)
    where = [*positions.groups(), *sensitivities(run), *positions.credit()]
    sections = [
        headlines(run, limits),
        completeness(run),
        *([limits.section()] if limits else []),
        Section("risk", "Where is the risk?", where, "Where"),
        worst_days(run, positions.contributors),
        stress(run),
        *([changes(run, since)] if since else []),
        _provenance(run),
    ]
    title = f"Risk report {summary.get('date') or ''}".strip()
    return write_page(folder / "report.html", title, _subtitle(run), sections)
