"""Option chains into markets: made-up ones priced by QuantLib, and real ones where they are."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
import QuantLib as ql
import skewed
from helpers import black_scholes, book, command_here, priced, run, shared_file

import riskengine
from riskengine.analyses.calibrate import calibrate
from riskengine.importers.chains import _last_close
from riskengine.importers.formats import import_file
from riskengine.importers.settings import ImportOptions
from riskengine.market.folder import read_market
from riskengine.settings import Reading

TODAY, BASIS = ql.Date(2, 1, 2026), ql.Actual365Fixed()
RATE, YIELD = 0.04, 0.015
HESTON = {"v0": 0.04, "kappa": 2.0, "theta": 0.06, "xi": 0.7, "rho": -0.7}


@pytest.fixture(autouse=True)
def today():
    ql.Settings.instance().evaluationDate = TODAY


def flat(rate):
    return ql.YieldTermStructureHandle(ql.FlatForward(TODAY, rate, BASIS))


def option(side, strike, exercise):
    return ql.VanillaOption(ql.PlainVanillaPayoff(1 if side == "C" else -1, strike), exercise)


def quoted(root, days, side, strike, price, half_spread):
    symbol = f"{root}{(TODAY + days).to_date():%y%m%d}{side}{round(1000 * strike):08}"
    bid, ask = (
        np.floor(100 * (price - half_spread)) / 100,
        np.ceil(100 * (price + half_spread)) / 100,
    )
    return symbol, max(0.0, bid), ask


def cboe_table(path, jumps, expiries=(7, 35, 91, 182, 364, 728), strikes=25):
    """Far wings at tight spreads. With jumps, the smiles are not of SVI's shape."""
    market = flat(RATE), flat(YIELD), ql.makeQuoteHandle(5000), *HESTON.values()
    engine = ql.BatesEngine(ql.BatesModel(ql.BatesProcess(*market, jumps, -0.15, 0.1)), 192)
    lines = ["S&P 500 INDEX,Last: 5000,Change: 1", '"Date: January 2, 2026 at 4:15 PM EST",Bid: 1']
    lines.append("Expiration Date,Calls,Bid,Ask,Delta,Strike,Puts,Bid,Ask,Delta")
    for days in expiries:
        moneyness = np.linspace(-6, 2.5, strikes) * 0.2 * np.sqrt(days / 365)
        for strike in np.unique(5 * np.round(1000 * np.exp(moneyness))):
            sides = []
            for side in "CP":
                (trade := option(side, strike, ql.EuropeanExercise(TODAY + days))).setPricingEngine(
                    engine
                )
                quote = quoted("SPXW", days, side, strike, trade.NPV(), 0.05 + 0.003 * trade.NPV())
                sides.append("{},{},{},".format(*quote))
            lines.append(f"{(TODAY + days).to_date()},{sides[0]},{strike},{sides[1]}")
    path.write_text("\n".join(lines))
    return path


def share_within(folder, name, tmp_path):
    quotes = pd.read_csv(folder / f"quotes-{name}.csv")
    trades = run(None, tmp_path / "run", job=folder / "job.toml").trades
    assert trades.price.to_numpy() == pytest.approx(quotes.fitted_price, rel=1e-9)
    return trades.price.between(quotes.bid, quotes.ask).mean()


def test_an_index_chain_with_far_wings_and_junk(tmp_path, caplog):
    path = cboe_table(tmp_path / "chain.csv", jumps=0.2, strikes=60)
    with path.open("a") as file:
        file.write("\nx,SPXW260403C05001000,900,901,,5001,SPXW260403P05001000,5,4,")
        file.write("\nx,SPXW251219C05000000,1,2,,5000,SPXW251219P05000000,n/a,4,")
    report = "\n".join(import_file(path, folder := tmp_path / "market", ImportOptions()))
    assert "2 expired" in report and "1 crossed" in report and "Arbitrage: none" in report
    assert share_within(folder, "SPX", tmp_path) > 0.98 and "arbitrage" not in caplog.text
    assert pd.read_csv(folder / "curves.csv").rate.to_numpy() == pytest.approx(RATE, abs=5e-4)
    forwards = pd.read_csv(folder / "forwards.csv")
    expected = 5000 * np.exp((RATE - YIELD) * forwards.years.to_numpy())
    assert forwards.forward.to_numpy() == pytest.approx(expected, rel=1e-4)
    assert (folder / "fit-SPX.png").stat().st_size > 10_000
    with pytest.raises(riskengine.InputError, match="--overwrite"):
        import_file(path, folder, ImportOptions())

    quotes = pd.read_csv(folder / "quotes-SPX.csv").assign(product="american")
    priced(quotes.iloc[::5], market=folder, date="2026-01-02", measures="greeks")
    # The surface serves other products and models too.
    terms = {"underlying": "SPX", "option_type": "put", "strike": 4800.0, "years": 0.7}
    rows = (
        {"product": "european"},
        {"product": "european", "model": "local_vol"},
        {"product": "american"},
    )
    european, local, american = priced(book(*rows, **terms), market=folder).price
    assert local == pytest.approx(european, rel=0.01) and european < american < 1.1 * european


def test_wings_quoted_at_noisy_cents_leave_no_arbitrage(tmp_path):
    generator = np.random.default_rng(5)
    lines = ["Index,Last: 100,Change: 1", '"Date: January 2, 2026 at 4:15 PM EST",Bid: 1']
    lines.append("Expiration Date,Calls,Bid,Ask,Strike,Puts,Bid,Ask")
    for days in (7, 35, 91, 364):
        for strike in range(30, 205, 5):
            vol, sides = skewed.smile(days / 365, strike), []
            for side, sign in (("C", 1), ("P", -1)):
                fair = black_scholes(100, strike, days / 365, vol, 0, sign)
                noisy = fair + 0.01 * generator.integers(4) * (fair < 0.05)
                sides.append("{},{},{}".format(*quoted("SPXW", days, side, strike, noisy, 0.01)))
            lines.append(f"{(TODAY + days).to_date()},{sides[0]},{strike},{sides[1]}")
    (path := tmp_path / "chain.csv").write_text("\n".join(lines))
    import_file(path, tmp_path / "market", ImportOptions(rate=0))

    vols = pd.read_csv(tmp_path / "market/vols.csv")
    forwards = pd.read_csv(tmp_path / "market/forwards.csv").forward
    variances = []
    for forward, (years, smile) in zip(forwards, vols.groupby("years"), strict=True):
        strikes = smile.strike.to_numpy() / forward
        calls = black_scholes(1, strikes, years, smile.vol.to_numpy(), 0)
        assert np.diff(np.diff(calls) / np.diff(strikes)).min() > -1e-7
        variances.append(years * np.interp(np.geomspace(0.1, 10, 999), strikes, smile.vol**2))
    assert np.diff(variances, axis=0).min() > 0


def test_heston_is_recovered_from_its_own_surface(backend, tmp_path):
    import_file(cboe_table(tmp_path / "chain.csv", 1e-9), tmp_path / "market", ImportOptions())
    fit = calibrate(read_market(tmp_path / "market", Reading()), "SPX", backend)
    assert list(fit.parameters.values()) == pytest.approx(list(HESTON.values()), rel=0.02)
    assert fit.rms_vol_error < 5e-4
    done = command_here("calibrate", tmp_path / "market", "--out", tmp_path / "heston.csv")
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "heston.csv").heston_rho[0] == pytest.approx(-0.7, abs=0.02)
    assert command_here("calibrate", tmp_path / "market", "SXP").returncode == 2


@pytest.mark.parametrize("dividend", [0, 1.5])
def test_american_quotes_give_the_vol_and_forward_that_made_them(dividend, tmp_path):
    vol = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(TODAY, ql.NullCalendar(), 0.3, BASIS))
    process = ql.BlackScholesMertonProcess(ql.makeQuoteHandle(100), flat(0), flat(0.06), vol)
    cash = ql.DividendVector([TODAY + 60], [dividend])
    engine, expiries = ql.FdBlackScholesVanillaEngine(process, cash, 400, 400), []
    for days in (91, 364):
        sides = {"calls": [], "puts": []}
        for side, contracts in zip("CP", sides.values(), strict=True):
            for strike in range(70, 135, 5):
                (
                    trade := option(side, strike, ql.AmericanExercise(TODAY, TODAY + days))
                ).setPricingEngine(engine)
                quote = quoted("XYZ", days, side, strike, trade.NPV(), 0.02)
                contracts.append(dict(zip(("contractSymbol", "bid", "ask"), quote, strict=True)))
        expiries.append(sides)
    quote = {"regularMarketPrice": 100, "regularMarketTime": 1767387600}
    content = {"optionChain": {"result": [{"quote": quote, "options": expiries}]}}
    (path := tmp_path / "chain.json").write_text(json.dumps(content))
    (folder := tmp_path / "market").mkdir()
    if dividend:
        (folder / "dividends.csv").write_text(
            f"underlying,ex_date,amount\nXYZ,2026-03-03,{dividend}"
        )
    with pytest.raises(riskengine.InputError, match="--rate"):
        import_file(path, folder, ImportOptions())
    import_file(path, folder, ImportOptions(rate=0.06))
    assert share_within(folder, "XYZ", tmp_path) == 1
    vols, forwards = (pd.read_csv(folder / f"{name}.csv") for name in ("vols", "forwards"))
    assert vols.query("80 <= strike <= 120").vol.to_numpy() == pytest.approx(0.3, abs=1.5e-3)
    expected = (100 - dividend * np.exp(-0.06 * 60 / 365)) * np.exp(
        0.06 * forwards.years.to_numpy()
    )
    assert forwards.forward.to_numpy() == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("stamp", "day"),
    [
        ("14 March 2026 at 07:34 GMT-4", 13),
        ("March 16, 2026 at 8:10 AM EDT", 13),
        ("March 16, 2026 at 12:10 PM EDT", 16),
        ("17 March 2026 at 09:45 GMT+8", 16),
    ],
)
def test_a_table_is_of_the_last_session_before_its_stamp(stamp, day):
    assert _last_close(f"Date: {stamp} Bid: 1") == datetime.date(2026, 3, day)


def test_the_real_spx_table(tmp_path):
    done = command_here(
        "import", shared_file("data/cboe_spx_2026-03-13.csv"), "--out", tmp_path / "spx"
    )
    assert done.returncode == 0 and "Arbitrage: none" in done.stdout, done.stderr
    assert share_within(tmp_path / "spx", "SPX", tmp_path) >= 0.95


def test_the_real_yahoo_chain(tmp_path):
    import_file(shared_file("data/yahoo_aapl_2016-09-06.json"), tmp_path, ImportOptions())
    liquid = pd.read_csv(tmp_path / "quotes-AAPL.csv").query("100 <= strike <= 115")
    assert liquid.fitted_price.between(liquid.bid - 0.01, liquid.ask + 0.01).all()
