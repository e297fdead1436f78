"""Soft calls, notice, make-wholes and dividend protection, and mandatories."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import skewed
from bonds import Bond, Grid, counted_price
from helpers import DATE, black_scholes, book, price, priced, run, run_and_warnings, write_market

from riskengine.errors import InputError

TODAY = np.datetime64("2026-01-06")
SOFT = Bond(years=2.0, vol=0.45, coupon=1.5, call_trigger=1.3, credit_spread=0.03)
CALLABLE = Bond(spot=105, calls=dict.fromkeys((np.arange(6, 24) / 6).tolist(), 100.0))
TF = dict.fromkeys(("default_drop", "credit_elasticity"))
MODELS = pytest.mark.parametrize("model", [TF, {}], ids=["tf", "jump_to_default"])
TABLE = pd.DataFrame(
    [
        {"name": "MW", "years": years, "stock_price": stock, "shares": shares * (1 - years / 5)}
        for years in (-1, 2, 5)
        for stock, shares in ((75, 3.3), (100, 1.8), (130, 0.9), (200, 0.2), (400, 0))
    ]
)


def after(days):
    return TODAY + np.timedelta64(days, "D")


def soft_row(bond, opens, days=20, window=30, **more):
    periods = f"{after(opens)}:{after(729)}:100"
    return bond.row(
        call_days=days, call_window=window, call_periods=periods, underlying="X", **more
    )


def with_fixings(folder, closes):
    dates = np.busday_offset(TODAY, np.arange(-len(closes), 0)).astype(str)
    fixings = {"underlying": "X", "date": dates, "close": closes}
    return {"market": write_market(folder / "market", fixings=fixings), "date": str(TODAY)}


@pytest.mark.parametrize(
    ("spot", "opens", "days", "past"),
    [
        (100.0, 365, 20, [100] * 29),
        (140.0, 60, 20, [100] * 29),
        (128.0, 1, 20, [100] * 29),
        (131.0, 1, 20, [100] * 15 + [140] * 14),
        (122.0, 1, 20, [100] * 5 + [140] * 22 + [120] * 2),
        (127.0, 1, 15, [140] * 14 + [100] * 15),
        (135.0, 1, 30, [100] * 9 + [140] * 20),
    ],
)
def test_soft_calls_against_counting(device, tmp_path, spot, opens, days, past):
    bond = replace(SOFT, spot=spot)
    found = priced(book(soft_row(bond, opens, days)), device, **with_fixings(tmp_path, past))
    expected, error = counted_price(bond, TODAY, opens / 365, days, 30, past, paths=150_000)
    assert error < 0.06 and found.price[0] == pytest.approx(expected, abs=0.15)


def test_a_soft_call_is_the_same_under_every_model_without_credit(device, tmp_path):
    """The clause model counts every close."""
    bond = replace(SOFT, spot=120, credit_spread=0)
    rows = (soft_row(bond, 200, model=name, **TF) for name in ("tf", "jump_to_default", "clause"))
    found = priced(book(*rows), device, paths=2**16, **with_fixings(tmp_path, [100] * 29))
    assert found.price[0] == pytest.approx(found.price[1], abs=0.005)
    assert found.price[0] == pytest.approx(found.price[2], abs=0.15)


@pytest.mark.parametrize("model", [TF, {"credit_elasticity": 2}])
def test_a_count_that_is_always_met_changes_nothing(device, model):
    day = {"call_periods": f"{after(259)}:{after(259)}:100", **model}
    row = replace(SOFT, spot=110, credit_spread=0.1, call_trigger=0.01).row(**day)
    found = priced(book(row, row | {"call_days": 20}), device, date=str(TODAY)).price
    assert found[0] == pytest.approx(found[1], abs=0.005)


def test_a_lone_call_date_is_alike_either_side_of_being_counted(device):
    rows = (
        soft_row(replace(SOFT, spot=120), 0) | {"call_periods": f"{after(n)}:{after(n)}:100"}
        for n in (272, 273, 274, 275)
    )
    steps = np.diff(priced(book(*rows), device, date=str(TODAY)).price)
    assert np.abs(steps - steps[0]).max() < 0.08


def test_a_counted_call_s_greeks_are_those_of_its_prices(device, tmp_path):
    spots, options = (122, 123, 124), with_fixings(tmp_path, [100] * 20 + [140] * 9)
    rows = (soft_row(replace(SOFT, spot=spot), 1) for spot in spots)
    found = priced(book(*rows), device, measures="greeks", **options)
    assert found.delta[1] == pytest.approx((found.price[2] - found.price[0]) / 2, rel=0.005)
    assert found.gamma[1] == pytest.approx((found.delta[2] - found.delta[0]) / 2, rel=0.05)


def test_missing_fixings_are_not_passed_over(tmp_path):
    book(soft_row(SOFT, 1)).to_csv(tmp_path / "book.csv", index=False)
    assert "score nothing" in run_and_warnings(tmp_path / "book.csv", date=str(TODAY))[1]
    for absent, warned in ((2, False), (7, True)):
        options = with_fixings(tmp_path, [140] * (29 - absent) + [np.nan] * absent)
        assert ("score nothing" in run_and_warnings(tmp_path / "book.csv", **options)[1]) == warned
    stale = with_fixings(tmp_path, [140] * 15 + [np.nan] * 14)
    assert "stop short of today" in price(book(soft_row(SOFT, 1)), **stale).message[0]


@pytest.mark.parametrize(
    "terms",
    [
        {"credit_spread": 0},
        {"credit_elasticity": 1, "call_trigger": 1.2},
        {"dividends": dict.fromkeys(np.arange(0.05, 4, 0.25).tolist(), 0.7)},
    ],
)
def test_notice_against_a_grid_for_each_call(device, terms):
    bond = replace(CALLABLE, call_notice_days=45, **terms)
    rows = [bond.row(), *[bond.row(**TF)] * (bond.credit_spread == 0)]
    found = priced(book(*rows), device).price.tolist()
    assert found == pytest.approx([Grid(bond).price()] * len(rows), abs=0.04)


@MODELS
def test_value_rises_with_notice_make_whole_and_protection(device, tmp_path, model):
    tables = pd.concat(TABLE.assign(name=f"x{n}", shares=n * TABLE.shares) for n in (0, 1, 2))
    market = write_market(tmp_path / "market", make_whole=tables)
    paying = replace(CALLABLE, dividends=dict.fromkeys(np.arange(0.05, 4, 0.25).tolist(), 0.7))
    for name, ladder in (
        ("call_notice_days", (None, 10, 30, 90)),
        ("make_whole", ("x0", "x1", "x2")),
        ("dividend_protection", (None, 0.5, 0.2, 0)),
    ):
        rows = book(*(paying.row(**model, **{name: term}) for term in ladder))
        assert (np.diff(priced(rows, device, market=market).price) > 0.05).all()


@MODELS
def test_a_make_whole_by_hand(device, tmp_path, model):
    """With no volatility or rates, a called holder's shares can be read off the table."""
    bond = Bond(spot=115, vol=0, rate=0, credit_spread=0, coupon=10, calls={0.25: 100})
    rows = (replace(bond, spot=spot).row(make_whole="mw", **model) for spot in (115, 450, 60))
    found = priced(book(*rows), device, market=write_market(tmp_path / "m", make_whole=TABLE))
    assert found.price.tolist() == pytest.approx([115 * (1 + 1.35 * 0.95 / 10), 450, 105], abs=0.01)


def test_a_ragged_make_whole_table_is_refused(tmp_path):
    market = write_market(tmp_path / "market", make_whole=TABLE[1:])
    with pytest.raises(InputError, match="MW needs the same stock prices"):
        price(book(CALLABLE.row()), market=market)


@MODELS
def test_protection_caps_dividends_in_scenarios_too(device, tmp_path, model):
    market = write_market(tmp_path / "m", spots={"underlying": ["X"], "spot": 90, "borrow": 0.01})
    (stress := tmp_path / "s.csv").write_text("scenario,underlying,dividends\nup,*,0.5\n")
    paying = Bond(dividends={0.3: 0.4, 1.3: 2.0}, dividend_yield=0.02)
    pairs = {
        "capped": (
            paying.row(dividend_protection=0.5),
            replace(paying, dividends={0.3: 0.4, 1.3: 0.5}),
        ),
        "full": (paying.row(dividend_protection=0), Bond()),
    }
    rows = [row | {"book": name} for name, (row, _) in pairs.items()]
    rows += [same.row() for _, same in pairs.values()]
    rows.append(replace(paying, dividends={0.3: 0.5, 1.3: 0.5}).row())
    frame = book(*(row | model for row in rows), underlying="X")
    done = run(frame, tmp_path / "run", device, market=market, stress=stress, measures="stress")
    found, pnl = done.trades.price, done.table("pnl").query("level == 'book'").set_index("name").pnl
    assert found[:2].tolist() == pytest.approx(found[2:4].tolist(), abs=1e-3)
    assert [pnl["capped"], pnl["full"]] == pytest.approx([found[4] - found[2], 0], abs=1e-3)


MANDATORY = {"product": "convertible", "years": 2.0, "coupons": "1:6;2:6", "underlying": "X"}
MANDATORY |= {"mandatory_price": 90.0, "conversion_price": 112.0}


def test_a_mandatory_by_replication(device):
    found = priced(book(MANDATORY, spot=100, vol=0.3, rate=0.04, credit_spread=0.02), device)
    calls = [100 / strike * black_scholes(100, strike, 2, 0.3, 0.04) for strike in (90, 112)]
    expected = 100 / 90 * 100 - calls[0] + calls[1] + 6 * np.exp(-0.06) + 6 * np.exp(-0.12)
    assert found.price[0] == pytest.approx(expected, abs=1e-9)
    assert [found.parity[0], found.jump_to_default[0]] == pytest.approx([100, -expected])


@pytest.mark.parametrize("pays", [False, True])
def test_each_strike_of_a_mandatory_takes_its_own_volatility(device, tmp_path, pays):
    option = {"product": "european", "years": 2.0, "underlying": "X", "book": "parts"}
    rows = book(
        MANDATORY | {"book": "whole", "coupons": None},
        option | {"option_type": "put", "strike": 90, "quantity": -100 / 90},
        option | {"option_type": "call", "strike": 112, "quantity": 100 / 112},
        option | {"product": "digital", "option_type": "put", "strike": 1e6, "cash": 100},
    ).assign(payoff=[None, None, None, "cash"], model=[None, *["black_scholes"] * 3])
    options = skewed.market(tmp_path / "market", pays) | {"measures": "greeks,sensitivities"}
    done = run(rows, tmp_path / "run", device, **options)
    totals = done.table("totals").query("level == 'book'").set_index("name")
    for name in ("value", "cash_delta", "vega_1pt", "rho_1bp"):
        assert totals[name]["whole"] == pytest.approx(totals[name]["parts"], rel=2e-3)
    vega = done.table("sensitivities").query("level == 'book' and kind == 'vega'")
    by_strike = vega.pivot_table("value", "moneyness", "name", "sum", fill_value=0)
    assert by_strike["whole"].tolist() == pytest.approx(by_strike["parts"].tolist(), abs=5e-3)


PLAIN = {"product": "convertible", "years": 3, "spot": 90, "vol": 0.3, "rate": 0.03}
PLAIN |= {"conversion_price": 100, "credit_spread": 0.02}
PERIOD = {"call_periods": "2027-01-04:2028-12-29:100", "call_trigger": 1.3}


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"model": "clause", "make_whole": "MW"}, "make_whole is 'MW': the clause model cannot"),
        ({"put_trigger": 0.7, "dividend_protection": 0}, "dividend_protection is '0': the clause"),
        ({"model": "clause", "call_notice_days": 30}, "call_notice_days is '30': the clause"),
        ({"model": "tf", "default_drop": 0.5}, "that takes model jump_to_default"),
        ({"default_drop": 1, "reset_trigger": 0.8}, "reset_trigger is '0.8': the jump_to_default"),
        ({"mandatory_price": 80, "puts": "1:100"}, "puts is '1:100': the mandatory"),
        ({"mandatory_price": 80, "redemption": 100}, "redemption is '100': the mandatory"),
        ({"mandatory_price": 120}, "not be above conversion_price"),
        ({"model": "mandatory"}, "mandatory_price is blank"),
        ({"model": "tf", "call_days": 20, "call_trigger": 1.3}, "call_periods is blank"),
        (PERIOD | {"model": "tf", "call_window": 30}, "call_days is blank"),
        (PERIOD | {"call_days": 31}, "must not exceed call_window"),
        (PERIOD | {"make_whole": "MW"}, "make_whole table lacks it"),
        ({"call_notice_days": 30}, "the row has no calls"),
        ({"day_count": "30/365"}, "day_count is '30/365'"),
        (PERIOD | {"exchange": "NYSEE"}, "exchange is 'NYSEE'"),
    ],
)
def test_a_term_is_honoured_or_fails_by_name(terms, words):
    found = price(book(PLAIN | terms, PLAIN), date=DATE)
    assert words in found.message[0] and found.status.tolist() == ["failed", "priced"]


def test_a_blank_model_is_the_one_whose_columns_are_filled():
    count = {"call_days": 20, "call_trigger": 1.3}
    open_now = count | {"call_periods": "2025-01-02:2028-12-29:100"}
    rows = {
        "clause": [count, open_now],
        "tf": [
            {},
            count | PERIOD,
            count | PERIOD | {"puts": "2:100"},
            open_now | {"call_notice_days": 30},
        ],
        "jump_to_default": [count | PERIOD | {"default_drop": 1}, {"credit_elasticity": 0}],
        "mandatory": [{"mandatory_price": 80}],
    }
    terms = [(model, PLAIN | row) for model, own in rows.items() for row in own]
    blank = priced(book(*(row for _, row in terms)), date=DATE)
    stated = priced(book(*(row | {"model": model} for model, row in terms)), date=DATE)
    assert blank.price.tolist() == stated.price.tolist()


def test_old_tags_that_name_no_term_change_nothing():
    tags = {"mark_to": "mid", "exchange": "OTC", "make_whole": "N", "dividend_protection": "none"}
    assert priced(book(PLAIN | tags)).price[0] == priced(book(PLAIN)).price[0]


def test_a_clause_s_terms_without_its_trigger_draw_a_warning(tmp_path):
    book(PLAIN | {"put_price": 110, "call_days": 20}).to_csv(tmp_path / "book.csv", index=False)
    said = run_and_warnings(tmp_path / "book.csv", paths=1024)[1]
    assert "without put_trigger" in said and "without call_trigger" in said


def test_new_terms_stay_tags_as_they_were_written():
    stock = {"product": "stock", "spot": 10, "Exchange": "dark pool", "Default Drop (%)": "n.a."}
    rows = book(stock, PLAIN | {"Default Drop (%)": "50"}, PLAIN | {"Default Drop (%)": None})
    found = priced(rows)
    assert found["Exchange"][0] == "dark pool" and found["Default Drop (%)"][0] == "n.a."
    assert found.price[1] == priced(book(PLAIN | {"default_drop": 0.5})).price[0] != found.price[2]
