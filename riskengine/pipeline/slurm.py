"""Plans a run on the login node, and queues a Slurm job that resumes it until it is finished."""

import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from riskengine.backends import compile_all
from riskengine.backends.cache import cache_folder
from riskengine.errors import EngineError, InputError, SetupError
from riskengine.executors.dask import host_and_port
from riskengine.executors.slots import SLOTS
from riskengine.files import data_folder, published
from riskengine.notices import collecting
from riskengine.pipeline.plan import write_plan
from riskengine.pipeline.profile import Profile
from riskengine.pipeline.setup import begin, check_free, folder_for
from riskengine.pipeline.stages import Stages
from riskengine.pipeline.validation import Validated, validating
from riskengine.pipeline.workforce import Workforce
from riskengine.run.folder import RunFolder
from riskengine.run.lock import claimed
from riskengine.run.progress import is_with_slurm
from riskengine.run.storage import write_json
from riskengine.settings import Execution, Job
from riskengine.workers.attempts import START_SECONDS

_FINDS_THE_CONTROLLER = ("SLURM_CONF", "SLURM_CONF_SERVER")


@dataclass(frozen=True)
class Submission:
    script: str
    seconds: float  # of pricing, roughly
    bad_rows: int
    job_id: str | None = None


def _directive(value: object) -> str:
    """sbatch has its own quoting, in which a backslash escapes even inside quotes."""
    if re.search(r"[\r\n]", text := str(value)):
        raise InputError(f"Slurm cannot take {text!r}, which holds a line break.")
    return (
        text
        if re.fullmatch(r"[\w./:=,@+-]+", text)
        else '"{}"'.format(re.sub(r'([\\"])', r"\\\1", text))
    )


def render_script(folder: RunFolder, job: Job, profile: Profile) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(data_folder("slurm")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"shell": lambda value: shlex.quote(str(value)), "directive": _directive}
    return environment.get_template(f"{profile.mode}.sbatch").render(
        site=profile,
        job=job,
        dashboard=":".join(map(str, host_and_port(job.dashboard))),
        out=folder.path,
        cache=cache_folder().resolve(),
        dask_config=data_folder("cluster") / "dask.yaml",
        start_seconds=START_SECONDS,
        slots=SLOTS,
    )


@contextmanager
def marking_refusals() -> Iterator[None]:
    """For the job's script. srun gives the highest status, which may be a rank's that it killed."""
    try:
        yield
    except InputError:
        if marker := os.environ.get("RISKENGINE_REFUSAL"):
            with suppress(OSError):
                Path(marker).touch()
        raise


def _sbatch(script: str, *options: str) -> str:
    if not shutil.which("sbatch"):
        raise SetupError("sbatch is not on the PATH; submit from a login node, or use --dry-run.")
    # Inside another job, its SLURM_ variables would override this one's srun options.
    environment = {
        n: v
        for n, v in os.environ.items()
        if not n.startswith("SLURM_") or n in _FINDS_THE_CONTROLLER
    }
    done = subprocess.run(
        ["sbatch", *options],
        input=script,
        capture_output=True,
        text=True,
        check=False,
        env=environment,
    )
    if done.returncode:
        raise InputError(f"Slurm refused the job: {done.stderr.strip()}")
    return done.stdout.strip()


def _plan(book: Validated, device: str, workers: int, target: str | None = None) -> None:
    folder = folder_for(book.job)
    compile_all(book.kernels(device), device, target)
    with claimed(folder.path):
        begin(folder, book.job, device, None)
        write_plan(folder, book, device, workers)


def plan_ahead(job: Job, device: str, workers: int, hosts: Execution | None = None) -> Stages:
    """Leaves a run that `resume` can finish, with its kernels compiled. `hosts` read a portfolio
    of several chunks, which by default this process's threads do."""
    check_free(folder := folder_for(job), job)
    with Workforce(hosts) as here, validating(job, here, (device,), folder.path) as book:
        book.refuse_if_strict()
        _plan(book, device, workers)
    return here.stages


@collecting()
def submit(job: Job, profile: Profile, dry_run: bool = False) -> Submission:
    if job.device not in ("auto", profile.device):
        raise InputError(
            f"--device is {job.device}, but the profile's nodes price on the {profile.device}."
        )
    folder = folder_for(job)
    if is_with_slurm(folder):
        raise InputError(f"A Slurm job is still working on {folder.path}; wait, or scancel it.")
    check_free(folder, job)
    out = None if dry_run else folder.path
    with Workforce() as here, validating(job, here, (profile.device,), out) as book:
        book.refuse_if_strict()
        script, work = render_script(folder, job, profile), book.seconds(profile.device).sum()
        facts = script, float(work) / profile.workers, book.total("bad")
        if dry_run:
            return Submission(*facts)
        _sbatch(script, "--test-only")
        _plan(book, profile.device, profile.workers, profile.target)
    for name in ("slurm", "logs"):
        (folder / name).mkdir(exist_ok=True)
    with published(folder / "slurm/job.sbatch") as draft:
        draft.write_text(script, encoding="utf-8")
    submitted = time.time()
    try:
        job_id = _sbatch(script, "--parsable").split(";")[0]
    except InputError as error:
        script_file = folder / "slurm/job.sbatch"
        raise EngineError(
            f"{error} The run is planned; queue it with sbatch {script_file}"
        ) from None
    write_json(folder / "slurm/job.json", {"job_id": job_id, "submitted": submitted})
    return Submission(*facts, job_id)
