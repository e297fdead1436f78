"""Commands that read finished runs, or ask further questions of them."""

import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import pyarrow as pa
import typer

from riskengine.cli.display import err, out, progress_bar, show_failed_trades, show_table
from riskengine.cli.options import with_options
from riskengine.cli.runs import FolderArgument, JobOption
from riskengine.errors import EngineError, ExitCode
from riskengine.inputs.job import make_job
from riskengine.reports.export import export_tables
from riskengine.reports.page import KIND_NAMES, risk_label, write_report
from riskengine.run.folder import RunFolder
from riskengine.run.manifest import snapshot_job
from riskengine.settings import MAX_SCENARIOS, Job

DeviceOption = Annotated[Literal["auto", "cpu", "gpu"], typer.Option(help="auto is the run's own.")]
TableOption = Annotated[
    Path | None, typer.Option("--out", help="Also write the table, as .csv or .xlsx.")
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]


def report(folder: FolderArgument) -> None:
    """Write a finished run's report.html again."""
    run = RunFolder(folder)
    out.print(str(write_report(run, run.read_json("summary.json"))))


def export(
    folder: FolderArgument,
    target: Annotated[
        Path, typer.Argument(help="A .xlsx, a .csv for the trades alone, or a folder.")
    ],
    overwrite: OverwriteOption = False,
) -> None:
    """Write a run's tables as CSV or xlsx."""
    from riskengine.api import load_run

    for path in load_run(folder).export(target, overwrite):
        out.print(str(path))


def explain(folder: FolderArgument, trade_id: str, device: DeviceOption = "auto") -> None:
    """Show one trade's resolved terms, market, method and stream, and price it again."""
    from riskengine.analyses.explain import explain

    found = explain(RunFolder(folder), trade_id, device)
    for title, facts in found.sections.items():
        out.print(f"\n{title}")
        for name, value in facts.items():
            out.print(f"  {name:<24}{value}")
    if found.reproduced is not None and found.stored is not None:
        gap = found.reproduced - found.stored
        out.print(
            f"\nReproduced price: {found.reproduced!r} "
            f"({f'differs by {gap:.3g}' if gap else 'identical'})"
        )
        if gap and found.comparable:
            raise EngineError("The same code on the same kind of device gave another price.")


def whatif(
    folder: FolderArgument,
    trades: Annotated[Path, typer.Argument(help="A portfolio of the extra trades.")],
    target: TableOption = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Show VaR and ES with extra trades, pricing only those."""
    from riskengine.analyses.whatif import what_if

    with tempfile.TemporaryDirectory() as scratch:
        table = what_if(RunFolder(folder), trades, Path(scratch), device)
        columns = ("before", "after", "change", "alone")
        rows = [
            [r["name"], f"{KIND_NAMES[r['kind']]} {risk_label(r)}", *(r[c] for c in columns)]
            for r in table.to_dict("records")
        ]
        show_table(["book", "figure", *columns], rows, labels=2)
        if target:
            export_tables(target, {"whatif": pa.table(table)}, overwrite)
        if not table["complete"].all():
            for run in (RunFolder(folder), RunFolder(Path(scratch))):
                show_failed_trades(run)
            raise typer.Exit(ExitCode.SOME_FAILED)


def compare(
    run_a: FolderArgument,
    run_b: FolderArgument,
    target: TableOption = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Split the change in value between two runs by its causes."""
    import pandas as pd

    from riskengine.analyses.compare import comparisons

    sums: list[pd.DataFrame] = []

    def pieces() -> Iterator[pa.Table]:
        for table in comparisons(RunFolder(run_a), RunFolder(run_b), device):
            counted = table.drop(columns="trade_id").assign(left_out=table["change"].isna())
            sums.append(counted.groupby("book").sum())
            yield pa.table(table)

    if target:
        export_tables(target, {"compare": pieces()}, overwrite)
    else:
        deque(pieces(), 0)
    books = pd.concat(sums).groupby("book").sum()
    left_out = int(books.pop("left_out").sum())
    largest = books.loc[books["change"].abs().nlargest(40).index].sort_index()
    show_table(["book", *books.columns], [*largest.itertuples(), ["total", *books.sum()]])
    if left_out:
        err.print(f"{left_out:,} trades failed in one run or both, and are left out.")
        raise typer.Exit(ExitCode.SOME_FAILED)


@with_options(Job, without=("measures", "stress", "ladder", "replays", "horizon"))
def backtest(
    portfolio: Annotated[
        Path | None, typer.Argument(help="A portfolio file, or a run whose inputs to use.")
    ] = None,
    job: JobOption = None,
    days: Annotated[int, typer.Option(min=2, max=MAX_SCENARIOS, help="Days to test.")] = 250,
    **options: Any,
) -> None:
    """Test rolling VaR against the next day's P&L of the held book."""
    from riskengine.analyses.backtest import backtest

    given = {name: value for name, value in options.items() if value is not None} | {
        "portfolio": portfolio
    }
    if portfolio is not None and (portfolio / "manifest.json").exists():
        stored = snapshot_job(RunFolder(portfolio), unused=("stress",)).model_dump(
            exclude={"out", "overwrite", "scheduler", "executor"}
        )
        given = stored | given | {"portfolio": stored["portfolio"]}
    with tempfile.TemporaryDirectory() as scratch:
        settings = make_job(job, **given)
        settings = settings.model_copy(
            update={
                "out": settings.out or Path(scratch),
                "stress": None,
                "ladder": None,
                "replays": (),
            }
        )
        with progress_bar() as observer:
            summary, tests = backtest(settings, days, observer)
        rows = [
            [
                name.replace("_", " "),
                *(f"{t[name]:.4g}" if isinstance(t[name], float) else t[name] for t in tests),
            ]
            for name in tests[0]
        ]
        show_table(rows[0], rows[1:])
        if summary["failed"]:
            show_failed_trades(RunFolder(settings.out or Path(scratch)))
            raise typer.Exit(ExitCode.SOME_FAILED)


COMMANDS = (report, export, explain, whatif, compare, backtest)
