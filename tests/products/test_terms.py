"""Trades stated by OCC symbol, and convertibles stated as on a term sheet."""

import datetime

import numpy as np
import pytest
import QuantLib as ql
from helpers import DATE, book, price, priced
from hypothesis import given
from hypothesis import strategies as st

from riskengine.inputs.spelling import SpellingError
from riskengine.inputs.symbols import ListedOption, parse_symbol
from riskengine.products.term_sheet import coupon_schedule

MARKET = {"spot": 100.0, "vol": 0.3, "rate": 0.04}
SHEET = {"product": "convertible", "conversion_price": 110.0, "expiry": "2028-03-15", **MARKET}
SHEET |= {"issue_date": "2025-03-15", "coupon_rate": "1%;2%;3%", "coupon_frequency": "annual"}
EPOCH = ql.Date(1, 1, 1970)


@given(
    st.from_regex(r"[A-Z]{1,5}[0-9]?", fullmatch=True),
    st.dates(datetime.date(2000, 1, 1), datetime.date(2099, 12, 31)),
    st.sampled_from(["call", "put"]),
    st.integers(1, 99_999_999),
)
def test_symbols_round_trip(root, expiry, side, thousandths):
    option, middle = (
        ListedOption(root, expiry, side, thousandths / 1000),
        f"{expiry:%y%m%d}{side[0].upper()}",
    )
    for text in (
        f"{root:<6}{middle}{thousandths:08}",
        f"{root}{middle}{thousandths:08}",
        f" -{root}{middle}{option.strike}",
    ):
        assert parse_symbol(text) == option


@given(st.text() | st.from_regex(r"[A-Z]{1,3}\d{6}[CP][\d.]{1,9}", fullmatch=True))
def test_any_text_is_an_option_or_a_spelling_error(text):
    try:
        assert parse_symbol(text).strike >= 0
    except SpellingError as error:
        assert "OCC" in str(error) or "date" in str(error)


def test_a_symbol_states_a_trade():
    symbols = ["XYZ   260619P00102125", "SPXW260619C00100000", "SPX260619C00100000", "BRK.B"]
    stated = priced(
        book(*({"symbol": s} for s in symbols), **MARKET).drop(columns="trade_id"), date=DATE
    )
    call = {"product": "european", "option_type": "call", "strike": 100.0, "multiplier": 100}
    rows = (
        call | {"product": "american", "option_type": "put", "strike": 102.125, "years": 168 / 365},
        call | {"years": 168 / 365},
        call | {"years": (168 - 6.5 / 24) / 365},
        {"product": "stock"},
    )
    assert stated.value.tolist() == pytest.approx(
        priced(book(*rows, **MARKET)).value.tolist(), rel=1e-12
    )
    assert stated.underlying.tolist() == ["XYZ", "SPX", "SPX", "BRK.B"]
    assert stated.trade_id.tolist() == stated.symbol.tolist() == symbols


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"symbol": "XYZ261319C00100000"}, "not a date"),
        ({"symbol": "XYZ260619C0010000"}, "not an OCC symbol"),
        ({"symbol": "XYZ1260619C00100000"}, "adjusted"),
        ({"symbol": "XYZ260619C00100000", "option_type": "P"}, "contradicts"),
        ({"symbol": "XYZ260619C00100000", "expiry": "2026-06-20"}, "contradicts"),
        (SHEET | {"coupon_rate": "2.5"}, "--percent"),
        (SHEET | {"coupon_rate": "1%;2%"}, "each of its 3 years"),
        (SHEET | {"coupon_frequency": None}, "coupon_frequency is blank"),
        (SHEET | {"coupons": "1:2"}, "not both"),
        (SHEET | {"call_periods": "2027-01-01:2029-01-01:100"}, "after maturity"),
        (SHEET | {"put_periods": "2027-01-01:100"}, "first date:last date:price"),
        (
            SHEET | {"put_periods": "2027-01-01:2027-06-01:100", "put_trigger": 0.7},
            "until maturity",
        ),
    ],
)
def test_bad_terms_fail_alone(row, words):
    found = price(book(row, {"symbol": "XYZ"}, **MARKET), date=DATE)
    assert words in found.message[0] and found.status.tolist() == ["failed", "priced"]


@pytest.mark.parametrize("frequency", [1, 2, 4, 12])
@pytest.mark.parametrize("dates", [("2025-03-15", "2030-03-15"), ("2025-05-20", "2029-02-28")])
def test_coupons_against_quantlib(dates, frequency):
    issue, maturity = (ql.DateParser.parseISO(date) for date in dates)
    schedule = ql.MakeSchedule(
        issue, maturity, frequency=frequency, backwards=True, endOfMonth=True
    )
    coupons = ql.FixedRateLeg(
        schedule, ql.ActualActual(ql.ActualActual.ISMA, schedule), [100], [0.03], ql.Unadjusted
    )
    days, amounts = coupon_schedule(issue - EPOCH, maturity - EPOCH, [0.03], frequency)
    assert days.tolist() == [coupon.date() - EPOCH for coupon in coupons]
    assert amounts.tolist() == pytest.approx([coupon.amount() for coupon in coupons])


def test_a_term_sheet_is_its_schedules():
    listed = {name: value for name, value in SHEET.items() if name[:6] not in ("coupon", "issue_")}
    listed |= {"coupons": "2026-03-15:1;2027-03-15:2;2028-03-15:3", "accrual_start": "2025-03-15"}
    clauses = {"call_trigger": 1.3, "put_trigger": 0.7, "conversion_start": "2025-09-15"}
    rows = (
        SHEET
        | {"call_periods": "2027-01-08:2027-01-12:101", "put_periods": "2027-03-15:2027-03-15:103"},
        listed
        | {"calls": "2027-01-08:101;2027-01-11:101;2027-01-12:101", "puts": "2027-03-15:103"},
        SHEET
        | clauses
        | {"call_periods": "2025-09-15:2028-03-15:102", "put_periods": "2026-03-15:2028-03-15:101"},
        listed | clauses | {"call_price": 102, "put_start": "2026-03-15", "put_price": 101},
    )
    found = priced(book(*rows, underlying="X"), date=DATE)
    assert found.price[::2].tolist() == found.price[1::2].tolist()
    assert found.accrued[0] == pytest.approx(293 / 365)


def test_a_long_call_period_against_quantlib():
    today, maturity, basis = ql.Date(2, 1, 2026), ql.Date(15, 3, 2028), ql.Actual365Fixed()
    ql.Settings.instance().evaluationDate = today
    days = np.arange("2027-01-04", "2028-03-15", dtype="M8[D]")
    calls = [
        ql.Callability(ql.BondPrice(104, ql.BondPrice.Clean), ql.Callability.Call, EPOCH + int(day))
        for day in days[np.is_busday(days)].astype(int)
    ]
    schedule = ql.MakeSchedule(today, maturity, frequency=ql.Once)
    bond = ql.ConvertibleZeroCouponBond(
        ql.AmericanExercise(today, maturity), 100 / 110, calls, today, 0, basis, schedule, 100
    )
    curves = (ql.YieldTermStructureHandle(ql.FlatForward(today, r, basis)) for r in (0, 0.04))
    vol = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), 0.3, basis))
    process = ql.BlackScholesMertonProcess(ql.makeQuoteHandle(100), *curves, vol)
    bond.setPricingEngine(
        ql.BinomialConvertibleEngine(process, "crr", 8 * (maturity - today), ql.makeQuoteHandle(0))
    )
    terms = SHEET | {"coupon_rate": "0", "call_periods": "2027-01-04:2028-03-15:104"}
    assert priced(book(terms), date=DATE).price[0] == pytest.approx(bond.NPV(), abs=0.05)
