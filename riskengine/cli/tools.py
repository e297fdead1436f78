"""Commands for trying the engine and measuring it."""

import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from riskengine.backends import open_backend, resolve_device
from riskengine.cli.display import out, show_table
from riskengine.cli.doctor import diagnose
from riskengine.cli.options import with_options
from riskengine.cli.runs import run_and_show
from riskengine.errors import ExitCode, InputError, suggestion
from riskengine.inputs.job import make_job
from riskengine.inputs.limits import MAX_WHOLE_ROWS
from riskengine.settings import Execution

TradesOption = Annotated[int, typer.Option(min=1, max=MAX_WHOLE_ROWS, help="Number of trades.")]
SeedOption = Annotated[int, typer.Option(min=0, help="Seed of the made-up data.")]


@with_options(Execution)
def demo(
    out_folder: Annotated[
        Path | None, typer.Option("--out", help="Run folder; by default a new one under runs/.")
    ] = None,
    trades: TradesOption = 80,
    seed: SeedOption = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run in --out.")] = False,
    **options: Any,
) -> None:
    """Price a made-up mixed book, with Greeks, stress, VaR and limits, on an embedded cluster."""
    from riskengine.synthetic import write_demo

    if out_folder is None:
        out_folder = next(
            path for n in range(1, 10**6) if not (path := Path(f"runs/demo-{n}")).exists()
        )
    options["executor"] = options["executor"] or "dask"
    with tempfile.TemporaryDirectory() as scratch:
        job_file = write_demo(Path(scratch), trades, seed)
        try:
            run_and_show(make_job(job_file, out=out_folder, overwrite=overwrite, **options))
        except typer.Exit as end:
            if end.exit_code != ExitCode.BREACHED:  # another seed's book may breach made-up limits
                raise


def generate(
    folder: Annotated[Path | None, typer.Argument(help="A new folder to write.")] = None,
    out_folder: Annotated[Path | None, typer.Option("--out", help="The same as FOLDER.")] = None,
    trades: TradesOption = 1000,
    seed: SeedOption = 0,
    file_format: Annotated[
        Literal["csv", "parquet"], typer.Option("--format", help="Of the portfolio.")
    ] = "csv",
) -> None:
    """Write a made-up portfolio, market, history, stress file and job file."""
    from riskengine.synthetic import write_sample

    if (folder := folder or out_folder) is None:
        raise InputError("Name a folder to write, as in: riskengine generate sample")
    job_file = write_sample(folder, trades, seed, file_format)
    out.print(
        f"Wrote {trades:,} trades. Price them with: riskengine run --job {job_file} --out RUN"
    )


def bench(
    suites: Annotated[
        list[str] | None, typer.Argument(help="Which benchmarks; by default all.")
    ] = None,
    device: Annotated[
        Literal["auto", "cpu", "gpu"], typer.Option(help="The CPU uses one core.")
    ] = "auto",
    out_folder: Annotated[
        Path | None, typer.Option("--out", help="Folder for JSON and plots.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Tiny sizes, to check that it runs.")
    ] = False,
) -> None:
    """Measure the kernels that `run` uses, against baselines in the same run."""
    from riskengine.bench.harness import Bench
    from riskengine.bench.suite import SUITES, write_results

    for name in suites or ():
        if name not in SUITES:
            raise InputError(
                f"'{name}' is not one of {', '.join(SUITES)}{suggestion(name, SUITES)}."
            )
    harness, rows = Bench(open_backend(resolve_device(device), 1), quick), []
    out.print(f"Measuring on {harness.backend.description}")
    for name in suites or SUITES:
        rows += (found := list(SUITES[name](harness)))
        cells = [
            [row.workload, row.unit, row.baseline]
            + [
                None if x is None else f"{x:.3g}"
                for x in (row.speed, row.error, row.baseline_speed, row.ratio)
            ]
            + [None if row.ceiling_share is None else f"{row.ceiling_share:.0%}"]
            for row in found
        ]
        show_table(
            [name, "unit", "baseline", "speed", "error", "its speed", "ratio", "ceiling"],
            cells,
            labels=3,
        )
    if out_folder:
        write_results(out_folder, harness, rows)


def doctor() -> None:
    """Check the compiler, the GPU and the cluster libraries."""
    passed = set()
    for name, works, finding in diagnose():
        out.print(f"{'ok' if works else '--':<3}{name:<14}{finding}")
        passed |= {name} if works else set()
    if not passed & {"CPU kernels", "GPU kernels"}:
        raise typer.Exit(ExitCode.FAULT)


COMMANDS = (demo, generate, bench, doctor)
