"""Takes a job from its inputs to its results: validate, compile, plan, execute, reduce, report."""

from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from typing import Any

from riskengine.backends import resolve_device
from riskengine.backends.cpu import available_cores
from riskengine.errors import InputError
from riskengine.executors.base import Executor
from riskengine.executors.dask import DaskExecutor
from riskengine.executors.local import LocalExecutor
from riskengine.executors.mpi import MpiExecutor, ranks
from riskengine.measures import check_measures
from riskengine.measures.base import Scope
from riskengine.measures.evaluation import kernels_of
from riskengine.notices import collecting
from riskengine.pipeline.carry import carry_over
from riskengine.pipeline.completion import complete
from riskengine.pipeline.cuts import Cut
from riskengine.pipeline.plan import estimated_seconds, write_plan
from riskengine.pipeline.setup import begin, check_free, folder_for, validated
from riskengine.pipeline.slurm import marking_refusals
from riskengine.pipeline.stages import Observer, Stages
from riskengine.pipeline.warnings import repeat_earlier_warnings
from riskengine.resolve.preparation import prepare
from riskengine.run import manifest as manifests
from riskengine.run.folder import RunFolder, write_json
from riskengine.run.lock import claimed
from riskengine.run.shards import StoredPlan, read_shards
from riskengine.settings import Execution, Job

# Starting a cluster takes about five seconds.
_WORTH_A_CLUSTER_SECONDS = 20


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
    folder, stages = folder_for(job), Stages(observer)
    with collecting(), _launched(job), ExitStack() as stack:
        check_free(folder, job)
        # Workers that are there already answer for their own devices.
        started = client is not None or job.scheduler or job.executor == "mpi"
        device = "cpu" if started else resolve_device(job.device)
        with stages("validate"):
            prepared = validated(job)
            groups, carried = prepared.portfolio.groups, list[Cut]()
            if earlier:
                prepared.portfolio.groups, carried = carry_over(earlier, prepared)
            seconds = sum(float(cost.sum()) for cost in estimated_seconds(prepared, device))
        with stages("start"):
            executor = stack.enter_context(closing(_open_executor(job, seconds, client)))
            stages.observer.executor_started(executor)
        with stages("compile"):
            executor.compile(kernels_of(groups, prepared.scope, executor.device))
        # Only now, with nothing left to refuse, is an earlier run replaced.
        stack.enter_context(claimed(folder.path))
        with stages("plan"):
            begin(folder, prepared.job, executor.device, executor.describe_device(), earlier)
            write_plan(folder, prepared, executor.device, executor.workers, carried)
        del prepared, carried, groups
        return complete(folder, executor, stages, job.watchdog)


def _plan_is_whole(folder: RunFolder) -> bool:
    try:
        folder.check_plan()
    except InputError:
        return False
    return True


def resume(
    folder: RunFolder,
    options: Execution,
    observer: Observer | None = None,
    client: Any = None,
    from_snapshot: bool = False,
) -> dict[str, Any]:
    """Prices whatever is missing or corrupt, under any executor and number of workers.
    With `from_snapshot`, it does not matter what has become of the original inputs."""
    stages = Stages(observer)
    with collecting(), marking_refusals(), _launched(options), ExitStack() as stack:
        manifest = folder.manifest()
        if options.device == "auto":
            options = options.model_copy(update={"device": manifest["device"]})
        manifests.check_unchanged(folder, options.device, from_snapshot)
        check_measures(folder.job())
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
                plan = StoredPlan(folder)
                scope = Scope(folder.job(), plan.scenarios())
                executor.compile(kernels_of(plan.all_groups(), scope, executor.device))
        return complete(folder, executor, stages, options.watchdog)


def _plan_again(folder: RunFolder, executor: Executor, stages: Stages) -> None:
    with stages("validate"):
        prepared = prepare(manifests.snapshot_job(folder))
    with stages("plan"):
        folder.clear(keep=("manifest.json", "inputs", "logs", "slurm"))
        write_plan(folder, prepared, executor.device, executor.workers)
