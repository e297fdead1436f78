"""Discount factors and forwards from put-call parity: call less put is D (F - K)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from riskengine.columns import Array
from riskengine.market.curves import Curve

_NEAREST_PAIRS = 40
_RATE_KNOTS = np.array([0.25, 0.5, 1, 2, 3, 5, 10])
_RATE_STEP = 0.003  # how far neighbouring knots are expected to differ
_LARGEST_RATE_ERROR = 0.005
SMALLEST_HALF_SPREAD = 0.0025


@dataclass(frozen=True)
class Pairs:
    """One expiry's strikes near the money that have both a call and a put."""

    years: float
    strikes: Array
    gaps: Array  # call less put, at the middle
    errors: Array

    @classmethod
    def of(cls, years: float, quotes: pd.DataFrame) -> "Pairs":
        sides = quotes.assign(
            middle=(quotes["bid"] + quotes["ask"]) / 2,
            error=np.maximum(SMALLEST_HALF_SPREAD, (quotes["ask"] - quotes["bid"]) / 2),
        ).set_index("strike")
        calls, puts = (sides[sides["option_type"] == side] for side in ("call", "put"))
        gaps = (calls["middle"] - puts["middle"]).dropna()
        gaps = gaps.loc[gaps.abs().nsmallest(_NEAREST_PAIRS).index]
        errors = np.hypot(calls["error"][gaps.index], puts["error"][gaps.index])
        return cls(years, gaps.index.to_numpy(), gaps.to_numpy(), errors.to_numpy())

    def forward(self, discount: float) -> float:
        """Stale pairs lose their weight."""
        each, errors = self.strikes + self.gaps / discount, self.errors / discount
        order = np.argsort(each)
        weights = np.cumsum(errors[order] ** -2)
        forward = each[order][np.searchsorted(weights, weights[-1] / 2)]
        for _ in range(20):
            forward = np.average(each, weights=1 / (errors**2 + (each - forward) ** 2))
        return float(forward)


def fit_rates(expiries: list[Pairs]) -> Curve | None:
    """One smooth curve through all expiries, since a short one alone says almost nothing about its
    rate. None if the quotes do not settle it."""
    expiries = [pairs for pairs in expiries if len(pairs.strikes) > 2]
    if not expiries:
        return None
    times = np.array([pairs.years for pairs in expiries])
    knots = np.append(_RATE_KNOTS[0.8 * times.max() > _RATE_KNOTS], times.max())

    def misfits(rates: Array) -> Array:
        discounts = np.exp(-Curve(knots, rates).integral(times))
        errors = [
            (discount * (pairs.forward(discount) - pairs.strikes) - pairs.gaps) / pairs.errors
            for pairs, discount in zip(expiries, discounts, strict=True)
        ]
        return np.concatenate([*errors, np.diff(rates) / _RATE_STEP])

    fit = least_squares(
        misfits, np.full(len(knots), 0.03), bounds=(-0.5, 0.5), loss="soft_l1", x_scale=0.01
    )
    information = fit.jac.T @ fit.jac + 1e-9 * np.eye(len(knots))
    settled = np.linalg.inv(information)[-1, -1] < _LARGEST_RATE_ERROR**2
    return Curve(knots, fit.x) if settled else None
