"""Takes a planned run to its results: execute, reduce and report."""

import hashlib
import pickle
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

import pyarrow as pa

from riskengine.backends.cpu import available_cores
from riskengine.executors.base import Executor
from riskengine.measures import measures_of, result_columns
from riskengine.measures.base import Scope
from riskengine.measures.group_totals import additive_among, group_totals
from riskengine.measures.limits import limits_table
from riskengine.measures.sums import Sums
from riskengine.pipeline.dispatch import execute
from riskengine.pipeline.limits import stored_limits
from riskengine.pipeline.reduction import Reduction
from riskengine.pipeline.stages import Stages
from riskengine.pipeline.summary import peak_memory_bytes, summarise
from riskengine.pipeline.warnings import saving_warnings, warnings_so_far
from riskengine.pipeline.workforce import Workforce
from riskengine.reports.page import write_report
from riskengine.run.folder import RunFolder
from riskengine.run.layout import tables_of
from riskengine.run.shards import Shard, StoredPlan, read_shards
from riskengine.run.storage import write_json, write_parquet
from riskengine.workers.adding import sums_of_measure
from riskengine.workers.attempts import permitted
from riskengine.workers.carried import CarryTask
from riskengine.workers.tasks import SecondPassTask, Task

_Maker = Callable[[], dict[str, pa.Table]]


def _write_tables(folder: RunFolder, make: _Maker) -> set[str]:
    for name, table in (made := make()).items():
        write_parquet(folder / f"{name}.parquet", table)
    return set(made)


def _price_and_reduce(
    shards: list[Shard],
    reduction: Reduction,
    run_stage: Callable[[str, Sequence[Task]], None],
    workforce: Workforce,
) -> dict[str, Sums]:
    """Writes the tables, and returns each measure's sums."""
    folder, run_id, stages = reduction.folder, reduction.run_id, workforce.stages
    tasks = [(CarryTask if s.origin else Task)(folder.path, run_id, s) for s in shards]
    run_stage("execute", tasks)
    with stages("reduce"):
        scope = Scope(folder.job(), StoredPlan(folder).scenarios())
        measures = measures_of(scope.job)
        reduction.add_pass(tasks, (column for measure in measures for column in measure.columns))
        is_last = not any(measure.has_second_pass(scope) for measure in measures)
        sums = reduction.sums(for_measures=True, is_last=is_last)
        own = {measure.key: sums_of_measure(sums, n) for n, measure in enumerate(measures)}
        merged = [measure.merge(own[measure.key], scope) for measure in measures]
    # NumPy and Arrow do most of this work without the interpreter's lock.
    with ThreadPoolExecutor(available_cores()) as pool:

        def write(make: _Maker) -> Future[set[str]]:
            return pool.submit(copy_context().run, _write_tables, folder, make)

        writes = [write(make) for one in merged for make in one.tables]
        for again in filter(None, (one.second_pass for one in merged)):
            if is_last:
                raise TypeError(f"No measure's has_second_pass tells of '{again.key}'")
            digest = hashlib.sha256(pickle.dumps(again)).hexdigest()[:12]
            tasks = [SecondPassTask(folder.path, run_id, shard, again, digest) for shard in shards]
            run_stage(again.key, tasks)
            reduction.add_pass(tasks, again.columns)
        workforce.end_pricing()
        with stages("reduce"):
            totals = sums if is_last else reduction.sums(for_measures=False, is_last=True)
            additive = additive_among(result_columns(), reduction.columns)
            writes.append(write(lambda: {"totals": group_totals(totals, additive)}))
            reduction.write_trades(scope.job.partitioned)
            made = {name for done in writes for name in done.result()}
            if limits := stored_limits(folder):
                write_parquet(folder / "limits.parquet", limits_table(limits, folder.pieces))
            reduction.tidy()
    if undeclared := made - tables_of(scope.job).keys():
        raise TypeError(f"No measure declares the tables {sorted(undeclared)}")
    return own


def _report(
    folder: RunFolder,
    shards: list[Shard],
    figures: dict[str, Any],
    executor: Executor,
    stages: Stages,
) -> dict[str, Any]:
    receipts = [receipt for _, receipt in sorted(folder.receipts().items())]
    of_workers = [message for receipt in receipts for message in receipt.get("warnings", ())]
    summary = figures | {
        "device": executor.device,
        "executor": executor.name,
        "workers": executor.workers,
        "shards": len(shards),
        "host_phases": stages.host_phases,
        "carried": sum(shard.trades for shard in shards if shard.origin),
        "kernel_seconds": sum(receipt["kernel_seconds"] for receipt in receipts),
        "warnings": warnings_so_far(of_workers, executor.remote),
    }
    summary |= {"seconds": time.perf_counter() - stages.started, "stage_seconds": stages.seconds}
    with stages("report"):
        write_report(folder, summary)
    summary["seconds"] = time.perf_counter() - stages.started
    waited = stages.seconds_in_tasks + stages.seconds["start"]
    summary["coordinator_seconds"] = time.perf_counter() - stages.started - waited
    summary["warnings"] = warnings_so_far(of_workers, executor.remote)
    summary["ended"] = time.time()
    summary["peak_memory_bytes"] = peak_memory_bytes()
    write_json(folder / "summary.json", summary)
    return summary


def complete(folder: RunFolder, executor: Executor, workforce: Workforce) -> dict[str, Any]:
    """Returns the summary."""
    shards, stages, starts = (
        read_shards(folder),
        workforce.stages,
        StoredPlan(folder).chunk_starts(),
    )
    with permitted(folder, workforce.options.watchdog) as permit, saving_warnings(folder):

        def run_stage(name: str, tasks: Sequence[Task]) -> None:
            watch, advance = partial(executor.show_progress, folder), stages.observer.advance
            with stages(name, sum(shard.seconds for shard in shards)), stages.in_tasks():
                execute(executor, folder, tasks, permit, advance, watch)

        on_hosts = partial(workforce.run_on_hosts, folder, permit=permit, rows=int(starts[-1]))
        reduction = Reduction(folder, folder.manifest()["run_id"], len(starts) - 1, on_hosts)
        sums = _price_and_reduce(shards, reduction, run_stage, workforce)
        return _report(folder, shards, summarise(folder, sums), executor, stages)
