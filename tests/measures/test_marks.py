"""Implied inputs, cheapness, and trades that are marked to their market prices."""

import numpy as np
import pandas as pd
import pytest
import skewed
from helpers import CALL, EXAMPLES, HESTON, book, price, priced, run, write_history

from riskengine.analyses.compare import compare
from riskengine.analyses.explain import explain
from riskengine.run.folder import RunFolder

TERMS = {"product": "convertible", "years": 3.0, "conversion_price": 120.0, "underlying": "X"}
TERMS |= {"coupons": "0.4:2;1.4:2;2.4:2;3:1.2", "accrual_start": -0.6}
BONDS = {
    "tf": TERMS | {"calls": "2:104"},
    "jump_to_default": TERMS | {"credit_elasticity": 1.0, "puts": "2:100"},
    "clause": TERMS | {"call_trigger": 1.3, "call_days": 15},
    "mandatory": TERMS | {"mandatory_price": 98.0},
}


@pytest.fixture
def market(tmp_path):
    return skewed.market(tmp_path / "market")


@pytest.mark.parametrize("name", BONDS)
def test_implied_inputs_return_the_mark(device, market, name):
    model = priced(book(BONDS[name]), device, **market)
    mark = model.price[0] - (0.2 if name == "mandatory" else 1.5)
    rows = book(
        {"market_price": mark}, {"market_clean_price": mark - model.accrued[0]}, **BONDS[name]
    )
    found = priced(rows, device, **market)
    assert found.price.tolist() == [model.price[0]] * 2
    assert found.cheapness.tolist() == pytest.approx([model.price[0] / mark - 1] * 2)
    assert found.implied_spread[0] == pytest.approx(found.implied_spread[1], abs=1e-4)
    implied = {"vol": found.implied_vol[0]}, {"credit_spread": found.implied_spread[0]}
    again = priced(book(*implied, **BONDS[name]), device, **market)
    assert (np.abs(again.price - mark) < 1e-4 + 4 * again.std_error).all()


@pytest.mark.parametrize("moved", ["vol", "spread"])
def test_marking_to_a_price_returns_that_price(device, market, moved):
    rows = book(*(BONDS[name] for name in BONDS if (name, moved) != ("mandatory", "vol")))
    marks = priced(rows, device, **market).price - 0.6
    found = priced(rows.assign(market_price=marks), device, mark_to=moved, **market)
    assert (np.abs(found.price - marks) < np.where(found.method == "mc", 0.02, 1e-4)).all()
    assert (found[f"{moved}_shift"] * (1 if moved == "spread" else -1) > 0).all()
    assert found.cheapness.tolist() == pytest.approx((0.6 / marks).tolist())


@pytest.mark.parametrize(
    ("terms", "moved", "table"),
    [
        (BONDS["jump_to_default"], "spread", "credit"),
        (BONDS["jump_to_default"], "vol", "vols"),
        (skewed.TRADES["american"], "vol", "vols"),
        (skewed.TRADES["barrier"], "vol", "vols"),
    ],
)
def test_risk_starts_from_the_mark(device, tmp_path, market, terms, moved, table):
    """As on a market whose files have been shifted."""
    write_history(history := tmp_path / "history.csv", days=61)
    options = {"measures": "greeks,stress,var", "history": history, "window": 60}
    shifted = skewed.market(tmp_path / "shifted", **{table: lambda own: own[moved] + 0.03})
    rows = book(terms | {"underlying": "X"})
    wanted = run(rows, tmp_path / "wanted", device, **options, **shifted)
    rows = rows.assign(market_price=wanted.trades.price, mark_to=moved)
    found = run(rows, tmp_path / "found", device, **options, **market)
    assert found.trades[f"{moved}_shift"][0] == pytest.approx(0.03, abs=1e-5)
    for name in ("delta", "gamma", "vega", "cs01", "jump_to_default", "es_contribution"):
        assert found.trades[name][0] == pytest.approx(wanted.trades[name][0], rel=5e-3, abs=1e-6)
    pnl = (one.table("pnl").pnl.tolist() for one in (found, wanted))
    assert next(pnl) == pytest.approx(next(pnl), abs=5e-3)
    told = explain(RunFolder(found.path), "T0")
    assert told.reproduced == told.stored


def test_a_bond_marked_at_60_is_carried_at_60(market):
    row = BONDS["tf"] | {"spot": 20, "market_clean_price": 60, "mark_to": "spread", "quantity": 10}
    found = priced(book(row), measures="greeks", **market).iloc[0]
    assert [found.clean_price, found.value] == pytest.approx([60, 612], abs=1e-3)
    assert [found.hedge_shares, found.parity_delta] == pytest.approx(
        [-10 * found.delta, 1.2 * found.delta]
    )


def test_a_mark_near_the_least_price_is_found_between_rungs(device):
    """The price falls with the spread, and then rises towards parity plus recovery."""
    row = BONDS["jump_to_default"] | {"spot": 70, "vol": 0.35, "rate": 0.03, "puts": None}
    spreads = np.linspace(0.1, 0.4, 16)
    curve = priced(book(*({"credit_spread": s} for s in spreads), **row), device).price
    assert 0 < curve.argmin() < 15
    row |= {"credit_spread": 0.02, "market_price": curve.min() + 0.002, "mark_to": "spread"}
    assert priced(book(row), device).price[0] == pytest.approx(row["market_price"], abs=1e-4)


def test_options_are_marked_under_their_own_models(device):
    rows = book(CALL, CALL | HESTON, EXAMPLES["asian"], EXAMPLES["american"], market_price=8.0)
    found = priced(rows, device, mark_to="vol")
    assert found.price.tolist() == pytest.approx([8] * 4, abs=5e-3)
    assert found.vol[0] == pytest.approx(found.implied_vol[0])


def test_compare_puts_a_new_mark_and_a_new_hazard_under_credit(tmp_path, market):
    row = BONDS["jump_to_default"] | {"mark_to": "spread"}
    runs = [
        RunFolder(run(book(row | own), tmp_path / name, **market).path)
        for name, own in (("a", {"market_price": 112}), ("b", {"market_price": 107, "spot": 95}))
    ]
    found = compare(*runs).iloc[0]
    assert found.spot < -1 and found.spot + found.credit == pytest.approx(-5, abs=1e-4)


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        (BONDS["tf"] | {"market_price": 50, "mark_to": "vol"}, "no volatility up to 500% takes"),
        (BONDS["tf"] | {"market_price": 300, "mark_to": "spread"}, "to its mark of 300"),
        (BONDS["tf"] | {"mark_to": "vol"}, "the row has no market_price"),
        (BONDS["tf"] | {"market_price": 99, "market_clean_price": 98}, "not both"),
        (BONDS["tf"] | {"market_price": 99, "mark_to": "rate"}, "one of none, vol, spread"),
        (CALL | {"market_price": 9, "mark_to": "spread"}, "has no credit spread"),
    ],
)
def test_a_mark_that_cannot_be_met_fails_its_trade(market, terms, words):
    found = price(book(terms, BONDS["tf"]), **market)
    assert words in found.message[0] and found.status.tolist() == ["failed", "priced"]
    assert pd.isna(found.price[0])
