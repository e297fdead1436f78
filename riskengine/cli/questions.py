"""Commands that value finished runs again: whatif, compare, trend and backtest."""

import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import pyarrow as pa
import typer

from riskengine.cli.display import (
    err,
    group_label,
    limit_state,
    limited_measure,
    out,
    progress_bar,
    show_failed_trades,
    show_table,
)
from riskengine.cli.options import with_options
from riskengine.cli.results import DeviceOption, OverwriteOption
from riskengine.cli.runs import FolderArgument, JobOption
from riskengine.errors import ExitCode, InputError
from riskengine.reports.export import export_tables
from riskengine.reports.tables import utilisation
from riskengine.reports.text import full_label
from riskengine.run.folder import RunFolder
from riskengine.settings import MAX_SCENARIOS, Job

if TYPE_CHECKING:
    import pandas as pd

    from riskengine.analyses.whatif import WhatIf

TablesOption = Annotated[
    Path | None,
    typer.Option("--out", help="Also write the tables to .xlsx or a folder, or one to .csv."),
]
_MOST_ROWS, _FEW_ROWS, _BOOKS_ACROSS = 40, 10, 5


def _export(target: Path, tables: Mapping[str, "pd.DataFrame"], overwrite: bool) -> None:
    arrow = {name: pa.Table.from_pandas(t, preserve_index=False) for name, t in tables.items()}
    export_tables(target, arrow, overwrite)


def _show_figures(table: "pd.DataFrame", columns: tuple[str, ...]) -> None:
    """Of VaR and ES: the total's, and then those that changed most."""
    order = table["change"].abs().where(table["level"] != "total", float("inf"))
    kept = table.loc[order.nlargest(_MOST_ROWS).index].sort_index()
    kept = kept.sort_values("level", key=lambda level: level != "total", kind="stable")
    records = kept.to_dict("records")
    rows = [[group_label(r), full_label(r), *(r[c] for c in columns)] for r in records]
    rows += [[f"{len(table) - len(kept):,} more"]] * (len(kept) < len(table))
    show_table(["group", "figure", *columns], rows, labels=2)


def _show_limits(table: "pd.DataFrame") -> None:
    """Every breach, and then the most used."""
    table = table.sort_values("breached", ascending=False, kind="stable")
    breached, rows = int(table["breached"].sum()), []
    for row in table[: min(max(breached, _FEW_ROWS), _MOST_ROWS)].to_dict("records"):
        labels = group_label(row), limited_measure(row), limit_state(row)
        used = map(utilisation, (row["utilisation_before"], row["utilisation"]))
        rows.append([*labels, row["after"], row["limit"], *used])
    show_table(["group", "measure", "", "after", "limit", "used before", "used after"], rows, 3)
    out.print(f"Limits breached with these trades: {breached:,} of {len(table):,}.")


def _show_whatif(found: "WhatIf") -> None:
    from riskengine.analyses.whatif import CHANGES

    if len(found.sizes):
        rows = [[i, a, f"{m:.4f}", q] for i, a, m, q in found.sizes.itertuples(index=False)]
        show_table(["hedge", "given", "multiple", "best quantity"], rows)
    total = found.greeks[found.greeks["level"] == "total"]
    total = total[total[list(CHANGES)].any(axis=1)]
    show_table(["total", *CHANGES], total[["measure", *CHANGES]].to_numpy())
    if len(found.stress):
        worst = found.stress[found.stress["level"] == "total"].nsmallest(_FEW_ROWS, "after")
        show_table(["worst stress", *CHANGES], worst[["scenario", *CHANGES]].to_numpy())
    if len(found.risk):
        _show_figures(found.risk[found.risk["level"].isin(["total", "book"])], CHANGES)
    if len(found.limits):
        _show_limits(found.limits)


def whatif(
    folder: FolderArgument,
    trades: Annotated[Path, typer.Argument(help="A portfolio of the extra trades.")],
    target: TablesOption = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    minimise_es: Annotated[
        bool,
        typer.Option("--minimise-es", "--minimize-es", help="Size the trades to minimise ES."),
    ] = False,
    min_multiple: Annotated[
        float | None, typer.Option(help="Of each one's quantity; 0 keeps it on its side.")
    ] = None,
    max_multiple: Annotated[float | None, typer.Option(help="Of each one's quantity.")] = None,
) -> None:
    """Show Greeks, stress, VaR and limits with extra trades, pricing only those."""
    from riskengine.analyses.whatif import with_trades

    with tempfile.TemporaryDirectory() as scratch:
        sizing = minimise_es, min_multiple, max_multiple
        found = with_trades(RunFolder(folder), trades, Path(scratch), device, *sizing)
        _show_whatif(found)
        if target:
            tables = {"whatif" if n == "risk" else n: own for n, own in found.tables().items()}
            _export(target, tables, overwrite)
        if not all(own["complete"].all() for own in found.tables().values() if "alone" in own):
            for run in (RunFolder(folder), RunFolder(Path(scratch))):
                show_failed_trades(run)
            raise typer.Exit(ExitCode.SOME_FAILED)


def _show_by_book(books: "pd.DataFrame", title: str, names: list[str]) -> None:
    """A row for each figure that is not zero, so that the table fits a terminal."""
    room = _BOOKS_ACROSS - (len(books) > _BOOKS_ACROSS)
    largest = books.loc[books["pnl"].abs().nlargest(room).index].sort_index()
    columns = [*(own for _, own in largest.iterrows()), books.sum().rename("total")]
    if len(rest := books.drop(largest.index)):
        columns.insert(-1, rest.sum().rename(f"{len(rest):,} more"))
    shown = (n for n in names if n == "pnl" or (books[n].abs() >= 0.005).any())
    rows = [[name, *(round(own[name], 2) + 0.0 for own in columns)] for name in shown]
    if rows:
        show_table([title, *(own.name for own in columns)], rows)


def compare(
    run_a: FolderArgument,
    run_b: FolderArgument,
    target: TablesOption = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    var: Annotated[bool, typer.Option(help="Split the change in VaR and ES too.")] = True,
) -> None:
    """Split the P&L between two runs, and the change in VaR, by their causes."""
    import pandas as pd

    from riskengine.analyses.compare import DEALING, PNL_EFFECTS, by_book, comparisons
    from riskengine.analyses.greek_split import BY_GREEKS
    from riskengine.analyses.risk_change import CAUSES, risk_change

    runs, sums = (RunFolder(run_a), RunFolder(run_b)), list[pd.DataFrame]()
    risk = risk_change(*runs, device) if var else None

    def pieces() -> Iterator[pa.Table]:
        for table in comparisons(*runs, device):
            sums.append(by_book(table))
            yield pa.table(table)

    def by_books() -> Iterator[pa.Table]:
        yield pa.table(by_book(pd.concat(sums)).reset_index())

    if target:
        more = {} if risk is None else {"risk": pa.table(risk)}
        export_tables(target, {"compare": pieces(), "books": by_books(), **more}, overwrite)
    else:
        deque(pieces(), 0)
    books = by_book(pd.concat(sums))
    _show_by_book(books, "book", ["before", "after", "change", "cash_flows", *DEALING, "pnl"])
    _show_by_book(books, "pnl by cause", list(PNL_EFFECTS))
    if BY_GREEKS[0] in books:
        _show_by_book(books, "market move by Greeks", list(BY_GREEKS))
    else:
        out.print(f"{run_a} has no Greeks to split the market's move by.")
    if risk is not None:
        _show_figures(risk[risk["level"] == "total"], ("before", "after", "change", *CAUSES))
    if left_out := int(books["left_out"].sum()):
        err.print(f"{left_out:,} trades failed in one run or both, and are left out.")
        raise typer.Exit(ExitCode.SOME_FAILED)
    if risk is not None and not risk["complete"].all():
        err.print("Some trades are left out of a run's VaR, so its change is incomplete.")
        raise typer.Exit(ExitCode.SOME_FAILED)


def _show_tests(tests: list[dict[str, Any]]) -> None:
    rows = [
        [
            name.replace("_", " "),
            *(f"{t[name]:.4g}" if isinstance(t[name], float) else t[name] for t in tests),
        ]
        for name in tests[0]
    ]
    show_table(rows[0], rows[1:])


def trend(
    folders: Annotated[list[Path], typer.Argument(help="Finished runs, one for each date.")],
    target: Annotated[
        Path | None,
        typer.Option("--out", help="Write plots to .html, tables to .xlsx, or both to a folder."),
    ] = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    pnl: Annotated[bool, typer.Option(help="Value each day's P&L, and backtest the VaR.")] = True,
) -> None:
    """Follow many runs by date, and test each day's VaR against its book's next P&L."""
    from riskengine.analyses.trend import trend

    suffix = target.suffix.lower() if target else ""
    page = target if not target or suffix == ".html" else target / "trend.html"
    page = None if suffix in (".csv", ".xlsx") else page
    if page and page.exists() and not overwrite:
        raise InputError(f"{page} exists; choose another name, or add --overwrite.")
    found = trend(list(map(RunFolder, folders)), device, pnl)
    days = found.by_date()
    shown = days.drop(columns="complete").astype(object)
    shown = shown.where(shown.notna(), None).set_index("date")
    positions = shown.filter(["trades", "value", "cash_delta", "vega_1pt", "pnl"])
    for part in (positions, shown.drop(columns=positions.columns)):  # together, too wide
        if not part.empty:
            show_table(["date", *part], part.itertuples())
    if len(tested := found.at_total("backtest")):
        missed = tested if len(tested) <= _MOST_ROWS else tested[tested["exception"]]
        rows = [
            [
                r["date"],
                full_label(r | {"measure": "var"}),
                r["var"],
                r["pnl"],
                "yes" * r["exception"],
            ]
            for r in missed.to_dict("records")
        ]
        show_table(["book of", "figure", "var", "next day's pnl", "exception"], rows, labels=2)
        tests = found.at_total("tests").drop(columns=["date", "level", "name", "complete"])
        _show_tests(tests.to_dict("records"))
    if target and suffix != ".html":
        _export(target, {"trend": days} | found.tables(), overwrite)
    out.print(f"Plots are in {found.plot(page)}" if page else "For plots, add --out trend.html.")
    lacking = {*days["date"][~days["complete"]]}
    lacking |= {*tested["date"][~tested["complete"]]} if len(tested) else set()
    if lacking:
        err.print(f"Trades are left out of the figures of {', '.join(sorted(map(str, lacking)))}.")
        raise typer.Exit(ExitCode.SOME_FAILED)


_NOT_TESTED = ("measures", "stress", "ladder", "replays", "horizon", "limits", "stressed_window")


@with_options(Job, without=_NOT_TESTED)
def backtest(
    portfolio: Annotated[
        Path | None, typer.Argument(help="A portfolio file, or a run whose inputs to use.")
    ] = None,
    job: JobOption = None,
    days: Annotated[int, typer.Option(min=2, max=MAX_SCENARIOS, help="Days to test.")] = 250,
    **options: Any,
) -> None:
    """Test rolling VaR against the next day's P&L of the held book."""
    from riskengine.analyses.backtest import backtest, job_to_test

    with tempfile.TemporaryDirectory() as scratch:
        settings = job_to_test(job, options | {"portfolio": portfolio}, Path(scratch))
        with progress_bar() as observer:
            summary, tests = backtest(settings, days, observer)
        _show_tests(tests)
        if summary["failed"]:
            show_failed_trades(RunFolder(settings.out or Path(scratch)))
            raise typer.Exit(ExitCode.SOME_FAILED)


COMMANDS = (whatif, compare, trend, backtest)
