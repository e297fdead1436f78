"""GARCH, local volatility and the clause convertible, against plain NumPy simulations."""

import numpy as np
import pytest
import QuantLib as ql
from helpers import BOND, CALL, GARCH, HESTON, assert_accurate, book, priced, write_market
from scipy.special import ndtr


def mean_and_error(*payoffs):
    return [paid.mean() for paid in payoffs], np.array(
        [4 * paid.std() / np.sqrt(len(paid)) for paid in payoffs]
    )


@pytest.mark.parametrize("steps", [8, 61])
def test_garch(steps, device):
    generator, paths, dt = np.random.default_rng(1), 400_000, 1 / steps
    variance, closes = np.full(paths, 0.25**2 * dt), [np.full(paths, 100.0)]
    for _ in range(steps):
        z = generator.standard_normal(paths)
        closes.append(closes[-1] * np.exp(0.03 * dt - variance / 2 + np.sqrt(variance) * z))
        variance = 4e-4 + 0.15 * variance * z**2 + 0.7 * variance
    closes = np.array(closes)
    payoffs = [
        np.maximum(closes[-1] - 100, 0),
        np.maximum(closes[1:].mean(axis=0) - closes[-1], 0),
        np.maximum(closes - closes[-1], 0).sum(axis=0),
    ]
    rows = [
        {},
        {"product": "asian", "strike_type": "floating", "option_type": "put"},
        {"product": "lookback", "strike_type": "sum", "option_type": "put"},
    ]
    found = priced(book(*rows, **CALL | GARCH, observations=steps), device)
    assert_accurate(found, *mean_and_error(*(np.exp(-0.04) * paid for paid in payoffs)))


def test_local_volatility_paths(tmp_path, device):
    """A displaced diffusion has a skew, and exact paths. Given only its smiles, local volatility
    must find its dynamics, and so price path payoffs as it does."""
    from scipy.optimize import brentq

    shift, shifted_vol = 100.0, 0.125

    def call(forward, strike, deviation):
        upper = np.log(forward / strike) / deviation + deviation / 2
        return forward * ndtr(upper) - strike * ndtr(upper - deviation)

    quotes = []
    for years in np.arange(1, 9) / 8:
        for strike in 100 * np.exp(np.linspace(-1.2, 0.9, 15) * np.sqrt(years)):
            target = call(100 + shift, strike + shift, shifted_vol * np.sqrt(years))
            vol = brentq(
                lambda v, k=strike, t=years, c=target: call(100, k, v * np.sqrt(t)) - c, 0.05, 1
            )
            quotes.append({"underlying": "X", "years": years, "strike": strike, "vol": vol})
    z = np.random.default_rng(2).standard_normal((4, 4_000_000))
    closes = (100 + shift) * np.exp(
        np.cumsum(shifted_vol / 2 * z - shifted_vol**2 / 8, axis=0)
    ) - shift
    barrier = {"product": "barrier", "barrier_type": "up_out", "barrier": 130.0}
    survives = np.maximum(closes[-1] - 100, 0) * (closes.max(axis=0) < 130)
    cases = [
        ({"product": "asian"}, np.maximum(closes.mean(axis=0) - 100, 0)),
        (barrier, survives),
        (barrier | {"method": "pde"}, survives),
    ]
    terms = CALL | {
        "vol": None,
        "rate": 0.0,
        "dividend_yield": 0.0,
        "model": "local_vol",
        "observations": 4,
        "underlying": "X",
    }
    found = priced(
        book(*(row for row, _ in cases), **terms),
        device,
        market=write_market(tmp_path, vols=quotes),
        target_error=1e-4,
    )
    assert_accurate(found, *mean_and_error(*(paid for _, paid in cases)))


def test_heston_calls_with_infinite_variance_go_through_parity(device):
    wild = CALL | HESTON | {"heston_kappa": 0.3, "heston_xi": 1.2, "heston_rho": 0.5, "years": 4.0}
    simulated = priced(book(*[wild] * 4), device, method="mc")
    assert_accurate(simulated, priced(book(*[wild] * 4), device).price)
    assert simulated.paths.max() <= 2**18


def clause_paths(
    paths, days, call, put, reset, spot=100.0, strike=105.0, vol=0.5, rate=0.04, spread=0.15
):
    """The rules of docs/convertibles.md, with whole histories. One coupon of 2 falls at
    maturity."""
    generator, dt = np.random.default_rng(3), 1 / 252
    moves = (rate - vol**2 / 2) * dt + vol * np.sqrt(dt) * generator.standard_normal((days, paths))
    closes = spot * np.exp(np.vstack([np.zeros(paths), moves.cumsum(axis=0)]))
    strike, value, ending = np.full(paths, strike), np.zeros(paths), np.zeros(paths, int)
    call_hits, reset_hits = np.zeros((2, days, paths), bool)
    put_run, put_open, was_reset = np.zeros(paths, int), np.ones(paths, bool), np.zeros(paths, bool)

    def end(where, how, day, cash, converts=True):
        where, parity = where & (ending == 0), 100 * closes[day] / strike
        paid = np.where(converts & (parity >= cash), parity, cash * np.exp(-spread * day * dt))
        value[where], ending[where] = paid[where] * np.exp(-rate * day * dt), how

    def try_reset(asked, chance, day):
        proposal = np.maximum(
            70, 1.05 * np.maximum(closes[day], closes[max(0, day - 19) : day + 1].mean(axis=0))
        )
        done = asked & (ending == 0) & (generator.random(paths) < chance) & (proposal < strike)
        strike[done], put_run[done], reset_hits[:, done], was_reset[done] = (
            proposal[done],
            0,
            False,
            True,
        )
        return done

    for day in range(days):
        call_hits[day], reset_hits[day] = closes[day] >= 1.15 * strike, closes[day] < 0.9 * strike
        put_run[:] = np.where(put_open & (closes[day] < 0.8 * strike), put_run + 1, 0)
        cash = 100 + 2 * day / days
        end(call_hits[max(0, day - call[1] + 1) : day + 1].sum(axis=0) >= call[0], 1, day, cash)
        puttable = put_run >= put
        puttable &= ~try_reset(puttable, 0.4, day)
        floor = 102 * np.exp(-(rate + spread) * (days - day) * dt)
        end(
            puttable & (cash > np.maximum(floor, 100 * closes[day] / strike)),
            2,
            day,
            cash,
            converts=False,
        )
        put_run[puttable], put_open[puttable] = 0, False
        triggered = reset_hits[max(0, day - reset[1] + 1) : day + 1].sum(axis=0) >= reset[0]
        try_reset(triggered, 0.25, day)
        reset_hits[:, triggered] = False
    end(True, 3, days, 102)
    return value, ending == 1, ending == 2, was_reset


@pytest.mark.parametrize(
    ("call", "put", "reset"),
    [((40, 60), 20, (25, 64)), ((1, 1), 3, (5, 33)), ((20, 32), 3, (2, 2))],
)
def test_clause_convertible_with_long_and_short_windows(call, put, reset, device):
    terms = BOND | {
        "vol": 0.5,
        "credit_spread": 0.15,
        "coupons": "0.5:2",
        "call_trigger": 1.15,
        "put_trigger": 0.8,
    }
    terms |= {
        "call_days": call[0],
        "call_window": call[1],
        "put_days": put,
        "put_reset_probability": 0.4,
    }
    terms |= {
        "reset_trigger": 0.9,
        "reset_days": reset[0],
        "reset_window": reset[1],
        "reset_probability": 0.25,
    }
    terms |= {"reset_markup": 1.05, "reset_floor": 70.0}
    found = priced(book(terms), device, measures="price,greeks", paths=131_072)
    (value, *chances), errors = mean_and_error(*clause_paths(100_000, 126, call, put, reset))
    assert_accurate(found, [value], errors[0])
    np.testing.assert_allclose(
        found[["call_probability", "put_probability", "reset_probability"]].iloc[0],
        chances,
        atol=0.008,
    )


def test_the_heston_grid_far_beyond_the_feller_condition(device):
    hard = {"heston_v0": 0.178, "heston_theta": 0.027, "heston_kappa": 0.52, "heston_xi": 0.75}
    trades = book(CALL | HESTON | hard | {"heston_rho": -0.87, "strike": 112.5, "years": 1.28})
    assert_accurate(priced(trades, device, method="pde"), priced(trades, device).price)


@pytest.mark.parametrize(("years", "variance", "xi"), [(0.1, 0.01, 1.5), (0.25, 0.04, 0.6)])
def test_a_barrier_far_out_in_hestons_tail_is_still_in_reach(years, variance, xi, device):
    """Watched only at expiry, a knock-in is the put struck at the barrier, plus a digital."""
    today, count = ql.Settings.instance().evaluationDate, ql.Actual360()
    curve = ql.YieldTermStructureHandle(ql.FlatForward(today, 0.0, count))
    model = {"v0": variance, "kappa": 1.0, "theta": variance, "xi": xi, "rho": -0.8}
    process = ql.HestonProcess(curve, curve, ql.QuoteHandle(ql.SimpleQuote(100)), *model.values())
    engine = ql.AnalyticHestonEngine(ql.HestonModel(process), 1e-12, 1_000_000)

    @np.vectorize
    def put(strike):
        expiry = ql.EuropeanExercise(today + round(360 * years))
        option = ql.VanillaOption(ql.PlainVanillaPayoff(ql.Option.Put, float(strike)), expiry)
        option.setPricingEngine(engine)
        return option.NPV()

    barriers = np.array([70.0, 64, 55, 50])
    terms = {"underlying": "X", "spot": 100.0, "rate": 0.0, "years": years, "strike": 110.0}
    terms |= {"product": "barrier", "option_type": "put", "barrier_type": "down_in"}
    terms |= {"model": "heston"} | {f"heston_{name}": own for name, own in model.items()}
    found = priced(book(*({"barrier": b} for b in barriers), observations=1, **terms), device)
    digitals = (put(barriers + 0.01) - put(barriers - 0.01)) / 0.02
    assert set(found.method) == {"pde"}
    assert_accurate(found, put(barriers) + (110 - barriers) * digitals)


def test_sum_lookbacks_that_store_their_closes_and_those_that_replay(device):
    rows = (
        {"observations": n, "option_type": side} for n in (1, 5, 8, 9) for side in ("call", "put")
    )
    trades = book(*rows, **CALL | {"product": "lookback", "strike_type": "sum", "strike": None})
    assert_accurate(priced(trades, device, method="mc"), priced(trades, device).price)
