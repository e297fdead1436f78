"""Moves by tenor, skew, dividends and FX, and the selectors of a stress file."""

import numpy as np
import pandas as pd
import pytest
import skewed
from helpers import CALL, DATE, EXAMPLES, black_scholes, book, priced, run, saved, write_market

from riskengine import InputError

NAMES = [name for name in skewed.TRADES if name != "clause_convertible"]
PATHS = {"paths": 16384}


def line(quotes, short, long):
    """Through a move at three months and one at two years."""
    return np.interp(quotes.years, [0.25, 2], [short, long])


STRESS = """scenario,underlying,tenor,spot,vol,relative_vol,rate,credit_spread,skew,dividends
vols,X,3m,,0.02,,,,,
vols,X,2y,,0.005,,,,,
ratios,*,3m,,,0.1,,,,
ratios,*,2y,,,0.04,,,,
curves,*,3m,,,,-0.005,0.002,,
curves,*,2y,,,,0.01,0.015,,
curves,*,,,,,0.001,,,
skew,*,,,,,,,0.001,
dividends,*,,-0.05,,,,,,-0.5
"""
BY_STRESS = {
    "vols": {"vols": lambda q: q.vol + line(q, 0.02, 0.005)},
    "ratios": {"vols": lambda q: q.vol * line(q, 1.1, 1.04)},
    "curves": {
        "curves": lambda q: q.rate + 0.001 + line(q, -0.005, 0.01),
        "credit": lambda q: q.spread + line(q, 0.002, 0.015),
    },
    "skew": {"vols": lambda q: q.vol + 0.001 * (skewed.SPOT - q.strike) / 10},
    "dividends": {"spots": lambda q: 0.95 * q.spot, "dividends": lambda q: q.amount / 2},
}


def pnl_by_book(found):
    table = found.table("pnl").query("level == 'book'")
    return table.pivot(index="name", columns="scenario", values="pnl")


def assert_equals_a_run_on_moved_files(pnl, moves, device, folder):
    trades = skewed.trades(*NAMES)
    base, moved = (
        priced(trades, device, **skewed.market(folder / name, **own), **PATHS).set_index("trade_id")
        for name, own in (("base", {}), ("moved", moves))
    )
    expected = moved.price - base.price
    assert expected.abs().max() > 0.05
    np.testing.assert_allclose(pnl[NAMES], expected, rtol=2e-3, atol=2e-3)


@pytest.fixture(scope="module")
def stressed(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stressed")
    options = skewed.market(folder / "market") | {"stress": saved(folder, STRESS)} | PATHS
    trades = skewed.trades(*NAMES, book=NAMES)
    return pnl_by_book(run(trades, folder / "run", device, measures="stress", **options))


@pytest.mark.parametrize("scenario", BY_STRESS)
def test_a_stress_equals_a_run_on_moved_files(scenario, stressed, device, tmp_path):
    assert_equals_a_run_on_moved_files(stressed[scenario], BY_STRESS[scenario], device, tmp_path)


@pytest.mark.parametrize(
    ("levels", "options", "moves"),
    [
        (
            {
                **{"X:vol:0.25y": (0.2, 0.22), "X:vol:2y": (0.25, 0.26)},
                **{"USD:rate:3m": (0.03, 0.026), "USD:rate:2y": (0.04, 0.05)},
                **{"X:credit:3m": (0.01, 0.012), "X:credit:2y": (0.02, 0.035)},
            },
            {},
            BY_STRESS["curves"]
            | BY_STRESS["ratios"]
            | {"curves": lambda q: q.rate + line(q, -0.004, 0.01)},
        ),
        (
            {"*:vol": (0.2, 0.24)},
            {"vol_decay": 0.5},
            {"vols": lambda q: q.vol * 1.2 ** np.sqrt(np.minimum(1, 1 / 12 / q.years))},
        ),
    ],
    ids=["by tenor", "decaying"],
)
def test_a_historical_move_equals_a_run_on_moved_files(levels, options, moves, device, tmp_path):
    dates = pd.bdate_range(end=DATE, periods=2, name="date")
    pd.DataFrame({"X": (100, 100)} | levels, dates).to_csv(tmp_path / "history.csv")
    options = options | skewed.market(tmp_path / "market") | PATHS
    found = run(
        *(skewed.trades(*NAMES, book=NAMES), tmp_path / "run", device),
        **{"measures": "var", "history": tmp_path / "history.csv", "window": 1} | options,
    )
    assert_equals_a_run_on_moved_files(pnl_by_book(found)[DATE], moves, device, tmp_path)


def test_a_single_number_moves_at_the_trades_expiry(device, tmp_path):
    stress = saved(tmp_path, "scenario,tenor,vol,rate\ntwist,6m,0.04,0.01\ntwist,2y,0.01,-0.02\n")
    found = run(
        book(CALL, dividend_yield=0).assign(dividend_yield=0),
        *(tmp_path / "run", device),
        **{"measures": "stress", "stress": stress},
    )
    expected = black_scholes(100, 100, 1, 0.28, 0.04) - black_scholes(100, 100, 1, 0.25, 0.04)
    assert found.table("pnl").pnl[0] == pytest.approx(expected, abs=1e-8)


def stocks_under(text, folder, **tags):
    owners = {"A": "USD", "B": "USD", "C": "EUR", "D": "EUR"}
    rows = [{"underlying": n, "book": n, "currency": c} for n, c in owners.items()]
    trades = book(*rows, **EXAMPLES["stock"]).assign(sector=["oil", "oil", "oil", "tech"], **tags)
    market = write_market(folder / "market", fx={"currency": ["EUR"], "rate": 2.0})
    options = {"market": market, "currency": "USD", "stress": saved(folder, text, "stress.csv")}
    return pnl_by_book(run(trades, folder / "run", measures="stress", **options))


def test_the_narrowest_selector_wins_and_a_currency_keeps_its_fx(tmp_path):
    text = """scenario,underlying,Sector,currency,spot,fx
    all,*,,,-0.1,
    all,,oil,,-0.2,
    all,A,,,-0.3,
    all,,,EUR,,0.1
    europe,,,eur,-0.5,
    """
    pnl = stocks_under(text.replace("    ", ""), tmp_path)
    np.testing.assert_allclose(pnl["all"], [-30, -20, 200 * (0.88 - 1), 200 * (0.99 - 1)])
    np.testing.assert_allclose(pnl["europe"], [0, 0, -100, -100])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("scenario,sector,size,spot\ns,oil,,0.1\ns,,big,0.2\n", "neither is narrower"),
        ("scenario,currency,fx\ns,USD,0.1\n", "cannot move against itself"),
        ("scenario,tenor,vol\ns,soon,0.1\n", "write it like 10d"),
        ("scenario,tenor,vol\ns,12m,0.1\ns,1y,0.2\n", "twice"),
        ("scenario,tenor,spot\ns,3m,0.1\ns,1y,0.2\n", "it has no tenors"),
    ],
)
def test_an_ambiguous_stress_is_refused(text, words, tmp_path):
    with pytest.raises(InputError, match=words):
        stocks_under(text, tmp_path, size="big")


def test_a_tag_that_differs_within_an_underlying_cannot_select(tmp_path):
    trades = book({"desk": "a"}, {"desk": "b"}, underlying="X", **CALL)
    stress = saved(tmp_path, "scenario,desk,spot\ns,a,0.1\n")
    with pytest.raises(InputError, match="differs among the trades of X"):
        run(trades, tmp_path / "run", measures="stress", stress=stress)


def test_a_scenario_spelt_two_ways_is_pointed_out(tmp_path):
    stress = saved(tmp_path, "scenario,tenor,rate\nsteeper,3m,-0.01\nSteeper.,2y,0.01\n")
    found = run(book(CALL), tmp_path / "run", measures="stress", stress=stress)
    assert any("'steeper' and 'Steeper.'" in text for text in found.summary["warnings"])


def test_a_history_by_tenor_may_have_its_dates_last(tmp_path):
    history = saved(tmp_path, "X:vol:3m,X,date\n0.2,100,2026-01-01\n0.22,100,2026-01-02\n")
    options = {"measures": "var", "history": history, "window": 1, "date": "2026-01-02"}
    found = run(book(CALL, underlying="X"), tmp_path / "run", **options)
    moved, base = (priced(book(CALL | {"vol": CALL["vol"] * x})).price for x in (1.1, 1))
    assert pnl_by_book(found).iloc[0, 0] == pytest.approx((moved - base).item())
