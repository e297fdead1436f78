"""Black's formula on the host, for fitting: undiscounted, over the forward, in log moneyness."""

import numpy as np
import scipy

from riskengine.columns import Array


def out_of_the_money(moneyness: Array, variance: Array) -> Array:
    """The call above the forward, and the put below it. `variance` is total variance."""
    sign, deviation = np.where(moneyness < 0, -1, 1), np.sqrt(np.maximum(variance, 1e-18))
    upper = deviation / 2 - moneyness / deviation
    of_asset, of_cash = (scipy.special.ndtr(sign * d) for d in (upper, upper - deviation))
    return np.asarray(sign * (of_asset - np.exp(moneyness) * of_cash))


def intrinsic(moneyness: Array, is_call: Array) -> Array:
    return np.asarray(np.maximum(0, np.where(is_call, -1, 1) * np.expm1(moneyness)))


def implied_variance(moneyness: Array, price: Array) -> Array:
    """Of an out-of-the-money price; next to nothing where that is not above zero."""
    low, high = np.zeros(len(price)), np.full(len(price), 12.0)
    for _ in range(55):
        middle = (low + high) / 2
        above = out_of_the_money(moneyness, middle**2) >= price
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return np.asarray(high**2)
