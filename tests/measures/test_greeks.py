"""Greeks beyond the reference files: position figures, convertibles, and implied volatility."""

import numpy as np
import pytest
from helpers import BOND, CALL, EXAMPLES, HESTON, book, price, priced, run, write_market
from scipy.stats import norm

GREEKS = {"measures": "price,greeks"}


def test_position_greeks_and_cross_greeks_of_a_call(device):
    found = priced(book(CALL | {"quantity": -3, "multiplier": 10}), device, **GREEKS).iloc[0]
    upper = 0.03 / 0.25 + 0.125
    delta, density = np.exp(-0.01) * norm.cdf(upper), np.exp(-0.01) * norm.pdf(upper)
    tomorrow = priced(book(CALL | {"years": 364 / 365}), device).price[0]
    expected = {
        "vanna": -density * (upper - 0.25) / 0.25,
        "dividend_rho": -100 * delta,
        "cash_delta": -30 * 100 * delta,
        "cash_gamma": -30 * density / 0.25,
        "vega_1pt": -30 * density,
        "rho_1bp": -30 * 100 * np.exp(-0.04) * norm.cdf(upper - 0.25) / 1e4,
        "theta_1d": -30 * (tomorrow - found.price),
        "cs01": 0,
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected, rel=2e-3)


def test_stock_has_only_delta(device):
    found = priced(book(EXAMPLES["stock"] | {"quantity": 7}), device, **GREEKS).iloc[0]
    assert found[["delta", "gamma", "vega", "rho", "theta", "cash_delta"]].tolist() == [
        1,
        0,
        0,
        0,
        0,
        700,
    ]


def slope(terms, device, step, move, **options):
    up, down = (priced(book(terms | move(h)), device, **options).price[0] for h in (step, -step))
    return (up - down) / (2 * step)


def test_heston_vega_shifts_both_volatilities(device):
    def move(h):
        return {"heston_v0": (0.05**0.5 + h) ** 2, "heston_theta": (0.06**0.5 + h) ** 2}

    found = priced(book(CALL | HESTON), device, **GREEKS)
    assert found.vega[0] == pytest.approx(slope(CALL | HESTON, device, 1e-3, move), rel=1e-4)


def test_dividend_risk(device):
    terms = EXAMPLES["american"] | {"dividends": "0.4:3"}
    expected = slope(terms, device, 0.05, lambda h: {"dividends": f"0.4:{3 * (1 + h)}"}) / 100
    assert priced(book(terms), device, **GREEKS).dividend_1pct[0] == pytest.approx(
        expected, rel=0.01
    )


@pytest.mark.parametrize("name", ["bermudan", "asian", "barrier", "lookback"])
def test_theta_keeps_observation_dates_fixed(name, device):
    def move(h):
        return {"years": 1 - h, "observations": ";".join(str(t - h) for t in (0.25, 0.5, 0.75, 1))}

    terms = EXAMPLES[name] | {"underlying": "X"}
    expected = slope(terms, device, 0.04, move, paths=2**19)
    assert priced(book(terms | move(0)), device, **GREEKS).theta[0] == pytest.approx(
        expected, rel=0.04, abs=0.1
    )


@pytest.mark.parametrize("model", ["tf", "clause"])
def test_convertible_greeks_against_the_closed_form(model, device):
    """With no dividend or clause, it is coupons, an asset-or-nothing call and a risky cash put."""
    terms = BOND | {
        "model": model,
        "years": 2.0,
        "coupons": "0.5:3;1.5:3",
        "accrual_start": -0.5,
        "conversion_start": 2.0,
        "quantity": 10,
    }

    def exact(spot=100.0, vol=0.25, rate=0.04, spread=0.02, aged=0.0):
        left = 2 - aged
        upper = (np.log(spot / 105) + (rate + vol**2 / 2) * left) / (vol * np.sqrt(left))
        cash = 100 * norm.cdf(vol * np.sqrt(left) - upper), 3, 3
        return (
            spot / 1.05 * norm.cdf(upper)
            + np.exp(-(rate + spread) * (np.array([2, 0.5, 1.5]) - aged)) @ cash
        )

    def derivative(name, at, h=1e-4):
        return (exact(**{name: at + h}) - exact(**{name: at - h})) / (2 * h)

    found = priced(book(terms), device, **GREEKS).iloc[0]
    floor = np.exp(-0.06 * np.array([2, 0.5, 1.5])) @ [100, 3, 3]
    assert found.price == pytest.approx(exact(), abs=0.01 + 4.5 * found.std_error)
    figures = {
        "dirty_price": found.price,
        "accrued": 1.5,
        "clean_price": found.price - 1.5,
        "bond_floor": floor,
    }
    figures |= {
        "parity": 100 / 1.05,
        "premium": (found.price - 1.5) * 1.05 / 100 - 1,
        "jump_to_default": 10 * (40 - found.price),
    }
    assert found[list(figures)].to_dict() == pytest.approx(figures)
    greeks = {
        "delta": derivative("spot", 100),
        "gamma": exact(101) + exact(99) - 2 * exact(),
        "vega": derivative("vol", 0.25),
    }
    greeks |= {"rho": derivative("rate", 0.04), "cs01": 10 * derivative("spread", 0.02) / 1e4}
    assert found[list(greeks)].to_dict() == pytest.approx(greeks, rel=0.03)
    assert found.theta == pytest.approx(derivative("aged", 0), abs=0.15)


def test_split_convertible_chances_of_call_and_put(device):
    """The put is taken wherever it beats the bond, and the call wherever its trigger is met."""
    called = BOND | {"coupons": None, "calls": "0.25:100", "call_trigger": 1.1}
    put = BOND | {"coupons": None, "conversion_price": 1e6, "puts": "0.25:101"}
    found = priced(book(called, put), device, **GREEKS)
    above_trigger = norm.cdf((np.log(100 / 115.5) + 0.01) / 0.125 - 0.0625)
    np.testing.assert_allclose(found.call_probability, [above_trigger, 0], atol=2e-3)
    np.testing.assert_allclose(found.put_probability, [0, 1], atol=1e-9)


def test_vega_buckets_add_up(tmp_path):
    result = run(book({"years": 1.0}, {"years": 1.5}, **CALL), tmp_path, **GREEKS)
    buckets = result.table("vega_buckets").query("level == 'total'").set_index("bucket").vega_1pt
    first, second = result.trades.vega_1pt
    assert buckets[buckets != 0].to_dict() == pytest.approx(
        {"1y": first + second / 2, "2y": second / 2}
    )


@pytest.mark.parametrize(
    "name", ["european", "american", "bermudan", "asian", "split_convertible", "clause_convertible"]
)
def test_implied_volatility_recovers_the_vol_and_prices_a_row_without_one(name, device):
    terms = EXAMPLES[name] | {"underlying": "X"}
    quote = priced(book(terms | {"vol": 0.37}), device).price[0]
    found = priced(book({"vol": 0.2}, {"vol": None}, **terms | {"market_price": quote}), device)
    np.testing.assert_allclose(
        found.implied_vol, 0.37, atol=1e-3 if found.method[0] == "mc" else 1e-5
    )
    assert found.price[0] < quote - 1 and found.price[1] == pytest.approx(quote, abs=0.01)


def test_a_price_with_no_implied_volatility():
    found = price(book({}, {"vol": None}, **CALL | {"strike": 50.0, "market_price": 20.0}))
    assert found.status.tolist() == ["priced", "failed"]
    assert found.implied_vol.isna().all() and "price bound" in found.message[1]


def test_a_heston_trades_implied_volatility_is_black_scholes():
    found = priced(book(CALL | HESTON | {"market_price": priced(book(CALL)).price[0]}))
    assert found.implied_vol[0] == pytest.approx(0.25)


def test_vega_where_a_surface_has_no_forward_variance(tmp_path):
    vols = {"underlying": "X", "years": [0.25, 1], "strike": 100, "vol": [0.6, 0.30001]}
    terms = CALL | {"underlying": "X", "vol": None, "dividend_yield": 0.0}
    trades = book(terms, terms | {"product": "american"})
    found = priced(trades, market=write_market(tmp_path / "market", vols=vols), **GREEKS)
    assert found.method[1] == "pde" and found.vega[1] == pytest.approx(found.vega[0], rel=0.01)
