"""Commands that read finished runs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from riskengine.cli.display import out
from riskengine.cli.runs import FolderArgument
from riskengine.errors import EngineError
from riskengine.reports.changes import Since
from riskengine.reports.page import write_report
from riskengine.run.folder import RunFolder

DeviceOption = Annotated[Literal["auto", "cpu", "gpu"], typer.Option(help="auto is the run's own.")]
TableOption = Annotated[
    Path | None, typer.Option("--out", help="Also write the table, as .csv or .xlsx.")
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]


def report(
    folder: FolderArgument,
    since: Annotated[
        Path | None, typer.Option(help="An earlier run, to show what has changed since.")
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Write a finished run's report.html again."""
    run, changes = RunFolder(folder), None
    summary = run.read_json("summary.json")
    if since is not None:
        from riskengine.analyses.compare import comparisons
        from riskengine.analyses.risk_change import risk_change

        runs = RunFolder(since), run
        changes = Since(runs[0], comparisons(*runs, device), risk_change(*runs, device))
    out.print(str(write_report(run, summary, changes)))


def export(
    folder: FolderArgument,
    target: Annotated[
        Path, typer.Argument(help="A .xlsx, a .csv for the trades alone, or a folder.")
    ],
    overwrite: OverwriteOption = False,
) -> None:
    """Write a run's tables as CSV or xlsx."""
    from riskengine.analyses.stored import export_run

    for path in export_run(RunFolder(folder), target, overwrite):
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


COMMANDS = (report, export, explain)
