"""Durrleman's condition for a smile without butterflies, from Gatheral and Jacquier (2014)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from riskengine.columns import Array


@dataclass(frozen=True)
class Grid:
    """Points in log forward moneyness. Its methods take total variances there, a row for each
    smile, and answer for all points but the two ends."""

    moneyness: Array

    @cached_property
    def _weights(self) -> tuple[Array, Array]:
        """Of a point and its neighbours, in the first and the second derivative."""
        gaps = np.diff(self.moneyness)
        left, right = gaps[:-1], gaps[1:]
        scale = (left * right * (left + right))[:, None]
        slope = np.transpose([-(right**2), right**2 - left**2, left**2])
        return slope / scale, 2 * np.transpose([right, -left - right, left]) / scale

    def _derivatives(self, variance: Array) -> tuple[Array, Array, Array]:
        near = sliding_window_view(variance, 3, axis=-1)
        slope, bend = (np.einsum("...ij,ij->...i", near, weights) for weights in self._weights)
        return variance[..., 1:-1], slope, bend

    def density(self, variance: Array) -> Array:
        """Over the density that a flat smile of each point's variance would have there."""
        level, slope, bend = self._derivatives(variance)
        lean = 1 - self.moneyness[1:-1] * slope / (2 * level)
        return np.asarray(lean**2 - slope**2 * (1 / level + 1 / 4) / 4 + bend / 2)

    def density_slopes(self, variance: Array) -> Array:
        """Along a new last axis: in the variance at the point before, its own, and the next."""
        level, slope, _ = self._derivatives(variance)
        ratio = self.moneyness[1:-1] / level
        lean = 1 - ratio * slope / 2
        by_slope = -lean * ratio - slope * (1 / level + 1 / 4) / 2
        slopes = by_slope[..., None] * self._weights[0] + self._weights[1] / 2
        slopes[..., 1] += lean * ratio * slope / level + (slope / level) ** 2 / 4
        return np.asarray(slopes)
