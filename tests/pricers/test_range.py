"""The promise at the far ends of the stated range, and the message where it cannot be kept."""

import numpy as np
import pytest
import QuantLib as ql
from helpers import CALL, DATE, assert_accurate, book, priced, write_market

AMERICANS = [
    # side, spot, years, vol, rate, yield
    *(("put", 100, 10, 5, 0.1, 0), ("put", 120, 10, 5, 0.1, 0), ("call", 100, 10, 4, 0.04, 0.02)),
    *(("put", 100, 10, 0.15, 0.2, 0), ("put", 100, 10, 0.6, 0.45, 0)),
    *(("put", 100, 5, 0.3, 0.45, 0), ("put", 90, 100, 0.3, 0.05, 0.01)),
    *(("call", 110, 30, 0.2, 0.02, 0.15), ("put", 130, 40, 1.2, 0.08, 0.1)),
]


def quantlib_american(side, spot, years, vol, rate, carry):
    today, count = ql.DateParser.parseISO(DATE), ql.Actual365Fixed()
    ql.Settings.instance().evaluationDate = today
    process = ql.BlackScholesMertonProcess(
        ql.QuoteHandle(ql.SimpleQuote(spot)),
        *(ql.YieldTermStructureHandle(ql.FlatForward(today, r, count)) for r in (carry, rate)),
        ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), vol, count)),
    )
    option = ql.VanillaOption(
        ql.PlainVanillaPayoff(ql.Option.Put if side == "put" else ql.Option.Call, 100),
        ql.AmericanExercise(today, today + 365 * years),
    )
    scheme = ql.QdFpAmericanEngine.highPrecisionScheme()
    option.setPricingEngine(ql.QdFpAmericanEngine(process, scheme))
    return option.NPV()


@pytest.mark.parametrize("method", ["auto", "pde"])
def test_long_dated_high_rate_and_high_variance_americans(method, device):
    names = ("option_type", "spot", "years", "vol", "rate", "dividend_yield")
    rows = [dict(zip(names, case, strict=True)) for case in AMERICANS]
    found = priced(book(*rows, product="american", strike=100, method=method), device)
    assert_accurate(found, [quantlib_american(*case) for case in AMERICANS])
    assert found.message.isna().all()


def split_tree(spread, steps=19200):
    """Tsiveriotis and Fernandes on a binomial tree, cut off at seven standard deviations."""
    step, reach = 4.8 / steps, int(7 * np.sqrt(steps))
    up = np.exp(0.7 * np.sqrt(step))
    chance = (np.exp(0.04 * step) - 1 / up) / (up - 1 / up)
    parity = 150 * up ** np.arange(-reach, reach + 1.0)
    cash, shares = np.where(parity >= 102.5, 0, 102.5), np.where(parity >= 102.5, parity, 0)
    coupons = {round((0.8 + year) / step) for year in range(4)}
    for level in reversed(range(steps)):
        for part, rate in ((cash, 0.04 + spread), (shares, 0.04)):
            part[1:-1] = np.exp(-rate * step) * (chance * part[2:] + (1 - chance) * part[:-2])
        cash += 2.5 * (level in coupons)
        converts = parity > cash + shares
        cash[converts], shares[converts] = 0, parity[converts]
    return cash[reach] + shares[reach]


def test_a_split_convertible_at_distressed_spreads(device):
    terms = {"product": "convertible", "years": 4.8, "conversion_price": 100, "spot": 150}
    terms |= {"vol": 0.7, "rate": 0.04, "coupons": "0.8:2.5;1.8:2.5;2.8:2.5;3.8:2.5;4.8:2.5"}
    bonds = book({"credit_spread": 0.3}, {"credit_spread": 0.5}, **terms)
    found = priced(bonds, device, measures="greeks")
    assert_accurate(found, [split_tree(0.3), split_tree(0.5)])
    assert found.cs01[0] == pytest.approx((split_tree(0.31) - split_tree(0.29)) / 200, abs=5e-4)


def test_a_grid_that_may_miss_the_promise_says_so(tmp_path):
    vols = {"underlying": "X", "strike": 100, "years": [0.999, 1], "vol": [0.02, 0.5]}
    options = {"market": write_market(tmp_path, vols=vols), "date": DATE}
    ways = [{}, {"vol": 0.001}, {"vol": None, "underlying": "X"}]
    found = priced(book(*ways, **CALL, method="pde"), **options).message
    assert found.isna()[0] and "forward moves" in found[1] and "burst" in found[2]
    assert "fewer steps" in priced(book(CALL, method="pde"), steps=5).message[0]
