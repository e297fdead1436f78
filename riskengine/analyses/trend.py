"""Many runs of one book by date, and each day's VaR against what that day's book then made."""

import datetime
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskengine.analyses.backtest import coverage_tests
from riskengine.analyses.compare import by_book
from riskengine.analyses.effects import Revaluation
from riskengine.analyses.held import held_pnl
from riskengine.analyses.pairs import check_currencies, pieces_of
from riskengine.analyses.tables import Tables
from riskengine.analyses.trend_page import write_trend
from riskengine.columns import DAY
from riskengine.errors import InputError
from riskengine.notices import some, warn
from riskengine.reports.text import full_label
from riskengine.run.folder import RunFolder

_FIGURE = ["level", "name", "kind", "confidence"]


@dataclass(frozen=True, repr=False)
class Trend(Tables):
    """Each table starts with `date`. Those that no run has are empty."""

    totals: pd.DataFrame
    risk: pd.DataFrame
    stress: pd.DataFrame
    limits: pd.DataFrame
    pnl: pd.DataFrame  # since the run before, by book, with its causes
    backtest: pd.DataFrame
    tests: pd.DataFrame
    currency: str | None = None

    def _shown(self) -> dict[str, pd.DataFrame]:
        return {"By date": self.by_date(), "Backtest": self.at_total("tests")}

    def at_total(self, name: str) -> pd.DataFrame:
        table: pd.DataFrame = getattr(self, name)
        return table[table["level"] == "total"] if len(table) else table

    def by_date(self) -> pd.DataFrame:
        """The total's main figures, a row for each run."""
        totals = self.at_total("totals").set_index("date")
        found = totals.filter(["trades", "value", "cash_delta", "vega_1pt"])
        if len(self.pnl):
            found["pnl"] = self.pnl.groupby("date")["pnl"].sum()
        for figure in self.at_total("risk").to_dict("records"):
            found.loc[figure["date"], full_label(figure)] = figure["value"]
        if len(self.stress):
            found["worst_stress"] = 0 - self.at_total("stress").groupby("date")["pnl"].min()
        if len(self.limits):
            found["breached"] = self.limits.groupby("date")["breached"].sum()
        return found.join(totals["complete"]).reset_index()

    def plot(self, path: str | os.PathLike[str]) -> Path:
        """Writes one offline page of charts."""
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            return write_trend(Path(path), self)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def _in_order(folders: Sequence[RunFolder]) -> dict[datetime.date, RunFolder]:
    dated: dict[datetime.date, RunFolder] = {}
    if not folders:
        raise InputError("Name at least one run.")
    for folder in folders:
        if (date := folder.job().date) is None:
            raise InputError(f"{folder.path} has no valuation date; run it with --date.")
        if dated.setdefault(date, folder) is not folder:
            raise InputError(f"{dated[date].path} and {folder.path} are both of {date}; name one.")
    check_currencies(folders)
    return dict(sorted(dated.items()))


def _stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    kept = [table for table in tables if len(table)]
    return pd.concat(kept, ignore_index=True) if kept else pd.DataFrame({"date": []})


def _dated(date: datetime.date, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(date=date)[["date", *table.columns]]


def _over_time(runs: dict[datetime.date, RunFolder], name: str, *only: Any) -> pd.DataFrame:
    """Underlyings and trades are too many to keep for every day."""
    filters = None if name == "limits" else [("level", "not in", ["underlying", "trade_id"]), *only]
    read = ((date, folder.result(name, filters=filters)) for date, folder in runs.items())
    return _stacked([_dated(date, own.to_pandas()) for date, own in read if own is not None])


def _a_day_apart(first: RunFolder, second: RunFolder) -> bool:
    """By the weekdays, or else by the history, which knows the holidays."""
    start, end = (str(folder.job().date) for folder in (first, second))
    if np.busday_count(np.datetime64(start) + DAY, np.datetime64(end) + DAY) <= 1:
        return True
    total = [("level", "=", "total"), ("kind", "=", "historical")]
    days = second.result("pnl", columns=["scenario"], filters=total)
    return days is not None and days["scenario"].to_pylist()[-2:] == [start, end]


def _step(first: RunFolder, second: RunFolder, device: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By book: the P&L with its causes, and that of the first run's trades, held."""
    revaluation, causes, held = Revaluation.of(first, second, device), [], []
    for piece in pieces_of(first, second):
        table, own = held_pnl(piece, revaluation)
        causes.append(by_book(table))
        held.append(own)
    revaluation.interval.warn_of_stand_ins()
    return by_book(pd.concat(causes)).reset_index(), by_book(pd.concat(held))


def _against_var(figures: pd.DataFrame, held: pd.DataFrame, day: datetime.date) -> pd.DataFrame:
    books = held.reset_index(names="name").assign(level="book")
    total = pd.DataFrame([{"level": "total", "name": "total", **held.sum()}])
    found = figures.rename(columns={"value": "var"}).merge(pd.concat([total, books]))
    found["complete"] &= found["left_out"] == 0
    found = found.assign(next_date=day, exception=-found["pnl"] > found["var"])
    return found[["date", "next_date", *_FIGURE, "var", "pnl", "exception", "complete"]]


def _tests(backtest: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for key, days in backtest.groupby(_FIGURE, sort=False) if len(backtest) else ():
        tests = coverage_tests(days["exception"].to_numpy(int), key[-1])
        labels = {"date": days["next_date"].max()} | dict(zip(_FIGURE, key, strict=True))
        rows.append(labels | tests | {"complete": days["complete"].all()})
    return _stacked([pd.DataFrame(rows)])


def trend(folders: Sequence[RunFolder], device: str = "auto", with_pnl: bool = True) -> Trend:
    """In any order. Without P&L, nothing is valued and there is no backtest."""
    runs = _in_order(folders)
    risk, causes, days, untested = _over_time(runs, "risk"), [], [], []
    for (start, first), (end, second) in pairwise(runs.items()) if with_pnl else ():
        books, held = _step(first, second, device)
        causes.append(_dated(end, books))
        if not len(own := risk[risk["date"] == start]):
            continue
        if first.job().horizon == 1 and _a_day_apart(first, second):
            own = own[(own["measure"] == "var") & (own["kind"] != "stressed")]
            days.append(_against_var(own, held, end))
        else:
            untested.append(start)
    if untested:
        warn(
            f"The VaR of {some(untested)} is not backtested, which takes a horizon of one day and "
            "a run on the next business day."
        )
    currencies = (folder.read_json("summary.json")["currency"] for folder in folders)
    return Trend(
        totals=_over_time(runs, "totals"),
        risk=risk,
        stress=_over_time(runs, "pnl", ("kind", "=", "stress")),
        limits=_over_time(runs, "limits"),
        pnl=_stacked(causes),
        backtest=(backtest := _stacked(days)),
        tests=_tests(backtest),
        currency=next(filter(None, currencies), None),
    )
