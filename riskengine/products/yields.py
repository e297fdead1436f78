"""A bond's yields, compounded once a year over ACT/365F."""

import numpy as np

from riskengine.columns import SAME_DATE, Array, Ragged, joined, starts_of

_HALVINGS = 60


def yield_until(price: Array, coupons: Ragged, end: Array, repaid: Array) -> Array:
    """Of the coupons up to `end`, and what is `repaid` then. NaN where none gives the price."""
    # NumPy's own exponential differs between processors.
    from scipy.special import exp2

    known = (end > 0) & (price > 0)
    last = Ragged(np.ones(len(end), np.int32), np.where(known, end, 1), np.where(known, repaid, 0))
    flows = joined([coupons.keep(coupons.times < coupons.each(end) + SAME_DATE), last])
    bounds = -8.0, 32.0  # of the log, to base 2, of a year's growth
    low, high = (np.full(len(end), bound) for bound in bounds)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        dear = flows.total(flows.values * exp2(-flows.each(middle) * flows.times)) > price
        low, high = np.where(dear, middle, low), np.where(dear, high, middle)
    return np.where(known & (low > bounds[0]) & (high < bounds[1]), exp2(low) - 1, np.nan)


def first_put(puts: Ragged, coupons: Ragged, accrual_start: Array) -> tuple[Array, Array]:
    """Its time, and its price with interest accrued evenly. NaN where there is none."""
    time, cash = np.full((2, len(puts)), np.nan)
    firsts = starts_of(puts.counts)[held := puts.counts > 0]
    time[held], cash[held] = puts.times[firsts], puts.values[firsts]
    opens = np.diff(coupons.owners, prepend=-1) > 0
    starts = np.where(opens, coupons.each(accrual_start), np.roll(coupons.times, 1))
    share = (coupons.each(time) - starts) / (coupons.times - starts).clip(SAME_DATE)
    running = (share > 0) & (coupons.each(time) < coupons.times - SAME_DATE)
    return time, cash + coupons.total(np.where(running, coupons.values * share, 0))
