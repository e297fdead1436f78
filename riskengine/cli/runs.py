"""Commands that start, continue and check runs."""

import shlex
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from riskengine.cli.display import (
    err,
    limits_in_words,
    out,
    progress_bar,
    show_faults,
    show_results,
    show_table,
)
from riskengine.cli.options import with_options
from riskengine.errors import ExitCode, InputError, InterruptedRunError
from riskengine.files import is_disk_full
from riskengine.inputs.job import make_job
from riskengine.pipeline import driver
from riskengine.pipeline.setup import folder_for
from riskengine.pipeline.validation import validating
from riskengine.pipeline.workforce import Workforce
from riskengine.run.folder import RunFolder
from riskengine.run.layout import tables_of
from riskengine.run.manifest import check_unchanged, snapshot_job
from riskengine.run.progress import ProgressReader
from riskengine.settings import Execution, Job

PortfolioArgument = Annotated[Path | None, typer.Argument(help="Portfolio: CSV, Parquet or xlsx.")]
JobOption = Annotated[
    Path | None, typer.Option("--job", help="TOML file that may hold any option.")
]
FolderArgument = Annotated[Path, typer.Argument(help="A run folder.")]


def conclude(folder: RunFolder, summary: dict[str, Any]) -> None:
    show_results(folder, summary)
    if not summary["complete"]:
        raise typer.Exit(ExitCode.SOME_FAILED)
    raise typer.Exit(ExitCode.BREACHED if summary.get("breached") else ExitCode.COMPLETE)


def _run_id(folder: RunFolder) -> str | None:
    with suppress(InputError):
        return str(folder.manifest()["run_id"])
    return None


@contextmanager
def _beginning_in(folder: RunFolder) -> Iterator[None]:
    """A full disk calls for `resume` only once the folder holds this run."""
    before = _run_id(folder)
    try:
        yield
    except OSError as error:
        if not is_disk_full(error) or _run_id(folder) == before:
            raise
        raise InterruptedRunError(
            "The disk is full. Free some space, then use "
            f"`riskengine resume {shlex.quote(str(folder.path))}`."
        ) from error


def run_and_show(job: Job) -> None:
    with _beginning_in(folder_for(job)), progress_bar() as observer:
        summary = driver.run(job, observer)
    assert job.out is not None
    conclude(RunFolder(job.out), summary)


@with_options(Job)
def run(portfolio: PortfolioArgument = None, job: JobOption = None, **options: Any) -> None:
    """Price a portfolio, and write the results to --out."""
    run_and_show(make_job(job, portfolio=portfolio, **options))


@with_options(Execution, without=("shards", "chunk_rows"))
def resume(
    folder: FolderArgument,
    from_snapshot: Annotated[
        bool, typer.Option("--from-snapshot", help="Go on even if the input files have changed.")
    ] = False,
    **options: Any,
) -> None:
    """Finish an interrupted run, pricing only what is missing or corrupt."""
    run_folder = RunFolder(folder.resolve())
    with progress_bar() as observer:
        summary = driver.resume(
            run_folder, make_job(**options), observer, from_snapshot=from_snapshot
        )
    conclude(run_folder, summary)


@with_options(Execution)
def rerun(
    folder: FolderArgument,
    portfolio: Annotated[Path, typer.Argument(help="The whole portfolio, corrected.")],
    out_folder: Annotated[Path, typer.Option("--out", help="A new run folder.")],
    limits: Annotated[Path | None, typer.Option(help="Limits, in place of the run's own.")] = None,
    **options: Any,
) -> None:
    """Run a corrected portfolio on a run's market and settings, pricing only what changed."""
    earlier = RunFolder(folder.resolve())
    earlier.read_json("summary.json")
    device = earlier.manifest()["device"]
    check_unchanged(
        earlier, device if options["device"] in (None, "auto") else options["device"], True
    )
    stored = snapshot_job(earlier, unused=("portfolio", *["limits"] * bool(limits)))
    settings = stored.model_dump(exclude={*Execution.model_fields, "overwrite"} - {"chunk_rows"})
    given = {
        name: value for name, value in (options | {"limits": limits}).items() if value is not None
    }
    own = {"portfolio": portfolio, "out": out_folder, "device": device}
    with _beginning_in(RunFolder(out_folder)), progress_bar() as observer:
        summary = driver.run(make_job(**settings | given | own), observer, earlier=earlier)
    out.print(f"{summary['carried']:,} of {summary['trades']:,} trades kept their results.")
    conclude(RunFolder(out_folder), summary)


@with_options(Job, without=(*Execution.model_fields, "out", "overwrite", "partitioned"))
def validate(portfolio: PortfolioArgument = None, job: JobOption = None, **options: Any) -> None:
    """Check a portfolio and its market without pricing anything."""
    settings = make_job(job, portfolio=portfolio, **options)
    with Workforce() as here, validating(settings, here) as book:
        counts = sum((chunk.counts for chunk in book.chunks), Counter[tuple[str, str, str]]())
    listed = [[*kind, count] for kind, count in counts.items()]
    show_table(["product", "model", "method", "trades"], listed, labels=3)
    rows, expired, bad = map(book.total, ("rows", "expired", "bad"))
    out.print(f"{rows:,} rows: {expired:,} expired, {bad:,} bad.")
    if bad:
        err.print("These rows are bad:")
        show_faults(book.first_faults, bad)
        raise typer.Exit(ExitCode.REFUSED if settings.strict else ExitCode.SOME_FAILED)


def status(
    folder: FolderArgument,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep reporting until the run stops.")
    ] = False,
) -> None:
    """Show how far a run has got, from its folder alone."""
    shown, reader = None, ProgressReader(RunFolder(folder))
    while True:
        progress = reader.read()
        if progress.state == "finished":  # which it is only while its results open
            summary = reader.folder.read_json("summary.json")
            for name in tables_of(reader.folder.job()):
                reader.folder.table(name, columns=[])
        if (line := progress.describe()) != shown:
            out.print(shown := line)
        if progress.state == "finished" and "limits" in summary:
            out.print(limits_in_words(summary))
        if not watch or progress.state not in ("running", "queued"):
            return
        time.sleep(1 if progress.state == "running" else 5)


COMMANDS = (run, resume, rerun, validate, status)
