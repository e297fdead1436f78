"""Schwab and Interactive Brokers, and what every broker's import says. The samples are made up."""

# ruff: noqa: E501  (samples keep their vendors' lines)

import datetime

import numpy as np
import pandas as pd
import pytest
import QuantLib as ql
from downloads import FIDELITY, FLEX, TREASURY
from helpers import DATE, black_scholes, book, command_here, price, run
from test_importers import imported, results

from riskengine import InputError
from riskengine.notices import collecting

SCHWAB = """\
"Positions for account Joint ...123 as of 09:32 PM ET, 2026/06/09"

"Symbol","Description","Qty (Quantity)","Price","Price Chng $ (Price Change $)","Mkt Val (Market Value)","Asset Type",
"XYZ","XYZ CORP","1,200","50.00","0.10","$60,000.00","Equity",
"XYZ 09/18/2026 55.00 C","CALL XYZ CORP $55 EXP 09/18/26","-2","1.25","N/A","-$250.00","Option",
"Cash & Cash Investments","--","--","--","--","-$1,000.50","Cash and Money Market",
"Positions Total","","--","--","--","$58,749.50","--",
"""
ALL_ACCOUNTS = """\
"Positions for All-Accounts as of 06:00 PM ET, 06/09/2026"

"Individual ...123"
"Symbol","Description","Quantity","Price","Market Value","Security Type"
"XY/B","XY CLASS B","10","$500.00","$5,000.00","Equity"
"ABCDX","A FUND","100.5","$20.00","$2,010.00","Mutual Fund"
"SWVXX","A MONEY FUND","300","$1.00","$300.00","Cash and Money Market"
"912828XX3","A BOND","10,000","$98.50","$9,850.00","Fixed Income"
"Futures Cash","--","--","--","$0.00","Schwab Futures"
"Futures Positions Market Value","--","--","--","$0.00","Schwab Futures"
"Account Total","--","--","--","$17,160.00","--"

"Roth IRA ...456"
"Symbol","Description","Quantity","Price","Market Value","Security Type"
"XYB 09/18/2026 480.00 P","PUT XY","1","$12.00","$1,200.00","Option"
"XYB1 09/18/2026 48.00 P","PUT XY ADJUSTED","1","$1.00","$100.00","Option"
"DEF","AN ETF","-5","$40.00","($200.00)","ETFs & Closed End Funds"
"Account Total","--","--","--","$1,100.00","--"
"""
ACTIVITY = """\
Statement,Header,Field Name,Field Value
Statement,Data,Title,Activity Statement
Statement,Data,Period,"June 1, 2026 - June 9, 2026"
Account Information,Header,Field Name,Field Value
Account Information,Data,Account,U1
Account Information,Data,Base Currency,USD
Cash Report,Header,Currency Summary,Currency,Total,Securities,Futures,
Cash Report,Data,Starting Cash,Base Currency Summary,5,5,0,
Cash Report,Data,Ending Cash,Base Currency Summary,1220,1220,0,
Cash Report,Data,Ending Settled Cash,Base Currency Summary,1220,1220,0,
Cash Report,Data,Ending Cash,EUR,200,200,0,
Cash Report,Data,Ending Cash,USD,1000,1000,0,
Open Positions,Header,DataDiscriminator,Asset Category,Currency,Symbol,Open,Quantity,Mult,Close Price,Value,Code
Open Positions,Data,Summary,Stocks,EUR,DEF,-,10,1,80,800,
Open Positions,Total,,Stocks,EUR,,,,,,800,
Open Positions,Total,,Stocks,USD,,,,,,880,
Open Positions,Data,Summary,Stocks,USD,XYZ,-,"1,200",1,50,60000,
Open Positions,Data,Lot,Stocks,USD,XYZ,"2026-01-05, 10:00:00",700,,50,35000,
Open Positions,Data,Lot,Stocks,USD,XYZ,"2026-02-05, 10:00:00",500,,50,25000,
Open Positions,Total,,Stocks,USD,,,,,,60000,
Open Positions,Header,DataDiscriminator,Asset Category,Currency,Symbol,Open,Quantity,Mult,Close Price,Value,Code
Open Positions,Data,Summary,Equity and Index Options,USD,XYZ 18SEP26 55 C,-,-2,100,1.25,-250,
Open Positions,Total,,Equity and Index Options,USD,,,,,,-250,
Financial Instrument Information,Header,Asset Category,Symbol,Description,Conid,Underlying,Multiplier
Financial Instrument Information,Data,Equity and Index Options,XYZ   260918C00055000,XYZ 18SEP26 55 C,1,XYZ,100
Base Currency Exchange Rate,Header,Currency,Rate
Base Currency Exchange Rate,Data,EUR,1.100000
Base Currency Exchange Rate,Data,JPY,0.006500
Codes,Header,Code,Meaning
Codes,Data,A,Assignment
"""
ACTIVITY_VALUES = {
    **{"U1:cash EUR": 220, "U1:cash USD": 1000, "U1:DEF": 880, "U1:XYZ": 60000},
    "U1:XYZ 18SEP26 55 C": -250,
}
FLEX_HEADING = (
    "ClientAccountID,CurrencyPrimary,FXRateToBase,AssetClass,Symbol,UnderlyingSymbol,Multiplier,"
    "Strike,Expiry,Put/Call,ReportDate,Quantity,MarkPrice\n"
)
YEN = """<FlexQueryResponse><FlexStatement accountId="U1">
<CashReportCurrency accountId="U1" currency="BASE_SUMMARY" toDate="20260102" endingCash="1000000"/>
<OpenPosition accountId="U1" currency="USD" fxRateToBase="155" assetCategory="STK" symbol="XYZ"
 reportDate="20260102" position="10" markPrice="200"/></FlexStatement></FlexQueryResponse>"""


@pytest.fixture
def warnings():
    with collecting() as said:
        yield said


def statement(*positions):
    return "\n".join(
        [
            'Statement,Data,Period,"June 9, 2026"',
            "Open Positions,Header,DataDiscriminator,Asset Category,Currency,Symbol,Quantity,Mult,Close Price,Value",
            *(f"Open Positions,Data,Summary,{position}" for position in positions),
        ]
    )


def without(text, start):
    return "\n".join(line for line in text.splitlines() if not line.startswith(start))


def assert_values(folder, expected):
    values = results(folder).trades.set_index("trade_id").value
    assert values.to_dict() == pytest.approx(expected, abs=1e-3, nan_ok=True)


def black_vol(side, strike, spot, rate, days, mark):
    years = days / 365
    factor = ql.InterestRate(rate, ql.Actual365Fixed(), ql.Continuous, 1).discountFactor(years)
    terms = side, strike, spot / factor, mark, factor
    return ql.blackFormulaImpliedStdDev(*terms, 0.0, 0.1, 1e-12) / years**0.5


@pytest.mark.parametrize("text", [SCHWAB, ACTIVITY], ids=["schwab", "activity"])
@pytest.mark.parametrize("rate", [0.04, None])
def test_an_option_keeps_its_mark_and_an_assumed_rate_is_said(text, rate, tmp_path):
    (path := tmp_path / "positions.csv").write_text(text)
    flags = [f"--rate={rate}"] if rate else []
    done = command_here("import", path, "--out", tmp_path / "out", *flags)
    assert done.returncode == 0
    assert not done.stderr if rate else "USD is ASSUMED TO BE 0" in done.stderr
    (call,) = results(tmp_path / "out").trades.query("product == 'american'").itertuples()
    # With no dividends, an American call is worth Black's price.
    vol = black_vol(ql.Option.Call, 55, 50, rate or 0, 101, 1.25)
    assert (call.value, call.implied_vol) == pytest.approx((-250, vol), rel=1e-4)


def test_schwab_one_account(tmp_path):
    expected = {"XYZ": 60000, "XYZ 09/18/2026 55.00 C": -250, "Cash & Cash Investments": -1000.5}
    assert_values(imported(SCHWAB, tmp_path), {f"Joint ...123:{k}": v for k, v in expected.items()})


def test_schwab_all_accounts(tmp_path, warnings):
    folder, nan = imported(ALL_ACCOUNTS, tmp_path, rate=0.04), float("nan")
    assert len(warnings) == 2 and "Fixed Income" in warnings[0] and "XYB1" in warnings[1]
    first = {"XY/B": 5000, "ABCDX": 2010, "SWVXX": 300, "912828XX3": nan}
    second = {"XYB 09/18/2026 480.00 P": 1200, "XYB1 09/18/2026 48.00 P": nan, "DEF": -200}
    assert_values(
        folder,
        {f"Individual ...123:{name}": value for name, value in first.items()}
        | {f"Roth IRA ...456:{name}": value for name, value in second.items()},
    )
    trades = pd.read_csv(folder / "portfolio.csv")
    assert trades["product"][2] == "cash" and trades.underlying[4] == "XY/B"
    assert 'date = "2026-06-09"' in (folder / "job.toml").read_text()


def test_schwab_accounts_under_one_heading(tmp_path):
    first, name, second = ALL_ACCOUNTS.partition('"Roth IRA ...456"')
    folder = imported(first + name + without(second, '"Symbol'), tmp_path)
    books = pd.read_csv(folder / "portfolio.csv").book
    assert books.tolist() == ["Individual ...123"] * 4 + ["Roth IRA ...456"] * 3


def test_a_row_missing_from_schwabs_total_is_noticed(tmp_path, warnings):
    imported(without(SCHWAB, '"Cash'), tmp_path, rate=0.04)
    assert warnings == ["Row 6 gives a total of 58,749.50, but its rows add to 59,750.00."]


@pytest.mark.parametrize(
    "text",
    [
        ACTIVITY,
        ACTIVITY.replace("Open Positions", "Long Open Positions").replace("Mult,", "Multiplier,"),
        ACTIVITY.replace("Open Positions", "Open positions").replace("Cash Report", "cash report"),
        without(ACTIVITY, "Financial"),
        without(ACTIVITY, "Base Currency Exchange"),
        without(ACTIVITY, ("Base Currency Exchange", "Open Positions,Total"))
        + "\nMark-to-Market Performance Summary,Header,Asset Category,Symbol,Current Price"
        + "\nMark-to-Market Performance Summary,Data,Stocks,EUR,7"
        + "\nMark-to-Market Performance Summary,Data,Forex,EUR,1.1",
    ],
    ids=["plain", "long", "lower case", "no instruments", "rates by totals", "rates by marks"],
)
def test_activity_statement(text, tmp_path, warnings):
    folder = imported(text, tmp_path, rate=0.04)
    assert not warnings and 'date = "2026-06-09"' in (folder / "job.toml").read_text()
    assert_values(folder, ACTIVITY_VALUES)
    rows = [n for n, line in enumerate(text.splitlines(), 1) if ",Header," not in line]
    assert pd.read_csv(folder / "ledger.csv").row.tolist() == rows


def test_statements_of_two_accounts_in_one_file(tmp_path):
    folder = imported(ACTIVITY + ACTIVITY.replace("U1", "U2"), tmp_path)
    second = {name.replace("U1", "U2"): value for name, value in ACTIVITY_VALUES.items()}
    assert_values(folder, ACTIVITY_VALUES | second)
    with pytest.raises(InputError, match="different base currencies"):
        imported(ACTIVITY + ACTIVITY.replace("Currency,USD", "Currency,EUR"), tmp_path, "mixed")


def test_reporting_in_another_currency(tmp_path):
    folder = imported(ACTIVITY, tmp_path, currency="eur")
    assert_values(folder, {name: value / 1.1 for name, value in ACTIVITY_VALUES.items()})
    with pytest.raises(InputError, match="no rate for CHF"):
        imported(FLEX, tmp_path, "francs", rate=0.04, currency="CHF")


def test_the_instrument_list_tells_a_weekly_index_option(tmp_path):
    text = statement("Equity and Index Options,USD,SPX 18SEP26 5000 P,1,,30,3000")
    text += "\nFinancial Instrument Information,Header,Symbol,Description,Multiplier"
    text += "\nFinancial Instrument Information,Data,SPXW  260918P05000000,SPX 18SEP26 5000 P,100"
    (trade,) = pd.read_csv(imported(text, tmp_path) / "portfolio.csv").itertuples()
    assert (trade.product, trade.underlying, trade.expiry_time) == ("european", "SPX", "pm")


@pytest.mark.parametrize(
    ("index", "text"),
    [
        ("DAX", FLEX_HEADING + "U1,EUR,1,OPT,P ODAX 20260918 23000 M,DAX,5,23000,20260918,P,20260609,1,400"),
        ("ESTX50", statement("Equity and Index Options,EUR,ESTX50 18SEP26 23000 P,1,10,400,4000")),
        ("N225", statement("Equity and Index Options,JPY,N225 18SEP26 23000 P,1,1000,400,400000")),
    ],
    ids=["flex", "activity", "yen"],
)  # fmt: skip
def test_index_options_are_european(index, text, tmp_path, warnings):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/spots.csv").write_text(f"underlying,spot\n{index},23500")
    folder = imported(text, tmp_path, rate=0.03)
    assert not warnings
    (trade,) = results(folder).trades.itertuples()
    vol = black_vol(ql.Option.Put, 23000, 23500, 0.03, 101, 400)
    assert (trade.product, trade.implied_vol) == ("european", pytest.approx(vol, abs=1e-6))


def test_a_guessed_style_is_said_and_a_fund_is_no_index(tmp_path, warnings):
    options = ("EUR,DEF 18SEP26 80 P,1,100,4,400", "USD,DAX 18SEP26 40 P,1,100,2,200")
    text = statement(*(f"Equity and Index Options,{option}" for option in options))
    folder = imported(text, tmp_path, currency="USD")
    assert pd.read_csv(folder / "portfolio.csv")["product"].tolist() == ["american"] * 2
    (guess,) = (warning for warning in warnings if "exercise style" in warning)
    assert guess.startswith("DEF 18SEP26 80 P: taken as american")
    assert any("no exchange rate for EUR" in warning for warning in warnings)


def test_base_currency_cash_is_never_in_a_currency_with_another_rate(tmp_path):
    for currency in (None, "USD"):
        with pytest.raises(InputError, match="--currency"):
            imported(YEN, tmp_path, currency=currency)
    expected = {"U1:XYZ": 310_000, "U1:cash JPY": 1_000_000}
    assert_values(imported(YEN, tmp_path, currency="JPY"), expected)
    named = YEN.replace("<CashR", '<AccountInformation accountId="U1" currency="JPY"/><CashR')
    assert_values(imported(named, tmp_path, "named"), expected)


@pytest.mark.parametrize(
    "text",
    [
        FIDELITY.replace("-XYZ260320P47.5", "-VIX260318P47.5"),
        SCHWAB.replace('"XYZ 09', '"VIXW 09'),
        FLEX.replace("XYZ   260320C", "VIX   260318C"),
        FLEX_HEADING + "U1,EUR,1,OPT,C VIXLIKE,V2TX,100,20,20260916,C,20260609,1,2",
        statement("Equity and Index Options,USD,VIX 16SEP26 20 C,1,100,2,200"),
        statement("Options On Futures,USD,VIX 16SEP26 20 C,1,1000,2,2000"),
    ],
    ids=["fidelity", "schwab", "flex", "vstoxx", "activity", "futures"],
)
def test_options_on_futures_fail_by_name(text, tmp_path, warnings):
    folder = imported(text, tmp_path, rate=0.04)
    assert any("VIX" in warning and " future" in warning for warning in warnings)
    (trade,) = results(folder).trades.query("trade_id.str.contains('VIX')").itertuples()
    assert trade.status == "failed" and "option on a future" in trade.message


@pytest.mark.parametrize(
    "text",
    [
        FLEX_HEADING + "U1,USD,1,FUT,ESU6,ES,50,,20260918,,20260609,-2,6000\n"
        "U1,USD,1,FOP,ESU6 P5900,ESU6,50,5900,20260918,P,20260609,3,150",
        statement(
            "Futures,USD,ESU6,-2,50,6000,-600000",
            "Options On Futures,USD,ES 18SEP26 5900 P,3,50,150,22500",
        )
        + "\nFinancial Instrument Information,Header,Asset Category,Symbol,Description,Underlying,Multiplier,Expiry"
        "\nFinancial Instrument Information,Data,Futures,ESU6,ES 18SEP26,ES,50,2026-09-18"
        "\nFinancial Instrument Information,Data,Options On Futures,ESU6 P5900,ES 18SEP26 5900 P,ESU6,50,2026-09-18",
    ],
    ids=["flex", "activity"],
)
def test_futures_and_their_options(text, tmp_path):
    folder = imported(text, tmp_path, rate=0.04)
    future, option = run(
        folder / "portfolio.csv", tmp_path / "run", job=folder / "job.toml", measures="greeks"
    ).trades.itertuples()
    assert [future.value, future.cash_delta, future.rho] == pytest.approx(
        [0, -600_000, 0], abs=1e-3
    )
    assert option.value == pytest.approx(22_500, abs=0.01) and option.underlying == "ESU6"
    # Without drift, as Black has it. Early exercise adds a little to the price.
    years = 101 / 365
    black = black_scholes(6000 * np.exp(-0.04 * years), 5900, years, option.implied_vol, 0.04, -1)
    assert 149.5 < black < 150


def test_a_vix_symbol_in_a_portfolio_fails_too():
    trades = price(book({"symbol": "VIX260318C00020000"}, spot=18, vol=0.9, rate=0.04), date=DATE)
    assert trades.status[0] == "failed" and "on a future" in trades.message[0]


def test_real_yields_are_refused(tmp_path):
    with pytest.raises(InputError, match="inflation-linked"):
        imported("Date,5 YR,7 YR,10 YR\n01/02/2026,1.4,1.65,1.9", tmp_path)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (ACTIVITY + "Interest Accruals,Header,Field\nInterest Accruals,Data,7", {}, "not Interest Accruals"),
        (statement("Bonds,USD,T 4 02/15/34,10000,1,98,9800"), {}, "its asset class is Bonds"),
        (statement("Stocks,GBP,DEF,100,1,250,250"), {}, "not its quantity times its price"),
        (statement("Equity and Index Options,USD,XYZ 18SEP26 5 C,1,100,0,0"), {}, "no mark above 0"),
        (FLEX_HEADING + "U1,USD,1,CASH,EUR.USD,,1,,,,20260609,1000,1.1", {}, "asset class is CASH"),
        (FLEX, {"rate": 0.04}, "row 4 is left out: it is not of 2026-01-02"),
        (FIDELITY, {"rate": 0.04}, "no price for ABC"),
        (YEN.replace("<CashR", '<Trade symbol="A"/><CashR'), {"currency": "JPY"}, "not Trade"),
        (YEN.replace('fxRateToBase="155"', ""), {}, "taken as USD"),
        (SCHWAB + "ABC", {}, "row 8 is left out"),
        (without(ACTIVITY, "Cash Report,Data,Ending Cash"), {}, "no Ending Cash"),
        (SCHWAB, {"spot": 5}, "--spot does not apply"),
        (SCHWAB, {"date": datetime.date(2026, 6, 1)}, "is of 2026-06-09"),
        (TREASURY, {"rate": 0.04}, "--rate does not apply"),
        (TREASURY, {"date": datetime.date(2026, 1, 8)}, "those of 2026-01-05 are used"),
        ("Date,3 Mo,1 Yr,Extrapolated\n01/02/2026,4,4,4", {}, "column Extrapolated"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)  # fmt: skip
def test_what_is_unused_or_assumed_is_said(text, options, words, tmp_path, warnings):
    imported(text, tmp_path, **options)
    assert any(words in warning for warning in warnings), warnings


def test_an_assumed_rate_is_not_passed_on_in_silence(tmp_path):
    imported(SCHWAB, tmp_path)
    with collecting() as warnings:
        imported(SCHWAB, tmp_path, overwrite=True)
    assert len(warnings) == 1 and "USD rates are 0" in warnings[0]
