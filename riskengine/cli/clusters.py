"""Commands for Slurm and for scaling studies."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from riskengine.cli.display import err, out, show_table
from riskengine.cli.options import with_options
from riskengine.cli.runs import JobOption, PortfolioArgument
from riskengine.errors import InputError
from riskengine.inputs.job import make_job
from riskengine.notices import collecting
from riskengine.pipeline import slurm
from riskengine.pipeline.profile import read_profile
from riskengine.pipeline.setup import folder_for
from riskengine.run.folder import RunFolder
from riskengine.settings import MAX_WORKERS, Job

_SET_BY_THE_SITE = ("executor", "workers", "scheduler")


@with_options(Job, without=_SET_BY_THE_SITE)
def submit(
    profile: Annotated[Path, typer.Option("--profile", help="A site profile; see cluster/.")],
    portfolio: PortfolioArgument = None,
    job: JobOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the job and print its script; write nothing.")
    ] = False,
    **options: Any,
) -> None:
    """Validate, compile and plan a run, and queue it with Slurm."""
    with collecting():
        site, settings = read_profile(profile), make_job(job, portfolio=portfolio, **options)
        if settings.out is None:
            free = (path for n in range(1, 10**6) if not (path := Path(f"runs/run-{n}")).exists())
            settings = settings.model_copy(update={"out": next(free)})
        found = slurm.submit(settings, site, dry_run)
    if found.bad_rows:
        err.print(
            f"warning: {found.bad_rows:,} rows are bad and will fail; see riskengine validate."
        )
    err.print(f"Roughly {found.seconds / 60:,.1f} minutes of pricing on {site.workers} workers.")
    if found.seconds > 60 * site.minutes:
        err.print(f"warning: that is over the limit of {site.minutes}, so the job will requeue.")
    if dry_run:
        sys.stdout.write(found.script)
    else:
        err.print(f"Follow it with: riskengine status --watch {settings.out}")
        out.print(f"Submitted batch job {found.job_id}")


def _counts(option: str, text: str) -> tuple[int, ...]:
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and 0 < int(word) <= MAX_WORKERS for word in words):
        raise InputError(
            f"--{option} is '{text}': give whole numbers up to {MAX_WORKERS:,}, such as 1,2,4,8."
        )
    return tuple(sorted(set(map(int, words))))


def _choices(option: str, text: str, allowed: tuple[str, ...]) -> list[str]:
    chosen = list(dict.fromkeys(word.strip() for word in text.split(",")))
    if set(chosen) - set(allowed):
        raise InputError(f"--{option} is '{text}': give any of {','.join(allowed)}.")
    return chosen


@with_options(Job, without=_SET_BY_THE_SITE)
def scale(
    portfolio: PortfolioArgument = None,
    job: JobOption = None,
    counts: Annotated[str, typer.Option("--workers", help="Numbers of workers or ranks.")] = "1,2",
    executors: Annotated[
        str | None, typer.Option("--executors", "--executor", help="dask, mpi or both.")
    ] = None,
    kinds: Annotated[
        str, typer.Option(help="strong keeps the portfolio; weak gives each worker a copy.")
    ] = "strong",
    profile: Annotated[
        Path | None, typer.Option(help="Run each point as a Slurm job at this site.")
    ] = None,
    simulate: Annotated[
        str | None,
        typer.Option(help="Numbers of sleeping workers to replay the tasks on, such as 64,512."),
    ] = None,
    copies: Annotated[
        int, typer.Option(min=1, max=1000, help="Project a portfolio so many times as large.")
    ] = 1,
    **options: Any,
) -> None:
    """Time a job on more and more workers, and write a table and plots to --out."""
    from riskengine.bench.projection import project
    from riskengine.bench.scaling import SPANS, Point, measure, with_efficiency
    from riskengine.bench.scaling_report import write_study

    site, settings = (
        read_profile(profile) if profile else None,
        make_job(job, portfolio=portfolio, **options),
    )
    sizes, simulated = _counts("workers", counts), _counts("simulate", simulate) if simulate else ()
    points = [
        Point(kind, executor, workers)
        for kind in _choices("kinds", kinds, ("strong", "weak"))
        for executor in _choices(
            "executors", executors or (site.mode if site else "dask"), ("dask", "mpi")
        )
        for workers in sizes
    ]
    (study := folder_for(settings).path).mkdir(parents=True, exist_ok=True)
    rows = []
    for point in points:
        err.print(f"Measuring {point.name}")
        rows.append(measure(settings, point, study, site))
    rows = with_efficiency(rows)
    projected = project(RunFolder(study / points[0].name), rows[0], simulated, copies)
    write_study(study, rows, projected)
    columns = ("kind", "executor", "workers", "seconds", *SPANS, "efficiency", "pricing_efficiency")
    show_table(columns, [[row[name] for name in columns] for row in rows], labels=2)
    if projected:
        unit = "GPUs" if rows[0]["device"] == "gpu" else "cores"
        trades = f"{copies * rows[0]['trades']:,} trades"
        out.print(f"{trades}, projected from the task times of {points[0].name}, not measured:")
        show_table(
            [unit, "seconds", "efficiency", "limit", "basis"], [[*r.values()] for r in projected], 0
        )
    out.print(f"Tables and plots are in {study}")


COMMANDS = (submit, scale)
