"""Fits all expiries at once, through the variance that each adds to the one before.

That variance is a guide's, times the exponential of a cubic spline. It is smooth and positive, so
no fit can have a corner or a calendar arbitrage. A penalty keeps the density positive.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.linalg import cho_factor, cho_solve

from riskengine.columns import Array
from riskengine.importers.density import Grid
from riskengine.importers.slices import Slice

Loss = Callable[[Array], Array]
Matrix: TypeAlias = sparse.csr_array

_KNOT_STEP = 0.2  # in deviations at the money; knots spread out in the wings
# What a spline's coefficients cost, against a miss of half a spread: their size, slope and bend,
# and the change in their slope from one expiry to the next.
_SIZE, _SLOPE, _BEND, _DRIFT = 0.1, 1.5, 8.0, 3.0
_DENSITY_MARGIN, _LEAST_DENSITY = 0.02, 0.01
_PENALTIES = (30.0, 300.0, 3e3, 3e4)
_NARROWEST_HALF_SPREAD = 2e-4  # as a share of the volatility
_MOST_STEPS, _SETTLED, _LONGEST_STEP = 60, 2e-4, 1.5


@dataclass(frozen=True)
class Guide:
    """A row for each expiry, and a column for each point of the grid."""

    places: Array  # moneyness in deviations
    usual: Array  # the total variance added since the last expiry, before any correction
    least: Array  # added besides, whatever the quotes say


def _softened(misses: Array) -> Array:
    return np.asarray(3 * np.arcsinh(misses / 3))


def _tempered(misses: Array) -> Array:
    """Leaving the spread costs extra, but a quote that is far off is junk and stops pulling."""
    size = np.abs(misses) + 3 * np.maximum(0, np.abs(misses) - 0.7)
    return np.asarray(np.sign(misses) * 4 * np.sqrt(np.log1p((size / 4) ** 2)))


def _splines(places: Array) -> Array:
    """By expiry, point and coefficient."""
    steps = np.arcsinh(np.arcsinh(places)) / _KNOT_STEP
    last = np.floor(np.abs(steps).max()) + 4
    values = BSpline.design_matrix(steps.ravel(), np.arange(-last, last + 1), 3).toarray()
    return np.asarray(values.reshape(*places.shape, -1))


def _roughness(expiries: int, count: int) -> Matrix:
    """The quadratic form that gives the coefficients' cost."""

    def squared(size: int, order: int) -> Array:
        differences = np.diff(np.eye(size), order, axis=0)
        return np.asarray(differences.T @ differences)

    own = sum(weight**2 * squared(count, n) for n, weight in enumerate((_SIZE, _SLOPE, _BEND)))
    drift = sparse.kron(
        sparse.csr_array(squared(expiries, 1)), _DRIFT**2 * squared(count, 1), "csr"
    )
    return sparse.csr_array(sparse.kron(sparse.csr_array(np.eye(expiries)), own, "csr") + drift)


def _reader(one: Slice, grid: Grid) -> Matrix:
    """From variance on the grid to that at the quotes: linear in strike, as a run reads it."""
    strikes = np.pad(np.exp(grid.moneyness), 1, mode="edge")
    return BSpline.design_matrix(np.exp(one.moneyness), strikes, 1)


class _Problem:
    """Least squares in the splines' coefficients, all expiries' in one vector."""

    def __init__(self, slices: list[Slice], grid: Grid, guide: Guide) -> None:
        self.grid, self.guide, self.splines = grid, guide, _splines(guide.places)
        self.roughness = _roughness(len(slices), self.splines.shape[-1])
        self.reader = sparse.block_diag([_reader(one, grid) for one in slices], "csr")
        low, self.middles, high = (
            np.sqrt(np.concatenate([getattr(one, name) for one in slices]))
            for name in ("low", "middle", "high")
        )
        sides = [self.middles - low, high - self.middles]
        self.below, self.above = np.maximum(_NARROWEST_HALF_SPREAD * self.middles, sides)

    def _half_spreads(self, fitted: Array) -> Array:
        return np.asarray(np.where(fitted < self.middles, self.below, self.above))

    def _added(self, coefficients: Array) -> Array:
        exponents = self.splines @ coefficients.reshape(len(self.splines), -1, 1)
        return np.asarray(self.guide.usual * np.exp(exponents[..., 0]))

    def variances(self, coefficients: Array) -> Array:
        return np.cumsum(self._added(coefficients) + self.guide.least, axis=0)

    def _errors(self, variances: Array) -> tuple[Array, Array, Array]:
        """The deviations at the quotes, their misses in half spreads, and the lack of density."""
        fitted = np.sqrt(self.reader @ variances.ravel())
        lack = np.maximum(0, _DENSITY_MARGIN - self.grid.density(variances))
        return fitted, (fitted - self.middles) / self._half_spreads(fitted), lack

    def _cost(self, coefficients: Array, loss: Loss, penalty: float) -> float:
        _, misses, lack = self._errors(self.variances(coefficients))
        rough = coefficients @ (self.roughness @ coefficients)
        return float(np.sum(loss(misses) ** 2) + penalty**2 * np.sum(lack**2) + rough)

    def _linearised(self, variances: Array, loss: Loss, penalty: float) -> tuple[Array, Matrix]:
        """The residuals, and their slopes in the variances."""
        fitted, misses, lack = self._errors(variances)
        pull = (loss(misses + 1e-5) - loss(misses - 1e-5)) / 2e-5
        quotes = sparse.diags_array(pull / (2 * fitted * self._half_spreads(fitted))) @ self.reader
        expiry, point = np.nonzero(lack)
        slopes = -penalty * self.grid.density_slopes(variances)[expiry, point]
        columns = (expiry * variances.shape[1] + point)[:, None] + np.arange(3)
        densities = sparse.csr_array(
            (slopes.ravel(), columns.ravel(), 3 * np.arange(len(point) + 1)),
            shape=(len(point), variances.size),
        )
        residuals = np.append(loss(misses), penalty * lack[expiry, point])
        return residuals, sparse.vstack([quotes, densities], "csr")

    def _normal_equations(
        self, coefficients: Array, loss: Loss, penalty: float
    ) -> tuple[Array, Array]:
        """Gauss and Newton's gradient and matrix, of which only the upper triangle is right. A
        coefficient moves its own expiry and all later ones alike, so their terms are summed first,
        and the Jacobian, which would be large and dense, is never formed."""
        variances = self.variances(coefficients)
        residuals, slopes = self._linearised(variances, loss, penalty)

        def onwards(terms: Array) -> Array:
            rows = np.pad(terms, (0, variances.size - len(terms))).reshape(variances.shape)
            return np.cumsum(rows[::-1], axis=0)[::-1, :, None]

        moves, square = self._added(coefficients)[..., None] * self.splines, slopes.T @ slopes
        weighted = onwards(square.diagonal()) * moves
        for gap in (1, 2):  # a residual depends on three neighbouring points at most
            band = onwards(square.diagonal(gap))[:, :-gap]
            weighted[:, :-gap] += band * moves[:, gap:]
            weighted[:, gap:] += band * moves[:, :-gap]
        gradient = (onwards(slopes.T @ residuals) * moves).sum(axis=1).ravel()
        matrix = np.hstack(list(moves)).T @ np.hstack(list(weighted))
        return gradient + self.roughness @ coefficients, matrix + self.roughness

    def improved(self, coefficients: Array, loss: Loss, penalty: float) -> Array:
        """By Levenberg and Marquardt's method."""
        cost, damping = self._cost(coefficients, loss, penalty), 1.0
        for _ in range(_MOST_STEPS):
            gradient, matrix = self._normal_equations(coefficients, loss, penalty)
            matrix[np.diag_indices_from(matrix)] += damping + 1e-12 * matrix.diagonal()
            step = -cho_solve(cho_factor(matrix, overwrite_a=True), gradient)
            step *= _LONGEST_STEP / max(_LONGEST_STEP, np.abs(step).max())
            for halvings in range(20):
                tried = coefficients + step / 2**halvings
                if (lower := self._cost(tried, loss, penalty)) < cost:
                    break
            else:
                break
            settled = cost - lower < _SETTLED * cost and halvings < 3
            coefficients, cost = tried, lower
            damping = damping * 2**halvings if halvings else damping / 4
            if settled:
                break
        return coefficients


def _with_density(variances: Array, grid: Grid) -> Array:
    """The last resort, where penalties have not sufficed: flattens what an expiry adds, and then
    shrinks it. That must succeed, since it tends to the smile before, or to a flat one."""
    kept, last = [], np.zeros(variances.shape[1])
    for added in np.diff(variances, axis=0, prepend=0):
        level = added[len(added) // 2]
        for share in np.append(np.linspace(1, 0, 21), np.zeros(40)):
            tried = last + share * added + (1 - share) * level
            if grid.density(tried).min() > _LEAST_DENSITY:
                break
            level = level if share else level / 2
        kept.append(last := tried)
    return np.array(kept)


def fit_variances(slices: list[Slice], grid: Grid, guide: Guide) -> Array:
    """Total variance, by expiry and point of the grid."""
    problem = _Problem(slices, grid, guide)
    coefficients = problem.improved(np.zeros(problem.roughness.shape[0]), _softened, _PENALTIES[0])
    for penalty in _PENALTIES[1:]:
        coefficients = problem.improved(coefficients, _tempered, penalty)
        if grid.density(problem.variances(coefficients)).min() > _LEAST_DENSITY:
            break
    return _with_density(problem.variances(coefficients), grid)
