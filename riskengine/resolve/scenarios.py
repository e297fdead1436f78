"""Makes a job's scenarios, for the underlyings and currencies that its portfolio holds."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from riskengine.columns import Array
from riskengine.errors import InputError
from riskengine.inputs.names import matched
from riskengine.inputs.table import Table
from riskengine.market.factors import Kind
from riskengine.market.history import History
from riskengine.market.scenarios import MISSING, Scenarios, ScenarioSet
from riskengine.notices import some, warn
from riskengine.resolve.historical import (
    FactorMoves,
    fitted_degrees,
    range_of,
    simulated,
    stressed_window_of,
    window_of,
)
from riskengine.resolve.outline import Outline
from riskengine.resolve.portfolio import Portfolio
from riskengine.resolve.size import check_cells, without_room
from riskengine.resolve.stress import ladder, stress_scenarios
from riskengine.settings import OWN_LEVELS, Job

_STALE_DAYS = 7


@dataclass
class JobScenarios:
    job: Job  # with any setting that was fitted
    all: Scenarios = field(default_factory=Scenarios)
    from_history: list[ScenarioSet] = field(default_factory=list)
    # Those in which a trade fails if its spot has no moves, each with the remedy.
    needed: list[tuple[ScenarioSet, str]] = field(default_factory=list)
    notes: list[dict[str, Any]] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)  # of each kind, known before any is made

    def reject_uncovered(self, portfolio: Portfolio) -> None:
        underlyings = portfolio.labels["underlying"].indices.to_numpy()
        for moves, remedy in self.needed:
            lacking = moves.by_underlying["spot"][underlyings] == MISSING
            for group in portfolio.groups:
                own = (moves.by_underlying["spot"][group.stocks] == MISSING).any(axis=1)
                lacking[group.positions.row] = own & (Kind.SPOT in group.product.needs)
            portfolio.rows.reject(lacking & ~portfolio.expired, "underlying", remedy)

    def fit_tags(self, names: Mapping[str, Sized]) -> None:
        """Given each level's groups, leaves any tag that has too many with its totals alone."""
        tags = {level: len(names[level]) for level in self.job.pnl_tags}
        others = sum(len(names[level]) for level in OWN_LEVELS)
        left_over = without_room(tags, others, sum(self.counts.values()))
        self.job = self.job.model_copy(update={"totals_only": (*self.job.totals_only, *left_over)})

    def add_moves(
        self, outline: Outline, history: History, kind: str, names: Array, span: tuple[Array, Array]
    ) -> ScenarioSet:
        """Stressed VaR leaves out a trade that its years lack, so as to change no other measure."""
        underlyings, given = outline.underlyings.to_pylist(), self.job.proxies
        proxies = dict(zip(matched(given, underlyings), given.values(), strict=True))
        if idle := sorted({*proxies} - {"*", *underlyings}):
            warn(f"--proxies names {some(idle)}, which the portfolio does not hold.")
        is_needed = kind != "stressed"
        outcome = "its trades fail" if is_needed else "its trades are left out of stressed VaR"
        found = FactorMoves(history, *span, proxies, self.notes, outcome).scenario_set(
            kind, names, underlyings, outline.currencies, outline.reporting_currency, outline.homes
        )
        self.notes = list({repr(note): note for note in self.notes}.values())
        dates = f"{history.dates[span[0][0]]} to {history.dates[span[1][-1]]}"
        remedy = (
            f"{history.name} does not cover it from {dates}; add its closes, or "
            "name a stand-in with --proxies"
        )
        if history.is_one_ticker:
            remedy = f"{history.name} holds one ticker's bars; name the file after that ticker"
        self.from_history.append(found := replace(found, vol_decay=self.job.vol_decay))
        self.needed += [(found, remedy)] * is_needed
        return found


def _stress_sets(
    made: JobScenarios, outline: Outline, history: History | None, file: Table | None
) -> list[ScenarioSet]:
    job = made.job
    sets = [] if file is None else [stress_scenarios(file, job, outline)]
    for replay in job.replays if history else ():
        assert history is not None
        name, span = np.array([f"replay: {replay}"]), range_of(history, replay)
        sets.append(made.add_moves(outline, history, "stress", name, span))
    if job.ladder or (job.ladder is None and not sets):
        sets.append(ladder(len(outline.underlyings)))
    if not sets:
        raise InputError(
            "The stress measure has no scenario; give --stress, --replays or --ladder."
        )
    return sets


def _history_sets(made: JobScenarios, outline: Outline, history: History) -> list[ScenarioSet]:
    job = made.job
    starts, ends = window_of(history, job.window, job.horizon)
    if history.today - history.dates[-1].astype(int) > _STALE_DAYS:
        warn(f"{history.name} ends on {history.dates[-1]}, well before the valuation date.")
    names = history.dates[ends].astype("U10")
    observed = made.add_moves(outline, history, "historical", names, (starts, ends))
    sets = [observed] if "var" in job.measures else []
    if "mcvar" in job.measures:
        degrees = None
        if job.mcvar_distribution == "student_t":
            degrees = job.mcvar_degrees or fitted_degrees(observed)
            made.job = job.model_copy(update={"mcvar_degrees": degrees})
        sets.append(simulated(observed, job.mcvar_scenarios, job.seed, degrees))
    return sets


def scenarios_of(
    job: Job, outline: Outline, history: History | None, stress: Table | None
) -> JobScenarios:
    made = JobScenarios(job)
    sets = _stress_sets(made, outline, history, stress) if "stress" in job.measures else []
    stressed = np.empty(0, int), np.empty(0, int)
    if history and job.stressed_window and "var" in job.measures:
        stressed = stressed_window_of(history, job.stressed_window, job.horizon)
    made.counts = {
        "stress": sum(len(one.names) for one in sets),
        "historical (--window)": job.window * ("var" in job.measures),
        "stressed (--stressed-window)": len(stressed[1]),
        "simulated (--mcvar-scenarios)": job.mcvar_scenarios * ("mcvar" in job.measures),
    }
    check_cells({level: len(outline.survey.names[level]) for level in OWN_LEVELS}, made.counts)
    if history and {"var", "mcvar"} & set(job.measures):
        sets += _history_sets(made, outline, history)
    if history and len(stressed[1]):
        names = history.dates[stressed[1]].astype("U10")
        sets.append(made.add_moves(outline, history, "stressed", names, stressed))
    made.all = Scenarios(tuple(sets))
    return made
