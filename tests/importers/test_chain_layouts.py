"""Chains' layouts, stamps and spots. Quotes are made up, from Black's formula in QuantLib."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
import QuantLib as ql
from test_importers import imported

from riskengine import InputError
from riskengine.importers.stamps import session_of
from riskengine.notices import collecting

TODAY = datetime.date(2026, 6, 26)
TITLE = 'A name,Last: {},Change: 1\n"Date: June 26, 2026, 6:55 PM EDT",Bid: 1\n'
STRIKES = range(80, 122, 2)


@pytest.fixture(autouse=True)
def warnings(monkeypatch):
    monkeypatch.setattr("riskengine.importers.formats.plot_fit", lambda *arguments: None)
    with collecting() as said:
        yield said


def quote(root, days, side, strike, forward=100, rate=0):
    """At a volatility of 30%."""
    kind, years = ql.Option.Call if side == "C" else ql.Option.Put, days / 365
    price = ql.blackFormula(kind, strike, forward, 0.3 * years**0.5, np.exp(-rate * years))
    symbol = f"{root}{TODAY + datetime.timedelta(days):%y%m%d}{side}{1000 * strike:08}"
    return f"{symbol},{max(0, price - 0.03):.3f},{price + 0.03:.3f}"


def cboe(title, root="XYZ", forwards=((7, 100),), rate=0):
    rows = (
        ",".join(quote(root, days, side, strike, forward, rate) for side in "CP")
        for days, forward in forwards
        for strike in STRIKES
    )
    return "\n".join([f"{title}Calls,Bid,Ask,Puts,Bid,Ask", *rows])


def yfinance(sides, root="XYZ", **market):
    rows = (
        f"{place},{quote(root, 84, side, strike, **market)},2026-06-26 19:00:00+00:00,0.9,USD\n"
        for side in sides
        for place, strike in enumerate(STRIKES)
    )
    return ",contractSymbol,bid,ask,lastTradeDate,impliedVolatility,currency\n" + "".join(rows)


def assert_market(folder, spot=100):
    assert pd.read_csv(folder / "spots.csv").spot[0] == pytest.approx(spot, abs=0.01)
    vols = pd.read_csv(folder / "vols.csv").query("94 <= strike <= 106").vol
    assert len(vols) and vols.to_numpy() == pytest.approx(0.3, abs=1e-3)
    assert f'date = "{TODAY}"' in (folder / "job.toml").read_text()


@pytest.mark.parametrize(
    ("stamp", "day"),
    [
        ("June 5, 2026, 4:47\u202fPM EDT", 5),
        ("June 5, 2026 at 7:00 AM PDT", 5),
        ("June 5, 2026 at 6:00 a.m. PDT", 4),
        ("Jun 05 2026 @ 20:42 ET", 5),
        ("Jun 08 2026 @ 09:29 ET", 5),
        ("5 June 2026 at 18:45 GMT+5:30", 4),
        ("5. Juni 2026 um 14:47 MESZ", 4),
        ("5. juni 2026 kl. 16.47 GMT-4", 5),
        ("5 juin 2026 à 08:10 UTC\u22124", 4),
        ("5 juin 2026 à 16 h 47 HAE", 5),
        ("5 de junio de 2026, 4:47 p. m. GMT-4", 5),
        ("5 de junho de 2026 às 16:47 GMT-4", 5),
        ("5 июня 2026 \u0433. в 16:47 GMT-4", 5),
        ("5 มิถุนายน 2569 เวลา 16:47 GMT-4", 5),
        ("2026年6月5日 GMT-4 16:47", 5),
        ("2026年6月5日 下午4:47 [EDT]", 5),
        ("2026年6月5日 3:47 JST", 4),
        ("2026년 6월 5일 오후 4:47 GMT-4", 5),
    ],
)
def test_stamps_in_any_language_and_zone(stamp, day, warnings):
    assert session_of(stamp) == datetime.date(2026, 6, day) and not warnings


@pytest.mark.parametrize(
    "stamp", ["June 2026 at 4:47 PM EDT", "05/06/2026 16:47 EDT", "June 5, 2026 at 27:00 EDT"]
)
def test_a_stamp_that_names_no_one_day_is_not_guessed(stamp):
    assert session_of(stamp) is None


def test_an_unknown_zone_is_said(warnings):
    assert session_of("June 5, 2026 at 4:47 PM IST") == datetime.date(2026, 6, 5)
    assert "New York" in warnings[0]


@pytest.mark.parametrize(
    "title",
    [
        TITLE.format(100),
        "A name,Last: 100\nDate: 26. Juni 2026 um 16:47 GMT-4,Bid: 1,Ask: 2\n",
        "XYZ (A name),100,-0.5,\nJun 26 2026 @ 20:42 ET,Bid,0,Ask,0,Size,0x0,Vol,0\n",
        "XYZ (A name, Inc.),100.00,+0.5\nJun 26 2026 @ 20:42 ET\n",
    ],
)
def test_cboe_titles(title, tmp_path, warnings):
    assert_market(imported(cboe(title), tmp_path, rate=0))
    assert not warnings


def test_cboes_oldest_symbols(tmp_path):
    text = cboe("XYZ (A name),100,-0.5,\nJun 26 2026 @ 20:42 ET,\n")
    for strike in STRIKES:
        for side, letter in ("CG", "PS"):
            old = f"26 Jul {strike}.00 (XYZ2603{letter}{strike}-E)"
            text = text.replace(f"XYZ260703{side}{1000 * strike:08}", old)
    assert_market(imported(text, tmp_path, rate=0))


@pytest.mark.parametrize("root", ["XYZ", "XSP"])
@pytest.mark.parametrize("shown", [99.5, 100.5, 93])
def test_an_after_hours_spot_gives_way_to_parity(root, shown, tmp_path, warnings):
    folder = imported(cboe(TITLE.format(shown), root), tmp_path, rate=0)
    assert_market(folder)
    assert len(warnings) == 1 and f"not {shown} as the file shows" in warnings[0]
    quotes = pd.read_csv(folder / f"quotes-{root}.csv")
    assert quotes.within_spread.all() and {80, 120} <= set(quotes.strike)


def test_an_index_spot_is_run_back_from_its_forwards(tmp_path):
    forwards = [(days, 100 * np.exp(0.01 * days / 365)) for days in (63, 364)]
    assert_market(imported(cboe(TITLE.format(99), "XSP", forwards, 0.04), tmp_path, rate=0.04))


def test_the_users_spot_wins(tmp_path, warnings):
    assert_market(imported(cboe(TITLE.format(99.5)), tmp_path, rate=0, spot=100))
    assert not warnings
    assert_market(imported(cboe(TITLE.format(100), "XSP"), tmp_path, "own", rate=0, spot=99), 99)
    assert "--spot is used all the same" in warnings[0]


def test_a_dividend_is_not_taken_for_a_stale_spot(tmp_path, warnings):
    today, basis = ql.Date.from_date(TODAY), ql.Actual365Fixed()
    ql.Settings.instance().evaluationDate = today
    zero = ql.YieldTermStructureHandle(ql.FlatForward(today, 0.0, basis))
    vol = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), 0.3, basis))
    process = ql.BlackScholesProcess(ql.makeQuoteHandle(100), zero, vol)
    engine = ql.FdBlackScholesVanillaEngine(process, ql.DividendVector([today + 3], [1]), 100, 200)

    def quoted(side, strike):
        payoff = ql.PlainVanillaPayoff(1 if side == "C" else -1, strike)
        option = ql.VanillaOption(payoff, ql.AmericanExercise(today, today + 14))
        option.setPricingEngine(engine)
        return f"XYZ260710{side}{strike},{option.NPV() - 0.03:.3f},{option.NPV() + 0.03:.3f}"

    rows = "\n".join(f"{quoted('C', strike)},{quoted('P', strike)}" for strike in STRIKES)
    text = cboe(TITLE.format(100), forwards=()) + "\n" + rows
    assert pd.read_csv(imported(text, tmp_path, rate=0) / "spots.csv").spot[0] == 100
    assert len(warnings) == 1 and "taken for dividends" in warnings[0]


@pytest.mark.parametrize(
    "text",
    [yfinance("C"), yfinance("P"), yfinance("CP"), yfinance("C") + yfinance("P")],
    ids=["calls", "puts", "both", "one file after the other"],
)
def test_yfinance(text, tmp_path, warnings):
    assert_market(imported(text, tmp_path, spot=100, date=TODAY, rate=0))
    is_paired = "C00100000" in text and "P00100000" in text
    assert not warnings if is_paired else "forwards assume no borrow" in warnings[0]


def test_calls_alone_grow_at_the_rate(tmp_path):
    text = yfinance("C", forward=100 * np.exp(0.05 * 84 / 365), rate=0.05)
    assert_market(imported(text, tmp_path, spot=100, date=TODAY, rate=0.05))


def test_yfinance_without_a_date_or_spot(tmp_path, warnings):
    assert_market(imported(yfinance("CP"), tmp_path, rate=0))
    assert "its last trade's" in warnings[0] and "from put-call parity" in warnings[1]
    with pytest.raises(InputError, match="--spot"):
        imported(yfinance("C"), tmp_path, "calls", rate=0)


def test_a_second_underlying_is_named(tmp_path, warnings):
    text = yfinance("CP") + yfinance("C", "ABC")
    assert_market(imported(text, tmp_path, spot=100, date=TODAY, rate=0))
    assert len(warnings) == 1 and "ABC" in warnings[0]


@pytest.mark.parametrize(
    ("name", "root", "product", "is_guess"),
    [
        ("A MADE-UP INDEX", "XYZ", "european", True),
        ("A MADE-UP INDEX", "MXEA", "european", False),
        ("A MADE-UP INDEX", "OEX", "american", False),
        ("A Fund of an Index", "XYZ", "american", False),
    ],
)
def test_the_style_of_an_index(name, root, product, is_guess, tmp_path, warnings):
    folder = imported(cboe(TITLE.format(100).replace("A name", name), root), tmp_path, rate=0)
    assert set(pd.read_csv(folder / f"quotes-{root}.csv")["product"]) == {product}
    assert len(warnings) == is_guess


def test_vix_chains_are_refused(tmp_path):
    calls = [{"contractSymbol": "VIXW260701C00020000", "bid": 1, "ask": 2}]
    yahoo = {"optionChain": {"result": [{"quote": {}, "options": [{"calls": calls}]}]}}
    for text in (cboe(TITLE.format(100), "VIX"), yfinance("C", "VIX"), json.dumps(yahoo)):
        with pytest.raises(InputError, match=r"holds VIXW? options.*on a future"):
            imported(text, tmp_path, rate=0, spot=100, date=TODAY)
