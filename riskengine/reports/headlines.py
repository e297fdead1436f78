"""The top of the report: whether to trust it, and the few figures to remember."""

from collections.abc import Iterator
from typing import Any

from markupsafe import Markup

from riskengine.reports.frame import NOTHING, Section
from riskengine.reports.limits import Limits, limit_name, state_of
from riskengine.reports.results import Results
from riskengine.reports.tables import utilisation
from riskengine.reports.text import brief, counted, full_label, label, shortened

_LONGEST_NOTE = 80


def _verdict(summary: dict[str, Any]) -> Markup:
    text = (
        f"of {counted(summary['trades'], 'trade')}, {summary['priced']:,} priced, "
        f"{summary['expired']:,} expired and {summary['failed']:,} failed."
    )
    if summary["failed"]:
        text += " Failed trades are left out of every figure below."
    if count := summary.get("left_out"):
        text += f" {count:,} of those priced are left out of some measures."
    if count := summary.get("capped"):
        text += f" {count:,} reached the cap on paths before the target error."
    warnings = len(summary.get("warnings", []))
    link = Markup(' <a href="#warnings">{}</a>.').format(counted(warnings, "warning"))
    style, word = ("", "Complete") if summary["complete"] else ("bad", "Incomplete")
    banner = Markup('<p class="banner {}"><b>{}:</b> {}{}</p>')
    return banner.format(style, word, text, link * bool(warnings))


def _card(title: str, figure: str, notes: list[str], exact: str = "", style: str = "") -> Markup:
    card = Markup('<div class="card {}">{}<b title="{}">{}</b><span class="note">{}</span></div>')
    note = label(", ".join(shortened(note, _LONGEST_NOTE) for note in notes if note))
    return card.format(style, title, exact, figure, note)


def _amount(title: str, amount: float, note: str = "", error: float | None = None) -> Markup:
    notes = [note, f"±{brief(error)}" if error else ""]
    return _card(title, brief(amount), notes, f"{amount:,.2f}")


def _cards(run: Results, limits: Limits | None) -> Iterator[Markup]:
    if limits:
        used, state = utilisation(limits.fullest["utilisation"]), state_of(limits.fullest)
        yield _card("Fullest limit", used, [limit_name(limits.fullest)], style=state)
    summary = run.summary
    yield _amount("Value", summary["value"], summary["currency"] or "", summary["std_error"])
    for figure in run.figures:
        note = f"loss over {run.horizon}"
        yield _amount(full_label(figure), figure["value"], note, figure.get("std_error"))
    if stress := run.pnl("stress"):
        (worst,) = stress.sort_by("pnl")[:1].to_pylist()
        note = f"loss in {worst['scenario']}"
        yield _amount("Worst stress", -worst["pnl"], note, worst.get("std_error"))
    for worst in run.defaults[:1].to_pylist():
        yield _amount("Worst default", -worst["jump_to_default"], f"loss on {worst['name']}")


def headlines(run: Results, limits: Limits | None) -> Section:
    cards = Markup('<div class="cards">{}</div>').format(NOTHING.join(_cards(run, limits)))
    return Section(
        "headlines", "", [_verdict(run.summary), limits.verdict() if limits else NOTHING, cards]
    )
