"""Adds the parts' scenario P&L, and reads VaR and expected shortfall from it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, matrix_of
from riskengine.market.scenarios import Scenarios
from riskengine.measures.approximation import approximate_pnl
from riskengine.measures.results import Grouping, TradeResults, tiled
from riskengine.measures.revaluation import NOISE_ESTIMATES, NOISE_UNIT
from riskengine.measures.tail import expected_shortfall, shortfall_weights, value_at_risk
from riskengine.measures.totals import from_limbs
from riskengine.settings import Job

CONTRIBUTIONS = {"historical": "es_contribution", "monte_carlo": "mc_es_contribution"}


def column_of(kind: str, name: str) -> str:
    """Of trades.parquet, for a kind of scenario that has a tail."""
    return CONTRIBUTIONS[kind].replace("es_contribution", name)


def _summed(trades: TradeResults, part: str, scenarios: int) -> dict[str, dict[int, Array]]:
    """Integers by scenario, for each level's groups that have any."""
    total, *groupings = trades.risk_groupings
    ranks = {g.level: pc.index_in(trades.numbering[g.level], g.names).to_numpy() for g in groupings}
    sums: dict[str, dict[int, Array]] = {g.level: {} for g in trades.risk_groupings}
    for table in trades.parts(part):
        added = matrix_of(table["limbs"]).reshape(len(table), scenarios, -1)
        is_book, groups = table["is_book"].to_numpy(), table["group"].to_numpy()
        for level, own in (("book", is_book), ("underlying", ~is_book)):
            for group, amounts in zip(ranks[level][groups[own]].tolist(), added[own], strict=True):
                sums[level][group] = sums[level].get(group, 0) + amounts
    if sums["book"]:
        sums[total.level][0] = np.sum(list(sums["book"].values()), axis=0)
    return sums


def _as_errors(noise: Array) -> Array:
    """Independent draws of an error as large as the P&L's own, by draw and scenario."""
    return np.asarray(noise.T * NOISE_UNIT / np.sqrt(NOISE_ESTIMATES - 1))


class ScenarioResults:
    """P&L in one kind of scenario, for the total, the books and the underlyings."""

    def __init__(self, trades: TradeResults, job: Job, kind: str, scenarios: Scenarios) -> None:
        self.job, self.trades, self.kind, self.scenarios = job, trades, kind, scenarios
        limbs, self.pnl = _summed(trades, f"pnl_{kind}", len(scenarios)), {}
        for grouping in trades.risk_groupings:
            whole = np.zeros((len(grouping.names), len(scenarios), 3), np.int64)
            for group, amounts in limbs.pop(grouping.level).items():
                whole[group] = amounts
            self.pnl[grouping.level] = from_limbs(whole)
        self._noise = _summed(trades, f"noise_{kind}", len(scenarios))

    def contribution_weights(self) -> Array:
        """Those that give the total's first expected shortfall."""
        return shortfall_weights(self.pnl["total"][0], self.job.es_confidence[0])

    def _errors(self, level: str, read: Callable[[Array], Array]) -> Array:
        """How far a figure moves, in root mean square, when P&L moves by its sampling error. That
        includes the bias that noise gives a tail."""
        pnl = self.pnl[level]
        errors = np.zeros_like(read(pnl))
        for group, noise in self._noise[level].items():
            draws = _as_errors(noise)
            moves = read(pnl[group] + np.vstack([draws, -draws])) - read(pnl[group])
            errors[group] = np.sqrt((moves**2).mean(axis=0))
        return errors

    def tables(self, grouping: Grouping) -> tuple[pa.Table, list[pa.Table]]:
        """Of P&L, and of each figure of risk."""
        pnl, complete = self.pnl[grouping.level], self.trades.complete(grouping, self.kind)
        (size, count), left_out = pnl.shape, self.trades.left_out_of(self.kind)
        approximate = approximate_pnl(self.trades, grouping, self.scenarios, left_out)

        def figures(name: str, read: Callable[[Array], Array], each: int) -> dict[str, Array]:
            found = {name: read(pnl).ravel(), "complete": np.repeat(complete, each)}
            if approximate is not None:
                found["delta_gamma_vega"] = read(approximate).ravel()
            return found | {"std_error": self._errors(grouping.level, read).ravel()}

        labels = grouping.labels(count) | {
            "kind": pa.repeat(self.kind, size * count),
            "scenario": tiled(self.scenarios.names, size),
        }
        by_scenario, risk = pa.table(labels | figures("pnl", np.asarray, count)), []
        measures = (
            ("var", value_at_risk, self.job.var_confidence),
            ("es", expected_shortfall, self.job.es_confidence),
        )
        for measure, read, levels in measures if self.kind in CONTRIBUTIONS else ():
            for confidence in dict.fromkeys(levels):
                labels = grouping.labels() | {
                    "kind": pa.repeat(self.kind, size),
                    "measure": pa.repeat(measure, size),
                    "confidence": np.full(size, confidence),
                }
                risk.append(
                    pa.table(labels | figures("value", partial(read, confidence=confidence), 1))
                )
        return by_scenario, risk


def scenario_tables(kinds: Sequence[ScenarioResults]) -> dict[str, pa.Table]:
    """Each group's rows of P&L are together, in the order of the scenarios."""
    found: dict[str, list[pa.Table]] = defaultdict(list)
    for grouping in kinds[0].trades.risk_groupings:
        by_scenario, risk = zip(*(one.tables(grouping) for one in kinds), strict=True)
        groups = [np.repeat(np.arange(len(grouping.names)), len(one.scenarios)) for one in kinds]
        order = np.argsort(np.concatenate(groups), kind="stable")
        found["pnl"].append(pa.concat_tables(by_scenario).take(order))
        found["risk"] += [table for tables in risk for table in tables]
    return {name: pa.concat_tables(parts) for name, parts in found.items() if parts}
