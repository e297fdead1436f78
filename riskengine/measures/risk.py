"""The tables of scenario P&L, VaR and expected shortfall, made a band of groups at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from riskengine.columns import Array
from riskengine.market.scenarios import Scenarios
from riskengine.measures.approximation import approximate_pnl
from riskengine.measures.long_sums import Cursor
from riskengine.measures.results import tiled
from riskengine.measures.revaluation import NOISE_ESTIMATES, NOISE_UNIT
from riskengine.measures.stressed import scenarios_read
from riskengine.measures.sums import Groups, Sums, integers_in, levels_in
from riskengine.measures.tail import expected_shortfall, shortfall_weights, value_at_risk
from riskengine.measures.totals import from_limbs
from riskengine.settings import Job

_CELLS_A_BAND = 1 << 18
CONTRIBUTIONS = {
    "historical": "es_contribution",
    "monte_carlo": "mc_es_contribution",
    "stressed": "stressed_es_contribution",
}


def column_of(kind: str, name: str) -> str:
    """Of trades.parquet, for a kind of scenario that has a tail."""
    return CONTRIBUTIONS[kind].replace("es_contribution", name)


def _as_errors(noise: Array) -> Array:
    """Independent draws of an error as large as the P&L's own, by draw and scenario."""
    return np.asarray(noise.T * NOISE_UNIT / np.sqrt(NOISE_ESTIMATES - 1))


def _pnl_of(groups: Groups, sums: Cursor, scenarios: int) -> Array:
    limbs, present = sums.part_for(groups)
    pnl = np.zeros((len(groups.names), scenarios))
    pnl[present] = from_limbs(integers_in(limbs).reshape(-1, scenarios, 3))
    return pnl


class ScenarioResults:
    """P&L in one kind of scenario, for the total and every group."""

    def __init__(self, sums: Sums, job: Job, kind: str, scenarios: Scenarios) -> None:
        self.job, self.kind, self.scenarios = job, kind, scenarios
        self._pnl, self._noise = sums[f"pnl_{kind}"], sums[f"noise_{kind}"]
        self._missing, self._exposures = sums[f"missing_{kind}"], sums.get(f"exposures_{kind}")
        self.levels = [groups for groups, _ in levels_in(self._missing)]
        (total,) = _pnl_of(self.levels[0], Cursor(self._pnl), len(scenarios))
        self._read = scenarios_read(job, kind, total)
        self._total, self.names = total[self._read], scenarios.names[self._read]

    def tail(self) -> tuple[Array, int]:
        """Among all the scenarios that were valued: the weights that give the total's first
        expected shortfall, and its worst."""
        weights = np.zeros(len(self.scenarios))
        weights[self._read] = shortfall_weights(self._total, self.job.es_confidence[0])
        return weights, self._read.start + int(self._total.argmin())

    def tables(self, bands: Sequence[Groups]) -> Iterator[tuple[pa.Table, list[pa.Table]]]:
        """For each of these runs of groups: the table of P&L, and one for each figure of risk."""
        sums, noises, missing = Cursor(self._pnl), Cursor(self._noise), Cursor([self._missing])
        greeks = None if self._exposures is None else Cursor([self._exposures])
        for band in bands:
            noise, noisy = noises.part_for(band)
            draws = integers_in(noise).reshape(-1, len(self.scenarios), NOISE_ESTIMATES)
            yield self._tables(
                band,
                _pnl_of(band, sums, len(self.scenarios))[:, self._read],
                approximate_pnl(greeks, band, self.scenarios)[:, self._read] if greeks else None,
                dict(zip(noisy.tolist(), draws[:, self._read], strict=True)),
                integers_in(missing.part_for(band)[0])[:, 0] == 0,
            )

    def _tables(
        self,
        groups: Groups,
        pnl: Array,
        approximate: Array | None,
        noise: dict[int, Array],
        complete: Array,
    ) -> tuple[pa.Table, list[pa.Table]]:
        size, count = pnl.shape

        def figures(name: str, read: Callable[[Array], Array], each: int) -> dict[str, Array]:
            found = {name: read(pnl).ravel(), "complete": np.repeat(complete, each)}
            if approximate is not None:
                found["delta_gamma_vega"] = read(approximate).ravel()
            return found | {"std_error": _errors(pnl, noise, read).ravel()}

        labels = groups.labels(count) | {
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
                labels = groups.labels() | {
                    "kind": pa.repeat(self.kind, size),
                    "measure": pa.repeat(measure, size),
                    "confidence": np.full(size, confidence),
                }
                risk.append(
                    pa.table(labels | figures("value", partial(read, confidence=confidence), 1))
                )
        return by_scenario, risk


def _errors(pnl: Array, noise: dict[int, Array], read: Callable[[Array], Array]) -> Array:
    """How far a figure moves, in root mean square, when P&L moves by its sampling error. That
    includes the bias that noise gives a tail."""
    errors = np.zeros_like(read(pnl))
    for group, own in noise.items():
        draws = _as_errors(own)
        moves = read(pnl[group] + np.vstack([draws, -draws])) - read(pnl[group])
        errors[group] = np.sqrt((moves**2).mean(axis=0))
    return errors


def scenario_tables(kinds: Sequence[ScenarioResults]) -> dict[str, Iterator[pa.Table]]:
    """In pieces, of which each has all of its groups' rows of P&L, in the order of the scenarios.
    Those of risk are found on the way."""
    size = max(1, _CELLS_A_BAND // sum(len(one.scenarios) for one in kinds))
    bands = [
        replace(level, names=level.names[start : start + size])
        for level in kinds[0].levels
        for start in range(0, len(level.names), size)
    ]
    risk: dict[tuple[int, int], list[pa.Table]] = defaultdict(list)  # by level and figure

    def pnl_pieces() -> Iterator[pa.Table]:
        for band, *made in zip(bands, *(one.tables(bands) for one in kinds), strict=True):
            for figure, table in enumerate(table for _, tables in made for table in tables):
                risk[band.rank, figure].append(table)
            groups = [np.repeat(np.arange(len(band.names)), len(one.names)) for one in kinds]
            order = np.argsort(np.concatenate(groups), kind="stable")
            yield pa.concat_tables(by_scenario for by_scenario, _ in made).take(order)

    def risk_pieces() -> Iterator[pa.Table]:
        yield pa.concat_tables(table for tables in risk.values() for table in tables)

    has_tail = any(one.kind in CONTRIBUTIONS for one in kinds)
    return {"pnl": pnl_pieces()} | ({"risk": risk_pieces()} if has_tail else {})
