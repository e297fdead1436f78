"""Futures and their options, forwards, dated cash, and swaps."""

import numpy as np
import pytest
import QuantLib as ql
import skewed
from helpers import (
    DATE,
    HESTON,
    assert_accurate,
    black_scholes,
    book,
    price,
    priced,
    run,
    saved,
    write_market,
)

DIVIDENDS = {days / 365: 1.2 for days in (73, 255, 438)}


def discount(years):
    times = np.array([0, 0.2, 0.8, 3, 7])
    return np.exp(-np.interp(years, times, times * [0, 0.03, 0.034, 0.04, 0.042]))


def forward(years, spot=100):
    paid = sum(amount * discount(time) for time, amount in DIVIDENDS.items() if time <= years)
    return (spot - paid) / discount(years)


@pytest.fixture
def market(tmp_path):
    return skewed.market(tmp_path / "market")


def test_linear_products_on_curves_and_dividends(device, market):
    rows = book(
        {"product": "future", "strike": 95},
        {"product": "forward", "strike": 95},
        {"product": "cash"},
        {"product": "equity_swap", "strike": 95},
        {
            "product": "equity_swap",
            "strike": 95,
            "funding_spread": 0.01,
            "start_date": "2025-10-21",
        },
        underlying="X",
        years=1.5,
    )
    found, gain = priced(rows, device, measures="greeks", **market), forward(1.5) - 95
    owed = 95 * np.exp(0.03 * 0.2 + 0.01 * 1.7)
    assert found.price.tolist() == pytest.approx(
        [gain, gain * discount(1.5), discount(1.5), 5, 100 - owed]
    )
    assert found.delta.tolist() == pytest.approx([1 / discount(1.5), 1, 0, 1, 1])
    assert not found.gamma.any() and not found.vega.any()
    assert found.rho[2:4].tolist() == pytest.approx([-1.5 * discount(1.5), 0], abs=1e-6)
    assert found.theta[3] == pytest.approx(-95 * 0.03, rel=1e-4)
    left = found.price + found.jump_to_default
    assert left.tolist() == pytest.approx([-95, -95 * discount(1.5), discount(1.5), -95, -owed])


def test_a_future_struck_today_keeps_its_strike_in_scenarios(device, market, tmp_path):
    stress = saved(tmp_path, "scenario,spot\ndown,-0.1\n")
    rows = book({"product": "future", "underlying": "X", "years": 1.0})
    done = run(rows, tmp_path / "run", device, measures="stress", stress=stress, **market)
    assert [done.trades.price[0], done.trades.contract_price[0]] == pytest.approx([0, forward(1)])
    assert done.pnl.pnl[0] == pytest.approx(forward(1, 90) - forward(1))


def test_two_rows_of_cash_make_an_fx_forward(tmp_path):
    market = write_market(
        tmp_path / "market",
        curves={"currency": ["USD", "EUR"], "years": 1, "rate": [0.04, 0.02]},
        fx={"currency": ["EUR"], "rate": 1.2},
    )
    legs = (
        {"currency": "EUR", "quantity": 100},
        {"currency": "USD", "quantity": -120 * np.exp(0.02)},
    )
    found = priced(book(*legs, product="cash", years=1), market=market, currency="USD")
    assert found.value.sum() == pytest.approx(0, abs=1e-9) and found.value[0] > 100


OPTION = {"underlying": "X", "option_type": "put", "strike": 104, "years": 0.5, "vol": 0.3}


def test_a_european_on_a_future_is_black_s(device, market):
    def black(spot):
        rate = -np.log(discount(0.5)) / 0.5
        return black_scholes(forward(1.3, spot) * discount(0.5), 104, 0.5, 0.3, rate, -1)

    methods = ({"method": name} for name in ("analytic", "pde", "mc"))
    rows = book(*methods, product="european", future_expiry=1.3, **OPTION)
    found = priced(rows, device, measures="greeks", **market)
    assert_accurate(found, [black(100)] * 3)
    assert found.delta.tolist() == pytest.approx(
        [(black(100.01) - black(99.99)) / 0.02] * 3, rel=0.01
    )
    assert (found.dividend_1pct > 0).all()


def test_an_american_on_a_future_against_quantlib(device):
    ql.Settings.instance().evaluationDate = today = ql.Date(2, 1, 2026)
    curve = ql.YieldTermStructureHandle(ql.FlatForward(today, 0.06, ql.Actual365Fixed()))
    vol = ql.BlackConstantVol(today, ql.NullCalendar(), 0.3, ql.Actual365Fixed())
    level = 100 * np.exp(0.04 * 1.25)
    process = ql.BlackProcess(ql.makeQuoteHandle(level), curve, ql.BlackVolTermStructureHandle(vol))
    option = ql.VanillaOption(
        ql.PlainVanillaPayoff(ql.Option.Call, 95), ql.AmericanExercise(today, today + 365)
    )
    option.setPricingEngine(ql.QdFpAmericanEngine(process))
    terms = OPTION | {"product": "american", "option_type": "call", "strike": 95, "years": 1}
    ways = {"spot": 100, "future_expiry": 1.25}, {"spot": level, "spot_is_future": True}
    rows = (way | {"method": method} for way in ways for method in ("auto", "pde", "lattice"))
    assert_accurate(
        priced(book(*rows, **terms, rate=0.06, dividend_yield=0.02), device), [option.NPV()] * 6
    )


SWAP = {
    "product": "variance_swap",
    "underlying": "X",
    "strike": 0.22,
    "years": 0.75,
    "observations": 189,
}
FLAT = SWAP | {"spot": 100, "vol": 0.3, "rate": 0.04}


def test_a_variance_swap_by_formula_and_by_paths(device):
    row = FLAT | {"past_observations": 63, "past_vol": 0.4}
    found = priced(book(row, row | {"method": "mc"}, row | {"cap": 50}), device, measures="greeks")
    to_come = 0.09 * 0.75 + 189 * (0.005 * 0.75 / 189) ** 2
    expected = 50 * ((63 * 0.16 + 252 * to_come) / 252 - 0.22**2) / 0.22 * np.exp(-0.03)
    assert found.price[0] == pytest.approx(expected) and list(found.method) == [
        "analytic",
        "mc",
        "mc",
    ]
    assert_accurate(found, [expected] * 3)
    # A move of the spot is realised at the next close.
    assert found.gamma.tolist() == pytest.approx(
        [100 / 0.22 * np.exp(-0.03) / 100**2] * 3, rel=0.02
    )
    assert np.isnan(found.jump_to_default[0]) and "no limit" in found.message[0]
    assert found.jump_to_default[2] + found.price[2] == pytest.approx(11 * 2499 * np.exp(-0.03))


def test_a_variance_swap_on_a_smile_is_its_strip_of_options(device, tmp_path):
    options = skewed.market(tmp_path / "market", pays=False)
    found = priced(book(SWAP, SWAP | {"method": "mc"}), device, **options)
    level, logs = 100 / discount(0.75), np.linspace(-3, 2, 5001)
    quoted = skewed.tables()["vols"].strike
    strikes, rate = level * np.exp(logs), -np.log(discount(0.75)) / 0.75
    vols = skewed.smile(0.75, strikes.clip(quoted.min(), quoted.max()))
    strip = black_scholes(100, strikes, 0.75, vols, rate, np.where(logs < 0, -1, 1)) / strikes
    variance = 2 * np.trapezoid(strip, logs) / discount(0.75) / 0.75
    expected = 50 * (variance - 0.22**2) / 0.22 * discount(0.75)
    assert list(found.method) == ["pde", "mc"] and expected > 2
    assert found.price[0] == pytest.approx(expected, abs=0.01)
    assert found.price[1] == pytest.approx(expected, abs=0.02 + 4 * found.std_error[1])


def test_a_cap_and_dividends_against_plain_paths(device):
    row = FLAT | {"observations": 6, "cap": 1.5, "dividends": "0.25:8"}
    moves = np.random.default_rng(1).normal(-0.005 * 0.125, 0.3 * 0.125**0.5, (6, 400_000))
    before = 100 * np.exp(moves[:2].sum(axis=0))
    moves[1] += np.log(1 - 8 / before)
    paid = 50 * (np.minimum(252 * (moves**2).mean(axis=0), 3.3**2) - 2.2**2) / 2.2 * np.exp(-0.03)
    found = priced(book(row | {"strike": 2.2}), device)
    assert_accurate(found, [paid.mean()], 4 * paid.std() / 400_000**0.5)


def test_heston_s_variance_swap(device):
    found = priced(book(FLAT | HESTON), device)
    variance = 0.06 - 0.01 * (1 - np.exp(-1.125)) / 1.125
    assert_accurate(found, [50 * (variance - 0.22**2) / 0.22 * np.exp(-0.03)], 0.01)


def test_a_variance_swap_is_seasoned_from_fixings(tmp_path):
    days = ["2025-12-29", "2025-12-30", "2025-12-31"]
    market = write_market(
        tmp_path / "m", fixings={"underlying": "X", "date": days, "close": [90, 95, 93]}
    )
    row = FLAT | {
        "vol": 0,
        "rate": 0,
        "years": 3 / 365,
        "observations": ";".join([*days, "2026-01-05"]),
    }
    realised = 252 * np.mean(np.diff(np.log([90, 95, 93, 100])) ** 2)
    assert priced(book(row), market=market, date=DATE).price[0] == pytest.approx(
        50 * (realised - 0.0484) / 0.22
    )


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (FLAT | {"observations": None}, "observations is blank"),
        (FLAT | {"past_observations": 5}, "past_vol is blank"),
        (FLAT | {"strike": 22}, "write 20% as 0.2"),
        (FLAT | {"cap": 2, "method": "analytic"}, "cannot value a cap"),
        (FLAT | OPTION | {"product": "european", "future_expiry": 0.2}, "before the option's"),
        (
            FLAT | OPTION | {"product": "european", "future_expiry": 1, "model": "local_vol"},
            "on a future",
        ),
        (FLAT | {"product": "equity_swap", "strike": None}, "strike is blank"),
    ],
)
def test_bad_terms_fail_alone(row, words):
    found = price(book(row, FLAT))
    assert words in found.message[0] and found.status.tolist() == ["failed", "priced"]
