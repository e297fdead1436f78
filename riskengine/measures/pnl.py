"""P&L in stress, historical and simulated scenarios, and each trade's share of the tail."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from riskengine.columns import Array, Columns
from riskengine.measures.base import Figures, Measure, Merged, Need, Scope
from riskengine.measures.results import TradeResults
from riskengine.measures.revaluation import TOTALS, group_pnl, weighted_pnl
from riskengine.measures.risk import CONTRIBUTIONS, ScenarioResults
from riskengine.pricers.engine import Engine
from riskengine.pricers.request import Request
from riskengine.products.base import Column
from riskengine.products.trades import Trades
from riskengine.settings import Job


def _shares(names: Sequence[str]) -> list[Column]:
    return [Column(name, additive=True, zero_when_expired=True) for name in names]


class ScenarioPnl(Measure):
    """One measure for the three, since a block of trades is valued in all scenarios at once."""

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
        yield Need(Request.of_width(trades, 1 + len(scope.scenarios)))
        # The second pass takes the worst few, and is planned by the cost of the first.
        yield Need(Request.of_width(trades, 1 + min(len(scope.scenarios), 2)), times=0)

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        limbs, faults = group_pnl(engine, trades, scope.scenarios)
        return Figures(faults=faults, parts={"pnl": limbs})

    def merge(self, results: TradeResults, scope: Scope) -> Merged:
        totals = ScenarioResults(results, scope.job, scope.scenarios)
        weights = totals.contribution_weights()
        return Merged((totals.tables,), Contributions(weights) if weights else None)


@dataclass(frozen=True)
class Contributions(Measure):
    """Prices the worst scenarios again, for each trade's share of expected shortfall."""

    weights: dict[str, Array]  # for each column to fill, a weight on every scenario
    key = "attribute"

    @property
    def columns(self) -> Sequence[Column]:
        return _shares(list(self.weights))

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        sums = weighted_pnl(engine, trades, scope.scenarios, np.array(list(self.weights.values())))
        return Figures(dict(zip(self.weights, sums, strict=True)))
