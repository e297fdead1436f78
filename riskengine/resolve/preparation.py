"""Reads and checks everything that a job needs, before any folder is touched."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from riskengine.columns import Array
from riskengine.errors import InputError
from riskengine.inputs.names import matched
from riskengine.inputs.tables import Table, check_sheet_names, read_table, sheets_among
from riskengine.market.factors import Kind, RiskFactor
from riskengine.market.folder import files_by_table, read_market
from riskengine.market.history import History
from riskengine.market.scenarios import MISSING, Scenarios, ScenarioSet
from riskengine.measures import check_measures
from riskengine.measures.base import Scope
from riskengine.notices import some, warn
from riskengine.resolve.columns import portfolio_headings
from riskengine.resolve.coverage import report_on, warn_of_still_factors
from riskengine.resolve.historical import (
    FactorMoves,
    fitted_degrees,
    range_of,
    simulated,
    window_of,
)
from riskengine.resolve.portfolio import Portfolio, resolve_portfolio
from riskengine.resolve.size import check_cells
from riskengine.resolve.stress import ladder, read_stress
from riskengine.settings import Job

_STALE_DAYS = 7


@dataclass
class Prepared:
    job: Job
    portfolio: Portfolio
    scenarios: Scenarios = field(default_factory=Scenarios)
    history_notes: list[dict[str, Any]] = field(default_factory=list)

    @property
    def scope(self) -> Scope:
        return Scope(self.job, self.scenarios)


def _from_history(
    prepared: Prepared, history: History, kind: str, names: Array, span: tuple[Array, Array]
) -> ScenarioSet:
    portfolio = prepared.portfolio
    underlyings, given = portfolio.underlyings.to_pylist(), prepared.job.proxies
    proxies = dict(zip(matched(given, underlyings), given.values(), strict=True))
    if idle := sorted({*proxies} - {"*", *underlyings}):
        warn(f"--proxies names {some(idle)}, which the portfolio does not hold.")
    moves = FactorMoves(history, *span, proxies, prepared.history_notes)
    found = moves.scenario_set(
        kind, names, underlyings, portfolio.currencies, portfolio.reporting_currency
    )
    dates = f"{history.dates[span[0][0]]} to {history.dates[span[1][-1]]}"
    remedy = (
        f"{history.name} does not cover it from {dates}; add its closes, or "
        "name a stand-in with --proxies"
    )
    if history.is_one_ticker:
        remedy = f"{history.name} holds one ticker's bars; name the file after that ticker"
    lacking = (
        found.by_underlying["spot"][portfolio.labels["underlying"].indices.to_numpy()] == MISSING
    )
    for group in portfolio.groups:
        lacking[group.positions.row] &= Kind.SPOT in group.product.needs
    portfolio.rows.reject(lacking & ~portfolio.expired, "underlying", remedy)
    warn_of_still_factors(history, portfolio, found)
    return replace(found, vol_decay=prepared.job.vol_decay)


def _stress_sets(prepared: Prepared, history: History | None) -> list[ScenarioSet]:
    job, underlyings = prepared.job, prepared.portfolio.underlyings
    sets = [read_stress(job.stress, job, prepared.portfolio)] if job.stress else []
    for replay in job.replays if history else ():
        assert history is not None
        sets.append(
            _from_history(
                prepared,
                history,
                "stress",
                np.array([f"replay: {replay}"]),
                range_of(history, replay),
            )
        )
    if job.ladder or (job.ladder is None and not sets):
        sets.append(ladder(len(underlyings)))
    if not sets:
        raise InputError(
            "The stress measure has no scenario; give --stress, --replays or --ladder."
        )
    return sets


def _history_sets(prepared: Prepared, history: History) -> list[ScenarioSet]:
    job = prepared.job
    starts, ends = window_of(history, job.window, job.horizon)
    if history.today - history.dates[-1].astype(int) > _STALE_DAYS:
        warn(f"{history.name} ends on {history.dates[-1]}, well before the valuation date.")
    observed = _from_history(
        prepared, history, "historical", history.dates[ends].astype("U10"), (starts, ends)
    )
    sets = [observed] if "var" in job.measures else []
    if "mcvar" in job.measures:
        degrees = None
        if job.mcvar_distribution == "student_t":
            degrees = job.mcvar_degrees or fitted_degrees(observed)
            prepared.job = job.model_copy(update={"mcvar_degrees": degrees})
        sets.append(simulated(observed, job.mcvar_scenarios, job.seed, degrees))
    return sets


def _files_of(job: Job) -> Iterator[Path]:
    yield from filter(None, (job.portfolio, job.stress, job.history))
    yield from files_by_table(job.market).values() if job.market else ()


def sheets_of(job: Job) -> tuple[str, ...]:
    """Those of its --sheet names that its files have."""
    present = {name.casefold() for name in sheets_among(_files_of(job))} if job.sheet else set()
    return tuple(name for name in job.sheet if name.casefold() in present)


def prepare(job: Job, table: Table | None = None) -> Prepared:
    """`table` stands in for the job's portfolio file."""
    check_measures(job)
    check_sheet_names(_files_of(job), job)
    if table is None:
        if job.portfolio is None:
            raise InputError("Give a portfolio file, on the command line or in the job file.")
        table = read_table(job.portfolio, portfolio_headings(), job)
        pa.default_memory_pool().release_unused()
    wants_risk = bool({"var", "mcvar"} & set(job.measures))
    stressed = "stress" in job.measures
    realised = job.vol_source == "realised"
    if not stressed and (job.stress or job.replays or job.ladder):
        warn("Stress scenarios are given, but --measures does not include stress.")
    history = None
    if job.history and (wants_risk or realised or (stressed and job.replays)):
        history = History(job.history, job)
        if unknown := sorted(
            {p for p in job.proxies.values() if RiskFactor(Kind.SPOT, p) not in history}
        ):
            raise InputError(f"{history.name} has no column for the proxies {unknown}.")
    elif job.history:
        warn("--history is given, but --measures includes neither var nor mcvar.")

    vols = history.realised_vol if history and realised else None
    portfolio = resolve_portfolio(table, read_market(job.market, job), job, vols)
    if unknown := sorted(set(job.group_by) - {*portfolio.tags, *portfolio.labels}):
        raise InputError(f"--group-by names {unknown}, but the tags are {sorted(portfolio.tags)}.")
    prepared = Prepared(job, portfolio)
    sets = _stress_sets(prepared, history) if stressed else []
    check_cells(portfolio, job, sets)
    if history and wants_risk:
        sets += _history_sets(prepared, history)
    if history:
        report_on(history, portfolio, prepared.history_notes)
    prepared.scenarios = Scenarios(tuple(sets))
    portfolio.drop_failed()
    # The cells are as large as everything else together, and no longer needed.
    del table
    portfolio.rows = portfolio.rows.without_cells()
    pa.default_memory_pool().release_unused()
    return prepared
