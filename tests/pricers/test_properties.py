"""Relations that hold for any terms, on seeded random ones."""

import numpy as np
import pandas as pd
import pytest
import QuantLib as ql
from helpers import BOND, CALL, EXAMPLES, GARCH, HESTON, assert_accurate, book, price, priced

from riskengine.products import PRODUCTS


def american_put(put):
    """By QuantLib at high precision. Years must be whole days."""
    today = ql.Settings.instance().evaluationDate = ql.Date(1, 1, 2026)
    days = ql.Actual365Fixed()
    process = ql.BlackScholesMertonProcess(
        ql.QuoteHandle(ql.SimpleQuote(put["spot"])),
        ql.YieldTermStructureHandle(ql.FlatForward(today, put["dividend_yield"], days)),
        ql.YieldTermStructureHandle(ql.FlatForward(today, put["rate"], days)),
        ql.BlackVolTermStructureHandle(
            ql.BlackConstantVol(today, ql.NullCalendar(), put["vol"], days)
        ),
    )
    exercise = ql.AmericanExercise(today, today + round(365 * put["years"]))
    option = ql.VanillaOption(ql.PlainVanillaPayoff(ql.Option.Put, put["strike"]), exercise)
    scheme = ql.QdFpAmericanEngine.highPrecisionScheme()
    option.setPricingEngine(ql.QdFpAmericanEngine(process, scheme))
    return option.NPV()


def random_options(count, seed, **terms):
    generator = np.random.default_rng(seed)
    years, vol = generator.integers(1, 1800, count) / 365, generator.uniform(0.05, 0.9, count)
    random = {
        "strike": 100 * np.exp(generator.normal(size=count) * vol * np.sqrt(years) * 0.7),
        "rate": generator.uniform(-0.02, 0.1, count),
        "dividend_yield": generator.uniform(-0.02, 0.08, count),
        "option_type": generator.choice(["call", "put"], count),
    }
    return book(*[CALL] * count).assign(years=years, vol=vol, **random).assign(**terms)


def slack(*results):
    return sum(5e-5 * np.maximum(r.spot, r.price) + 4.5 * r.std_error for r in results)


def test_every_product_has_an_example():
    assert EXAMPLES.keys() | {"script"} == PRODUCTS.keys()  # scripts need their file


@pytest.mark.parametrize("terms", [{}, HESTON, {"method": "pde"}], ids=["formula", "heston", "pde"])
def test_put_call_parity(terms, device):
    options = random_options(60, 1, **terms)
    call, put = (priced(options.assign(option_type=kind), device).price for kind in ("call", "put"))
    forward = 100 * np.exp(-options.dividend_yield * options.years) - options.strike * np.exp(
        -options.rate * options.years
    )
    np.testing.assert_allclose(call - put, forward, atol=2e-3 if "method" in terms else 1e-9)


@pytest.mark.parametrize(
    ("method", "observations"), [("analytic", None), ("auto", 30), ("auto", 6), ("pde", 9)]
)
@pytest.mark.parametrize(("side", "barrier"), [("down", 88.0), ("up", 120.0)])
def test_in_plus_out_is_the_vanilla(side, barrier, method, observations, device):
    options = random_options(30, 2).query("vol > 0.15")
    barriers = options.assign(product="barrier", barrier=barrier, observations=observations)
    knock_in, knock_out = (
        priced(barriers.assign(barrier_type=f"{side}_{k}"), device, method=method)
        for k in ("in", "out")
    )
    assert (
        (knock_in.price + knock_out.price - priced(options, device).price).abs()
        <= slack(knock_in, knock_out)
    ).all()


def test_american_above_bermudan_above_european_above_zero(device):
    options = random_options(150, 3)
    european = priced(options, device)
    bermudan = priced(options.assign(product="bermudan", observations=6), device)
    american = priced(options.assign(product="american"), device)
    assert (european.price >= 0).all()
    assert (bermudan.price >= european.price - slack(bermudan)).all()
    assert (american.price >= bermudan.price - slack(american, bermudan)).all()


def test_random_american_puts_against_quantlib(device):
    puts = (
        random_options(300, 4, product="american", option_type="put")
        .query("rate > 0")
        .reset_index(drop=True)
    )
    expected = [american_put(put) for put in puts.to_dict("records")]
    for method in ("auto", "pde"):
        assert_accurate(priced(puts, device, method=method), expected)


@pytest.mark.parametrize("name", ["european", "american", "bermudan", "asian"])
def test_monotone_in_strike_and_volatility(name, device):
    put = EXAMPLES[name] | {"option_type": "put", "underlying": "X"}
    for column, values in (("strike", np.linspace(70, 130, 25)), ("vol", np.linspace(0.05, 1, 25))):
        assert (
            np.diff(priced(book(*({column: v} for v in values), **put), device).price) > 0
        ).all()


def observed_order(prices):
    return np.log2(abs(prices[0] - prices[1]) / abs(prices[1] - prices[2]))


def test_orders_of_convergence(device):
    crank_nicolson = [
        priced(book(CALL), device, method="pde", steps=n).price[0] for n in (20, 40, 80)
    ]
    tree = [priced(book(CALL), device, method="lattice", steps=n).price[0] for n in (200, 400, 800)]
    assert observed_order(crank_nicolson) == pytest.approx(2, abs=0.25)
    assert observed_order(tree) == pytest.approx(1, abs=0.05)
    asians = book(*[EXAMPLES["asian"]] * 16)
    errors = {
        rng: [
            priced(asians, device, rng=rng, paths=n, control_variates="off").std_error.mean()
            for n in (4096, 65536)
        ]
        for rng in ("philox", "sobol")
    }
    assert np.log2(np.divide(*errors["philox"])) / 4 == pytest.approx(0.5, abs=0.06)
    assert np.log2(np.divide(*errors["sobol"])) / 4 > 0.65


def textbook_tree(steps, spot=100, strike=100, rate=0.04, dividend_yield=0.01, vol=0.25, sign=-1):
    up = np.exp(vol / np.sqrt(steps))
    chance = (np.exp((rate - dividend_yield) / steps) - 1 / up) / (up - 1 / up)
    values = np.zeros(steps + 2)
    for level in range(steps, -1, -1):
        held = np.exp(-rate / steps) * (chance * values[1:] + (1 - chance) * values[:-1])
        values = np.maximum(held, sign * (spot * up ** np.arange(-level, level + 1, 2) - strike))
    return values[0]


@pytest.mark.parametrize("walk", ["tiled", "wavefront", "hybrid", "threads", "serial"])
@pytest.mark.parametrize("steps", [3, 31, 500, 1023, 1024, 1500])
def test_every_walk_gives_the_textbook_tree(walk, steps, device):
    options = book(
        {"option_type": "put"}, {"dividend_yield": 0.07}, **CALL | {"product": "american"}
    )
    expected = textbook_tree(steps), textbook_tree(steps, dividend_yield=0.07, sign=1)
    np.testing.assert_allclose(
        priced(options, device, method="lattice", steps=steps, lattice=walk).price,
        expected,
        rtol=1e-10,
    )


def test_a_tree_of_100_000_steps(device):
    put = CALL | {"product": "american", "option_type": "put", "vol": 1.5, "years": 3.0}
    expected = american_put(put)
    assert priced(book(put), device, method="lattice", steps=100_000).price[0] == pytest.approx(
        expected, abs=1e-3
    )


def test_explicit_stencil_refuses_an_unstable_step(device):
    few, enough = (
        price(book(CALL), device, method="pde", pde_scheme="explicit", steps=n)
        for n in (100, 20_000)
    )
    assert few.status[0] == "failed" and "unstable" in few.message[0]
    assert_accurate(enough, priced(book(CALL), device).price)


@pytest.mark.parametrize(
    ("terms", "method", "reason"),
    [
        (EXAMPLES["american"], "mc", "cannot price this product"),
        (EXAMPLES["american"] | {"dividends": "0.5:2"}, "lattice", "cash dividends"),
        (
            EXAMPLES["american"] | {"rate": -0.01, "dividend_yield": -0.03},
            "collocation",
            "boundary",
        ),
        (EXAMPLES["asian"], "analytic", "arithmetic"),
        (CALL | GARCH, "auto", "observations"),
        (EXAMPLES["american"] | GARCH, "auto", "garch"),
    ],
)
def test_a_method_that_cannot_price_a_trade_says_so(terms, method, reason):
    found = price(book(terms, EXAMPLES["stock"]), method=method)
    assert found.status.tolist() == ["failed", "priced"]
    assert reason in found.message[0] and pd.isna(found.price[0])


def test_a_rows_method_wins():
    found = priced(book({"method": "pde"}, {"method": "auto"}, {}, **CALL), method="lattice")
    assert found.method.tolist() == ["pde", "analytic", "lattice"]


@pytest.mark.parametrize("name", EXAMPLES)
def test_extreme_but_valid_terms_give_finite_results(name, device):
    generator = np.random.default_rng(5)
    extremes = {
        "spot": [1e-3, 1, 100, 1e5],
        "vol": [0, 1e-6, 0.01, 2],
        "years": [0, 1e-6, 1 / 365, 0.6],
        "rate": [-0.2, 0, 0.3],
        "dividend_yield": [-0.1, 0, 0.3],
    }
    trades = book(*[EXAMPLES[name] | {"coupons": None, "calls": None}] * 60)
    trades = trades.assign(
        **{column: generator.choice(values, 60) for column, values in extremes.items()}
    )
    found = priced(trades, device, measures="price,greeks", paths=2048)
    assert np.isfinite(found[["price", "std_error", "delta", "gamma", "vega", "rho", "theta"]]).all(
        axis=None
    )
    if name not in ("future", "forward", "equity_swap", "variance_swap"):  # which may be debts
        assert (found.price >= -5e-5 * found.spot - 4.5 * found.std_error).all()


def test_zero_volatility_prices_the_forward_and_no_time_the_intrinsic_value(device):
    forward, discount = 100 * np.exp(0.03), np.exp(-0.04)
    cases = [
        (CALL, discount * (forward - 100)),
        (CALL | {"product": "american"}, discount * (forward - 100)),
        (CALL | {"dividends": "0.5:1"}, discount * (forward - np.exp(0.015) - 100)),
        (CALL | {"dividends": "0.5:500", "option_type": "put"}, discount * 100),
        (EXAMPLES["asian"], discount * (100 * np.exp(0.03 * np.arange(1, 41) / 40).mean() - 100)),
        (
            EXAMPLES["barrier"]
            | {"observations": None, "barrier_type": "up_out", "barrier": 102.0, "rebate": 5.0},
            5 * 1.02 ** (-4 / 3),
        ),
        (EXAMPLES["lookback"] | {"observations": None}, discount * (forward - 95)),
        (EXAMPLES["digital"] | {"years": 0, "strike": 99.0}, 10),
        (EXAMPLES["lookback"] | {"years": 0}, 5),
        (BOND | {"years": 0, "coupons": None, "conversion_price": 80.0}, 125),
    ]
    found = priced(book(*(terms | {"vol": 0} for terms, _ in cases)), device)
    np.testing.assert_allclose(found.price, [expected for _, expected in cases], atol=2e-4)


def test_far_heston_parameters_against_quantlib(device):
    generator, today = np.random.default_rng(6), ql.Date(2, 1, 2026)
    ql.Settings.instance().evaluationDate = today
    limits = {
        "v0": (0.003, 0.5),
        "kappa": (0.05, 8),
        "theta": (0.003, 0.5),
        "xi": (0.01, 2.5),
        "rho": (-0.97, 0.9),
    }
    options = random_options(
        80, 6, model="heston", **{f"heston_{n}": generator.uniform(*limits[n], 80) for n in limits}
    )
    expected = []
    for row in options.to_dict("records"):
        curves = (
            ql.YieldTermStructureHandle(ql.FlatForward(today, row[n], ql.Actual365Fixed()))
            for n in ("rate", "dividend_yield")
        )
        process = ql.HestonProcess(
            *curves, ql.QuoteHandle(ql.SimpleQuote(100)), *(row[f"heston_{n}"] for n in limits)
        )
        kind = ql.Option.Call if row["option_type"] == "call" else ql.Option.Put
        option = ql.VanillaOption(
            ql.PlainVanillaPayoff(kind, row["strike"]),
            ql.EuropeanExercise(today + round(365 * row["years"])),
        )
        option.setPricingEngine(ql.AnalyticHestonEngine(ql.HestonModel(process), 1e-10, 100_000))
        expected.append(option.NPV())
    np.testing.assert_allclose(priced(options, device).price, expected, atol=1e-6)
