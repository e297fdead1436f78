"""Value at risk and expected shortfall of P&L vectors. Loss is positive."""

import math
from fractions import Fraction

import numpy as np

from riskengine.columns import Array


def tail_size(scenarios: int, confidence: float) -> Fraction:
    """n(1 - c), exactly: in floating point, 500 * (1 - 0.99) is just over 5."""
    return scenarios * (1 - Fraction(str(confidence)))


def value_at_risk(pnl: Array, confidence: float) -> Array:
    rank = math.ceil(tail_size(pnl.shape[-1], confidence))
    return np.asarray(0.0 - np.sort(pnl, axis=-1)[..., rank - 1])


def _weights_by_rank(scenarios: int, confidence: float) -> Array:
    size = tail_size(scenarios, confidence)
    return np.array(
        [float(min(Fraction(1), size - rank) / size) for rank in range(math.ceil(size))]
    )


def expected_shortfall(pnl: Array, confidence: float) -> Array:
    weights = _weights_by_rank(pnl.shape[-1], confidence)
    return np.asarray(0.0 - (np.sort(pnl, axis=-1)[..., : len(weights)] * weights).sum(axis=-1))


def shortfall_weights(pnl: Array, confidence: float) -> Array:
    """The weights on one P&L vector that give its expected shortfall. Ties go to the earlier."""
    by_rank, weights = _weights_by_rank(len(pnl), confidence), np.zeros(len(pnl))
    weights[np.argsort(pnl, kind="stable")[: len(by_rank)]] = -by_rank
    return weights
