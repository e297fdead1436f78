"""The headline figures of a finished run."""

import resource
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from riskengine.measures.sums import Sums, integers_in
from riskengine.reports.revaluation import revaluation_figures
from riskengine.run.folder import FORMAT_VERSION, RunFolder

_HEADLINES = ("trades", "priced", "expired", "failed", "left_out", "complete", "value", "std_error")


def summarise(folder: RunFolder, sums: dict[str, Sums]) -> dict[str, Any]:
    names, of_total = folder.table_names(), [("level", "=", "total")]
    tables = {n: folder.table(n, filters=of_total) for n in names if n in ("totals", "risk", "pnl")}
    (total,) = tables["totals"].to_pylist()
    summary = {"format_version": FORMAT_VERSION} | {name: total[name] for name in _HEADLINES}
    summary["complete"] &= not summary["left_out"]
    summary["capped"] = int(integers_in(sums["price"]["capped"]).sum())
    summary["currency"] = folder.read_json("plan/plan.json")["reporting_currency"] or None
    summary["date"] = folder.manifest()["settings"]["date"]
    if "risk" in tables:
        summary["risk"] = tables["risk"].drop_columns(["level", "name", "complete"]).to_pylist()
        summary["revaluation"] = revaluation_figures(tables, sums["pnl"], summary["priced"])
        if len(dates := tables["pnl"].filter(pc.field("kind") == "stressed")["scenario"]):
            summary["stressed_window"] = f"{dates[0]}:{dates[-1]}"
    if "limits" in names:
        breached = folder.table("limits", ["breached"])["breached"].to_numpy()
        summary |= {"limits": len(breached), "breached": int(breached.sum())}
    return summary


def peak_memory_bytes() -> int:
    """Of this process: everything under the local executor, else the coordinator alone."""
    if (status := Path("/proc/self/status")).exists():  # getrusage would count the parent's peak
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
