"""Scenario P&L is quiet, and knows its own error."""

import numpy as np
import pandas as pd
import pytest
import skewed
from helpers import DATE, EXAMPLES, book, priced, run, saved, shared_file, write_history

MOVES = "scenario,spot,vol\ndown,-0.01,0\ncrash,-0.1,0.05\n"


def total(found, table):
    return found.table(table).query("level == 'total'")


def stressed(trades, folder, name, device, **options):
    stress = saved(folder, MOVES)
    found = run(trades, folder / name, device, measures="stress", stress=stress, **options)
    return total(found, "pnl").set_index("scenario")


def test_a_daily_knock_outs_pnl_is_the_same_for_every_seed(device, tmp_path):
    trade = skewed.trades("barrier").assign(barrier_type="down_out", observations=252)
    options = skewed.market(tmp_path / "market")
    one, other = (stressed(trade, tmp_path, str(n), device, seed=n, **options) for n in (1, 2))
    assert list(one.pnl) == list(other.pnl) and not one.std_error.any()
    sampled = stressed(trade.assign(method="mc"), tmp_path, "mc", device, paths=2**17, **options)
    assert ((sampled.pnl - one.pnl).abs() < 4.5 * sampled.std_error + 2e-3).all()


def test_errors_of_pnl_var_and_es_match_their_spread_over_seeds(device, tmp_path):
    write_history(tmp_path / "history.csv")
    trades = book(EXAMPLES["asian"], EXAMPLES["lookback"], underlying="X")
    options = {"measures": "var", "history": tmp_path / "history.csv", "window": 40}
    options |= {"date": DATE, "paths": 4096}
    runs = [run(trades, tmp_path / str(n), device, seed=n, **options) for n in range(16)]
    for table, column in (("pnl", "pnl"), ("risk", "value")):
        values, errors = (
            np.array([total(one, table)[name] for one in runs]) for name in (column, "std_error")
        )
        ratio = np.sqrt(values.var(axis=0, ddof=1).mean() / (errors**2).mean())
        assert 0.6 < ratio < 1.5, table


@pytest.mark.parametrize(
    "terms",
    [
        {},
        {"conversion_price": 150.0, "put_trigger": 0.7, "put_reset_probability": 0.5},
        {"reset_floor": 95.0, "reset_markup": 1.05, "reset_probability": 0.7, "call_window": 40},
    ],
)
def test_the_guide_quietens_a_clause_bond_and_adds_no_bias(terms, device, tmp_path):
    bond, options = skewed.trades("clause_convertible", **terms), skewed.market(tmp_path / "market")
    guided, plain = (
        stressed(bond, tmp_path, use, device, control_variates=use, paths=2**19, **options)
        for use in ("auto", "off")
    )
    assert ((guided.pnl - plain.pnl).abs() < 4 * np.hypot(plain.std_error, guided.std_error)).all()
    assert (guided.std_error < 0.6 * plain.std_error).all()


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu"])
def test_six_hedged_clause_bonds_have_a_var_that_is_not_noise(device, tmp_path):
    """With the stock as the only control, and the price's paths, four seeds give a VaR of 200,
    186, 124 and 63: a standard deviation of 63."""
    listed = pd.read_csv(shared_file("data/china_convertibles_2023-06-09.csv"))
    bonds = listed.loc[30::55, :"underlying"].head(6).assign(quantity=1000)
    deltas = priced(bonds, device, measures="greeks").delta.to_numpy()
    stocks = bonds[["underlying", "spot"]].assign(product="stock", quantity=-1000 * deltas)
    trades = pd.concat([bonds, stocks.assign(trade_id=stocks.underlying)])
    generator = np.random.default_rng(0)
    draws = 0.6 * generator.normal(size=(251, 1)) + 0.8 * generator.normal(size=(251, 6))
    closes = np.exp((draws * bonds.vol.to_numpy() / np.sqrt(252)).cumsum(axis=0))
    dates = pd.bdate_range(end="2023-06-09", periods=251, name="date")
    pd.DataFrame(closes, dates, list(bonds.underlying)).to_csv(tmp_path / "history.csv")
    options = {"history": tmp_path / "history.csv", "window": 250, "date": "2023-06-09"}
    runs = [
        run(trades, tmp_path / str(n), device, measures="var", seed=n, **options) for n in range(8)
    ]
    var = pd.concat([total(one, "risk").query("measure == 'var'") for one in runs])
    assert ((var.value - var.value.mean()).abs() < 3 * var.std_error).all()
    assert var.std_error.mean() < 63 / 5
