"""Smiles from bids and asks: an SVI shape guides them, and a fit of forward variance corrects it.

In standard units, moneyness over the at-the-money deviation and variance over its square, all
expiries look alike. So one pooled smile can guide the wings of those that are quoted only near the
money. SVI is from Gatheral and Jacquier (2014).
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import isotonic_regression, least_squares

from riskengine.columns import Array
from riskengine.importers.density import Grid
from riskengine.importers.forward_variance import Guide, fit_variances
from riskengine.importers.slices import Slice
from riskengine.market.surfaces import Smile

# The lowest variance, the slopes of the left and right wings, the centre, and the corner's width.
_TYPICAL = np.array([0.7, 0.5, 0.15, 0.3, 0.8])
_BOUNDS = ([0.01, 1e-4, 1e-4, -8, 0.3], [3, 10, 10, 8, 20])
_PLACES = np.sinh(np.linspace(-3.7, 3.2, 139))
_PENALTY, _DENSITY_MARGIN = 300, 0.1
# Forward variance is at least this share of variance so far, so that shocks have some room.
_LEAST_GROWTH = 0.02
# Between strikes: in deviations at the money, and as a share of moneyness far from it. A run joins
# them with straight lines, so they are as close as a table of a handy size allows.
_FINEST_STEP, _COARSEST_STEP, _HANDY_ROWS = 0.02, 0.05, 12_000


def svi(parameters: Array, places: Array) -> Array:
    lowest, left, right, centre, width = parameters
    shifted = places - centre
    bowl = (right - left) * shifted + (right + left) * np.hypot(shifted, width)
    return np.asarray(lowest + bowl / 2 - width * np.sqrt(left * right))


def _pooled(slices: list[Slice]) -> Array:
    widest = max(one.deviation for one in slices)
    grid, places = Grid(_PLACES * widest), np.concatenate([one.places for one in slices])
    low, middle, high = (
        np.concatenate([np.sqrt(getattr(one, name)) / one.deviation for one in slices])
        for name in ("low", "middle", "high")
    )

    def misfits(parameters: Array) -> Array:
        errors = (np.sqrt(svi(parameters, places)) - middle) / np.hypot(0.02, high - low)
        shortfall = _DENSITY_MARGIN - grid.density(svi(parameters, _PLACES) * widest**2)
        return np.concatenate([errors, _PENALTY * np.maximum(0, shortfall), parameters - _TYPICAL])

    return np.asarray(least_squares(misfits, _TYPICAL, bounds=_BOUNDS, loss="soft_l1").x)


def _grid(slices: list[Slice]) -> Grid:
    """Fine enough for the first expiry and wide enough for the last. All share it, so smiles that
    are in order at its points are in order between and beyond them too."""
    deviations = [one.deviation for one in slices]
    narrowest, widest = min(deviations), max(deviations)
    quoted = max(np.abs(one.moneyness).max() for one in slices)
    end = np.arcsinh(max(1, 2 * quoted, 5 * widest, min(12 * widest, 8)) / narrowest)
    step = np.clip(2 * end * len(slices) / _HANDY_ROWS, _FINEST_STEP, _COARSEST_STEP)
    return Grid(narrowest * np.sinh(np.linspace(-end, end, 2 * int(end / step) + 1)))


def _guide(slices: list[Slice], grid: Grid) -> Guide:
    times = np.array([one.years for one in slices])
    fresh = (np.diff(times, prepend=0) / times)[:, None]
    levels = np.exp(isotonic_regression([2 * np.log(one.deviation) for one in slices]).x)[:, None]
    # Smiles level off at the ends, since a corner into the flat volatility beyond is a butterfly.
    reach = grid.moneyness[-1] / (np.pi / 2)
    places = reach * np.sin(grid.moneyness / reach) / np.sqrt(levels)
    totals = levels * svi(_pooled(slices), places)
    rises = np.diff(totals, axis=0, prepend=0)
    # A smooth maximum, as the pooled shape alone may fall from one expiry to the next.
    usual = (rises + np.hypot(rises, 0.3 * fresh * totals)) / 2
    return Guide(places, usual, _LEAST_GROWTH * fresh * totals)


def fit_smiles(slices: list[Slice]) -> Iterator[Smile]:
    """In order of expiry, free of butterfly and calendar arbitrage at every strike."""
    grid = _grid(slices)
    variances = fit_variances(slices, grid, _guide(slices, grid))
    for one, variance in zip(slices, variances, strict=True):
        yield Smile(one.years, one.forward * np.exp(grid.moneyness), np.sqrt(variance / one.years))
