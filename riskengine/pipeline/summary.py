"""The headline figures of a finished run."""

import resource
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from riskengine.measures.sums import Sums, integers_in
from riskengine.reports.revaluation import revaluation_figures
from riskengine.run.folder import FORMAT_VERSION, RunFolder

_HEADLINES = ("trades", "priced", "expired", "failed", "left_out", "complete", "value", "std_error")


def summarise(
    folder: RunFolder, tables: dict[str, pa.Table], sums: dict[str, Sums]
) -> dict[str, Any]:
    (total,) = tables["totals"].slice(0, 1).to_pylist()
    summary = {"format_version": FORMAT_VERSION} | {name: total[name] for name in _HEADLINES}
    summary["complete"] &= not summary["left_out"]
    summary["capped"] = int(integers_in(sums["price"]["capped"]).sum())
    summary["currency"] = folder.read_json("plan/plan.json")["reporting_currency"] or None
    summary["date"] = folder.manifest()["settings"]["date"]
    if "risk" in tables:
        risk = tables["risk"].filter(pc.field("level") == "total")
        summary["risk"] = risk.drop_columns(["level", "name", "complete"]).to_pylist()
        summary["revaluation"] = revaluation_figures(tables, sums["pnl"], summary["priced"])
        stressed = (pc.field("level") == "total") & (pc.field("kind") == "stressed")
        if len(dates := tables["pnl"].filter(stressed)["scenario"]):
            summary["stressed_window"] = f"{dates[0]}:{dates[-1]}"
    if "limits" in tables:
        summary["limits"] = len(tables["limits"])
        summary["breached"] = int(tables["limits"]["breached"].to_numpy().sum())
    return summary


def peak_memory_bytes() -> int:
    """Of this process: everything under the local executor, else the coordinator alone."""
    if (status := Path("/proc/self/status")).exists():  # getrusage would count the parent's peak
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
