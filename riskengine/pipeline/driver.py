"""Takes a job from its inputs to its results: validate, compile, plan, execute, reduce, report."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from riskengine.backends import resolve_device
from riskengine.backends.source import Kernel
from riskengine.errors import InputError
from riskengine.executors.base import Executor
from riskengine.executors.mpi import ranks
from riskengine.measures import check_measures
from riskengine.measures.base import Scope
from riskengine.measures.evaluation import kernels_of
from riskengine.notices import collecting
from riskengine.pipeline.completion import complete
from riskengine.pipeline.plan import write_plan
from riskengine.pipeline.setup import begin, check_free, folder_for
from riskengine.pipeline.slurm import marking_refusals
from riskengine.pipeline.stages import Observer, Stages
from riskengine.pipeline.validation import validating
from riskengine.pipeline.warnings import repeat_earlier_warnings
from riskengine.pipeline.workforce import Workforce
from riskengine.run import manifest as manifests
from riskengine.run.folder import RunFolder
from riskengine.run.lock import claimed
from riskengine.run.shards import StoredPlan, read_shards
from riskengine.run.storage import write_json
from riskengine.settings import Execution, Job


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
        workforce = stack.enter_context(Workforce(job, stages, client))
        devices: tuple[str, ...] = ("cpu", "gpu") if job.device == "auto" else (job.device,)
        if not workforce.is_started_elsewhere:
            devices = (resolve_device(job.device),)
        with validating(job, workforce, devices, folder.path, earlier) as book:
            book.refuse_if_strict()
            executor = workforce.pricing(float(book.seconds(devices[0]).sum()))
            with stages("compile"):
                executor.compile(book.kernels(executor.device))
            # Only now, with nothing left to refuse, is an earlier run replaced.
            stack.enter_context(claimed(folder.path))
            with stages("plan"):
                begin(folder, book.job, executor.device, executor.describe_device(), earlier)
                write_plan(folder, book, executor.device, executor.workers, executor.remote)
        del book
        return complete(folder, executor, workforce)


def _plan_is_whole(folder: RunFolder) -> bool:
    try:
        folder.check_plan()
    except InputError:
        return False
    return True


def _kernels(folder: RunFolder, device: str) -> set[Kernel]:
    plan = StoredPlan(folder)
    scope = Scope(folder.job(), plan.scenarios())
    return kernels_of(plan.all_groups(plan.kernel_chunks()), scope, device)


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
        workforce = stack.enter_context(Workforce(options, stages, client))
        executor = workforce.pricing(seconds)
        if manifest["hardware"]["device"] is None:
            manifest["hardware"] = manifests.describe_hardware(executor.describe_device())
            write_json(folder / "manifest.json", manifest)
        (folder / "parts").mkdir(exist_ok=True)
        if not whole:
            _plan_again(folder, executor, workforce)
        if seconds or not whole:
            with stages("compile"):
                executor.compile(_kernels(folder, executor.device))
        return complete(folder, executor, workforce)


def _plan_again(folder: RunFolder, executor: Executor, workforce: Workforce) -> None:
    """Afresh, since a run folder may have come from anyone, and staging holds pickles."""
    job = manifests.snapshot_job(folder)
    with validating(job, workforce, (), folder.path, afresh=True) as book, workforce.stages("plan"):
        folder.clear(keep=("manifest.json", "inputs", "logs", "slurm"))
        write_plan(folder, book, executor.device, executor.workers, executor.remote)
