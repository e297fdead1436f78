"""What a run shows in the terminal."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from riskengine.executors.base import Executor
from riskengine.notices import printable
from riskengine.pipeline.stages import Observer
from riskengine.reports.page import KIND_NAMES, failed_trades, left_out_trades, risk_label
from riskengine.reports.revaluation import run_in_words
from riskengine.reports.text import BLANK
from riskengine.run.folder import RunFolder
from riskengine.settings import WORST_YEAR


class _PlainConsole(Console):
    """Users' text is never markup, and its control characters are spelled out."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        """Every string that is printed, alone or in a table, passes through here."""
        return super().render_str(printable(text), **options)


out, err = _PlainConsole(soft_wrap=True), _PlainConsole(soft_wrap=True, stderr=True)
_MOST_BOOKS, MOST_FAULTS = 40, 20
_MOST_BREACHES, _FEWEST_LIMITS, _WORST_SCENARIOS = 40, 10, 5


class ProgressBar(Observer):
    def __init__(self, progress: Progress) -> None:
        self._progress, self._task = progress, progress.add_task("", total=None)

    def stage(self, name: str, total: float | None = None) -> None:
        self._progress.start()  # only here, so that of MPI's ranks only the first draws a bar
        self._progress.remove_task(self._task)
        self._task = self._progress.add_task(name, total=total or None)

    def advance(self, amount: float) -> None:
        self._progress.advance(self._task, amount)

    def executor_started(self, executor: Executor) -> None:
        if executor.dashboard:
            self._progress.console.print(f"Dashboard: {executor.dashboard}")
        if executor.progress_page:
            self._progress.console.print(f"Progress:  {executor.progress_page}")


@contextmanager
def progress_bar() -> Iterator[Observer]:
    columns = (
        TextColumn("{task.description:<9}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    progress = Progress(
        *columns, console=out, transient=True, redirect_stderr=False, disable=not out.is_terminal
    )
    try:
        yield ProgressBar(progress)
    finally:
        progress.live.stop()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}"
    return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], labels: int = 1) -> None:
    """The first `labels` columns are text, and the rest are figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(heading, justify="left" if place < labels else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    # A log file has no width to fit, and figures must never be cut.
    console = out if out.is_terminal else _PlainConsole(width=240)
    console.print(table, soft_wrap=False)


def show_faults(faults: Sequence[tuple[str | None, str]], count: int) -> None:
    for trade_id, message in faults[:MOST_FAULTS]:
        err.print(f"  {trade_id or '(no id)'}: {message}")
    if count > MOST_FAULTS:
        err.print(f"  and {count - MOST_FAULTS:,} more")


def group_label(row: dict[str, Any]) -> str:
    return "total" if row["level"] == "total" else f"{row['level']} {row['name'] or BLANK}"


def limited_measure(row: dict[str, Any]) -> str:
    confidence = row["confidence"] or 0  # which is null or NaN but for VaR and ES
    return f"{row['measure']} {100 * confidence:g}%" if confidence > 0 else str(row["measure"])


def limit_state(row: dict[str, Any]) -> str:
    return "incomplete" if not row["complete"] else "BREACHED" if row["breached"] else ""


def show_limits(table: pa.Table) -> None:
    """The breaches, and then the most used of the rest."""
    table = table.sort_by([("breached", "descending")])
    count = int(np.clip(table["breached"].to_numpy().sum(), _FEWEST_LIMITS, _MOST_BREACHES))
    rows = [
        [
            f"{row['utilisation']:.1%}",
            limit_state(row),
            *(group_label(row), limited_measure(row), row["value"], row["limit"]),
        ]
        for row in table[:count].to_pylist()
    ]
    if len(table) > count:
        rows.append(["", "", f"{len(table) - count:,} more"])
    show_table(["utilisation", "", "group", "measure", "value", "limit"], rows, labels=4)


def limits_in_words(summary: dict[str, Any]) -> str:
    words = f"Limits breached: {summary['breached']:,} of {summary['limits']:,}"
    return words + ("." if summary["complete"] else ", counting those whose figure is incomplete.")


def _show_worst_stress(folder: RunFolder) -> None:
    """With the book that loses most in each, if there are several."""
    stress = ("kind", "=", "stress")
    total = folder.table("pnl", filters=[stress, ("level", "=", "total")])
    worst = total.sort_by("pnl")[:_WORST_SCENARIOS].to_pylist()
    chosen = ("scenario", "in", [row["scenario"] for row in worst])
    books = folder.table("pnl", filters=[stress, chosen, ("level", "=", "book")]).sort_by("pnl")
    title = f"worst of {len(total):,} stress scenarios" if len(total) > 1 else "stress scenario"
    headings, rows = [title, "pnl"], [[row["scenario"], row["pnl"]] for row in worst]
    if len(books) > len(worst):
        headings += ["worst book", "its pnl"]
        for row in rows:
            (book,) = books.filter(pc.field("scenario") == row[0])[:1].to_pylist()
            row += [book["name"], book["pnl"]]
    show_table(headings, rows)


def show_results(folder: RunFolder, summary: dict[str, Any]) -> None:
    if "limits" in summary:
        show_limits(folder.table("limits"))
    totals = folder.table("totals", filters=[("level", "in", ["book", "total"])])
    total, *books = totals.to_pylist()
    columns = [
        c
        for c in ("trades", "failed", "value", "std_error", "cash_delta", "vega_1pt")
        if c in total
    ]
    shown = sorted(books, key=lambda book: -abs(book["value"]))[:_MOST_BOOKS]
    rows = [[book["name"], *(book[c] for c in columns)] for book in books if book in shown]
    if len(books) > len(shown):
        rows.append([f"{len(books) - len(shown):,} smaller books"])
    show_table(["book", *columns], [*rows, ["total", *(total[c] for c in columns)]])
    if "stress" in folder.job().measures:
        _show_worst_stress(folder)
    for risk in summary.get("risk", []):
        error = f" (standard error {risk['std_error']:,.2f})" if risk.get("std_error") else ""
        out.print(f"{KIND_NAMES[risk['kind']]} {risk_label(risk)}: {risk['value']:,.2f}{error}")
    if window := summary.get("stressed_window"):
        searched = folder.job().stressed_window == WORST_YEAR
        remark = ", the history's worst year for this book" * searched
        out.print(f"The stressed window is {window.replace(':', ' to ')}{remark}.")
    for figures in summary.get("revaluation", []):
        if figures["interpolated"]:
            out.print(run_in_words(figures))
    out.print(
        f"{summary['priced']:,} priced, {summary['expired']:,} expired, "
        f"{summary['failed']:,} failed, in "
        f"{summary['seconds']:.1f} s on the {summary['device'].upper()} ({summary['executor']}). "
        f"Results are in {folder.path}"
    )
    if "limits" in summary:
        (err if summary["breached"] else out).print(limits_in_words(summary))
    if summary["capped"]:
        err.print(f"{summary['capped']:,} trades reached the cap on paths before the target error.")
    if summary["failed"]:
        show_failed_trades(folder)
    if count := summary.get("left_out"):
        err.print("Some measures are incomplete. These trades are priced, but left out of them:")
        shown = left_out_trades(folder, min(count, MOST_FAULTS))
        show_faults([(row["trade_id"], row["message"]) for row in shown], count)
    if count := len(summary.get("warnings", [])):
        err.print(f"{count:,} warning{'s' * (count > 1)}: see the top of {folder / 'report.html'}")


def show_failed_trades(folder: RunFolder) -> None:
    if count := folder.read_json("summary.json")["failed"]:
        err.print("Totals are incomplete. These trades failed:")
        shown = failed_trades(folder, min(count, MOST_FAULTS))
        show_faults([(row["trade_id"], row["message"]) for row in shown], count)
