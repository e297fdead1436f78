"""Adjoints under local volatility, against pricing again on a moved surface."""

import itertools

import numpy as np
import pandas as pd
import pytest
import skewed
from helpers import DATE, priced, run

from riskengine.pricers import grid_adjoint, path_adjoint

BARRIER = skewed.TRADES["barrier"] | {"years": 0.8}
ASIAN, LOOKBACK = skewed.TRADES["asian"], skewed.TRADES["lookback"]
GRIDS = {
    "european": skewed.TRADES["european"] | {"model": "local_vol"},
    "digital": skewed.TRADES["digital"],
    "continuous_in": BARRIER | {"rebate": 2.0},
    "continuous_up": BARRIER | {"barrier_type": "up_out", "barrier": 115.0, "rebate": 3.0},
    "weekly_in": BARRIER | {"observations": 40, "rebate": 2.0},
    "weekly_out": BARRIER | {"observations": 40, "barrier_type": "down_out", "rebate": 1.0},
}
PATHS = {
    "arithmetic": ASIAN | {"strike": 90.0},
    "seasoned_geometric": ASIAN
    | {"average": "geometric", "past_observations": 4, "past_average": 103.0},
    "floating": ASIAN | {"strike_type": "floating", "strike": None, "option_type": "put"},
    "floating_lookback": LOOKBACK,
    "fixed_lookback": LOOKBACK | {"strike_type": "fixed", "strike": 105.0},
}


def assert_vega_follows_the_files(rows, share, pays, device, folder, **options):
    """Every bucket is weighed at once, by a move of the surface with a weight for each."""
    trades = pd.DataFrame([row | {"trade_id": name} for name, row in rows.items()])
    trades["underlying"] = "X"
    tenors = {"1m": 1 / 12, "3m": 0.25, "6m": 0.5, "1y": 1, "2y": 2, "5y": 5, "10y": 10}
    by_tenor = dict(zip(tenors, (0.4, 1.0, -0.5, 0.8, 0.3, 0, 0), strict=True))
    bands, by_band = np.arange(7, 14) / 10, np.array([1.5, 1.2, 0.9, 0.5, 0.6, 0.8, 1.0])

    def prices(step):
        def move(quotes):
            in_time = np.interp(quotes.years, list(tenors.values()), list(by_tenor.values()))
            in_strike = np.interp(quotes.strike / skewed.SPOT, bands, by_band)
            return quotes.vol + step * in_time * in_strike

        market = skewed.market(folder / str(step), pays, vols=move)
        return priced(trades, device, **market, **options).set_index("trade_id").price

    options |= {"measures": "price"}
    expected = (prices(5e-4) - prices(-5e-4)) / 1e-3 / 100
    options |= {"measures": "sensitivities", "sensitivities_by_trade": True}
    result = run(trades, folder / "run", device, **skewed.market(folder / "base", pays), **options)
    found = result.table("sensitivities").query("level == 'trade' and kind == 'vega'")
    weighed = found.value * found.tenor.map(by_tenor) * np.interp(found.moneyness, bands, by_band)
    sums, gross = (a.groupby(found.name).sum()[expected.index] for a in (weighed, weighed.abs()))
    assert ((sums - expected).abs() < share * gross).all(), (sums, expected, gross)


@pytest.fixture
def adjoint_trades(monkeypatch):
    """Counts the trades that the adjoints value."""
    from riskengine.pricers import montecarlo, pde

    counts = []
    for module, name, original in (
        (pde, "grid_changes", grid_adjoint.grid_changes),
        (montecarlo, "path_changes", path_adjoint.path_changes),
    ):

        def counted(engine, request, original=original):
            counts.append(len(request))
            return original(engine, request)

        monkeypatch.setattr(module, name, counted)
    return counts


@pytest.mark.parametrize("pays", [False, True])
def test_grids(pays, adjoint_trades, device, tmp_path):
    assert_vega_follows_the_files(GRIDS, 2e-3, pays, device, tmp_path)
    assert sum(adjoint_trades) == len(GRIDS)


@pytest.mark.parametrize("pays", [False, True])
def test_paths(pays, adjoint_trades, device, tmp_path):
    assert_vega_follows_the_files(PATHS, 1e-2, pays, device, tmp_path, paths=2**16)
    assert sum(adjoint_trades) == len(PATHS)


def assert_first_two_keep_their_bits(trades, device, folder):
    """Without the other trades. Returns their sensitivities."""
    options = skewed.market(folder / "market") | {"paths": 4096, "sensitivities_by_trade": True}
    found = [
        run(own, folder / str(len(own)), device, measures="sensitivities", **options)
        .table("sensitivities")
        .query(f"level == 'trade' and name in {trades.trade_id[:2].tolist()}")
        .reset_index(drop=True)
        for own in (trades, trades[:2])
    ]
    pd.testing.assert_frame_equal(*found, check_exact=True)
    return found[0]


def test_bits_do_not_depend_on_the_other_trades(device, tmp_path):
    trades = pd.concat([skewed.trades("asian", "digital")] * 9, ignore_index=True)
    trades["trade_id"] += trades.index.astype(str)
    found = assert_first_two_keep_their_bits(trades, device, tmp_path)
    assert set(found.name) == {"asian0", "digital1"}


def test_a_longer_trade_on_its_stock_leaves_a_trades_buckets_alone(device, tmp_path):
    rows = [
        row | {"years": years, "trade_id": f"{row['product']}{years}", "underlying": "X"}
        for years in (0.2, 1.5)
        for row in (GRIDS["weekly_in"], ASIAN)
    ]
    found = assert_first_two_keep_their_bits(pd.DataFrame(rows), device, tmp_path)
    assert (found.kind == "vega").sum() > 14


@pytest.mark.parametrize("steps", [None, 3, 200])
def test_the_tape_has_room_however_the_dates_fall(steps, adjoint_trades, device, tmp_path):
    """It is fullest when some gaps are just long enough for more than the fewest steps."""
    rows = []
    for close, apart in itertools.product((0, 30, 150), (1, 3, 8, 20, 45, 120)):
        times = np.append(np.arange(1, close + 1), np.linspace(close, 730, apart + 1)[1:]).round()
        dates = ";".join(str(np.datetime64(DATE) + np.timedelta64(int(n), "D")) for n in times)
        rows.append(BARRIER | {"years": 2.0, "observations": dates, "trade_id": f"{close}-{apart}"})
    options = skewed.market(tmp_path / "market") | {"steps": steps, "measures": "sensitivities"}
    result = run(pd.DataFrame(rows).assign(underlying="X"), tmp_path / "run", device, **options)
    assert result.summary["complete"] and sum(adjoint_trades) == len(rows)
