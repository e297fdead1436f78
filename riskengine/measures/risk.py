"""Adds the parts' scenario P&L, and reads VaR and expected shortfall from it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, chunks_of, matrix_of
from riskengine.market.scenarios import Scenarios
from riskengine.measures.results import FAILED, Grouping, TradeResults, tiled
from riskengine.measures.tail import expected_shortfall, shortfall_weights, value_at_risk
from riskengine.measures.totals import exact_totals, from_limbs, limb_totals
from riskengine.settings import Job

CONTRIBUTIONS = {"historical": "es_contribution", "monte_carlo": "mc_es_contribution"}


def _summed(trades: TradeResults, scenarios: int) -> dict[str, Array]:
    """By level, group and scenario."""
    _, *groupings = trades.risk_groupings
    ranks = {g.level: pc.index_in(trades.numbering[g.level], g.names).to_numpy() for g in groupings}
    limbs = {g.level: np.zeros((len(g.names), scenarios, 3), np.int64) for g in groupings}
    for part in trades.parts("pnl"):
        added = matrix_of(part["limbs"]).reshape(len(part), -1, 3)
        is_book, groups = part["is_book"].to_numpy(), part["group"].to_numpy()
        for level, own in (("book", is_book), ("underlying", ~is_book)):
            for group, amounts in zip(ranks[level][groups[own]], added[own], strict=True):
                limbs[level][group] += amounts
    limbs["total"] = limbs["book"].sum(axis=0, keepdims=True)
    return {level: from_limbs(sums) for level, sums in limbs.items()}


class ScenarioResults:
    """P&L by group and scenario, for the total, the books and the underlyings."""

    def __init__(self, trades: TradeResults, job: Job, scenarios: Scenarios) -> None:
        self.job, self.trades, self.scenarios = job, trades, scenarios
        self.pnl = _summed(trades, len(scenarios))

    def _tail_kinds(self) -> dict[str, Array]:
        kinds = self.scenarios.kinds
        return {kind: kinds == kind for kind in CONTRIBUTIONS if kind in kinds}

    def contribution_weights(self) -> dict[str, Array]:
        """For each kind of VaR, the weights that give the total's first expected shortfall."""
        weights = {}
        for kind, own in self._tail_kinds().items():
            weights[CONTRIBUTIONS[kind]] = spread = np.zeros(len(own))
            spread[own] = shortfall_weights(self.pnl["total"][0, own], self.job.es_confidence[0])
        return weights

    def _approximate(self, grouping: Grouping) -> Array | None:
        """Delta-gamma-vega P&L, from the Greeks of each underlying within each group."""
        numbers, rows = self.trades.numbers, self.trades.rows
        if "cash_delta" not in numbers or "vol" not in numbers:
            return None
        currencies, underlyings = (self.trades.numbering[n] for n in ("currency", "underlying"))
        currency = pc.index_in(rows["currency"], currencies).fill_null(0).to_numpy()
        underlying = pc.index_in(rows["underlying"], underlyings).to_numpy()
        shape = len(grouping.names), len(underlyings), len(currencies)
        cells, codes = np.unique(
            np.ravel_multi_index((grouping.codes, underlying, currency), shape), return_inverse=True
        )
        groups, *owners = np.unravel_index(cells, shape)
        amounts = [numbers[n] for n in ("cash_delta", "cash_gamma", "vega_1pt", "value")]
        amounts.append(numbers["vega_1pt"] * numbers["vol"])
        sums = exact_totals(np.nan_to_num(np.column_stack(amounts)), codes, len(cells))
        limbs = np.zeros((shape[0], len(self.scenarios), 3), np.int64)
        for chunk in chunks_of(np.full(len(cells), len(self.scenarios)), 1 << 18):
            delta, gamma, vega, value, scaled_vega = sums[chunk].T[:, :, None]
            spot, vol, ratio, fx = (
                self.scenarios.moves(name, owners[0][chunk], owners[1][chunk])
                for name in ("spot", "vol", "vol_ratio", "fx")
            )
            local = spot * (delta + 50 * gamma * spot) + 100 * (vega * vol + scaled_vega * ratio)
            present, places = np.unique(groups[chunk], return_inverse=True)
            limbs[present] += limb_totals(local * (1 + fx) + value * fx, places, len(present))
        return from_limbs(limbs)

    def tables(self) -> dict[str, pa.Table]:
        by_scenario, risk, count = [], [], len(self.scenarios)
        for grouping in self.trades.risk_groupings:
            pnl, approximate = self.pnl[grouping.level], self._approximate(grouping)
            size, complete = len(pnl), grouping.count(self.trades.status == FAILED) == 0
            columns = grouping.labels(count) | {
                "kind": tiled(self.scenarios.kinds, size),
                "scenario": tiled(self.scenarios.names, size),
                "pnl": pnl.ravel(),
                "complete": np.repeat(complete, count),
            }
            by_scenario.append(
                pa.table(
                    columns
                    | ({} if approximate is None else {"delta_gamma_vega": approximate.ravel()})
                )
            )
            measures = (
                ("var", value_at_risk, self.job.var_confidence),
                ("es", expected_shortfall, self.job.es_confidence),
            )
            for kind, own in self._tail_kinds().items():
                for measure, read, levels in measures:
                    for confidence in dict.fromkeys(levels):
                        columns = grouping.labels() | {
                            "kind": pa.repeat(kind, size),
                            "measure": pa.repeat(measure, size),
                            "confidence": np.full(size, confidence),
                            "value": read(pnl[:, own], confidence),
                            "complete": complete,
                        }
                        if approximate is not None:
                            columns["delta_gamma_vega"] = read(approximate[:, own], confidence)
                        risk.append(pa.table(columns))
        return {
            name: pa.concat_tables(parts)
            for name, parts in (("pnl", by_scenario), ("risk", risk))
            if parts
        }
