"""Exponential steps on grids, against repeated integration over the lognormal density."""

import numpy as np
import pytest
import skewed
from helpers import CALL, assert_accurate, book, priced
from scipy.signal import fftconvolve
from scipy.stats import norm

KNOCK_OUT = CALL | {"product": "barrier"}
CASES = {
    "daily, near the barrier": {"barrier_type": "down_out", "barrier": 99.0, "observations": 252},
    "daily, a jump at it": {"barrier_type": "up_out", "barrier": 140.0, "observations": 252},
    "two years of days": {"barrier_type": "down_out", "barrier": 90.0, "observations": 504}
    | {"years": 2.0, "vol": 0.5},
    "monthly": {"barrier_type": "up_out", "barrier": 115.0, "observations": 12},
    "a strong drift": {"barrier_type": "down_out", "barrier": 98.0, "observations": 52}
    | {"vol": 0.05, "rate": 0.12},
}


def by_convolution(terms):
    """A knock-out call. The barrier lies halfway between two nodes."""
    dates, years, vol, rate = (terms[name] for name in ("observations", "years", "vol", "rate"))
    deviation = vol * np.sqrt(years / dates)
    drift = (rate - terms["dividend_yield"] - vol**2 / 2) * years / dates
    spacing = deviation / 60
    reach = int((8 * vol * np.sqrt(years) + 1) / spacing)
    moves = np.arange(-600, 601) * spacing
    weights = norm.pdf(-moves, drift, deviation) * spacing
    levels = (np.arange(-reach, reach) + 0.5) * spacing
    alive = levels > 0 if terms["barrier_type"] == "down_out" else levels < 0
    values = np.maximum(terms["barrier"] * np.exp(levels) - terms["strike"], 0)
    for _ in range(dates):
        values = fftconvolve(values * alive, weights, "same")
    return np.exp(-rate * years) * np.interp(np.log(100 / terms["barrier"]), levels, values)


def test_discrete_barriers_keep_a_third_of_the_promise(device):
    trades = [KNOCK_OUT | terms for terms in CASES.values()]
    found = priced(book(*trades), device)
    assert (found.method == "pde").all()
    assert found.price.tolist() == pytest.approx(list(map(by_convolution, trades)), abs=5e-3 / 3)


def test_on_the_smile_they_agree_with_many_crank_nicolson_steps(device, tmp_path):
    market = skewed.market(tmp_path)
    long = skewed.TRADES["barrier"] | {"years": 2.0, "observations": 500}
    frame = book(long, long | {"observations": 3}, skewed.TRADES["digital"], underlying="X")
    found, fine = (priced(frame, device, **market, **more) for more in ({}, {"steps": 1000}))
    assert_accurate(found, fine.price)
    plain = priced(frame, device, **market, pde_scheme="crank_nicolson")
    assert (plain.price != found.price).all()
