"""P&L by trade adds up to the stored P&L, and is what each trade has alone."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skewed
from helpers import CALL, black_scholes, book, command_here, run, saved, write_history

import riskengine
from riskengine.analyses import drill
from riskengine.analyses.drill import trade_pnl
from riskengine.notices import collecting
from riskengine.run.folder import RunFolder

PLAIN = CALL | {"underlying": "Y", "dividend_yield": 0.0}


@pytest.fixture(scope="module")
def desk(device, tmp_path_factory):
    """On a skew, in chunks, with two currencies, a mark, a basket, a default and some faults."""
    folder = tmp_path_factory.mktemp("drill")
    others = book(
        PLAIN | {"trade_id": "=plain", "quantity": -7},
        PLAIN | {"trade_id": "euro", "currency": "EUR"},
        PLAIN | {"trade_id": "marked", "product": "american", "vol": None, "market_price": 12.0},
        PLAIN | {"trade_id": "calm", "vol": 0.01},
        PLAIN | {"trade_id": "bad", "vol": -1},
        PLAIN | {"trade_id": "old", "years": None, "expiry": "2020-01-01"},
        skewed.CONTRACT | {"trade_id": "basket", "product": "basket", "underlying": "X"},
    )
    frame = pd.concat([skewed.trades("american", "asian", "barrier", "split_convertible"), others])
    frame = frame.assign(currency=frame.currency.fillna("USD"), desk=[*"ab" * 6][: len(frame)])
    write_history(folder / "history.csv", days=301, **{"EUR:fx": np.linspace(1, 1.5, 301) ** 0.5})
    stress = "scenario,spot,vol,default\ncrash,-0.2,0.1,\nlull,0,-0.02,\nruin,,,1\n"
    options = skewed.market(folder / "market") | {"stress": saved(folder, stress, "stress.csv")}
    saved(folder / "market", "currency,rate\nEUR,1.2\n", "fx.csv")
    options |= {"history": folder / "history.csv", "window": 60, "stressed_window": "worst"}
    options |= {"measures": "stress,var,mcvar", "mcvar_scenarios": 10, "paths": 1024}
    options |= {"group_by": "desk,trade_id", "currency": "USD", "chunk_rows": 6, "shards": 3}
    return run(frame, folder / "run", device, **options)


@pytest.mark.parametrize("scenario", [None, "worst", "ruin", "2025-12-01"])
@pytest.mark.parametrize(("level", "name"), [("total", "total"), ("desk", "b")])
def test_the_trades_add_up_to_their_group(desk, level, name, scenario):
    with collecting() as warnings:
        found = trade_pnl(RunFolder(desk.path), level, name, scenario=scenario)
    keys = ["kind", "scenario"]
    stored = desk.pnl.query("level == @level and name == @name").set_index(keys).pnl
    sums = found.groupby(keys).pnl.sum()
    np.testing.assert_allclose(sums, stored[sums.index], rtol=0, atol=1e-9)
    assert not warnings and (found.groupby(keys).size() == (11 if name == "total" else 5)).all()
    if scenario == "worst":
        assert sorted(sums.index) == sorted(stored.groupby("kind").idxmin())
    assert len(sums) == len(stored) or scenario

    alone = desk.pnl.query("level == 'trade_id'").set_index(["name", *keys])
    own = alone.loc[pd.MultiIndex.from_frame(found[["trade_id", *keys]])]
    np.testing.assert_allclose(found.pnl, own.pnl.where(own.complete), rtol=0, atol=1e-9)


def test_one_scenario_by_formula(desk):
    assert desk.trades.interpolation_error.count() >= 3 and desk.summary["failed"] == 1
    found = trade_pnl(RunFolder(desk.path), "underlying", "y", scenario="Crash")
    pnl = found.set_index("trade_id").pnl
    change = black_scholes(80, 100, 1, 0.35, 0.04) - black_scholes(100, 100, 1, 0.25, 0.04)
    assert pnl[["=plain", "euro", "old"]].tolist() == pytest.approx([-7 * change, 1.2 * change, 0])
    assert sorted(pnl.index[pnl.isna()]) == ["bad", "calm"] and pnl.dropna().is_monotonic_increasing


def test_the_command_shows_and_streams(desk, tmp_path, monkeypatch):
    monkeypatch.setattr(drill, "_ROWS_A_PIECE", 100)
    line = ("drill", desk.path, "--level", "desk", "--name", "b", "--kind", "historical")
    done = command_here(*line, "--top", 2, "--out", tmp_path / "b.parquet")
    stored = desk.pnl.query("level == 'desk' and name == 'b' and kind == 'historical'")
    worst = stored.loc[stored.pnl.idxmin()]
    assert done.returncode == 0 and f"Historical scenario {worst.scenario}" in done.stdout
    *shown, rest, whole = (line.split() for line in done.stdout.strip().splitlines()[-4:])
    assert whole == ["desk", "b", f"{worst.pnl:,.2f}"] and rest[:2] == ["3", "more"]
    alone = desk.pnl.query("kind == 'historical' and scenario == @worst.scenario").set_index("name")
    sizes = alone.pnl[desk.trades.query("desk == 'b'").trade_id].abs()
    assert {line[0] for line in shown} == set(sizes.nlargest(2).index)
    sums = pd.read_parquet(tmp_path / "b.parquet").groupby("scenario").pnl.sum()
    np.testing.assert_allclose(sums, stored.pnl, atol=1e-9)
    assert command_here(*line, "--out", tmp_path / "b.parquet").returncode == 2

    done = command_here("drill", desk.path, "--scenario", "crash", "--out", tmp_path / "all.csv")
    assert done.returncode == 3 and "'=plain" in set(pd.read_csv(tmp_path / "all.csv").trade_id)


@pytest.mark.parametrize(
    ("choice", "said"),
    [
        ({"level": "sector", "name": "a"}, "no level 'sector'; it has total, book"),
        ({"level": "desk"}, "which desk"),
        ({"level": "desk", "name": "c"}, "no desk 'c'"),
        ({"scenario": "crsh"}, "mean 'crash'"),
        ({"kind": "historic"}, "mean 'historical'"),
        ({}, "limit is 1,000 in memory"),
    ],
)
def test_what_the_run_lacks_is_refused(desk, choice, said, monkeypatch):
    monkeypatch.setattr(drill, "MAX_HELD_ROWS", 1000)
    with pytest.raises(riskengine.InputError, match=said):
        trade_pnl(RunFolder(desk.path), **choice)


def test_a_sum_that_differs_is_a_warning(desk, tmp_path):
    copy = Path(shutil.copytree(desk.path, tmp_path / "run"))
    desk.pnl.assign(pnl=desk.pnl.pnl + 0.01).to_parquet(copy / "pnl.parquet")
    with collecting() as warnings:
        trade_pnl(RunFolder(copy), scenario="crash")
    assert "as much as 0.01 from" in warnings[0]
