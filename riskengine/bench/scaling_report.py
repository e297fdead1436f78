"""A scaling study's tables and plots."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from riskengine.bench.scaling import SPANS


def write_study(study: Path, rows: list[dict[str, Any]], projected: list[dict[str, Any]]) -> None:
    measured = pd.DataFrame(rows).drop(columns="host_phases", errors="ignore")
    measured.to_csv(study / "scaling.csv", index=False)
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    efficiency, split = figure.subplots(1, 2)
    for (kind, executor), line in measured.groupby(["kind", "executor"]):
        efficiency.plot(
            line["workers"], line["efficiency"], marker="o", label=f"{kind}, {executor}"
        )
    if projected:
        ahead = pd.DataFrame(projected)
        ahead.to_csv(study / "projection.csv", index=False)
        efficiency.plot(
            ahead["workers"], ahead["projected_efficiency"], "k:", label="projected, not measured"
        )
    efficiency.set_xscale("log", base=2)
    efficiency.xaxis.set_major_formatter("{x:g}")
    efficiency.set(xlabel="workers", ylabel="efficiency of the whole run", ylim=(0, 1.1))
    efficiency.grid(alpha=0.3)
    efficiency.legend()
    names = [f"{row['kind']} {row['executor']} {row['workers']}" for row in rows]
    shares = measured[list(SPANS)].clip(lower=0).div(measured["seconds"], axis=0).set_axis(names)
    shares[::-1].plot.barh(stacked=True, ax=split, xlabel="share of the time")
    split.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(study / "scaling.png", dpi=130)
