"""The benchmarks by name, and their JSON and plots."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from riskengine.bench import americans, notes, simulations, whole_runs
from riskengine.bench.harness import Bench, Row
from riskengine.run.manifest import library_versions
from riskengine.run.storage import write_json

SUITES: dict[str, Callable[[Bench], Iterator[Row]]] = {
    suite.__name__: suite
    for suite in (
        simulations.generators,
        simulations.asian,
        simulations.convergence,
        simulations.exotics,
        simulations.local_vol,
        simulations.europeans,
        simulations.convertible,
        notes.notes,
        americans.americans,
        americans.lattices,
        whole_runs.desk_book,
        whole_runs.desk_book_direct,
        whole_runs.default_bonds,
        whole_runs.standard_book,
        whole_runs.many_europeans,
        whole_runs.scaling,
    )
}


def _plot(
    path: Path, lines: dict[str, list[tuple[float, float]]], x_label: str, y_label: str
) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, points in lines.items():
        axes.loglog(*zip(*points, strict=True), marker="o", label=name)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=130)


def write_results(folder: Path, bench: Bench, rows: list[Row]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    listed = [asdict(row) | {"ratio": row.ratio} for row in rows]
    header = {
        "device": bench.backend.description,
        "versions": library_versions(),
        "quick": bench.quick,
    }
    write_json(folder / "bench.json", header | {"rows": listed})
    if curves := {
        row.details["generator"]: row.details["curve"] for row in rows if "curve" in row.details
    }:
        _plot(
            folder / "convergence.png",
            curves,
            "kernel time, ms",
            "standard error of the 256-step Asian",
        )
    walks: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        if "walk" in row.details:
            walks.setdefault(row.details["walk"], []).append((row.details["steps"], row.speed))
    if walks:
        _plot(folder / "lattices.png", walks, "steps", "wall time of one tree, ms")
