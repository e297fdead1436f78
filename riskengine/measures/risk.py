"""Adds the parts' scenario P&L, and reads VaR and expected shortfall from it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, matrix_of
from riskengine.market.scenarios import Scenarios
from riskengine.measures.approximation import add_up_exposures, approximate_pnl
from riskengine.measures.results import Grouping, TradeResults, tiled
from riskengine.measures.revaluation import NOISE_ESTIMATES, NOISE_UNIT
from riskengine.measures.stressed import scenarios_read
from riskengine.measures.sums import Groups, Sums, integers_in, levels_in, sums_of
from riskengine.measures.tail import expected_shortfall, shortfall_weights, value_at_risk
from riskengine.measures.totals import from_limbs
from riskengine.settings import Job

CONTRIBUTIONS = {
    "historical": "es_contribution",
    "monte_carlo": "mc_es_contribution",
    "stressed": "stressed_es_contribution",
}


def column_of(kind: str, name: str) -> str:
    """Of trades.parquet, for a kind of scenario that has a tail."""
    return CONTRIBUTIONS[kind].replace("es_contribution", name)


def _add_up_parts(
    trades: TradeResults, groupings: Sequence[Grouping], part: str, width: int
) -> pa.Table:
    """For each level's groups that have any."""
    codes = {grouping.level: grouping.codes for grouping in groupings}
    sums: dict[str, dict[int, Array]] = {level: {} for level in codes}
    for whole in trades.parts(part):  # one that a rerun carried over may have other levels
        table = whole.filter(pc.field("level").isin(list(codes)))
        keys = (table[name].to_pylist() for name in ("level", "member"))
        for level, member, amounts in zip(*keys, matrix_of(table["limbs"]), strict=True):
            group = int(codes[level][member])
            sums[level][group] = sums[level].get(group, 0) + amounts
    if sums["book"]:
        sums["total"][0] = np.sum(list(sums["book"].values()), axis=0)
    tables = []
    for grouping in groupings:
        present = sorted(sums[grouping.level])
        rows = np.array([sums[grouping.level].pop(group) for group in present], np.int64)
        tables.append(sums_of(grouping.keys(np.array(present, int)), rows.reshape(-1, width)))
    return pa.concat_tables(tables)


def add_up_pnl(trades: TradeResults, kind: str, scenarios: Scenarios, job: Job) -> Sums:
    groupings = [by for by in trades.risk_groupings if by.level not in job.totals_only]
    missing, count = trades.missing_from(kind), len(scenarios)
    sums = {
        "missing": pa.concat_tables(sums_of(by.keys(), by.count(missing)) for by in groupings),
        "pnl": _add_up_parts(trades, groupings, f"pnl_{kind}", 3 * count),
        "noise": _add_up_parts(trades, groupings, f"noise_{kind}", NOISE_ESTIMATES * count),
    }
    if {"cash_delta", "vol"} <= trades.numbers.keys():
        sums["exposures"] = add_up_exposures(trades, groupings, scenarios, trades.left_out_of(kind))
    return {f"{name}_{kind}": table for name, table in sums.items()}


def _as_errors(noise: Array) -> Array:
    """Independent draws of an error as large as the P&L's own, by draw and scenario."""
    return np.asarray(noise.T * NOISE_UNIT / np.sqrt(NOISE_ESTIMATES - 1))


class ScenarioResults:
    """P&L in one kind of scenario, for the total and every group."""

    def __init__(self, sums: Sums, job: Job, kind: str, scenarios: Scenarios) -> None:
        self.job, self.kind, self.scenarios = job, kind, scenarios
        self._noise, self._exposures = sums[f"noise_{kind}"], sums.get(f"exposures_{kind}")
        self.levels, self.pnl, self._complete = [], {}, {}
        for groups, missing in levels_in(sums[f"missing_{kind}"]):
            limbs, present = groups.part_of(sums[f"pnl_{kind}"])
            pnl = np.zeros((len(groups.names), len(scenarios)))
            pnl[present] = from_limbs(integers_in(limbs).reshape(-1, len(scenarios), 3))
            if groups.level == "total":  # which comes first
                self._read = scenarios_read(job, kind, pnl[0])
            self.levels.append(groups)
            self.pnl[groups.level] = pnl[:, self._read]
            self._complete[groups.level] = missing[:, 0] == 0
        self.names = scenarios.names[self._read]

    def tail(self) -> tuple[Array, int]:
        """Among all the scenarios that were valued: the weights that give the total's first
        expected shortfall, and its worst."""
        total, weights = self.pnl["total"][0], np.zeros(len(self.scenarios))
        weights[self._read] = shortfall_weights(total, self.job.es_confidence[0])
        return weights, self._read.start + int(total.argmin())

    def _errors(self, groups: Groups, read: Callable[[Array], Array]) -> Array:
        """How far a figure moves, in root mean square, when P&L moves by its sampling error. That
        includes the bias that noise gives a tail."""
        pnl, (noises, noisy) = self.pnl[groups.level], groups.part_of(self._noise)
        errors = np.zeros_like(read(pnl))
        for group, noise in zip(noisy, integers_in(noises), strict=True):
            draws = _as_errors(noise.reshape(-1, NOISE_ESTIMATES)[self._read])
            moves = read(pnl[group] + np.vstack([draws, -draws])) - read(pnl[group])
            errors[group] = np.sqrt((moves**2).mean(axis=0))
        return errors

    def tables(self, grouping: Groups) -> tuple[pa.Table, list[pa.Table]]:
        """Of P&L, and of each figure of risk."""
        pnl, complete = self.pnl[grouping.level], self._complete[grouping.level]
        (size, count), approximate = pnl.shape, None
        if self._exposures is not None:
            approximate = approximate_pnl(self._exposures, grouping, self.scenarios)[:, self._read]

        def figures(name: str, read: Callable[[Array], Array], each: int) -> dict[str, Array]:
            found = {name: read(pnl).ravel(), "complete": np.repeat(complete, each)}
            if approximate is not None:
                found["delta_gamma_vega"] = read(approximate).ravel()
            return found | {"std_error": self._errors(grouping, read).ravel()}

        labels = grouping.labels(count) | {
            "kind": pa.repeat(self.kind, size * count),
            "scenario": tiled(self.names, size),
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
    for grouping in kinds[0].levels:
        by_scenario, risk = zip(*(one.tables(grouping) for one in kinds), strict=True)
        groups = [np.repeat(np.arange(len(grouping.names)), len(one.names)) for one in kinds]
        order = np.argsort(np.concatenate(groups), kind="stable")
        found["pnl"].append(pa.concat_tables(by_scenario).take(order))
        found["risk"] += [table for tables in risk for table in tables]
    return {name: pa.concat_tables(parts) for name, parts in found.items() if parts}
