"""Runs one job on more and more workers, here or as Slurm jobs, and says where the time went."""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.backends import resolve_device
from riskengine.errors import EngineError, InputError, SetupError
from riskengine.inputs.cells import CellReader, as_text
from riskengine.inputs.tables import read_table
from riskengine.pipeline.profile import Profile
from riskengine.pipeline.setup import folder_for
from riskengine.pipeline.slurm import plan_ahead, submit
from riskengine.resolve.columns import portfolio_headings
from riskengine.run.folder import RunFolder
from riskengine.run.progress import is_with_slurm
from riskengine.run.storage import write_json, write_parquet
from riskengine.settings import Execution, Job

SPANS = ("plan", "queue", "io", "kernel", "host", "idle", "reduce")


@dataclass(frozen=True)
class Point:
    kind: str  # strong or weak
    executor: str
    workers: int

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.executor}-{self.workers}"


def _with_copies(job: Job, copies: int, path: Path) -> Job:
    """The job on a portfolio that holds each trade several times."""
    if job.portfolio is None:
        raise InputError("Give a portfolio file, on the command line or in the job file.")
    table = read_table(job.portfolio, portfolio_headings(), job)
    columns = {n: c.take(np.tile(np.arange(len(table)), copies)) for n, c in table.columns.items()}
    if "trade_id" in columns:
        numbers = pa.array(np.repeat(np.arange(copies), len(table))).cast(pa.string())
        columns["trade_id"] = pc.binary_join_element_wise(
            as_text(columns["trade_id"]), numbers, "#"
        )
    write_parquet(path, pa.table(columns))
    reading = {
        "decimal": CellReader(table, job).decimal_mark,
        "percent": (*job.percent, *table.in_percent),
    }
    return job.model_copy(update={"portfolio": path} | reading)


def _run_here(job: Job, point: Point) -> tuple[float, list[dict[str, Any]]]:
    """Returns the time at which planning ended, and its phases of tasks."""
    folder, device = folder_for(job), resolve_device(job.device)
    # As in a run, since threads would wait for each other and overstate the tasks' times.
    cores = point.workers if device == "cpu" else None
    hosts = Execution(executor="dask", device="cpu", workers=cores, dashboard=job.dashboard)
    stages = plan_ahead(job, device, point.workers, hosts)
    line = [sys.executable, "-m", "riskengine", "resume", str(folder.path)]
    line += ["--executor", point.executor, "--watchdog", str(job.watchdog)]
    if point.executor == "mpi":
        line = ["mpiexec", "-n", str(point.workers), *line]
    else:
        line += ["--workers", str(point.workers), "--dashboard", job.dashboard]
    planned = time.time()
    try:
        done = subprocess.run(line, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise SetupError("mpiexec is not on the PATH; load MPI, or use --executors dask.") from None
    if not folder.finished:
        raise EngineError(f"{point.name} did not finish:\n{done.stderr[-4000:]}")
    return planned, stages.host_phases


def _run_in_queue(job: Job, point: Point, profile: Profile) -> float:
    submit(job, profile.sized(point.workers).model_copy(update={"mode": point.executor}))
    folder = folder_for(job)
    while is_with_slurm(folder):
        time.sleep(2)
    if not folder.finished:
        raise EngineError(f"{point.name} did not finish; see {folder / 'logs'}")
    return float(folder.read_json("slurm/job.json")["submitted"])


def _busy_seconds(receipts: list[dict[str, Any]], workers: int) -> float:
    """Of the mean process, of which a GPU may have several. Tasks that overlap count once."""
    busy, ends = 0.0, dict[str, float]()
    for receipt in sorted(receipts, key=lambda receipt: receipt["started"]):
        start, end = receipt["started"], receipt["started"] + receipt["seconds"]
        latest = ends.get(receipt["worker"], start)
        busy += max(0, end - max(start, latest))
        ends[receipt["worker"]] = max(end, latest)
    return busy / max(workers, len(ends))


def _split(folder: RunFolder, point: Point, began: float, planned: float) -> dict[str, Any]:
    summary, receipts = folder.read_json("summary.json"), list(folder.receipts().values())
    stages, seconds = summary["stage_seconds"], summary["ended"] - began
    pricing = stages["execute"] + stages.get("attribute", 0)
    busy = _busy_seconds(receipts, point.workers)
    share = busy / (sum(receipt["seconds"] for receipt in receipts) or 1)
    io, kernel = (share * sum(r[f"{n}_seconds"] for r in receipts) for n in ("io", "kernel"))
    plan, reduce = planned - began, stages["reduce"] + stages["report"]
    spans = plan, seconds - plan - pricing - reduce, io, kernel, busy - io - kernel, pricing - busy
    return {
        **vars(point),
        **{name: summary[name] for name in ("device", "trades", "shards")},
        **{"seconds": seconds, "pricing": pricing},
        **dict(zip(SPANS, (*spans, reduce), strict=True)),
    }


def measure(job: Job, point: Point, study: Path, profile: Profile | None) -> dict[str, Any]:
    """A point that the study already holds for this job is not run again."""
    folder = RunFolder(study / point.name)
    identity = job.model_dump(mode="json", exclude={"out", "dashboard", "overwrite"})
    if (folder / "point.json").exists() and not job.overwrite:
        stored: dict[str, Any] = folder.read_json("point.json")
        if stored.pop("job") != identity:
            raise InputError(f"{study} holds another job's study; choose another --out.")
        return stored
    job = job.model_copy(update={"out": folder.path})
    if point.kind == "weak":
        job = _with_copies(job, point.workers, study / f"portfolio-{point.name}.parquet")
    began = time.time()
    planned, phases = (_run_in_queue(job, point, profile), []) if profile else _run_here(job, point)
    row = _split(folder, point, began, planned)
    row["host_phases"] = {"plan": phases, "reduce": folder.read_json("summary.json")["host_phases"]}
    write_json(folder / "point.json", row | {"job": identity})
    return row


def with_efficiency(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Against the fewest workers of the same kind and executor: whole runs, and pricing alone."""
    found = []
    for row in rows:
        alike = (r for r in rows if (r["kind"], r["executor"]) == (row["kind"], row["executor"]))
        base = min(alike, key=lambda r: r["workers"])
        ideal = row["workers"] / base["workers"] if row["kind"] == "strong" else 1
        whole, pricing = (base[name] / row[name] / ideal for name in ("seconds", "pricing"))
        found.append(row | {"efficiency": whole, "pricing_efficiency": pricing})
    return found
