"""Questions about finished runs. A run is a `Run` or its folder."""

import os
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from riskengine.analyses import backtest as rolling
from riskengine.analyses import compare as moves
from riskengine.analyses import drill
from riskengine.analyses import trend as trends
from riskengine.analyses.risk_change import risk_change
from riskengine.analyses.tables import Tables
from riskengine.analyses.whatif import WhatIf, with_trades
from riskengine.api.arguments import AnyPath, Arguments, Device, Market, Source, called
from riskengine.errors import InputError
from riskengine.run.folder import RunFolder


@dataclass(frozen=True, repr=False)
class Comparison(Tables):
    trades: pd.DataFrame
    books: pd.DataFrame  # the same, added up
    risk: pd.DataFrame  # the change in VaR and ES by cause; empty if the runs share none

    def _shown(self) -> dict[str, pd.DataFrame]:
        return {"books": self.books, "risk": self.risk}


@dataclass(frozen=True, repr=False)
class Backtest(Tables):
    tests: pd.DataFrame  # a row for each confidence level
    days: pd.DataFrame


def _folder(arguments: Arguments, name: str, run: Any) -> RunFolder:
    return RunFolder(arguments.path(name, run, "a Run or its folder"))


def _checked(device: Device) -> Device:
    if device not in typing.get_args(Device):
        raise InputError(f"device is {device!r}: it must be auto, cpu or gpu.")
    return device


def compare(
    first: AnyPath, second: AnyPath, *, var: bool = True, device: Device = "auto"
) -> Comparison:
    """The P&L from the first run to the second by cause and, with `var`, why VaR changed."""
    with called() as arguments:
        runs = _folder(arguments, "first", first), _folder(arguments, "second", second)
        trades = moves.compare(*runs, _checked(device))
        risk = risk_change(*runs, device) if var else None
    books = moves.by_book(trades).reset_index()
    return Comparison(trades, books, pd.DataFrame() if risk is None else risk)


def whatif(
    run: AnyPath,
    trades: Source,
    *,
    minimise_es: bool = False,
    min_multiple: float | None = None,
    max_multiple: float | None = None,
    device: Device = "auto",
) -> WhatIf:
    """The run's Greeks, stress, VaR and limits with extra trades. With `minimise_es`, each first
    takes the multiple of its quantity that is best for the total's ES, within any bounds."""
    with called() as arguments:
        inputs = _folder(arguments, "run", run), arguments.table("trades", trades)
        out, device = arguments.scratch / "run", _checked(device)
        return with_trades(*inputs, out, device, minimise_es, min_multiple, max_multiple)


def backtest(
    portfolio: Source | None = None,
    *,
    days: int = 250,
    job: AnyPath | None = None,
    market: Market | None = None,
    history: Source | None = None,
    **options: Any,
) -> Backtest:
    """Rolling VaR against the next day's P&L of one book, held through the history. `portfolio`
    may be a run, whose inputs are then used. Options are those of `run_job`."""
    with called() as arguments:
        given = arguments.options(portfolio=portfolio, market=market, history=history, **options)
        file = None if job is None else arguments.path("job", job)
        settings = rolling.job_to_test(file, given, arguments.scratch / "run")
        summary, tests = rolling.backtest(settings, days)
        assert settings.out is not None
        each = RunFolder(settings.out).table("backtest").to_pandas()
    return Backtest(pd.DataFrame(tests).assign(complete=summary["complete"]), each)


def trend(runs: Iterable[AnyPath], *, pnl: bool = True, device: Device = "auto") -> trends.Trend:
    """The runs' figures by date. With `pnl`, also the P&L between them, and a backtest of each
    day's VaR against what that day's book made by the next."""
    with called() as arguments:
        if isinstance(runs, str | os.PathLike):
            raise InputError("runs is one run; give a list of them.")
        folders = [_folder(arguments, f"runs[{n}]", run) for n, run in enumerate(runs)]
        return trends.trend(folders, _checked(device), pnl)


def trade_pnl(
    run: AnyPath,
    level: str = "total",
    name: str | None = None,
    *,
    kind: str | None = None,
    scenario: str | None = None,
    device: Device = "auto",
) -> pd.DataFrame:
    """Scenario P&L for each trade of one group."""
    with called() as arguments:
        chosen: dict[str, Any] = {"kind": kind, "scenario": scenario, "device": _checked(device)}
        return drill.trade_pnl(_folder(arguments, "run", run), level, name, **chosen)
