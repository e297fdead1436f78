"""Takes a job from its inputs to its results: validate, plan, compile, execute, reduce, report."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from contextvars import copy_context
from typing import Any

import pyarrow as pa

from riskengine.backends import resolve_device
from riskengine.backends.cpu import available_cores
from riskengine.errors import InputError
from riskengine.executors.base import Executor
from riskengine.executors.dask import DaskExecutor
from riskengine.executors.dispatch import execute
from riskengine.executors.local import LocalExecutor
from riskengine.executors.mpi import MpiExecutor, ranks
from riskengine.executors.recall import repeat_earlier_warnings, saving_warnings, warnings_so_far
from riskengine.executors.slurm import marking_refusals
from riskengine.files import digest_of
from riskengine.interrupts import stop_if_asked
from riskengine.notices import collecting
from riskengine.reports.page import write_report
from riskengine.run import manifest as manifests
from riskengine.run.attempts import Permit, permitted
from riskengine.run.beginning import begin, check_free, folder_for, kernels_of, validated
from riskengine.run.carry import CarryTask, carry_over
from riskengine.run.folder import RunFolder, write_json, write_parquet
from riskengine.run.lock import claimed
from riskengine.run.plan import estimated_seconds, read_kernels, read_shards, write_plan
from riskengine.run.preparation import prepare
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
        stop_if_asked()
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


def _finish(
    folder: RunFolder, executor: Executor, stages: _Stages, options: Execution
) -> dict[str, Any]:
    with permitted(folder, options.watchdog) as permit, saving_warnings(folder):
        return _price_and_reduce(folder, executor, stages, permit)


def _write_results(
    folder: RunFolder, job: Job, trades: TradeResults, risk: ScenarioResults | None
) -> dict[str, pa.Table]:
    """Side by side, since NumPy and Arrow do most of the work without the interpreter's lock."""
    makers = [lambda: {"trades": trades.table()}, lambda: {"totals": trades.totals()}]
    if risk:
        makers.append(risk.tables)
    if "greeks" in job.measures:
        makers.append(lambda: {"vega_buckets": trades.vega_buckets()})

    def write(make: Callable[[], dict[str, pa.Table]]) -> dict[str, pa.Table]:
        for name, table in (made := make()).items():
            write_parquet(folder / f"{name}.parquet", table)
        return made

    with ThreadPoolExecutor(available_cores()) as pool:
        writes = [pool.submit(copy_context().run, write, make) for make in makers]
        return {name: table for done in writes for name, table in done.result().items()}


def _price_and_reduce(
    folder: RunFolder, executor: Executor, stages: _Stages, permit: Permit
) -> dict[str, Any]:
    job, run_id, shards = folder.job(), folder.manifest()["run_id"], read_shards(folder)
    total, advance = sum(shard.seconds for shard in shards), stages.observer.advance
    with stages("execute", total):
        tasks = [(CarryTask if s.origin else Task)(folder.path, run_id, s) for s in shards]
        execute(executor, folder, tasks, permit, advance)
    with stages("reduce"):
        trades, risk = TradeResults(folder, job, shards), None
        if {"stress", "var", "mcvar"} & set(job.measures):
            risk = ScenarioResults(folder, job, shards, trades)
    if risk and (weights := risk.contribution_weights()):
        with stages("attribute", total):
            tails = [TailTask(folder.path, run_id, shard, weights) for shard in shards]
            execute(executor, folder, tails, permit, advance)
            for task in tails:
                trades.absorb(folder.part(task.name, "trades"))
    with stages("reduce"):
        trades.settle_unpriced()
        tables = _write_results(folder, job, trades, risk)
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


def _launched(options: Execution) -> AbstractContextManager[None]:
    return ranks() if options.executor == "mpi" else nullcontext()


def run(
    job: Job,
    observer: Observer | None = None,
    client: Any = None,
    earlier: RunFolder | None = None,
) -> dict[str, Any]:
    """Returns the summary. `client` is a Dask client to use, and leave open. Trades that are the
    same as in `earlier`, a run on the same market and settings, keep its results."""
    folder, stages = folder_for(job), _Stages(observer)
    with collecting(), _launched(job), ExitStack() as stack:
        check_free(folder, job)
        # Workers that are there already answer for their own devices.
        started = client is not None or job.scheduler or job.executor == "mpi"
        device = "cpu" if started else resolve_device(job.device)
        with stages("validate"):
            prepared = validated(job)
            groups = prepared.portfolio.groups
            carried = carry_over(earlier, prepared) if earlier else []
            seconds = sum(float(cost.sum()) for cost in estimated_seconds(prepared, device))
        with stages("start"):
            executor = stack.enter_context(closing(_open_executor(job, seconds, client)))
            stages.observer.executor_started(executor)
        with stages("compile"):
            executor.compile(kernels := kernels_of(groups, prepared, executor.device))
        # Only now, with nothing left to refuse, is an earlier run replaced.
        stack.enter_context(claimed(folder.path))
        with stages("plan"):
            begin(folder, prepared.job, executor.device, executor.describe_device(), earlier)
            write_plan(folder, prepared, executor.device, executor.workers, carried, kernels)
        del prepared, carried, groups
        return _finish(folder, executor, stages, job)


def _plan_is_whole(folder: RunFolder) -> bool:
    try:
        plan = folder.read_json("plan/plan.json")
        digests = {f"plan/{name}": digest for name, digest in plan["digests"].items()}
        digests |= {f"shards/{shard.name}.parquet": shard.sha256 for shard in read_shards(folder)}
        return all(digest_of(folder / name) == digest for name, digest in digests.items())
    except (InputError, FileNotFoundError, KeyError, TypeError):
        return False


def resume(
    folder: RunFolder,
    options: Execution,
    observer: Observer | None = None,
    client: Any = None,
    from_snapshot: bool = False,
) -> dict[str, Any]:
    """Prices whatever is missing or corrupt, under any executor and number of workers.
    With `from_snapshot`, it does not matter what has become of the original inputs."""
    stages = _Stages(observer)
    with collecting(), marking_refusals(), _launched(options), ExitStack() as stack:
        manifest = folder.manifest()
        if options.device == "auto":
            options = options.model_copy(update={"device": manifest["device"]})
        manifests.check_unchanged(folder, options.device, from_snapshot)
        stack.enter_context(claimed(folder.path))
        manifests.snapshot_inputs(folder, manifest)
        whole = _plan_is_whole(folder)
        shards = read_shards(folder) if whole else []
        if whole:
            repeat_earlier_warnings(folder)
        done = folder.receipts()
        seconds = sum(shard.seconds for shard in shards if shard.name not in done)
        with stages("start"):
            executor = stack.enter_context(closing(_open_executor(options, seconds, client)))
            stages.observer.executor_started(executor)
        if manifest["hardware"]["device"] is None:
            manifest["hardware"] = manifests.describe_hardware(executor.describe_device())
            write_json(folder / "manifest.json", manifest)
        (folder / "parts").mkdir(exist_ok=True)
        if not whole:
            _plan_again(folder, executor, stages)
        if seconds or not whole:
            with stages("compile"):
                executor.compile(read_kernels(folder))
        return _finish(folder, executor, stages, options)


def _plan_again(folder: RunFolder, executor: Executor, stages: _Stages) -> None:
    with stages("validate"):
        prepared = prepare(manifests.snapshot_job(folder))
    with stages("plan"):
        folder.clear(keep=("manifest.json", "inputs", "logs", "slurm"))
        kernels = kernels_of(prepared.portfolio.groups, prepared, executor.device)
        write_plan(folder, prepared, executor.device, executor.workers, kernels=kernels)
