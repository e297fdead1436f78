"""Takes a planned run to its results: execute, reduce and report."""

import hashlib
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

import pyarrow as pa

from riskengine.backends.cpu import available_cores
from riskengine.executors.base import Executor
from riskengine.measures import measures_of, result_columns
from riskengine.measures.base import Scope
from riskengine.measures.results import TradeResults
from riskengine.pipeline.dispatch import execute
from riskengine.pipeline.stages import Stages
from riskengine.pipeline.summary import peak_memory_bytes, summarise
from riskengine.pipeline.warnings import saving_warnings, warnings_so_far
from riskengine.reports.page import write_report
from riskengine.reports.plots import import_plotting
from riskengine.run.folder import RunFolder, read_parquet, write_json, write_parquet
from riskengine.run.layout import tables_of
from riskengine.run.shards import Shard, StoredPlan, read_shards
from riskengine.workers.attempts import permitted
from riskengine.workers.carried import CarryTask
from riskengine.workers.tasks import SecondPassTask, Task

_Maker = Callable[[], dict[str, pa.Table]]


def _write_tables(folder: RunFolder, makers: Sequence[_Maker]) -> dict[str, pa.Table]:
    """Side by side, since NumPy and Arrow do most of the work without the interpreter's lock."""

    def write(make: _Maker) -> dict[str, pa.Table]:
        for name, table in (made := make()).items():
            write_parquet(folder / f"{name}.parquet", table)
        return made

    with ThreadPoolExecutor(available_cores()) as pool:
        writes = [pool.submit(copy_context().run, write, make) for make in makers]
        return {name: table for done in writes for name, table in done.result().items()}


def _price_and_reduce(
    folder: RunFolder,
    shards: list[Shard],
    run_stage: Callable[[str, Sequence[Task]], None],
    stages: Stages,
) -> dict[str, pa.Table]:
    run_id, plan = folder.manifest()["run_id"], StoredPlan(folder)
    run_stage(
        "execute", [(CarryTask if s.origin else Task)(folder.path, run_id, s) for s in shards]
    )

    def parts(kind: str) -> Iterator[pa.Table]:
        present = (
            s
            for s in shards
            if kind == "trades" or (folder / f"parts/{s.name}.{kind}.parquet").exists()
        )
        return (folder.part(shard.name, kind) for shard in present)

    with stages("reduce"):
        scope, rows = (
            Scope(folder.job(), plan.scenarios()),
            read_parquet(folder / "plan/rows.parquet"),
        )
        measures = measures_of(scope.job)
        results = TradeResults(rows, plan.numbering(), parts, result_columns(), scope.job.group_by)
        results.gather(parts("trades"), (c for measure in measures for c in measure.columns))
        merged = [measure.merge(results, scope) for measure in measures]
    for again in filter(None, (one.second_pass for one in merged)):
        digest = hashlib.sha256(pickle.dumps(again)).hexdigest()[:12]
        tasks = [SecondPassTask(folder.path, run_id, shard, again, digest) for shard in shards]
        run_stage(again.key, tasks)
        with stages("reduce"):
            results.gather((folder.part(task.name, "trades") for task in tasks), again.columns)
    with stages("reduce"):
        tables = _write_tables(folder, [make for one in merged for make in one.tables])
    if undeclared := tables.keys() - tables_of(scope.job).keys():
        raise TypeError(f"No measure declares the tables {sorted(undeclared)}")
    return tables


def _report(
    folder: RunFolder,
    shards: list[Shard],
    tables: dict[str, pa.Table],
    executor: Executor,
    stages: Stages,
) -> dict[str, Any]:
    receipts = [receipt for _, receipt in sorted(folder.receipts().items())]
    of_workers = [message for receipt in receipts for message in receipt.get("warnings", ())]
    summary = summarise(folder, tables) | {
        "device": executor.device,
        "executor": executor.name,
        "workers": executor.workers,
        "shards": len(shards),
        "carried": sum(shard.trades for shard in shards if shard.origin),
        "kernel_seconds": sum(receipt["kernel_seconds"] for receipt in receipts),
        "warnings": warnings_so_far(of_workers, executor.remote),
    }
    summary |= {"seconds": time.perf_counter() - stages.started, "stage_seconds": stages.seconds}
    with stages("report"):
        write_report(folder, summary)
    summary["seconds"] = time.perf_counter() - stages.started
    summary["warnings"] = warnings_so_far(of_workers, executor.remote)
    summary["ended"] = time.time()
    summary["peak_memory_bytes"] = peak_memory_bytes()
    write_json(folder / "summary.json", summary)
    return summary


def complete(
    folder: RunFolder, executor: Executor, stages: Stages, watchdog: float
) -> dict[str, Any]:
    """Returns the summary."""
    shards = read_shards(folder)
    # The report's libraries take a second to import, which can pass while others price.
    meanwhile = (lambda: None) if executor.prices_here else import_plotting
    with permitted(folder, watchdog) as permit, saving_warnings(folder):

        def run_stage(name: str, tasks: Sequence[Task]) -> None:
            with stages(name, sum(shard.seconds for shard in shards)):
                execute(executor, folder, tasks, permit, stages.observer.advance, meanwhile)

        tables = _price_and_reduce(folder, shards, run_stage, stages)
        return _report(folder, shards, tables, executor, stages)
