"""The sizes of hedges that minimise expected shortfall.

It is a linear programme (Rockafellar and Uryasev, 2000): ES is the least, over a threshold, of
that threshold plus the losses beyond it, divided by the size of the tail.
"""

import numpy as np
import scipy

from riskengine.columns import Array
from riskengine.errors import EngineError, InputError
from riskengine.measures.tail import tail_size

_UNBOUNDED = 3
_TIE_BREAK = 1e-6  # a cost of size, so that of equally good hedges the smallest wins


def best_multiples(
    pnl: Array, hedges: Array, confidence: float, lowest: float | None, highest: float | None
) -> Array:
    """`hedges` has the P&L of each, by hedge and scenario."""
    (count, scenarios), scale = hedges.shape, np.abs(pnl).max() or 1.0
    units = np.abs(hedges).max(axis=1)
    units = np.where(units > 0, units, scale) / scale
    moves = (hedges / units[:, None] / scale).T
    # The variables are each hedge's long and short parts, the threshold, and the excesses.
    share = 1 / float(tail_size(scenarios, confidence))
    costs = np.concatenate([np.full(2 * count, _TIE_BREAK), [1], np.full(scenarios, share)])
    excess = scipy.sparse.hstack(
        [-moves, moves, -np.ones((scenarios, 1)), -scipy.sparse.eye(scenarios)]
    )
    low, high = -np.inf if lowest is None else lowest, np.inf if highest is None else highest
    spans = (max(low, 0), max(high, 0)), (max(-high, 0), max(-low, 0))
    bounds = [*(unit * np.array(span) for span in spans for unit in units), (-np.inf, np.inf)]
    found = scipy.optimize.linprog(
        costs, excess, pnl / scale, bounds=[*bounds, *[(0, np.inf)] * scenarios]
    )
    if found.status == _UNBOUNDED:
        raise InputError(
            "Some mix of these hedges gains even in its worst scenarios, so ES has no minimum; "
            "bound their sizes with --min-multiple and --max-multiple."
        )
    if not found.success:
        raise EngineError(f"The hedges could not be sized: {found.message}")
    return np.asarray((found.x[:count] - found.x[count : 2 * count]) / units + 0.0)
