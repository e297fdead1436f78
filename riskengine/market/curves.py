"""Zero curves: log-linear discount factors between knots, flat zero rates beyond them."""

from dataclasses import dataclass

import numpy as np

from riskengine.columns import SAME_DATE, Array


@dataclass(frozen=True)
class Curve:
    times: Array
    rates: Array

    @classmethod
    def flat(cls, rate: float) -> "Curve":
        return cls(np.array([1.0]), np.array([rate]))

    @property
    def flat_until(self) -> float:
        changes = np.flatnonzero(self.rates != self.rates[0])
        return float(self.times[changes[0] - 1]) if len(changes) else np.inf

    def integral(self, times: Array) -> Array:
        """Minus the log of the discount factor."""
        inside = np.clip(times, self.times[0], self.times[-1])
        return np.asarray(np.interp(inside, self.times, self.times * self.rates) * times / inside)


def implied_carry(
    spot: float, rates: Curve, times: Array, forwards: Array, dividends: tuple[Array, Array]
) -> Curve:
    """The yield curve under which the stock, after its cash dividends, has these forwards."""
    from scipy.optimize import brentq

    yields = (rates.integral(times) - np.log(forwards / spot)) / times
    ex_times, amounts = dividends

    def mismatch(candidate: float, knot: int) -> float:
        carry = Curve(times[: knot + 1], np.append(yields[:knot], candidate))
        paid = ex_times <= times[knot] + SAME_DATE
        dates = np.append(ex_times[paid], times[knot])
        shrink = np.exp(carry.integral(dates) - rates.integral(dates))
        return float(spot - np.append(amounts[paid], forwards[knot]) @ shrink)

    for knot in np.flatnonzero(times + SAME_DATE >= ex_times.min(initial=np.inf)):
        yields[knot] = brentq(mismatch, yields[knot] - 20 / times[knot], yields[knot] + 1e-9, knot)
    return Curve(times, yields)
