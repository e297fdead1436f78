"""The correlations that a book needs: the market's, or else estimates from its history."""

import itertools
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from riskengine.columns import Array
from riskengine.market.factors import Kind, RiskFactor
from riskengine.market.history import History
from riskengine.market.snapshot import MarketSnapshot
from riskengine.notices import some, warn
from riskengine.resolve.outline import Outline

Correlations: TypeAlias = dict[frozenset[str], float]
_FEWEST_MOVES = 30


def fx_factor(currency: str) -> str:
    return str(RiskFactor(Kind.FX, currency))


def _pairs(outline: Outline, market: MarketSnapshot) -> Iterable[tuple[str, str]]:
    for label in outline.survey.baskets:
        yield from itertools.combinations(label.split(";"), 2)
    for name, currency in outline.survey.quantos:
        home = market.underlyings[name].currency or currency
        for foreign in (
            {home, currency} - {outline.reporting_currency, ""} if home != currency else ()
        ):
            yield name, fx_factor(foreign)


def _estimate(history: History, pair: frozenset[str], window: int) -> float:
    factors = [RiskFactor.parse(name) for name in sorted(pair)]
    if not all(factor in history for factor in factors):
        return np.nan
    moves = np.diff(np.log([history.levels(factor) for factor in factors]))[:, -window:]
    moves = moves[:, ~np.isnan(moves).any(axis=0)]
    if moves.shape[1] < _FEWEST_MOVES or not moves.std(axis=1).all():
        return np.nan
    return round(float(np.corrcoef(moves)[0, 1]), 6)


def correlations_for(
    outline: Outline, market: MarketSnapshot, history: Callable[[], History | None], window: int
) -> Correlations:
    """`history` is called only if a pair is missing."""
    wanted = {pair for pair in map(frozenset, _pairs(outline, market)) if len(pair) == 2}
    found = {pair: market.correlations[pair] for pair in wanted & market.correlations.keys()}
    if (missing := wanted - found.keys()) and (levels := history()):
        estimates = {pair: _estimate(levels, pair, window) for pair in missing}
        found |= (made := {pair: own for pair, own in estimates.items() if not np.isnan(own)})
        if said := sorted(
            f"{' and '.join(sorted(pair))} ({own:.2f})" for pair, own in made.items()
        ):
            warn(f"The market has no correlation of {some(said, 10)}; {levels.name} gives these.")
    return found


def nearest_valid(matrix: Array) -> Array:
    """By alternating projections, with Dykstra's correction (Higham, 2002)."""
    valid, correction = matrix, np.zeros_like(matrix)
    for _ in range(500):
        values, vectors = np.linalg.eigh(target := valid - correction)
        valid = (vectors * values.clip(0)) @ vectors.T
        correction, gap = valid - target, np.abs(valid.diagonal() - 1).max()
        np.fill_diagonal(valid, 1)
        if gap < 1e-12:
            break
    return np.asarray(valid.round(9))  # so that no library's last digits reach a price
