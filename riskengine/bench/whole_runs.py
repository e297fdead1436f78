"""Benchmarks of whole runs: the command's wall time, from file to report, with kernels cached."""

import importlib.util
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from riskengine.backends import compile_all
from riskengine.backends.cpu import available_cores
from riskengine.bench.baselines import has_quantlib
from riskengine.bench.book import DATE, STANDARD_MIX, write_book
from riskengine.bench.desk import write_desk
from riskengine.bench.harness import Bench, Row
from riskengine.bench.scaling import Point, measure, with_efficiency
from riskengine.errors import EngineError
from riskengine.inputs.job import make_job
from riskengine.pipeline.validation import validating
from riskengine.pipeline.workforce import Workforce
from riskengine.run.folder import RunFolder
from riskengine.settings import Job

_SAMPLE_SECONDS = 0.2


def _busy_gauge() -> Callable[[], float]:
    """The share of the time in which the busiest GPU runs a kernel. dask-cuda brings NVML."""
    import pynvml

    pynvml.nvmlInit()
    cards = [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(pynvml.nvmlDeviceGetCount())]
    return lambda: float(
        max(pynvml.nvmlDeviceGetUtilizationRates(card).gpu for card in cards) / 100
    )


def _resident_bytes(process: psutil.Process) -> list[int]:
    found = [0]
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            found.append(member.memory_info().rss)
    return found


def watched_run(
    out: Path, arguments: list[str], on_gpu: bool, cores: int | None = None
) -> dict[str, Any]:
    """Runs the command, sampling the memory of all its processes and how busy the GPU is."""
    gauge, busy, peak, largest = _busy_gauge() if on_gpu else None, [], 0, 0
    line = [sys.executable, "-m", "riskengine", "run", *arguments, "--out", str(out)]
    line += ["--device=gpu", "--workers=1"] if on_gpu else ["--device=cpu"]
    started = time.perf_counter()
    with psutil.Popen(line, stdout=subprocess.DEVNULL) as process:
        if cores:
            process.cpu_affinity(process.cpu_affinity()[:cores])
        while process.poll() is None:
            sizes = _resident_bytes(process)
            peak, largest = max(peak, sum(sizes)), max(largest, *sizes)
            if gauge and any(out.glob("attempts/*.running")):
                busy.append(gauge())
            time.sleep(_SAMPLE_SECONDS)
    seconds = time.perf_counter() - started
    if process.returncode:
        raise EngineError(f"The benchmark's run exited with {process.returncode}.")
    summary = RunFolder(out).read_json("summary.json")
    return {
        "seconds": seconds,
        "gigabytes": max(peak, summary["peak_memory_bytes"]) / 1e9,
        "gpu_busy": statistics.fmean(busy) if busy else None,
        "largest_process_gigabytes": max(largest, summary["peak_memory_bytes"]) / 1e9,
        "kernel_seconds": summary["kernel_seconds"],
        "stage_seconds": summary["stage_seconds"],
        "coordinator_seconds": summary["coordinator_seconds"],
    }


def _with_risk(folder: Path) -> dict[str, str]:
    return {"measures": "price,greeks,var", "history": str(folder / "history.csv"), "date": DATE}


def _row(name: str, found: dict[str, Any]) -> Row:
    busy = "" if found["gpu_busy"] is None else f", GPU {found['gpu_busy']:.0%} busy"
    return Row(f"{name} ({found['gigabytes']:.1f} GB{busy})", found["seconds"], "s", details=found)


def _compile_for(job: Job, device: str) -> None:
    with Workforce() as here, validating(job, here, (device,)) as book:
        compile_all(book.kernels(device), device)


def _timed(
    folder: Path, options: dict[str, str], device: str, runs: int = 1, cores: int | None = None
) -> dict[str, Any]:
    """The run of the folder's book that takes the median time."""
    _compile_for(make_job(portfolio=folder / "book.parquet", **options), device)
    arguments = [str(folder / "book.parquet"), *(f"--{k}={v}" for k, v in options.items())]
    found = [
        watched_run(folder / "run", [*arguments, "--overwrite"], device == "gpu", cores)
        for _ in range(runs)
    ]
    times = [one["seconds"] for one in found]
    return found[times.index(statistics.median_high(times))] | {"each_run_seconds": times}


def _timed_book(
    count: int, mix: dict[str, float], device: str, cores: int | None
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        write_book(folder := Path(name), count, mix)
        options = _with_risk(folder) if mix is STANDARD_MIX else {"measures": "price,greeks"}
        return _timed(folder, options, device, cores=cores)


def _desk_row(bench: Bench, folder: Path, count: int, **options: str) -> Row:
    flags = "".join(f", --{name} {value}" for name, value in options.items())
    options |= write_desk(folder, count) | _with_risk(folder)
    found = _timed(folder, options, bench.backend.name, runs=1 if bench.quick else 3)
    return _row(f"Desk book, {count:,} trades, Greeks and VaR{flags}", found)


def _beside_quantlib(row: Row, folder: Path, each: int) -> None:
    """The error is the largest gap between its vanillas' prices and ours, over the spot."""
    from riskengine.bench.quantlib_desk import sampled

    theirs = sampled(folder, each).set_index("trade_id")
    ours = RunFolder(folder / "run").table("trades").to_pandas().set_index("trade_id")
    gaps = ((theirs["price"] - ours["price"]).abs() / ours["spot"]).groupby(theirs["product"]).max()
    row.baseline = f"QuantLib, one core, extrapolated from {len(theirs)} trades"
    row.baseline_speed, row.error = theirs["seconds"].sum(), gaps[["european", "american"]].max()
    row.details["baseline_seconds"] = theirs.groupby("product")["seconds"].sum().to_dict()
    row.details["baseline_gaps"] = gaps.to_dict()


def desk_book(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        row = _desk_row(bench, Path(name), bench.size(1_000_000, 5000))
        if has_quantlib():
            _beside_quantlib(row, Path(name), 2 if bench.quick else 60)
    yield row


def desk_book_direct(bench: Bench) -> Iterator[Row]:
    """Valuing every scenario on the smile takes so much longer that the book is smaller."""
    for count, model in (
        (bench.size(50_000, 250, 20), "auto"),
        (bench.size(1_000_000, 1000, 20), "black_scholes"),
    ):
        with tempfile.TemporaryDirectory() as name:
            yield _desk_row(bench, Path(name), count, revaluation="direct", model=model)


def default_bonds(bench: Bench) -> Iterator[Row]:
    """The desk book's dated convertibles alone, by the time in kernels."""
    count, times = bench.size(10_000, 200, 4), []
    with tempfile.TemporaryDirectory() as name:
        options = write_desk(folder := Path(name), count, {"tf convertible": 1}) | _with_risk(
            folder
        )
        bonds = pd.read_parquet(folder / "book.parquet")
        for elasticity in (None, 0, 1):
            bonds.assign(credit_elasticity=elasticity).to_parquet(folder / "book.parquet")
            times.append(
                1e3 * _timed(folder, options, bench.backend.name)["kernel_seconds"] / count
            )
    for elasticity, own in enumerate(times[1:]):
        label = f"Jump-to-default bond, elasticity {elasticity}, Greeks and VaR"
        yield Row(label, own, "ms a bond", baseline="tf", baseline_speed=times[0])


def standard_book(bench: Bench) -> Iterator[Row]:
    count = bench.size(1_000_000, 1000)
    found = _timed_book(count, STANDARD_MIX, bench.backend.name, None)
    yield _row(f"Standard book, {count:,} trades, Greeks and VaR", found)


def many_europeans(bench: Bench) -> Iterator[Row]:
    for count in (bench.size(size, size) for size in (1_000_000, 10_000_000)):
        found = _timed_book(count, {"european": 1}, "cpu", cores=2)
        yield _row(f"{count:,} Europeans with Greeks, two cores", found)


def scaling(bench: Bench) -> Iterator[Row]:
    has_mpi = shutil.which("mpiexec") and importlib.util.find_spec("mpi4py")
    workers = min(8, available_cores())
    with tempfile.TemporaryDirectory() as name:
        write_book(folder := Path(name), bench.size(400 * workers, 400 * workers))
        job = make_job(portfolio=folder / "book.parquet", device="cpu", **_with_risk(folder))
        _compile_for(job, "cpu")
        for executor in ("dask", "mpi") if has_mpi else ("dask",):
            points = (Point("strong", executor, count) for count in (1, workers))
            alone, row = with_efficiency([measure(job, point, folder, None) for point in points])
            row["one_worker_seconds"] = alone["seconds"]
            label = f"Strong scaling, 1 to {workers} cores, {executor}"
            yield Row(label, row["efficiency"], "efficiency", details=row)
