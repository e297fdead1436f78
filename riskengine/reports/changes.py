"""What changed since an earlier run?"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from riskengine.reports import charts
from riskengine.reports.frame import NOTHING, Section, paragraph, side_by_side, tabs
from riskengine.reports.results import Results
from riskengine.reports.tables import Field, Inner, table, with_figures
from riskengine.reports.text import COLUMN_NAMES, counted, full_label
from riskengine.run.folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd

_MOST_BOOKS, _TRADES, _TOP = 100, 5, 10
_DEALING = {"new": "New trades", "dropped": "Dropped trades", "resized": "Resized trades"}
_EFFECTS = {
    **{"time": "Time", "spot": "Spot", "vol": "Vol", "rates": "Rates", "dividends": "Dividends"},
    **{"credit": "Credit", "fx": "FX", "residual": "Residual"},
}
_BY_GREEKS = {
    **{"delta_pnl": "Delta", "gamma_pnl": "Gamma", "vega_pnl": "Vega", "vanna_pnl": "Vanna"},
    **{"rho_pnl": "Rho", "dividend_pnl": "Dividends", "credit_pnl": "Credit"},
    "unexplained": "Unexplained",
}
_MOVE = [Field("before", "Then"), Field("after", "Now"), Field("change", "Change")]
_PNL = Field("pnl", "P&L", bar=True)
_CAUSES = [Field(*pair) for pair in _EFFECTS.items()]
_RISK_PARTS = [Field("trades", "From trades"), Field("market", "From market levels")]
_RISK_PARTS += [Field("window", "From the window")]
_TRADE = Field("trade_id", "Trade", "text")


@dataclass(frozen=True)
class Since:
    earlier: RunFolder
    pieces: Iterable["pd.DataFrame"]  # of `compare`'s table of trades
    risk: "pd.DataFrame | None" = None  # its split of the change in VaR and ES


def _largest(table: "pd.DataFrame", column: str) -> "pd.DataFrame":
    return table.sort_values(column, key=abs, ascending=False, kind="stable")


def _added_up(pieces: Iterable["pd.DataFrame"]) -> tuple["pd.DataFrame", "pd.DataFrame"]:
    """Sums by book, and each book's largest trades by P&L."""
    import pandas as pd

    books, trades = None, None
    for piece in pieces:
        piece = piece.assign(failed=piece["pnl"].isna())
        sums = piece.drop(columns="trade_id").groupby("book").sum()
        books = pd.concat([books, sums]).groupby("book").sum()
        own = _largest(piece[~piece["failed"]], "pnl").groupby("book").head(_TOP)
        trades = _largest(pd.concat([trades, own]), "pnl").groupby("book").head(_TOP)
    return books, trades


def _figures(then: Results, now: Results) -> Markup:
    def of(run: Results) -> dict[str, float]:
        totals = {name: run.total[key] for key, name in COLUMN_NAMES.items() if key in run.total}
        return totals | {full_label(figure): figure["value"] for figure in run.figures}

    before = of(then)
    rows = [
        {"name": name, "before": before[name], "after": after, "change": after - before[name]}
        for name, after in of(now).items()
        if name in before
    ]
    return table("Totals", [Field("name", "Figure", "text"), *_MOVE], rows, first=None)


def _risk(parts: "pd.DataFrame | None") -> Markup:
    if parts is None:
        return NOTHING
    panels, fields = {}, [Field("name", "Book", "text"), *_MOVE, *_RISK_PARTS]
    for _, own in parts.groupby(["kind", "measure", "confidence"], sort=False):
        (total,) = own[own["level"] == "total"].to_dict("records")
        books = _largest(own[own["level"] == "book"], "change")
        panels[full_label(total)] = table(
            f"Why {full_label(total)} changed",
            fields,
            books[:_MOST_BOOKS].to_dict("records"),
            total | {"name": "Total"},
            "The three parts add up to the change. The window is days that came in and went out.",
            more=max(0, len(books) - _MOST_BOOKS),
        )
    return tabs(panels)


def _by_book(books: "pd.DataFrame", trades: "pd.DataFrame", total: dict[str, Any]) -> Markup:
    shown = _largest(books, "pnl")[:_MOST_BOOKS].assign(complete=lambda own: own["failed"] == 0)
    rows = shown.reset_index().to_dict("records")
    own: dict[str, list[dict[str, Any]]] = {name: [] for name in shown.index}
    for trade in trades[trades["book"].isin(own)].groupby("book").head(_TRADES).to_dict("records"):
        own[trade["book"]].append(trade)
    inner = Inner([_TRADE, *_MOVE[:2], Field("cash_flows", "Cash received"), _PNL], [*own.values()])
    fields = [Field("book", "Book", "text"), _PNL, *with_figures(_CAUSES, rows)]
    foot = total | {"book": "Total", "complete": not total["failed"]}
    return table(
        "P&L by book and cause", fields, rows, foot, inner=inner, more=len(books) - len(rows)
    )


def _from_value_to_pnl(total: dict[str, Any]) -> Markup:
    parts = {"Change in value": total["change"], "Cash received": total["cash_flows"]}
    parts |= {f"Less {name.lower()}": -total[key] for key, name in _DEALING.items() if total[key]}
    return table(
        "From the change in value to P&L",
        [Field("name", "Part", "text"), Field("value", "Amount")],
        [{"name": name, "value": value} for name, value in parts.items()],
        {"name": "P&L", "value": total["pnl"]},
        "Cash is coupons, dividends and settlements. Dealing is taken to be at the model's prices.",
        first=None,
    )


def _waterfall(title: str, names: dict[str, str], total: dict[str, Any], whole: str) -> Markup:
    steps = {name: total[key] for key, name in names.items() if abs(total.get(key, 0)) >= 0.005}
    return charts.waterfall(title, steps, whole) if steps else NOTHING


def changes(run: Results, since: Since) -> Section:
    then = Results(since.earlier, since.earlier.read_json("summary.json"))
    books, trades = _added_up(since.pieces)
    total, name = books.sum().to_dict(), since.earlier.path.resolve().name
    failed = f"Incomplete: {counted(int(total['failed']), 'trade')} failed in one run or both."
    movers = trades[:_TOP].to_dict("records")
    blocks = [
        paragraph(f"Against the run {name}{f', valued on {then.job.date}' * bool(then.job.date)}."),
        paragraph(failed, "loss") * bool(total["failed"]),
        side_by_side(_figures(then, run), _from_value_to_pnl(total)),
        _risk(since.risk),
        side_by_side(
            _waterfall("P&L by cause, from full revaluation", _EFFECTS, total, "P&L"),
            _waterfall(
                "The market's move, by the earlier Greeks", _BY_GREEKS, total, "Market move"
            ),
        ),
        _by_book(books, trades, total),
        table("Trades that moved most", [_TRADE, _PNL, *with_figures(_CAUSES, movers)], movers),
    ]
    return Section("changes", f"What changed since {then.job.date or name}?", blocks, "Changes")
