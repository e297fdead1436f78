"""P&L in stress, historical and simulated scenarios, and each trade's share of the tail."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, Columns
from riskengine.measures.base import Figures, Measure, Merged, Need, Scope
from riskengine.measures.repairs import warn_of_repairs
from riskengine.measures.results import LEFT_OUT, TradeResults
from riskengine.measures.revaluation import TOTALS, fitted_to, group_pnl, weighted_pnl
from riskengine.measures.risk import CONTRIBUTIONS, ScenarioResults, scenario_tables
from riskengine.pricers.engine import Engine
from riskengine.pricers.request import Request
from riskengine.products.base import Column
from riskengine.products.trades import Trades
from riskengine.settings import Job


def _shares(names: Sequence[str]) -> list[Column]:
    return [
        Column(name, additive=True, zero_when_expired=True, may_be_blank=True) for name in names
    ]


class ScenarioPnl(Measure):
    """Each kind of scenario is valued apart, so that none changes another's P&L."""

    key, names = "pnl", ("stress", "var", "mcvar")
    kernels = (TOTALS,)
    columns = ()

    @property
    def later_columns(self) -> Sequence[Column]:
        return _shares(list(CONTRIBUTIONS.values()))

    def tables(self, job: Job) -> Mapping[str, str]:
        tail = {"risk": "level name kind measure confidence value complete"}
        wants_tail = "var" in job.measures or "mcvar" in job.measures
        return (tail if wants_tail else {}) | {"pnl": "level name kind scenario pnl complete"}

    def needs(self, trades: Trades, scope: Scope) -> Iterator[Need]:
        for scenarios in scope.scenarios.by_kind().values():
            for group, rows in fitted_to(scenarios, trades, scope.job):
                yield Need(Request.of_width(group, 1 + len(scenarios)), rows)
                # The second pass takes the worst few, and is planned by the cost of the first.
                yield Need(Request.of_width(group, 1 + min(len(scenarios), 2)), rows, times=0)

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        figures, parts = Figures(), dict[str, list[pa.Table]]()
        for kind, scenarios in scope.scenarios.by_kind().items():
            found = group_pnl(engine, trades, scenarios)
            parts |= {f"pnl_{kind}": found.sums, f"noise_{kind}": found.noise}
            parts.setdefault("shocked_repair", []).extend(found.repairs)
            outcome = f"{LEFT_OUT} the {kind.replace('_', ' ')} scenarios, since"
            figures.left_out[kind] = {n: f"{outcome} {why}" for n, why in found.faults.items()}
        figures.parts = {name: pa.concat_tables(own) for name, own in parts.items() if own}
        return figures

    def merge(self, results: TradeResults, scope: Scope) -> Merged:
        warn_of_repairs(results, "shocked_repair")
        kinds = [
            ScenarioResults(results, scope.job, kind, scenarios)
            for kind, scenarios in scope.scenarios.by_kind().items()
        ]
        tails = {
            one.kind: (one.contribution_weights(), np.flatnonzero(results.left_out_of(one.kind)))
            for one in kinds
            if one.kind in CONTRIBUTIONS
        }
        return Merged((lambda: scenario_tables(kinds),), Contributions(tails) if tails else None)


@dataclass(frozen=True)
class Contributions(Measure):
    """Prices the worst scenarios again, for each trade's share of expected shortfall."""

    tails: dict[str, tuple[Array, Array]]  # by kind: each scenario's weight, and the rows left out
    key = "attribute"

    @property
    def columns(self) -> Sequence[Column]:
        return _shares([CONTRIBUTIONS[kind] for kind in self.tails])

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        found, scenarios = Figures(), scope.scenarios.by_kind()
        for kind, (weights, left_out) in self.tails.items():
            found.numbers[CONTRIBUTIONS[kind]] = shares = np.full(len(trades), np.nan)
            if (kept := ~np.isin(trades.positions.row, left_out)).any():
                shares[kept] = weighted_pnl(engine, trades.take(kept), scenarios[kind], weights)
        return found
