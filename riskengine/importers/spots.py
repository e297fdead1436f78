"""The spot that a chain was quoted against. After hours, or with delayed quotes, it is not the last
price that the file shows."""

import numpy as np
import pandas as pd

from riskengine.errors import InputError
from riskengine.importers.parity import Pairs
from riskengine.market.curves import Curve
from riskengine.market.snapshot import Underlying
from riskengine.notices import warn

SLACK = 0.002  # of the spot: options close after their underlying
_UNKNOWN_CARRY = 0.06  # a year: the yield, borrow or error in the rate that could explain a gap
_CARRY_ERROR = 0.02  # a year, where a later expiry shows the carry
_FEWEST_BREACHES = 3


def discount(rates: Curve, years: float) -> float:
    return float(np.exp(-rates.integral(np.array(years))))


def dividends_value(entry: Underlying, rates: Curve, years: float) -> float:
    """Today's value of the cash dividends up to then."""
    paid = zip(*entry.dividends, strict=True)
    return float(sum(amount * discount(rates, time) for time, amount in paid if time <= years))


def below_exercise(quotes: pd.DataFrame, spot: float, slack: float = SLACK) -> pd.Series:
    """American quotes that ask less than exercising would pay."""
    exercised = np.where(quotes["option_type"] == "call", 1, -1) * (spot - quotes["strike"])
    return (quotes["product"] == "american") & (quotes["ask"] < exercised - slack * spot)


def _parity_spot(quotes: pd.DataFrame, rates: Curve, entry: Underlying) -> tuple[float, float]:
    """From the first expiry, with how far from it the true spot could be. NaN with no pairs."""
    expiries = [Pairs.of(years, own) for years, own in quotes.groupby("years")]
    if not (expiries := [pairs for pairs in expiries if len(pairs.strikes)]):
        return np.nan, np.nan
    # One or two pairs may both be stale.
    expiries = [pairs for pairs in expiries if len(pairs.strikes) > 2] or expiries
    first, last = expiries[0], expiries[-1]
    near, far = (
        pairs.forward(factor := discount(rates, pairs.years)) * factor
        + dividends_value(entry, rates, pairs.years)
        for pairs in (first, last)
    )
    if min(near, far) <= 0:
        return np.nan, np.nan
    spot, carry_error = near, _UNKNOWN_CARRY
    # An index's dividends come evenly, and so can be run back to today. A stock's do not.
    if (quotes["product"] == "european").all() and last.years > 2 * first.years:
        spot *= (near / far) ** (first.years / (last.years - first.years))
        carry_error = _CARRY_ERROR
    return spot, spot * (SLACK + carry_error * first.years) + float(first.errors.min())


def _is_disproved(
    quotes: pd.DataFrame, stated: float, parity: float, slack: float, fewest: int
) -> bool:
    """Whether parity's spot mends most quotes that are below exercise. Stale ones stay there."""
    breaches, left = (int(below_exercise(quotes, spot, slack).sum()) for spot in (stated, parity))
    return breaches >= fewest and breaches > 2 * left


def settle_spot(
    quotes: pd.DataFrame, rates: Curve, entry: Underlying, given: float | None, shown: float | None
) -> float:
    """`given` is the user's, which always wins, and `shown` the file's."""
    parity, doubt = _parity_spot(quotes, rates, entry)
    if (stated := given or shown) is None:
        if np.isnan(parity):
            raise InputError("The file does not give the underlying's price; give --spot.")
        warn(
            f"The file does not give the underlying's price, so it is {parity:.6g}, from put-call "
            "parity; --spot gives another."
        )
        return parity
    is_proven = _is_disproved(quotes, stated, parity, SLACK, _FEWEST_BREACHES)
    if np.isnan(parity) or not (is_proven or abs(parity - stated) > doubt):
        return stated
    gap = f"Put-call parity gives a spot of {parity:.6g}, not {stated:.6g}"
    if given:
        warn(f"{gap}. --spot is used all the same.")
        return given
    # A dividend before the first expiry lowers parity's spot too, but takes no call below exercise.
    is_american = (quotes["product"] == "american").any()
    if is_american and parity < stated and not _is_disproved(quotes, stated, parity, 0, 1):
        warn(
            f"{gap}. The file's is kept, and the gap is taken for dividends or borrow; if the "
            "price moved after the quotes were made, give --spot."
        )
        return stated
    warn(f"{gap} as the file shows. Parity's is used, as the quotes need; --spot gives another.")
    return parity
