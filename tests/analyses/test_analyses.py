"""explain, whatif, compare and backtest."""

import json

import numpy as np
import pandas as pd
import pytest
import skewed
from helpers import (
    CALL,
    DATE,
    EXAMPLES,
    book,
    command_here,
    mixed_book,
    priced,
    run,
    write_history,
    write_market,
)

from riskengine.analyses.backtest import coverage_tests
from riskengine.analyses.compare import EFFECTS, compare
from riskengine.analyses.explain import explain
from riskengine.analyses.whatif import what_if
from riskengine.run.folder import RunFolder


def test_explain_reproduces_every_product(device, tmp_path):
    result = run(mixed_book(), tmp_path, device, shards=3)
    for trade_id, stored in zip(result.trades.trade_id, result.trades.price, strict=True):
        found = explain(RunFolder(tmp_path), trade_id)
        assert found.comparable and found.reproduced == stored
    shown = command_here("explain", tmp_path, "asian").stdout
    assert all(
        word in shown
        for word in ("observations", "zero rate", "sobol", "key", "std_error", "identical")
    )
    assert command_here("explain", tmp_path, "nobody").returncode == 2


def test_whatif_equals_a_run_with_the_extra_trades(device, tmp_path):
    write_history(tmp_path / "history.csv")
    options = {
        "measures": "var,mcvar",
        "history": tmp_path / "history.csv",
        "date": DATE,
        "window": 40,
        "mcvar_scenarios": 20,
    }
    trades = mixed_book().iloc[:7]
    held, extra = (
        trades.query("underlying != 'Z'"),
        trades.query("underlying == 'Z'").assign(book=["A", "new"]),
    )
    extra.to_csv(tmp_path / "extra.csv", index=False)
    before = run(held, tmp_path / "held", device, **options)
    after = run(pd.concat([held, extra]), tmp_path / "all", device, **options)
    (tmp_path / "history.csv").unlink()  # the run has its own copy

    found = what_if(RunFolder(before.path), tmp_path / "extra.csv", tmp_path / "extra").merge(
        after.risk
    )
    assert set(found.name) == {"total", "A", "new"} and len(found) == 12
    np.testing.assert_allclose(found.after, found.value)
    assert json.loads((tmp_path / "extra/summary.json").read_text())["trades"] == len(extra)
    assert (
        command_here(
            "whatif", before.path, tmp_path / "extra.csv", "--out", tmp_path / "whatif.csv"
        ).returncode
        == 0
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "whatif.csv").after, found.after)


def test_compare_finds_each_cause(device, tmp_path):
    option = CALL | {"years": None, "expiry": "2026-12-01", "currency": "USD", "quantity": 1}
    bond = EXAMPLES["split_convertible"] | {
        "years": None,
        "expiry": "2026-12-01",
        "coupons": None,
        "calls": None,
        "currency": "USD",
        "quantity": 1,
    }
    changes = {
        "spot": (option, {"spot": 103.0}),
        "vol": (option, {"vol": 0.3}),
        "rates": (option | {"product": "american"}, {"rate": 0.05}),
        "dividends": (option, {"dividend_yield": 0.03}),
        "credit": (bond, {"credit_spread": 0.04}),
        "fx": (option | {"currency": "EUR"}, {}),
        "resized": (option, {"quantity": 3}),
        "residual": (option, {"strike": 95.0}),
    }
    first = [terms | {"trade_id": name} for name, (terms, _) in changes.items()]
    second = [terms | change | {"trade_id": name} for name, (terms, change) in changes.items()]
    shared = [
        option | {"trade_id": "time"},
        option | {"trade_id": "expires", "expiry": "2026-01-03"},
    ]
    for name, rows, date, fx in (
        ("a", [*first, option | {"trade_id": "dropped"}], DATE, 1.1),
        ("b", [*second, option | {"trade_id": "new"}], "2026-01-09", 1.2),
    ):
        market = write_market(tmp_path / f"market_{name}", fx={"currency": ["EUR"], "rate": fx})
        run(book(*rows, *shared), tmp_path / name, device, date=date, market=market, currency="USD")

    found = compare(RunFolder(tmp_path / "a"), RunFolder(tmp_path / "b")).set_index("trade_id")
    np.testing.assert_allclose(found[list(EFFECTS)].sum(axis=1), found.change + found.cash_flows)
    assert not found.pnl[["new", "dropped"]].any()  # dealing is no profit
    for name in EFFECTS:
        others = found.loc[name, [effect for effect in EFFECTS if effect not in (name, "time")]]
        assert abs(found.loc[name, name]) > 0.1 and others.abs().max() < 2e-3, name
    aged = [priced(book(option), date=date).price[0] for date in (DATE, "2026-01-09")]
    assert found.time["spot"] == pytest.approx(aged[1] - aged[0])
    assert found.time["expires"] == -found.before["expires"]  # at the money
    assert command_here("compare", tmp_path / "a", tmp_path / "b").returncode == 0


@pytest.mark.parametrize("skew_comes", [True, False])
def test_compare_follows_a_skew_that_changes_the_model(skew_comes, tmp_path):
    trades = skewed.trades("digital", "barrier", "european", quantity=1)
    flat, higher = {"vols": lambda v: 0.22 + 0 * v.vol}, {"curves": lambda c: c.rate + 0.01}
    first, second = (flat, {}) if skew_comes else ({}, flat)
    a, mixed, b = (
        run(trades, tmp_path / name, **skewed.market(tmp_path / f"m{name}", False, **moves)).trades
        for name, moves in {"a": first, "mixed": second, "b": second | higher}.items()
    )
    assert a.model_used[0] != b.model_used[0]
    found = compare(RunFolder(tmp_path / "a"), RunFolder(tmp_path / "b"))
    found = found.set_index("trade_id").loc[a.trade_id]
    assert found.vol.tolist() == pytest.approx(list(mixed.value - a.value), abs=1e-3)
    assert found.rates.tolist() == pytest.approx(list(b.value - mixed.value), abs=1e-3)
    assert found.residual.abs().max() < 1e-3


def test_compare_moves_whole_curves_and_surfaces(tmp_path):
    put = {
        "product": "american",
        "option_type": "put",
        "strike": 95.0,
        "years": 1.5,
        "underlying": "X",
        "spot": 100.0,
    }
    markets = {
        "a": ([0.03, 0.03], [0.2, 0.3]),
        "b": ([0.02, 0.05], [0.25, 0.25]),
        "mixed": ([0.03, 0.03], [0.25, 0.25]),
    }
    values = {}
    for name, (rates, vols) in markets.items():
        tables = {
            "curves": {"currency": "USD", "years": [1, 2], "rate": rates},
            "vols": {"underlying": "X", "years": [1, 2], "strike": 100, "vol": vols},
        }
        values[name] = run(
            book(put), tmp_path / name, market=write_market(tmp_path / f"m{name}", **tables)
        ).summary["value"]
    found = compare(RunFolder(tmp_path / "a"), RunFolder(tmp_path / "b")).iloc[0]
    expected = {
        "vol": values["mixed"] - values["a"],
        "rates": values["b"] - values["mixed"],
        "residual": 0,
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected, abs=2e-3)


def exceptions_on(*days):
    return np.isin(np.arange(250), days)


def test_basel_zones_and_coverage_statistics():
    zones = [coverage_tests(exceptions_on(*range(n)), 0.99)["basel_zone"] for n in range(13)]
    assert zones == ["green"] * 5 + ["yellow"] * 5 + ["red"] * 3  # Basel's table for 250 days
    for days, confidence in ((50, 0.999), (2, 0.99), (2, 0.99999)):
        assert coverage_tests(np.zeros(days, bool), confidence)["basel_zone"] == "green"
    spread, bunched = (
        coverage_tests(exceptions_on(*days), 0.99)
        for days in ((10, 60, 110, 160, 210), range(10, 15))
    )
    assert spread["kupiec_statistic"] == pytest.approx(
        2 * (5 * np.log(2) + 245 * np.log(0.98 / 0.99))
    )
    from scipy.stats import chi2_contingency

    transitions = [[243, 1], [1, 4]]
    g_test = chi2_contingency(transitions, correction=False, lambda_="log-likelihood")
    assert bunched["christoffersen_statistic"] == pytest.approx(g_test.statistic)
    assert bunched["christoffersen_p_value"] < 1e-6 < 0.5 < spread["christoffersen_p_value"]


def test_backtest_never_looks_ahead(tmp_path):
    profits = 100 * write_history(tmp_path / "history.csv", days=200).X.pct_change()
    book(EXAMPLES["stock"], underlying="X").to_csv(tmp_path / "book.csv", index=False)
    options = ["--history", tmp_path / "history.csv", "--date", DATE, "--window", 50, "--days", 120]
    done = command_here("backtest", tmp_path / "book.csv", *options, "--out", tmp_path / "run")
    assert done.returncode == 0 and "basel zone" in done.stdout
    found = pd.read_parquet(tmp_path / "run/backtest.parquet")
    np.testing.assert_allclose(found["var"], -profits.rolling(50).min().shift().tail(120))
    np.testing.assert_allclose(found.pnl, profits.tail(120))
    assert (
        json.loads((tmp_path / "run/backtest.json").read_text())["tests"][0]["exceptions"]
        == (-found.pnl > found["var"]).sum()
    )
