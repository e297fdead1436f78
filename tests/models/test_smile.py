"""Exotics on the whole surface, its repairs, and Greeks that agree with scenarios."""

import numpy as np
import pandas as pd
import pytest
import QuantLib as ql
import skewed
from helpers import (
    DATE,
    assert_accurate,
    black_scholes,
    book,
    price,
    priced,
    resolved,
    run,
    saved,
    write_market,
)

from riskengine.notices import collecting
from riskengine.pricers import value_cells
from riskengine.pricers.request import Request, shock_table

QUOTED = ["european", "american", "bermudan", "split_convertible", "clause_convertible"]


def quoted_strike(near):
    strikes = skewed.tables()["vols"].strike
    return strikes[(strikes - near).abs().idxmin()]


def test_auto_gives_exotics_the_smile_and_black_scholes_takes_it_away(tmp_path):
    options = skewed.market(tmp_path) | {"paths": 2048}
    auto, local, plain = (
        priced(skewed.trades(), model=model, **options).set_index("trade_id")
        for model in ("auto", "local_vol", "black_scholes")
    )
    exotic = ~auto.index.isin(QUOTED)
    assert list(auto.model_used) == list(np.where(exotic, "local_vol", "black_scholes"))
    assert list(auto.price) == list(np.where(exotic, local.price, plain.price))
    assert auto.price["digital"] > plain.price["digital"] + 5
    assert priced(skewed.trades("digital", vol=0.2), **options).model_used[0] == "black_scholes"


@pytest.mark.parametrize("dividends", [False, True])
@pytest.mark.parametrize("method", ["pde", "mc"])
def test_local_volatility_reprices_the_europeans(method, dividends, device, tmp_path):
    options = skewed.market(tmp_path, dividends)
    rows = [
        {"years": years, "strike": quoted_strike(strike), "option_type": side}
        for years in (0.3, 0.5, 1.5)
        for strike, side in ((75, "put"), (100, "put"), (115, "call"))
    ]
    trades = book(*rows, product="european", underlying="X")
    found = priced(trades.assign(model="local_vol", method=method), device, paths=2**18, **options)
    assert_accurate(found, priced(trades, device, **options).price)


def test_daily_paths_do_not_jump_as_the_spot_passes_a_quote(backend, tmp_path):
    """Local variance jumps at each of these few strikes. The call keeps its own volatility."""
    vols = pd.DataFrame(
        (years, 100 * np.exp(0.22 * np.sqrt(years) * deviations))
        for years in skewed.EXPIRIES
        for deviations in np.linspace(-4, 3, 15)
    ).set_axis(["years", "strike"], axis=1)
    vols = vols.assign(underlying="X", vol=skewed.smile(vols.years, vols.strike))
    call = {"underlying": "X", "spot": 100.0, "rate": 0.0, "strike": 100.0, "years": 1.5}
    terms = skewed.CONTRACT | call | {"model": "local_vol", "method": "mc"}
    market = write_market(tmp_path, vols=vols)
    engine, trades = resolved(backend, terms, market=market, steps=378, paths=2**16)
    moves = np.linspace(-0.02, 0.02, 16)
    request = Request(trades, shock_table(*({"spot": move} for move in moves)))
    spots, found = 100 * (1 + moves), backend.download(value_cells(engine, request).price)[0]
    exact = black_scholes(spots, 100, 1.5, skewed.smile(1.5, 100), 0)
    np.testing.assert_allclose(np.diff(found), np.diff(exact), atol=0.006 * np.diff(spots)[0])


def test_a_digital_is_the_slope_of_the_smiles_calls(device, tmp_path):
    def call(strike):
        return black_scholes(100, strike, 1.5, skewed.smile(1.5, strike), 0.035)

    strikes = np.array([80, 100, 120])
    digitals = book(*({"strike": k} for k in strikes), **skewed.TRADES["digital"], underlying="X")
    found = priced(digitals.assign(years=1.5, rate=0.035), device, **skewed.market(tmp_path, False))
    expected = 100 * (call(strikes - 0.01) - call(strikes + 0.01)) / 0.02
    np.testing.assert_allclose(found.price, expected, atol=0.03)


@pytest.mark.parametrize("sign", [-1, 1], ids=["put", "call"])
def test_a_barrier_far_out_on_a_steep_wing_is_still_in_reach(sign, device, tmp_path):
    """The strike has the smile's lowest volatility. Watched only at expiry, a knock-in is the
    option struck at the barrier, plus a digital."""

    def vol(strikes):
        x = sign * 9 * np.log(strikes / 100)
        return 0.2 * np.sqrt((1 + 0.8 * x + np.sqrt((x + 0.8) ** 2 + 0.36)) / 2)

    def option(strikes):
        return black_scholes(100, strikes, 0.1, vol(strikes), 0, sign)

    quoted = 100 * np.exp(sign * np.linspace(-0.4, 1.2, 161))
    vols = {"underlying": "X", "years": 0.1, "strike": quoted, "vol": vol(quoted)}
    strike, barriers = 100 * np.exp(-0.13 * sign), 100 * np.exp(sign * np.arange(0.2, 0.65, 0.05))
    terms = {"underlying": "X", "spot": 100.0, "rate": 0.0, "years": 0.1, "strike": strike}
    terms |= {"option_type": "call", "barrier_type": "up_in"} if sign > 0 else {}
    terms = {"option_type": "put", "barrier_type": "down_in", "observations": 1} | terms
    trades = book(*({"barrier": level} for level in barriers), product="barrier", **terms)
    found = priced(trades, device, market=write_market(tmp_path, vols=vols))
    slope = (option(barriers + 0.01) - option(barriers - 0.01)) / 0.02
    assert_accurate(found, option(barriers) - (barriers - strike) * slope)


def test_a_knock_in_against_quantlibs_grid_on_dupires_formula(device, tmp_path):
    """Dupire's formula is taken here from call prices, which the engine never forms."""
    today, count, rate = ql.DateParser.parseISO(DATE), ql.Actual365Fixed(), 0.02
    ql.Settings.instance().evaluationDate = today

    def vol(strikes):
        return 0.2 - 0.06 * np.tanh(np.log(strikes / 100) / 0.4)

    def call(years, strikes):
        return black_scholes(100, strikes, years, vol(strikes), rate)

    times, levels = np.linspace(0.01, 1, 100), np.geomspace(30, 300, 301)
    t, k = np.meshgrid(times, levels)
    ageing = (call(t + 1e-4, k) - call(t - 1e-4, k)) / 2e-4
    up, middle, down = (call(t, k * factor) for factor in (1.001, 1, 0.999))
    bend = (up - 2 * middle + down) / 1e-6
    local = np.sqrt(np.abs(2 * (ageing + rate * (up - down) / 2e-3) / np.maximum(bend, 1e-3)))
    local = np.where(bend > 1e-3, local, vol(k))
    surface = ql.FixedLocalVolSurface(today, list(times), list(levels), local.tolist(), count)
    surface.enableExtrapolation()
    process = ql.GeneralizedBlackScholesProcess(
        ql.QuoteHandle(ql.SimpleQuote(100)),
        *(ql.YieldTermStructureHandle(ql.FlatForward(today, r, count)) for r in (0.0, rate)),
        ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), 0.3, count)),
        ql.LocalVolTermStructureHandle(surface),
    )
    payoff, exercise = ql.PlainVanillaPayoff(ql.Option.Put, 100), ql.EuropeanExercise(today + 365)
    option = ql.BarrierOption(ql.Barrier.DownOut, 75, 0, payoff, exercise)
    scheme = ql.FdmSchemeDesc.Douglas()
    option.setPricingEngine(ql.FdBlackScholesBarrierEngine(process, 2000, 1600, 4, scheme, True))
    expected = call(1, 100) - 100 + 100 * np.exp(-rate) - option.NPV()

    options = skewed.market(tmp_path, False, vols=lambda q: vol(q.strike))
    trades = pd.concat([skewed.trades("barrier", rate=rate)] * 2)
    found = priced(trades.assign(trade_id=["a", "b"], method=["pde", "mc"]), device, **options)
    assert_accurate(found, [expected] * 2, reference_error=2e-3)


@pytest.mark.parametrize("smile", ["sticky_strike", "sticky_moneyness"])
def test_greeks_are_the_slopes_of_scenarios(smile, device, tmp_path):
    names = [name for name in skewed.TRADES if name != "clause_convertible"]
    text = "scenario,spot,vol\nup,0.01,0\ndown,-0.01,0\nmore,0,0.002\nless,0,-0.002\n"
    options = skewed.market(tmp_path / "market") | {"stress": saved(tmp_path, text)}
    found = run(
        *(skewed.trades(*names, book=names), tmp_path / "run", device),
        **{"measures": "greeks,stress", "smile": smile, "paths": 32768} | options,
    )
    pnl = found.table("pnl").pivot_table("pnl", "name", "scenario").loc[names]
    trades = found.table("trades")
    np.testing.assert_allclose(trades.delta, (pnl.up - pnl.down) / 2, rtol=0.01, atol=2e-3)
    np.testing.assert_allclose(trades.vega, (pnl.more - pnl.less) / 0.004, rtol=0.01, atol=0.1)


@pytest.mark.parametrize("smile", ["sticky_strike", "sticky_moneyness"])
def test_one_call_has_the_same_greeks_however_it_is_priced(smile, device, tmp_path):
    ways = [{}, {"product": "american"}, {"method": "pde"}, {"model": "local_vol"}]
    trades = book(*ways, **skewed.CONTRACT, underlying="X").assign(years=0.5, strike=101)
    options = skewed.market(tmp_path, False) | {"smile": smile}
    found = priced(trades, device, measures="greeks", **options)
    for name in ("delta", "vega", "theta"):
        np.testing.assert_allclose(found[name], found[name][0], rtol=0.01, err_msg=name)


@pytest.mark.parametrize("way", [{}, {"method": "pde"}, {"model": "local_vol"}])
def test_theta_keeps_each_expirys_implied_volatility(way, device, tmp_path):
    strike, day = quoted_strike(70), 1 / 365
    put = book(skewed.CONTRACT | way, underlying="X", rate=0.03)
    put = put.assign(option_type="put", strike=strike, years=0.75)
    found = priced(put, device, measures="greeks", **skewed.market(tmp_path, False))
    vol = skewed.smile(0.75, strike)
    later, now = (black_scholes(100, strike, t, vol, 0.03, -1) for t in (0.75 - day, 0.75))
    assert found.theta_1d[0] == pytest.approx(later - now, rel=0.01)


def spiked(size):
    return lambda q: q.vol + size * ((q.years == 0.75) & (q.strike == quoted_strike(100)))


def test_a_bad_quote_is_repaired_with_a_warning(device, tmp_path):
    trades = skewed.trades("barrier")
    clean = priced(trades, device, **skewed.market(tmp_path / "clean"))
    with collecting() as warnings:
        found = priced(trades, device, **skewed.market(tmp_path / "spiked", vols=spiked(0.02)))
    assert found.model_used[0] == "local_vol" and "repair" in "".join(warnings)
    assert found.price[0] == pytest.approx(clean.price[0], abs=0.02)


def test_a_surface_beyond_repair_is_named(tmp_path):
    ways = [{}, {"model": "local_vol"}, {"years": 0.2}]
    trades = book(*ways, **skewed.TRADES["digital"], underlying="X")
    found = price(trades, **skewed.market(tmp_path, vols=spiked(0.2)))
    assert list(found.status) == ["priced", "failed", "priced"]
    assert list(found.model_used[[0, 2]]) == ["black_scholes", "local_vol"]
    assert found.message[:2].str.contains("beyond repair").all()


def test_a_shock_that_makes_arbitrage_fails_no_trade(device, tmp_path):
    """Variance falls from three months to a year, but the Europeans at a year are well defined."""
    text = "scenario,tenor,vol\ninverted,3m,0.15\ninverted,9m,-0.03\ndown,,-0.02\n"
    ways = [{"book": "plain"}, {"book": "grid", "method": "pde"}, {"model": "local_vol"}]
    trades = book(*ways, **skewed.CONTRACT, underlying="X").assign(years=1.5)
    options = skewed.market(tmp_path / "market", False) | {"stress": saved(tmp_path, text)}
    found = run(trades, tmp_path / "run", device, measures="stress", **options)
    assert found.summary["complete"]
    assert "in scenario 'inverted'" in "".join(found.summary["warnings"])
    pnl = found.table("pnl").query("level == 'book'").pivot_table("pnl", "name", "scenario")
    np.testing.assert_allclose(pnl, [pnl.loc["plain"]] * 3, atol=0.01)
