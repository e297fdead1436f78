"""P&L in stress, historical, stressed and simulated scenarios."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, Columns
from riskengine.market.factors import Kind
from riskengine.market.scenarios import MISSING, Scenarios
from riskengine.measures.base import Figures, Measure, Merged, Need, Scope
from riskengine.measures.contributions import Contributions, Tail, tail_columns
from riskengine.measures.interpolation import FIT, USUAL_COUNT, node_counts, round_widths
from riskengine.measures.nodes import NODES
from riskengine.measures.pnl_sums import add_up_pnl
from riskengine.measures.repairs import add_up_repairs, warn_of_repairs
from riskengine.measures.results import LEFT_OUT, TradeResults
from riskengine.measures.revaluation import TOTALS, Revalued, add_group
from riskengine.measures.risk import CONTRIBUTIONS, ScenarioResults, column_of, scenario_tables
from riskengine.measures.scenario_prices import fitted_to
from riskengine.measures.sums import Sums, sums_of
from riskengine.pricers.engine import Engine
from riskengine.pricers.records import FAULTS, Status
from riskengine.pricers.request import Request
from riskengine.products.base import Column
from riskengine.products.trades import Trades
from riskengine.settings import Job

VALUATIONS, INTERPOLATION_ERROR = "exact_valuations", "interpolation_error"
_NO_HISTORY = (
    "the history does not cover its underlying from {} to {}; add its closes, or name a stand-in "
    "with --proxies"
)


def _interpolates(kind: str, job: Job) -> bool:
    """Stress scenarios are few, far apart and each read for itself."""
    return kind in CONTRIBUTIONS and job.revaluation == "auto"


def _uncovered(trades: Trades, scenarios: Scenarios) -> Array:
    """Those with a stock whose moves the history lacks."""
    lacking = np.zeros(len(trades), bool)
    for one in scenarios.sets if Kind.SPOT in trades.product.needs else ():
        if (rows := one.by_underlying.get("spot")) is not None:
            lacking |= (rows[trades.stocks] == MISSING).any(axis=1)
    return lacking


def _groups(
    trades: Trades, kind: str, scenarios: Scenarios, job: Job
) -> Iterator[tuple[Trades, Array, list[int]]]:
    """With their rows, and the counts of nodes to try."""
    if len(covered := np.flatnonzero(~_uncovered(trades, scenarios))) < len(trades):
        trades = trades.take(covered)
    for group, rows in fitted_to(scenarios, trades, job) if len(covered) else ():
        counts = node_counts(group, len(scenarios)) if _interpolates(kind, job) else []
        yield group, covered[rows], counts


def _add_up_fits(results: TradeResults, kind: str) -> Sums:
    """The trades that were interpolated and their valuations, with the largest error as a key."""
    errors = results.numbers.get(column_of(kind, INTERPOLATION_ERROR), np.empty(0))
    if not (read := ~np.isnan(errors)).any():
        return {}
    counts = np.array([[read.sum(), results.numbers[column_of(kind, VALUATIONS)][read].sum()]], int)
    return {f"fits_{kind}": sums_of({"error": [errors[read].max()]}, counts)}


class ScenarioPnl(Measure):
    """Each kind of scenario is valued apart, so that none changes another's P&L."""

    key, names = "pnl", ("stress", "var", "mcvar")
    kernels = (TOTALS,)
    columns = tuple(
        Column(column_of(kind, name), whole=name == VALUATIONS)
        for kind in CONTRIBUTIONS
        for name in (VALUATIONS, INTERPOLATION_ERROR)
    )

    @property
    def later_columns(self) -> Sequence[Column]:
        return tail_columns(list(CONTRIBUTIONS))

    def tables(self, job: Job) -> Mapping[str, str]:
        tail = {"risk": "level name kind measure confidence value complete"}
        wants_tail = "var" in job.measures or "mcvar" in job.measures
        return (tail if wants_tail else {}) | {"pnl": "level name kind scenario pnl complete"}

    def needs(self, trades: Trades, scope: Scope) -> Iterator[Need]:
        for kind, scenarios in scope.scenarios.by_kind().items():
            for group, rows, counts in _groups(trades, kind, scenarios, scope.job):
                more = 1 if scope.job.paths else group.product.tuning.scenario_paths
                yield Need(Request.of_width(group, 1 + len(scenarios)), rows, more * (not counts))
                # The second pass takes the worst few, and is planned by the cost of the first.
                yield Need(Request.of_width(group, 1 + min(len(scenarios), 2)), rows, times=0)
                for width in {1, 2, *round_widths(counts)} if counts else ():
                    times = more * USUAL_COUNT / width if width == counts[1] else 0
                    yield Need(Request.of_width(group, width), rows, times, (NODES, FIT))

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        figures, parts = Figures(), dict[str, list[pa.Table]]()
        for kind, scenarios in scope.scenarios.by_kind().items():
            found, unfitted = Revalued.empty(len(trades)), np.ones(len(trades), bool)
            for group, places, counts in _groups(trades, kind, scenarios, scope.job):
                add_group(engine, group, scenarios, counts, places, found, known["price"])
                unfitted[places] = False
            found.faults |= dict.fromkeys(
                np.flatnonzero(unfitted).tolist(), FAULTS[Status.NO_METHOD]
            )
            for place in np.flatnonzero(_uncovered(trades, scenarios)).tolist():
                found.faults[place] = _NO_HISTORY.format(*scenarios.sets[0].names[[0, -1]])
            parts |= {f"pnl_{kind}": found.sums, f"noise_{kind}": found.noise}
            parts[f"fits_{kind}"] = found.fits
            parts.setdefault("shocked_repair", []).extend(found.repairs)
            outcome = f"{LEFT_OUT} the {kind.replace('_', ' ')} scenarios, since"
            figures.left_out[kind] = {n: f"{outcome} {why}" for n, why in found.faults.items()}
            if _interpolates(kind, scope.job):
                for name, own in (
                    (VALUATIONS, found.valuations),
                    (INTERPOLATION_ERROR, found.errors),
                ):
                    own[list(found.faults)] = np.nan
                    figures.numbers[column_of(kind, name)] = own
        figures.parts = {name: pa.concat_tables(own) for name, own in parts.items() if own}
        return figures

    def has_second_pass(self, scope: Scope) -> bool:
        return not CONTRIBUTIONS.keys().isdisjoint(scope.scenarios.by_kind())

    def add_up(self, results: TradeResults, scope: Scope) -> Sums:
        sums = add_up_repairs(results, "shocked_repair")
        for kind, scenarios in scope.scenarios.by_kind().items():
            sums |= add_up_pnl(results, kind, scenarios, scope.job)
            if _interpolates(kind, scope.job):
                sums |= _add_up_fits(results, kind)
        return sums

    def merge(self, sums: Sums, scope: Scope) -> Merged:
        warn_of_repairs(sums, "shocked_repair")
        kinds = [
            ScenarioResults(sums, scope.job, kind, scenarios)
            for kind, scenarios in scope.scenarios.by_kind().items()
        ]
        tails = {one.kind: Tail(*one.tail()) for one in kinds if one.kind in CONTRIBUTIONS}
        second_pass = Contributions(tails, scope.job.revaluation == "auto") if tails else None
        return Merged((lambda: scenario_tables(kinds),), second_pass)
