"""The command that opens a group's scenario P&L to its trades."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc
import typer

from riskengine.cli.display import err, out, show_table
from riskengine.cli.results import DeviceOption, OverwriteOption
from riskengine.cli.runs import FolderArgument
from riskengine.errors import ExitCode
from riskengine.reports.page import KIND_NAMES
from riskengine.run.folder import RunFolder

_SHOWN = ("trade_id", "book", "product", "underlying", "pnl")


def _largest(trades: pa.Table, count: int) -> pa.Table:
    sized = trades.append_column("size", pc.abs(trades["pnl"]))
    order = pc.sort_indices(sized, [("size", "descending"), ("trade_id", "ascending")])
    return trades.take(order[:count])


def drill(
    folder: FolderArgument,
    level: Annotated[str, typer.Option(help="book, underlying or a --group-by tag.")] = "total",
    name: Annotated[str | None, typer.Option(help="Of the group at that level.")] = None,
    kind: Annotated[
        str | None, typer.Option(help="stress, historical, stressed or monte_carlo.")
    ] = None,
    scenario: Annotated[
        str | None, typer.Option(help="Its name or date, or worst. By default --out gets all.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, max=10_000, help="Trades to show.")] = 10,
    target: Annotated[
        Path | None, typer.Option("--out", help="Write every trade's, as .parquet or .csv.")
    ] = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Show the trades behind a group's P&L, in its worst scenario of each kind or a chosen one."""
    from riskengine.analyses.drill import WORST, Drill, write_table

    run = RunFolder(folder)
    shown = Drill.into(run, level, name, kind, scenario or WORST)
    chosen = Drill.into(run, level, name, kind, scenario) if target else shown
    figures, largest = shown.stored.to_pylist(), dict[int, pa.Table]()

    def pieces() -> Iterator[pa.Table]:
        for piece in chosen.pieces(device):
            for number, figure in enumerate(figures):
                same = [pc.field(key) == figure[key] for key in ("kind", "scenario")]
                own = piece.filter(same[0] & same[1] & pc.field("pnl").is_valid())
                largest[number] = _largest(
                    pa.concat_tables([largest.get(number, own[:0]), own]), top
                )
            yield piece

    if target:
        write_table(target, pieces(), overwrite)
    else:
        deque(pieces(), maxlen=0)
    group = "total" if shown.level == "total" else f"{shown.level} {shown.name or '(blank)'}"
    for number, figure in enumerate(figures):
        out.print(f"{KIND_NAMES.get(figure['kind'], 'Stress')} scenario {figure['scenario']}")
        trades = largest[number].sort_by("pnl").select(_SHOWN).to_pylist()
        rows = [list(trade.values()) for trade in trades]
        if others := shown.trades - len(trades):
            rest = figure["pnl"] - sum(trade["pnl"] for trade in trades)
            rows.append([f"{others:,} more", "", "", "", round(rest, 2) + 0.0])
        show_table(_SHOWN, [*rows, [group, "", "", "", figure["pnl"]]], labels=4)
    if not pc.all(chosen.stored["complete"]).as_py():
        err.print("This P&L is incomplete: some of its trades failed, or were left out.")
        raise typer.Exit(ExitCode.SOME_FAILED)


COMMANDS = (drill,)
