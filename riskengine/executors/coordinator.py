"""Takes a job from its inputs to its results: validate, plan, compile, execute, reduce, report."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from typing import Any

from riskengine.backends import resolve_device
from riskengine.backends.cpu import available_cores
from riskengine.errors import InputError
from riskengine.executors.base import Executor
from riskengine.executors.dask import DaskExecutor
from riskengine.executors.local import LocalExecutor
from riskengine.executors.mpi import MpiExecutor, ranks
from riskengine.files import digest_of
from riskengine.measures.appraisal import required_kernels
from riskengine.reports.page import write_report
from riskengine.run import manifest as manifests
from riskengine.run.folder import RunFolder, write_json, write_parquet
from riskengine.run.lock import claimed
from riskengine.run.plan import Shard, estimated_seconds, read_shards, write_plan
from riskengine.run.preparation import Prepared, prepare
from riskengine.run.reduce import TradeResults
from riskengine.run.risk import ScenarioResults
from riskengine.run.summary import peak_memory_bytes, summarise
from riskengine.run.tasks import TailTask, Task
from riskengine.settings import Execution, Job

# Starting a cluster takes about five seconds.
_WORTH_A_CLUSTER_SECONDS = 20


class Observer:
    """Hears how a run is going. This one ignores it."""

    def stage(self, name: str, total: float | None = None) -> None: ...

    def advance(self, amount: float) -> None: ...

    def executor_started(self, executor: Executor) -> None: ...


class _Stages:
    def __init__(self, observer: Observer | None) -> None:
        self.observer, self.started = observer or Observer(), time.perf_counter()
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, name: str, total: float | None = None) -> Iterator[None]:
        started = time.perf_counter()
        self.observer.stage(name, total)
        yield
        self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - started


def _open_executor(options: Execution, seconds: float, client: Any) -> Executor:
    """`seconds` estimates the work on one core, or on one GPU."""
    if client is not None or options.scheduler or options.executor == "dask":
        return DaskExecutor(options, client)
    if options.executor == "mpi":
        return MpiExecutor(options.device)
    device = resolve_device(options.device)
    wall = seconds / (available_cores() if device == "cpu" else 1)
    if options.executor == "auto" and wall > _WORTH_A_CLUSTER_SECONDS:
        return DaskExecutor(options)
    return LocalExecutor(device, options.workers)


def _execute(
    executor: Executor, folder: RunFolder, tasks: Sequence[Task], observer: Observer
) -> None:
    """Costliest first, skipping whatever the folder already holds."""
    running = 0
    for task in sorted(tasks, key=lambda task: -task.shard.seconds):
        if folder.receipt(task.name):
            observer.advance(task.shard.seconds)
        else:
            executor.submit(task)
            running += 1
    waiting: dict[str, tuple[Task, set[str]]] = {}  # by shard
    while running:
        outcome = executor.next_outcome()
        shard, ready = outcome.task.shard, outcome.needs
        if ready:
            waiting[shard.name] = outcome.task, {task.name for task in ready}
        elif shard.name in waiting:
            waiting[shard.name][1].discard(outcome.task.name)
            ready = [] if waiting[shard.name][1] else [waiting.pop(shard.name)[0]]
        else:
            observer.advance(shard.seconds)
        for task in ready:
            executor.submit(task)
        running += len(ready) - 1


def _finish(folder: RunFolder, executor: Executor, stages: _Stages) -> dict[str, Any]:
    job, run_id, shards = folder.job(), folder.manifest()["run_id"], read_shards(folder)
    total = sum(shard.seconds for shard in shards)
    with stages("execute", total):
        _execute(executor, folder, [Task(folder.path, run_id, s) for s in shards], stages.observer)
    with stages("reduce"):
        trades, risk = TradeResults(folder, job, shards), None
        if {"stress", "var", "mcvar"} & set(job.measures):
            risk = ScenarioResults(folder, job, shards, trades)
    if risk and (weights := risk.contribution_weights()):
        with stages("attribute", total):
            tails = [TailTask(folder.path, run_id, shard, weights) for shard in shards]
            _execute(executor, folder, tails, stages.observer)
            for task in tails:
                trades.absorb(folder.part(task.name, "trades"))
    with stages("reduce"):
        trades.settle_unpriced()
        tables = {
            "trades": trades.table(),
            "totals": trades.totals(),
            **(risk.tables() if risk else {}),
        }
        if "greeks" in job.measures:
            tables["vega_buckets"] = trades.vega_buckets()
        for name, table in tables.items():
            write_parquet(folder / f"{name}.parquet", table)
    summary = summarise(folder, tables) | {
        "device": executor.device,
        "executor": executor.name,
        "workers": executor.workers,
        "shards": len(shards),
        "kernel_seconds": sum(receipt["kernel_seconds"] for receipt in folder.receipts().values()),
    }
    summary |= {"seconds": time.perf_counter() - stages.started, "stage_seconds": stages.seconds}
    with stages("report"):
        write_report(folder, summary)
    summary["seconds"] = time.perf_counter() - stages.started
    summary["peak_memory_bytes"] = peak_memory_bytes()
    write_json(folder / "summary.json", summary)
    return summary


def _compile(prepared: Prepared, executor: Executor) -> None:
    job, on_gpu = prepared.job, executor.device == "gpu"
    executor.compile(
        {
            kernel
            for group in prepared.portfolio.groups
            for kernel in required_kernels(
                group, job, on_gpu, "greeks" in job.measures, len(prepared.scenarios)
            )
        }
    )


def _launched(options: Execution) -> AbstractContextManager[None]:
    return ranks() if options.executor == "mpi" else nullcontext()


def run(job: Job, observer: Observer | None = None, client: Any = None) -> dict[str, Any]:
    """Returns the summary. `client` is a Dask client to use, and leave open."""
    if job.out is None:
        raise InputError("Give a folder for the results with --out.")
    with _launched(job):
        return _run(job, RunFolder(job.out.resolve()), _Stages(observer), client)


def _run(job: Job, folder: RunFolder, stages: _Stages, client: Any) -> dict[str, Any]:
    inputs = list(manifests.input_paths(job).values())
    folder.check_free(job.overwrite, inputs)
    remote = client is not None or job.scheduler
    device = "cpu" if remote else resolve_device(job.device)
    with stages("validate"):
        prepared = prepare(job)
        if job.strict:
            prepared.portfolio.rows.refuse_faults()
        seconds = sum(float(cost.sum()) for cost in estimated_seconds(prepared, device))
    with ExitStack() as stack:
        with stages("start"):
            executor = stack.enter_context(closing(_open_executor(job, seconds, client)))
            stages.observer.executor_started(executor)
        with stages("compile"):
            _compile(prepared, executor)
        # Only now, with nothing left to refuse, is an earlier run replaced.
        stack.enter_context(claimed(folder.path))
        folder.check_free(job.overwrite, inputs)
        folder.clear()
        manifest = manifests.new_manifest(
            folder, prepared.job, executor.device, executor.describe_device()
        )
        write_json(folder / "manifest.json", manifest)
        with stages("plan"):
            manifests.snapshot_inputs(folder, manifest)
            write_plan(folder, prepared, executor.device, executor.workers)
        del prepared
        return _finish(folder, executor, stages)


def _plan_is_whole(folder: RunFolder) -> bool:
    try:
        plan = folder.read_json("plan/plan.json")
        digests = {f"plan/{name}": digest for name, digest in plan["digests"].items()}
        digests |= {f"shards/{shard.name}.parquet": shard.sha256 for shard in read_shards(folder)}
        return all(digest_of(folder / name) == digest for name, digest in digests.items())
    except (InputError, FileNotFoundError, KeyError, TypeError):
        return False


def resume(
    folder: RunFolder, options: Execution, observer: Observer | None = None, client: Any = None
) -> dict[str, Any]:
    """Prices whatever is missing or corrupt, under any executor and number of workers."""
    with _launched(options):
        return _resume(folder, options, _Stages(observer), client)


def _resume(folder: RunFolder, options: Execution, stages: _Stages, client: Any) -> dict[str, Any]:
    manifest = folder.manifest()
    if options.device == "auto":
        options = options.model_copy(update={"device": manifest["device"]})
    manifests.check_unchanged(folder, options.device)
    with ExitStack() as stack:
        stack.enter_context(claimed(folder.path))
        whole = _plan_is_whole(folder)
        shards: list[Shard] = read_shards(folder) if whole else []
        seconds = sum(
            shard.seconds for shard in shards if not folder.receipt(shard.name, verify=False)
        )
        with stages("start"):
            executor = stack.enter_context(closing(_open_executor(options, seconds, client)))
            stages.observer.executor_started(executor)
        if not whole:
            with stages("validate"):
                copied = (folder / "plan").exists()
                prepared = prepare(manifests.snapshot_job(folder) if copied else folder.job())
            folder.clear(keep=("manifest.json", "inputs"))
            if not copied:
                manifests.snapshot_inputs(folder, manifest)
            with stages("plan"):
                write_plan(folder, prepared, executor.device, executor.workers)
        return _finish(folder, executor, stages)
