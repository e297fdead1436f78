"""Is the run complete, and what did it assume?"""

from collections.abc import Iterator
from typing import Any

import pyarrow.compute as pc
from markupsafe import Markup

from riskengine.measures.results import LEFT_OUT
from riskengine.notices import some
from riskengine.reports.frame import NOTHING, Section, facts
from riskengine.reports.results import Results
from riskengine.reports.revaluation import run_in_words
from riskengine.reports.tables import Field, table
from riskengine.reports.text import brief, counted
from riskengine.run.folder import RunFolder

_MOST_FAILURES, _MOST_NOTES, _OPEN_WARNINGS = 200, 100, 20
_FAILURE_FIELDS = (
    *(Field("trade_id", "Trade", "text"), Field("book", "Book", "text")),
    *(Field("product", "Product", "text"), Field("message", "Why", "prose")),
)
_NOTE_FIELDS = (
    *(Field("factor", "Series", "prose"), Field("kind", "Kind", "text")),
    *(Field("count", "Count", "count"), Field("detail", "What was done", "prose")),
    Field("dates", "Dates", "prose"),
)
_MODELS = {
    "auto": "Vanillas and convertibles take the volatility at their strike, and exotics the whole "
    "surface",
    "black_scholes": "Black-Scholes at each trade's strike, which ignores the skew",
    "local_vol": "Local volatility",
}
_SMILES = {
    "sticky_strike": "Stays at its strikes when the spot moves.",
    "sticky_moneyness": "Moves with the spot.",
}


def _first_trades(folder: RunFolder, wanted: pc.Expression, most: int) -> list[dict[str, Any]]:
    columns, found = ["trade_id", "book", "product", "message"], list[dict[str, Any]]()
    for piece in folder.pieces("trades", [*columns, "status"]):
        found += piece.filter(wanted).select(columns)[: most - len(found)].to_pylist()
        if len(found) == most:
            break
    return found


def failed_trades(folder: RunFolder, count: int) -> list[dict[str, Any]]:
    return _first_trades(folder, pc.field("status") == "failed", count)


def left_out_trades(folder: RunFolder, count: int) -> list[dict[str, Any]]:
    noted = pc.match_substring(pc.field("message"), LEFT_OUT)
    return _first_trades(folder, (pc.field("status") == "priced") & noted, count)


def _warnings(warnings: list[str]) -> Markup:
    def listed(start: int, end: int | None) -> Markup:
        items = NOTHING.join(map(Markup("<li>{}</li>").format, warnings[start:end]))
        return Markup('<ol start="{}">{}</ol>').format(start + 1, items)

    shown = listed(0, _OPEN_WARNINGS)
    if (more := len(warnings) - _OPEN_WARNINGS) > 0:
        folded = Markup("<details><summary>{:,} more</summary>{}</details>")
        shown += folded.format(more, listed(_OPEN_WARNINGS, None))
    box = Markup('<div id="warnings" class="banner near"><b>{}</b>{}</div>')
    return box.format(counted(len(warnings), "warning"), shown) * bool(warnings)


def _scenarios(run: Results) -> Iterator[tuple[str, str]]:
    job = run.job
    for kind, name in (("historical", "History"), ("stressed", "Stressed")):
        if pnl := run.pnl(kind):
            first, last = pnl["scenario"][0], pnl["scenario"][-1]
            text = f"{counted(len(pnl), 'move')} of {run.horizon}, ending {first} to {last}."
            if kind == "stressed" and job.stressed_window == "worst":
                text += " It was chosen as the history's worst year for this book."
            yield name, text
    if pnl := run.pnl("monte_carlo"):
        law = "normal" if job.mcvar_degrees is None else f"Student-t ({job.mcvar_degrees:.3g})"
        law = law if job.mcvar_distribution == "student_t" else "normal"
        text = (
            f"{len(pnl):,} {law} scenarios, with the covariance of the last {job.window:,} moves."
        )
        yield "Monte Carlo", text
    if run.tails and job.vol_decay:
        text = f"A lone series' moves fade with expiry, to the power {job.vol_decay:g}."
        yield "Vol moves", text
    if run.tails and job.proxies:
        yield "Proxies", some([f"{proxy} for {name}" for name, proxy in job.proxies.items()]) + "."
    for figures in run.summary.get("revaluation", []):
        yield "Revaluation", run_in_words(figures, brief)
    if "pnl" in run.tables:
        yield "Scenarios", "Trades do not age, and nothing is rehedged."


def _assumptions(run: Results) -> Iterator[tuple[str, str]]:
    job = run.job
    yield "Model", f"{_MODELS[job.model]}, unless a row names its own."
    if job.measures != ("price",):
        yield "Smile", _SMILES[job.smile]
    if job.vol_source == "realised":
        yield "Volatility", "Realised over 60 days, unless a row has its own."
    if job.mark_to != "none":
        yield "Marks", f"Each marked trade's {job.mark_to} is shifted until it is worth its mark."
    yield from _scenarios(run)
    if run.summary["std_error"]:
        text = "± is the standard error from simulation. A table shows it from 0.1% of a figure."
        yield "Sampling", text


def completeness(run: Results) -> Section:
    blocks = [_warnings(run.summary.get("warnings", []))]
    for key, title, find in (
        ("failed", "Failed trades", failed_trades),
        ("left_out", "Left out of some measures", left_out_trades),
    ):
        if count := run.summary.get(key):
            shown = find(run.folder, min(count, _MOST_FAILURES))
            blocks.append(table(title, _FAILURE_FIELDS, shown, more=count - len(shown)))
    notes = run.folder.read_json("plan/plan.json")["history_notes"]
    shown = [
        note | {"dates": ", ".join(note["dates"])}
        for note in sorted(notes, key=lambda note: note["kind"] == "proxy")[:_MOST_NOTES]
    ]
    title = "Gaps, jumps and proxies in the history"
    blocks.append(facts(_assumptions(run), "Assumed" * any(blocks)))
    blocks.append(table(title, _NOTE_FIELDS, shown, more=len(notes) - len(shown), first=5))
    return Section("completeness", "Is it complete, and what was assumed?", blocks, "Assumptions")
