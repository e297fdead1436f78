"""Whatever a file holds is used as meant, refused, or named in a warning."""

import bz2
import gzip
import lzma
import time

import numpy as np
import pandas as pd
import pytest
import QuantLib as ql
from helpers import BOND, CALL, black_scholes, book, price, run_and_warnings, saved

from riskengine import InputError
from riskengine.notices import collecting

STOCKS = "trade_id,product,underlying,quantity,spot\na,stock,ALFA,100,100\nb,stock,BETA,100,50\n"
BETA_CALL = "trade_id,product,underlying,option_type,strike,years\nb,european,BETA,call,50,1\n"
MARKET = {
    "spots": "underlying,spot,currency\nALFA,100,USD\nBETA,50,USD\n",
    "curves": "currency,years,rate\nUSD,1,0.04\n",
    "vols": "underlying,years,vol\nBETA,1,0.2\n",
    "dividends": "underlying,ex_date,amount\nBETA,2026-09-15,3\n",
}


def market(folder, **changes):
    for name, text in (MARKET | changes).items():
        if text:
            saved(folder, text, f"market/{name}.csv")
    return folder / "market"


def frame_and_warnings(frame, **options):
    with collecting() as warnings:
        return price(frame, date="2026-06-30", **options), "\n".join(warnings)


@pytest.mark.parametrize("pad", ["", ","], ids=["uneven", "padded by a spreadsheet"])
def test_every_section_is_read_under_its_own_headings(pad, tmp_path):
    lines = [
        "Stocks" + pad * 4,
        "trade_id,product,quantity,spot" + pad,
        "a,stock,1000,100" + pad,
        pad * 4,
        "Hedges" + pad * 4,
        "Book,Trade ID,Product,Spot,Quantity",
        "flow,b,stock,50,-2",
    ]
    result, warnings = run_and_warnings(saved(tmp_path, "\n".join(lines)))
    assert result.trades.value.tolist() == [100_000, -100] and not warnings
    assert result.trades.quantity.tolist() == [1000, -2]


def test_data_above_the_headings_is_named_and_titles_are_not(tmp_path):
    _, warnings = run_and_warnings(saved(tmp_path, f"Report\nAs of:,today\n\n{STOCKS}"))
    assert not warnings
    _, warnings = run_and_warnings(saved(tmp_path, f"Report\nx,stock,5,5\ny,stock,5,5\n{STOCKS}"))
    assert "rows 2 to 3 are above the headings" in warnings


@pytest.mark.parametrize(
    ("columns", "cells", "quantities", "words"),
    [
        ("position", ["-500", "20"], [-500, 20], "'position' is read as the quantity"),
        ("Shares", ['"1,500"', "2"], [1500, 2], "'Shares' is read as the quantity"),
        ("side,quantity", ["Sell,500", "Buy,20"], [-500, 20], "makes 1 of them short"),
        ("Long/Short,qty", ["S,500", "L,20"], [-500, 20], "makes 1 of them short"),
        ("position,quantity", ["short,500", "long,20"], [-500, 20], "makes 1 of them short"),
        ("side,quantity", ["Sell,-500", "Buy,20"], [-500, 20], ""),
        ("side,quantity", ["Sell,-500", "Sell,20"], [-500, 20], "contradicts"),
        ("side,quantity", ["left,500", "right,20"], [500, 20], ""),
        ("position,quantity", ["1,500", "2,20"], [500, 20], ""),
        ("quantity,desk", ["500,x", ",x"], [500, 1], "blank in 1 rows, from row 3"),
        ("notional", ["500", "20"], [1, 1], "'notional' is only a tag"),
        ("quantity,lots", ['"1,500","12,13"', "2,"], [1500, 2], ""),
        ("quantity,book", ['"1,500","12,13"', "2,"], [1500, 2], ""),
    ],
)
def test_quantities(columns, cells, quantities, words, tmp_path):
    rows = [f"t{n},stock,100,{cell}" for n, cell in enumerate(cells)]
    path = saved(tmp_path, "\n".join([f"trade_id,product,spot,{columns}", *rows]))
    result, warnings = run_and_warnings(path)
    assert result.trades.value.tolist() == [100 * quantity for quantity in quantities]
    assert words in warnings and bool(words) == bool(warnings)


def test_risk_without_quantities_warns_and_prices_do_not(tmp_path):
    path = saved(tmp_path, "trade_id,product,spot\na,stock,5\n")
    assert "no 'quantity' column" in run_and_warnings(path, measures="stress")[1]
    assert not run_and_warnings(path)[1]


def test_a_decimal_comma_in_one_column_settles_the_others(tmp_path):
    path = saved(tmp_path, 'trade_id,product,quantity,spot\na,stock,1.500,"12,5"\n')
    assert run_and_warnings(path)[0].summary["value"] == 18_750


def test_ordinary_tags_are_quiet():
    tags = "desk sector trader strategy region country account isin name notes trade_date type"
    assert not frame_and_warnings(book(CALL | dict.fromkeys(tags.split(), "x")))[1]


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        (CALL | {"strike": "105%"}, {}),
        (CALL | {"strike": None, "Strike (%)": 105}, {}),
        (CALL, {"percent": "strike"}),
        (CALL | {"dividends": "0.5:2%"}, {}),
        (BOND | {"redemption": "103%"}, {}),
    ],
)
def test_an_amount_in_percent_fails_its_row(terms, options):
    frame = book(terms).dropna(axis="columns")
    assert "not a percentage" in frame_and_warnings(frame, **options)[0].message[0]


def test_percent_of_rates_leaves_exchange_rates_alone(tmp_path):
    folder = market(tmp_path, curves="currency,years,rate\nUSD,1,4\n", fx="ccy,rate\nEUR,1.25\n")
    cash = book({"product": "cash", "currency": "EUR", "quantity": 8})
    assert (
        price(cash, market=folder, currency="USD", percent="rate", date="2026-06-30").value[0] == 10
    )


def test_a_rate_that_looks_like_a_percentage_is_remarked_on():
    assert "rate is '-0.618873'" in frame_and_warnings(book(CALL | {"rate": -0.618873}))[1]
    assert not frame_and_warnings(book(CALL | {"rate": "45%"}))[1]


@pytest.mark.parametrize(
    ("expiry", "timed"),
    [("2026-07-10 06:00:00", True), ("46213.25", True), ("2026-07-10T00:00:00Z", False)],
)
def test_a_dropped_time_of_day_is_said(expiry, timed):
    terms = CALL | {"years": None, "expiry": expiry, "dividend_yield": 0}
    found, warnings = frame_and_warnings(book(terms))
    assert found.price[0] == pytest.approx(black_scholes(100, 100, 10 / 365, 0.25, 0.04))
    assert ("time of day is dropped" in warnings) == timed


def test_parameters_of_another_model_are_said():
    assert "the model is not heston" in frame_and_warnings(book(CALL | {"heston_v0": 0.04}))[1]


def test_whole_numbers_as_pandas_writes_them():
    terms = BOND | {"coupons": None, "coupon_rate": 0.02, "issue_date": "2025-12-30"}
    found, _ = frame_and_warnings(book(*({"coupon_frequency": f} for f in ("2", "2.0")), **terms))
    assert found.price[0] == found.price[1]


def test_a_missing_credit_spread_is_said(tmp_path):
    folder = market(tmp_path, credit="underlying,years,spread\nALFA,1,0.02\n")
    bonds = book({"underlying": "ALFA"}, {"underlying": "BETA"}, **BOND | {"credit_spread": None})
    assert "row 2: credit_spread is blank" in frame_and_warnings(bonds, market=folder)[1]
    assert not frame_and_warnings(bonds[:1], market=folder)[1]


@pytest.fixture(scope="module")
def beta_call():
    today, count = ql.Date(30, 6, 2026), ql.Actual365Fixed()
    ql.Settings.instance().evaluationDate = today
    process = ql.BlackScholesProcess(
        ql.QuoteHandle(ql.SimpleQuote(50)),
        ql.YieldTermStructureHandle(ql.FlatForward(today, 0.04, count)),
        ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), 0.2, count)),
    )
    payoff = ql.PlainVanillaPayoff(ql.Option.Call, 50)
    option = ql.VanillaOption(payoff, ql.EuropeanExercise(today + 365))
    dividends = ql.DividendVector([ql.Date(15, 9, 2026)], [3])
    option.setPricingEngine(ql.FdBlackScholesVanillaEngine(process, dividends, 800, 800))
    return pytest.approx(option.NPV(), abs=2.5e-3)


def test_tickers_match_in_any_case(beta_call, tmp_path):
    folder = market(tmp_path, dividends=MARKET["dividends"].replace("BETA", "Beta"))
    path = saved(tmp_path, BETA_CALL + "c,european,beta,call,50,1\n")
    result, warnings = run_and_warnings(path, market=folder)
    assert result.trades.price.tolist() == [beta_call] * 2 and not warnings


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"dividends": None, "dividends_2026-06-30": "x"}, "If it is the dividends table"),
        ({"Vol Surface (1)": "x"}, "If it is the vols table"),
        ({"dividends": MARKET["dividends"].replace("BETA", "BETTA")}, "name BETTA"),
        ({"spots": "underlying,spot,repo\nBETA,50,0.1\n"}, "no use is made of the column 'repo'"),
        ({"forwards": "underlying,expiry,forward\nBETA,2026-01-02,51\n"}, "it has passed"),
        ({"vols": "underlying,years,strike,vol\nBETA,1,0.8,0.2\nBETA,1,1.2,0.21\n"}, "moneyness"),
    ],
)
def test_what_a_market_holds_in_vain_is_said(changes, words, tmp_path):
    path = saved(tmp_path, BETA_CALL)
    assert words in run_and_warnings(path, market=market(tmp_path, **changes))[1]


def test_a_ticker_that_nearly_matches_the_market_is_said(tmp_path):
    trade = book(CALL | {"underlying": "BETA US Equity"})
    assert "'BETA US Equity' for 'BETA'" in frame_and_warnings(trade, market=market(tmp_path))[1]


def test_surface_strikes_in_percent_are_refused(tmp_path):
    folder = market(tmp_path, vols="underlying,years,strike,vol\nBETA,1,80%,0.3\n")
    with pytest.raises(InputError, match="strike is '80%'"):
        run_and_warnings(saved(tmp_path, BETA_CALL), market=folder)


@pytest.mark.parametrize(
    ("stress", "profits", "words"),
    [
        ("scenario,symbol,spot\ns,ALFA,-0.3\n", [-3000], ""),
        ("scenario,underlying,spot\ns,alfa,-0.3\n", [-3000], ""),
        ("scenario,Spot (bp)\ns,-100\n", [-150], ""),
        ("scenario,sector,spot\ns,tech,-0.3\n", [-4500], "no use is made of the column 'sector'"),
        ("scenario,underlying,spot\ns,GAMMA,-0.3\ns,*,0.1\n", [1500], "shocks GAMMA"),
        ("scenario,spot\ns,-0.1\nt,-0.2\nTotal,-0.3\n", [-1500, -3000], "row 4 is a total"),
    ],
)
def test_stress_files(stress, profits, words, tmp_path):
    options = {"measures": "stress", "stress": saved(tmp_path, stress, "stress.csv")}
    result, warnings = run_and_warnings(saved(tmp_path, STOCKS), **options)
    assert result.pnl.query("level == 'total'").pnl.tolist() == pytest.approx(profits)
    assert words in warnings and bool(words) == bool(warnings)


@pytest.mark.parametrize(
    ("encoding", "name", "options"),
    [
        ("utf-8", "é", {}),
        ("utf-8", "交易", {"encoding": "gb18030"}),
        ("utf-8", "a\x1b[31mb", {}),
        ("utf-16-le", "Zürich", {}),
        ("utf-16-be", "交易", {}),
        ("utf-32", "Zürich", {}),
        ("cp1252", "Zürich €", {}),
        ("gb18030", "自营交易", {"encoding": "gb18030"}),
        ("shift_jis", "自己勘定", {"encoding": "shift_jis"}),
        ("cp1251", "Москва", {"encoding": "cp1251"}),
    ],
)
def test_encodings(encoding, name, options, tmp_path):
    text = f"trade_id,product,spot,book\na,stock,5,{name}\n\x1a".encode(encoding)
    result, warnings = run_and_warnings(saved(tmp_path, text), **options)
    assert result.trades.book[0] == name and bool(warnings) == (encoding == "cp1252")


@pytest.mark.parametrize("library", [gzip, bz2, lzma])
def test_compressed_files_whole_and_cut_short(library, tmp_path):
    packed = library.compress(STOCKS.encode())
    assert run_and_warnings(saved(tmp_path, packed))[0].summary["value"] == 15_000
    with pytest.raises(InputError, match="damaged"):
        run_and_warnings(saved(tmp_path, packed[:-12]))


def test_a_long_schedule_in_the_first_row(tmp_path):
    dates = ";".join(f"{t:.12f}" for t in np.linspace(0, 1, 12_001)[1:])
    terms = CALL | {"product": "asian", "average": "geometric"}
    book({"observations": dates}, {"observations": "12000"}, **terms).to_csv(tmp_path / "b.csv")
    listed, counted = run_and_warnings(tmp_path / "b.csv")[0].trades.price
    assert listed == pytest.approx(counted)


def test_rows_with_an_extra_cell_take_linear_time(tmp_path):
    rows = "".join(f"t{n},stock,1,000\n" for n in range(300_000))
    start = time.process_time()
    with pytest.raises(InputError, match="and 299990 more"):
        run_and_warnings(saved(tmp_path, f"trade_id,product,spot\n{rows}"), strict=True)
    assert time.process_time() - start < 15


def test_limits(tmp_path):
    def refused(content, words, **options):
        with pytest.raises(InputError, match=words):
            run_and_warnings(saved(tmp_path, content), **options)

    refused(gzip.compress(b"a" * (1 << 24)) * 129, "more than the limit of 2 GiB")
    refused(STOCKS.replace("ALFA", "A" * 1_000_001), "cell of 'underlying'; the limit is 1,000,000")
    refused(f"trade_id,product,{','.join(map(str, range(2000)))}\n", "2,002 columns; the limit")
    names = pd.DataFrame({"underlying": [f"N{n}" for n in range(25_000)]})
    shocks = names.assign(scenario=names.underlying, spot=-0.1).to_csv(index=False)
    stocks = names.assign(trade_id=names.underlying, product="stock", spot=1).to_csv(index=False)
    options = {"measures": "stress", "stress": saved(tmp_path, shocks, "stress.csv")}
    refused(stocks, "25,000 underlyings times 25,000 scenarios", **options)
