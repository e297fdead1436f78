"""Curves, surfaces, dividends, FX and fixings, against QuantLib and plain NumPy."""

import numpy as np
import pandas as pd
import pytest
import QuantLib as ql
from helpers import (
    BOND,
    CALL,
    DATE,
    EXAMPLES,
    assert_accurate,
    book,
    price,
    priced,
    run,
    write_history,
    write_market,
)

from riskengine import InputError

TODAY, DAYS = ql.Date(2, 1, 2026), ql.Actual365Fixed()
RATES = {91: 0.01, 365: 0.03, 730: 0.06}
STRIKES = [60.0, 80.0, 100.0, 120.0, 150.0]
VOLS = {
    91: [0.3, 0.24, 0.2, 0.19, 0.2],
    365: [0.35, 0.3, 0.27, 0.25, 0.24],
    730: [0.37, 0.34, 0.32, 0.3, 0.29],
}
DIVIDENDS = {100: 2.0, 300: 3.0, 900: 1.0}


def iso(days):
    return (TODAY + days).ISO()


@pytest.fixture
def market(tmp_path):
    ql.Settings.instance().evaluationDate = TODAY
    quotes = [
        (u, iso(d), k, v)
        for u in "XD"
        for d, vols in VOLS.items()
        for k, v in zip(STRIKES, vols, strict=True)
    ]
    folder = write_market(
        tmp_path / "market",
        spots={
            "underlying": ["X", "D"],
            "spot": 100,
            "currency": "USD",
            "dividend_yield": 0.01,
            "borrow": 0.005,
        },
        curves={"currency": "USD", "date": map(iso, RATES), "rate": RATES.values()},
        vols=pd.DataFrame(quotes, columns=["underlying", "expiry", "strike", "vol"]),
        dividends={
            "underlying": "D",
            "ex_date": map(iso, [-30, *DIVIDENDS]),
            "amount": [9, *DIVIDENDS.values()],
        },
        credit={"underlying": "X", "years": [1, 2], "spread": [0.01, 0.04]},
    )
    return {"market": folder, "date": DATE}


def discount_curve():
    return ql.DiscountCurve(
        [TODAY, *(TODAY + d for d in RATES)],
        [1, *(np.exp(-r * d / 365) for d, r in RATES.items())],
        DAYS,
    )


def process_at(strike):
    """With the term structure of volatility at this strike."""
    dates, matrix = [TODAY + d for d in VOLS], ql.Matrix(np.array(list(VOLS.values())).T.tolist())
    surface = ql.BlackVarianceSurface(TODAY, ql.NullCalendar(), dates, STRIKES, matrix, DAYS)
    vols = ql.BlackVarianceCurve(
        TODAY, dates, [surface.blackVol(date, strike) for date in dates], DAYS
    )
    curves = map(
        ql.YieldTermStructureHandle, (ql.FlatForward(TODAY, 0.015, DAYS), discount_curve())
    )
    return ql.BlackScholesMertonProcess(
        ql.QuoteHandle(ql.SimpleQuote(100)), *curves, ql.BlackVolTermStructureHandle(vols)
    )


def npv(instrument, engine):
    instrument.setPricingEngine(engine)
    return instrument.NPV()


def option(product="european", underlying="X", kind="put", strike=93.0, days=600, **terms):
    return {
        "product": product,
        "underlying": underlying,
        "option_type": kind,
        "strike": strike,
        "expiry": iso(days),
        **terms,
    }


def payoff(kind="put", strike=93.0):
    return ql.PlainVanillaPayoff(ql.Option.Put if kind == "put" else ql.Option.Call, strike)


def extrapolated(price_on):
    """QuantLib's grids are first order in time with early exercise or barriers."""
    return 2 * price_on(2400) - price_on(1200)


@pytest.mark.parametrize("method", ["analytic", "pde", "mc"])
def test_europeans_on_curves_and_a_surface(method, market, device):
    cases = [(strike, days) for strike in (70.0, 100.0, 133.0) for days in (30, 91, 200, 600)]
    expected = [
        npv(
            ql.VanillaOption(payoff("put", k), ql.EuropeanExercise(TODAY + d)),
            ql.AnalyticEuropeanEngine(process_at(k)),
        )
        for k, d in cases
    ]
    found = priced(
        book(*(option(strike=k, days=d) for k, d in cases)), device, method=method, **market
    )
    assert_accurate(found, expected)
    if method == "analytic":
        np.testing.assert_allclose(found.price, expected, rtol=1e-10, atol=1e-13)


def test_rates_and_volatilities_are_flat_beyond_the_knots(market):
    far = option(strike=200.0, days=1460)
    stated = far | {"vol": 0.29, "rate": 0.06}
    assert priced(book(far, stated), **market).price.std() < 1e-12


def test_early_exercise_with_term_structure_and_dated_dividends(market, device):
    cash = ql.DividendVector([TODAY + 100, TODAY + 300], [2.0, 3.0])
    dates = [150, 301, 450, 600]
    american, bermudan = (
        ql.AmericanExercise(TODAY, TODAY + 600),
        ql.BermudanExercise([TODAY + d for d in dates]),
    )
    cases = [
        (option("american"), american, []),
        (option("american", "D"), american, [cash]),
        (option("american", "D", "call"), american, [cash]),
        (option("european", "D"), ql.EuropeanExercise(TODAY + 600), [cash]),
        (option("bermudan", "D", observations=";".join(map(iso, [-20, *dates]))), bermudan, [cash]),
    ]
    expected = [
        extrapolated(
            lambda steps, row=row, exercise=exercise, dividends=dividends: npv(
                ql.VanillaOption(payoff(row["option_type"]), exercise),
                ql.FdBlackScholesVanillaEngine(process_at(93.0), *dividends, steps, 1000),
            )
        )
        for row, exercise, dividends in cases
    ]
    found = priced(book(*(row for row, _, _ in cases)), device, **market)
    assert (found.method == "pde").all()
    assert_accurate(found, expected, 5e-4)


def simulate(days, strike, paths=200_000, dividends=None, seed=0):
    """Antithetic closes on the given days, from QuantLib's curves."""
    process, generator = process_at(strike), np.random.default_rng(seed)
    stock, closes, before = np.full(paths, 100.0), [], (0.0, 0.0)
    for day in days:
        now = (
            -np.log(discount_curve().discount(day / 365)) - 0.015 * day / 365,
            process.blackVolatility().blackVariance(day / 365, strike),
        )
        z = np.outer([1, -1], generator.standard_normal(paths // 2)).ravel()
        variance = now[1] - before[1]
        stock = np.maximum(
            0,
            stock * np.exp(now[0] - before[0] - variance / 2 + np.sqrt(variance) * z)
            - (dividends or {}).get(day, 0),
        )
        closes.append(stock)
        before = now
    return np.array(closes)


@pytest.mark.parametrize("underlying", "XD")
def test_path_payoffs_with_term_structure_and_dividends(underlying, market, device):
    days = [40, 100, 210, 300, 420, 600]
    closes = simulate(days, 93.0, 2_000_000, DIVIDENDS if underlying == "D" else None)
    watched = closes[[0, 1, 2, 4, 5]]  # one ex-date is observed, and one is not
    shared = {
        "underlying": underlying,
        "observations": ";".join(map(iso, [40, 100, 210, 420, 600])),
    }
    barrier = option("barrier", kind="call", barrier_type="down_out", barrier=85.0, **shared)
    survives = np.maximum(watched[-1] - 93, 0) * (watched.min(axis=0) > 85)
    cases = [
        (option("asian", **shared), np.maximum(93 - watched.mean(axis=0), 0)),
        (
            option("asian", average="geometric", **shared),
            np.maximum(93 - np.exp(np.log(watched).mean(axis=0)), 0),
        ),
        (
            option("lookback", strike_type="fixed", **shared),
            np.maximum(93 - watched.min(axis=0), 0),
        ),
        (barrier | {"method": "mc"}, survives),
        (barrier | {"method": "pde"}, survives),
    ]
    pairs = np.array(
        [paid.reshape(2, -1).mean(axis=0) for _, paid in cases]
    ) * discount_curve().discount(600 / 365)
    trades = book(*(row for row, _ in cases), model="black_scholes")
    found = priced(trades, device, target_error=1e-4, **market)
    assert_accurate(found, pairs.mean(axis=1), 4 * pairs.std(axis=1) / 1000)


@pytest.mark.parametrize("underlying", "XD")
def test_continuous_barriers_with_term_structure_and_dividends(underlying, market, device):
    cash = [ql.DividendVector([TODAY + 100, TODAY + 300], [2.0, 3.0])] if underlying == "D" else []
    kinds = {"down_out": (ql.Barrier.DownOut, 80.0), "up_out": (ql.Barrier.UpOut, 130.0)}
    expected = [
        npv(
            ql.BarrierOption(kind, level, 2.0, payoff(), ql.EuropeanExercise(TODAY + 600)),
            ql.FdBlackScholesBarrierEngine(process_at(93.0), *cash, 6000, 1500, 4),
        )
        for kind, level in kinds.values()
    ]
    rows = book(
        *(
            option("barrier", underlying, barrier_type=n, barrier=level, rebate=2.0)
            for n, (_, level) in kinds.items()
        )
    )
    for method in ("pde", "mc"):
        found = priced(rows, device, method=method, model="black_scholes", **market)
        assert_accurate(found, expected, 2e-3)


def test_convertibles_use_the_credit_curve(market, device):
    straight = {
        "product": "convertible",
        "underlying": "X",
        "years": 2.0,
        "conversion_price": 1e5,
        "coupons": "1:4;2:4",
    }
    found = priced(book(straight, straight | {"model": "clause"}), device, **market)
    expected = 4 * np.exp(-0.04) + 104 * np.exp(-0.2)
    np.testing.assert_allclose(found.price, expected, atol=1e-4)
    np.testing.assert_allclose(found.bond_floor, expected, rtol=1e-12)


@pytest.mark.parametrize("underlying", "XD")
def test_forwards_replace_yield_and_borrow(underlying, market):
    forwards = {200: 97.0, 600: 101.0}
    write_market(
        market["market"],
        forwards={
            "underlying": underlying,
            "expiry": map(iso, forwards),
            "forward": forwards.values(),
        },
    )
    found = priced(
        book(*(option(underlying=underlying, kind="call", strike=1e-6, days=d) for d in forwards)),
        **market,
    )
    np.testing.assert_allclose(
        found.price,
        [f * discount_curve().discount(d / 365) for d, f in forwards.items()],
        atol=1e-5,
    )


@pytest.mark.parametrize("method", ["pde", "mc"])
def test_local_volatility_reprices_the_surface(method, market, device):
    quotes = book(
        *(
            option(strike=k, days=d, kind="put" if k < 100 else "call")
            for d in VOLS
            for k in STRIKES
        )
    )
    expected = priced(quotes, device, **market).price
    assert_accurate(
        priced(quotes.assign(model="local_vol"), device, method=method, **market), expected
    )


def test_arbitrage_is_reported_and_fails_only_what_needs_it(market, caplog):
    vols = {
        "underlying": "X",
        "years": [1, 1, 1, 2],
        "strike": [90, 100, 110, 100],
        "vol": [0.3, 0.45, 0.3, 0.2],
    }
    write_market(market["market"], vols=vols)
    rows = [option(strike=100.0), option(model="local_vol"), option("american", strike=100.0)]
    found = price(book(*rows), **market)
    assert found.status.tolist() == ["priced", "failed", "priced"]
    assert "butterfly arbitrage" in found.message[1] and "beyond repair" in found.message[1]
    assert "Arbitrage was taken out of the volatilities of X" in caplog.text
    assert "The surface of X has butterfly arbitrage at 1 years, strike 100" in caplog.text


def test_missing_market_data_fails_the_trades_that_need_it_by_name(market):
    rows = [
        option(),
        option(underlying="NEW"),
        option(underlying="NEW", spot=100.0),
        {"product": "stock", "underlying": "NEW", "spot": 100.0},
        option(underlying="NEW", spot=100.0, vol=0.2, currency="JPY"),
        option("asian", observations=f"{iso(-4)};{iso(100)}"),
    ]
    found = price(book(*rows, currency="USD"), currency="USD", **market)
    assert found.status.tolist() == ["priced", "failed", "failed", "priced", "failed", "failed"]
    for row, words in {
        1: ("spot", "NEW"),
        2: ("vol", "NEW"),
        4: ("fx", "JPY"),
        5: ("fixings", "X", iso(-4)),
    }.items():
        assert all(word in found.message[row] for word in words)


def test_values_are_in_the_reporting_currency(tmp_path):
    trades = book({"currency": "EUR"}, {"currency": "usd"}, **CALL, quantity=-2, multiplier=100)
    market = write_market(tmp_path / "market", fx={"currency": ["EUR"], "rate": [1.25]})
    with pytest.raises(InputError, match="currency="):
        price(trades, market=market)
    result = run(trades, tmp_path / "run", market=market, currency="USD", measures="price,greeks")
    found = result.trades
    np.testing.assert_allclose(found.value, found.price * [-250, -200])
    np.testing.assert_allclose(found.cash_delta, found.delta * 100 * [-250, -200])
    assert result.summary["value"] == pytest.approx(found.value.sum())


def test_fixings_season_trades_as_stated_terms_would(tmp_path, device):
    days = pd.bdate_range(end="2025-12-31", periods=40)
    closes = np.linspace(140, 101, 40)
    closes[5] = 84.0
    market = write_market(
        tmp_path / "market", fixings={"underlying": "X", "date": days, "close": closes}
    )
    past, future = [str(days[i].date()) for i in (10, 30)], [iso(90), iso(365)]
    dated, start = ";".join(past + future), str(days[0].date())
    knock_in = EXAMPLES["barrier"] | {"barrier_type": "down_in", "observations": None}
    history = ";".join(f"{day - 40}:{close}" for day, close in enumerate(closes))
    callable_bond = BOND | {"model": "clause", "call_trigger": 1.05, "call_days": 22}
    pairs = [
        (
            EXAMPLES["asian"],
            {"observations": dated},
            {"observations": ";".join(future), "past_observations": 2, "past_average": 120.0},
        ),
        (EXAMPLES["lookback"], {"running_min": None, "start_date": start}, {"running_min": 84.0}),
        (
            EXAMPLES["lookback"] | {"option_type": "put"},
            {"observations": dated},
            {"observations": ";".join(future), "running_max": 130.0},
        ),
        (
            knock_in,
            {"start_date": start},
            {"product": "european", "barrier": None, "barrier_type": None},
        ),
        (callable_bond, {}, {"history": history}),
    ]
    seasoned = priced(
        book(*(t | own for t, own, _ in pairs), underlying="X"), device, market=market, date=DATE
    )
    stated = priced(book(*(t | same for t, _, same in pairs), underlying="X"), device, date=DATE)
    np.testing.assert_allclose(seasoned.price, stated.price, rtol=1e-12)
    knocked_out = knock_in | {
        "barrier_type": "down_out",
        "rebate": 3.0,
        "start_date": start,
        "underlying": "X",
    }
    assert (
        priced(book(knocked_out), device, market=market, date=DATE).price[0] == 0
    )  # its rebate is already paid


def test_realised_volatility(tmp_path):
    closes = write_history(tmp_path / "history.csv", days=90).X
    found = price(
        book({"underlying": "X"}, {"underlying": "Q"}, **CALL | {"vol": None}),
        history=tmp_path / "history.csv",
        date=DATE,
        vol_source="realised",
    )
    assert found.vol[0] == pytest.approx(np.log(closes).diff().tail(60).std() * np.sqrt(252))
    assert "61 closes" in found.message[1]


def test_expiry_dates(market):
    found = price(
        book(*(option(days=d, strike=110.0) for d in (-1, 0)), option(days=-1, underlying="GONE")),
        **market,
    )
    assert found.status.tolist() == ["expired", "priced", "expired"]
    np.testing.assert_allclose(found.value, [0, 10, 0])
    with pytest.raises(InputError, match="date="):
        price(book(option(spot=100.0, vol=0.2, rate=0.0)))


def test_sticky_moneyness_moves_the_smile_with_the_spot(market, tmp_path):
    (tmp_path / "stress.csv").write_text("scenario,underlying,spot\nup,*,0.25\n")
    options = market | {"measures": "stress", "stress": tmp_path / "stress.csv"}
    put = option(strike=100.0, days=365)
    for smile, vol in (("sticky_strike", 0.27), ("sticky_moneyness", 0.3)):
        result = run(book(put), tmp_path / smile, smile=smile, **options)
        moved = priced(book(put | {"spot": 125.0, "vol": vol}), **market).price[0]
        assert result.pnl.pnl[0] == pytest.approx(moved - result.summary["value"], abs=1e-9)


@pytest.mark.parametrize("model", ["black_scholes", "local_vol"])
@pytest.mark.parametrize("method", ["pde", "mc"])
def test_variance_that_comes_in_a_burst(method, model, tmp_path):
    vols = {"underlying": "X", "years": [0.402, 0.413, 1], "strike": 100, "vol": [0.2, 0.3, 0.24]}
    trades = book({"strike": 100}, {"strike": 115}, **CALL | {"underlying": "X", "vol": None})
    market = write_market(tmp_path / "market", vols=vols)
    found = priced(trades.assign(model=model), market=market, method=method, target_error=1e-4)
    assert_accurate(found, priced(trades.assign(vol=0.24)).price)
