"""The smallest change to a surface's quotes that leaves no arbitrage among them.

It is the least sum of absolute changes in volatility, which moves few quotes (Cohen, Reisinger and
Wang, 2020, do the same in prices). The conditions are nearly linear in volatility, so a few linear
programs, each at the last one's answer, find it.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from riskengine.columns import Array
from riskengine.market.surfaces import Smile, Surface

NOTABLE_REPAIR = 1e-3  # in volatility
MOST_REPAIR = 0.05
_ROUNDS = 12
_LEAST_VEGA = 1e-7  # per unit of forward: below this, prices are rounding


@dataclass(frozen=True)
class Repair:
    surface: Surface
    sizes: Array  # the largest change in each smile
    fault: str = ""  # a description of the arbitrage

    @property
    def horizon(self) -> float:
        """The last expiry that reads no smile that is beyond repair."""
        starts = np.array([0.0, *(smile.time for smile in self.surface.smiles[:-1])])
        return float(starts[self.sizes > MOST_REPAIR].min(initial=np.inf))


def _convexity(smile: Smile, forward: float) -> tuple[Array, Any]:
    """The rise in the slope of call prices at each strike, and its derivatives by the quotes."""
    from scipy import sparse

    calls, vegas = smile.calls(forward)
    gaps = np.diff(smile.strikes / forward, prepend=0)
    rises = np.diff(np.append(np.diff(calls, prepend=1) / gaps, 0))
    inner = 1 / gaps[1:]
    weights = sparse.diags([inner, -1 / gaps - np.append(inner, 0), inner], [-1, 0, 1])
    return rises, weights @ sparse.diags(np.where(vegas > _LEAST_VEGA, vegas, 0))


def _growth(early: Smile, late: Smile, shrink: float) -> tuple[Array, Any, Any]:
    """Of total variance at each later strike, and its derivatives by both smiles' quotes."""
    from scipy import sparse

    kept = np.flatnonzero(early.covers(late.strikes * shrink))
    matching, count = late.strikes[kept] * shrink, len(early.strikes)
    place = np.interp(matching, early.strikes, np.arange(count))
    left = place.astype(int)
    pick, share = sparse.eye(count, format="csr"), sparse.diags(place - left)
    reads = pick[left] + share @ (pick[np.minimum(left + 1, count - 1)] - pick[left])
    return (
        late.variance(late.strikes[kept]) - early.variance(matching),
        -reads @ sparse.diags(2 * early.time * early.vols),
        sparse.diags(2 * late.time * late.vols, format="csr")[kept],
    )


def _conditions(surface: Surface, forwards: Array) -> tuple[Array, Any]:
    """What must not be negative, and its derivatives, scaled to units of volatility."""
    from scipy import sparse

    count = len(surface.smiles)
    values, blocks = [], np.full((2 * count - 1, count), None)
    for n, smile in enumerate(surface.smiles):
        rises, blocks[n, n] = _convexity(smile, forwards[n])
        values.append(rises)
    for n, pair in enumerate(pairwise(surface.smiles)):
        growth, *slopes = _growth(*pair, forwards[n] / forwards[n + 1])
        blocks[count + n, n], blocks[count + n, n + 1] = slopes
        values.append(growth)
    matrix = sparse.bmat(blocks, format="csr")
    scale = abs(matrix).max(axis=1).toarray().ravel()
    kept = scale > 0
    return np.concatenate(values)[kept] / scale[kept], sparse.diags(1 / scale[kept]) @ matrix[kept]


def smallest_repair(surface: Surface, forwards: Array) -> Repair:
    if surface.constant is not None or not (faults := surface.arbitrage(forwards)):
        return Repair(surface, np.zeros(len(surface.smiles)))
    from scipy import sparse
    from scipy.optimize import linprog

    quoted = surface.quotes.vols
    ends = surface.quotes.firsts[1:]
    bounds = np.column_stack([np.zeros(2 * len(quoted)), np.append(quoted + 1, 0.9 * quoted)])
    change, mended, left = np.zeros(len(quoted)), surface, faults
    for _ in range(_ROUNDS):
        values, slopes = _conditions(mended, forwards)
        ups_and_downs = sparse.hstack([-slopes, slopes])
        found = linprog(
            np.ones(len(bounds)), ups_and_downs, values - slopes @ change, bounds=bounds
        )
        if not found.success:
            break
        change = np.subtract(*found.x.reshape(2, -1))
        moved = zip(surface.smiles, np.split(quoted + change, ends), strict=True)
        mended = Surface(tuple(replace(smile, vols=vols) for smile, vols in moved))
        if not (left := mended.arbitrage(forwards)):
            break
    sizes = np.array([np.abs(own).max() for own in np.split(change, ends)])
    unmended_from = min((since for since, _ in left), default=np.inf)
    sizes[[smile.time > unmended_from for smile in surface.smiles]] = np.inf
    more = f", and {len(faults) - 1} more" if len(faults) > 1 else ""
    return Repair(mended, sizes, faults[0][1] + more)
