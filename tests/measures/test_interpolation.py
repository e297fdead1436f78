"""--revaluation auto, against valuing every scenario."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import skewed
from helpers import (
    DATE,
    assert_same_results,
    black_scholes,
    book,
    command_here,
    run,
    shared_file,
)

from riskengine.analyses.whatif import what_if
from riskengine.run.folder import RunFolder

DAYS = 240
PUT = skewed.TRADES["american"]
BARRIER = skewed.TRADES["barrier"] | {"years": 0.1, "barrier_type": "down_out", "strike": 110.0}
EASY = {
    **{name: skewed.TRADES[name] for name in ("european", "american", "bermudan", "digital")},
    **{name: skewed.TRADES[name] | {"years": 0.25} for name in ("asian", "lookback")},
    "split_convertible": skewed.TRADES["split_convertible"],
    "continuous_barrier": BARRIER | {"barrier": 97.0},
    "daily_barrier": BARRIER | {"barrier": 88.0, "observations": 25},
    "near_the_boundary": PUT | {"strike": 107.0, "years": 0.15},
    "last_week": PUT | {"strike": 101.0, "years": 0.02},
}
# Each jumps, peaks or bends within less than the gaps between the scenarios.
HARD = {
    "at_the_boundary": PUT | {"strike": 112.0, "years": 0.15},
    "next_close": BARRIER | {"barrier": 99.0, "observations": 100},
    "last_hour": skewed.TRADES["digital"] | {"strike": 100.4, "years": 1e-4},
    "narrow_peak": skewed.TRADES["barrier"]
    | {"option_type": "call", "barrier_type": "up_out", "strike": 100.5, "barrier": 101.0}
    | {"years": 5e-5, "observations": 1},
}


def write_moves(path, days=DAYS, by_tenor=False, change=None):
    """Fat tails, with volatility rising as the spot falls."""
    draws = np.random.default_rng(3).standard_t(4, (5, days + 1))
    spot = 0.011 * draws[0]
    moves = {"X": spot, "X:vol": -2 * spot + 0.02 * draws[1], "USD:rate": 4e-4 * draws[2]}
    if by_tenor:
        moves["X:vol:1m"] = moves.pop("X:vol")
        moves["X:vol:1y"] = 0.4 * moves["X:vol:1m"] + 0.005 * draws[3]
        moves["USD:rate:3m"] = moves.pop("USD:rate")
        moves["USD:rate:5y"] = moves["USD:rate:3m"] + 3e-4 * draws[4]
    frame = pd.DataFrame(moves, pd.bdate_range(end=DATE, periods=days + 1, name="date"))
    if change:
        change(frame)
    levels = frame.cumsum()
    for name in levels:
        levels[name] = 0.04 + levels[name] if "rate" in name else 0.3 * np.exp(levels[name])
    levels.to_csv(path)
    return {"history": path, "window": days, "measures": "var"}


def trades_of(rows):
    """Each is a book, so that it has P&L of its own."""
    listed = (terms | {"trade_id": name, "book": name} for name, terms in rows.items())
    return book(*listed, underlying="X")


def both(trades, folder, device, **options):
    options |= skewed.market(folder / "market")
    modes = ("auto", "direct")
    return [run(trades, folder / mode, device, revaluation=mode, **options) for mode in modes]


def assert_within_the_promise(auto, direct):
    trades = direct.trades.set_index("trade_id")
    read, exact = (one.pnl.query("level == 'book'") for one in (auto, direct))
    own = trades.loc[exact.name]
    promise = np.where(own["product"] == "convertible", 0.05, 5e-5 * np.fmax(own.spot, own.price))
    allowed = promise + 3 * exact.std_error + own.std_error.to_numpy()
    misses = ((read.pnl - exact.pnl).abs() / allowed).groupby(exact.name).max()
    assert (misses < 1).all(), misses
    totals = (one.risk.query("level == 'total'").value for one in (auto, direct))
    np.testing.assert_allclose(*totals, rtol=5e-3)


@pytest.fixture(scope="module")
def everything(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("interpolation")
    return both(trades_of(EASY | HARD), folder, device, **write_moves(folder / "history.csv"))


def test_every_trade_is_within_the_promise_in_every_scenario(everything):
    assert_within_the_promise(*everything)
    trades = everything[0].trades.set_index("trade_id")
    assert trades.interpolation_error[list(EASY)].notna().all()
    assert trades.exact_valuations[list(EASY)].median() <= 28


def test_trades_that_fail_the_check_are_valued_directly(everything):
    trades = everything[0].trades.set_index("trade_id").loc[list(HARD)]
    assert trades.interpolation_error.isna().all() and (trades.exact_valuations > DAYS).all()
    read, exact = (one.pnl[one.pnl.name.isin(HARD)].pnl for one in everything)
    assert (exact != 0).any() and (read == exact).all()


@pytest.mark.parametrize(("wildness", "strike", "years"), [(1.5, 115.0, 0.15), (3, 120.5, 0.1)])
def test_one_lucky_round_passes_no_put_at_its_boundary(wildness, strike, years, device, tmp_path):
    def crisis(moves):
        moves[["X", "X:vol"]] *= wildness

    options = write_moves(tmp_path / "h.csv", days=500, change=crisis)
    trades = trades_of({"put": PUT | {"strike": strike, "years": years}})
    assert_within_the_promise(*both(trades, tmp_path, device, **options))


def test_puts_about_their_boundary_keep_a_margin(device, tmp_path):
    """A large book has thousands, so the worst of a few dozen must be well within the promise."""

    def crisis(moves):
        moves[["X", "X:vol"]] *= 1.5

    terms = itertools.product(np.arange(110, 116, 0.5), (0.02, 0.05, 0.07, 0.1))
    rows = {
        f"{strike}_{years}": PUT | {"strike": strike, "years": years} for strike, years in terms
    }
    options = write_moves(tmp_path / "h.csv", days=500, change=crisis)
    auto, direct = both(trades_of(rows), tmp_path, device, **options)
    read, exact = (one.pnl.query("level == 'book'").pnl for one in (auto, direct))
    assert (read - exact).abs().max() < 0.5 * 5e-5 * skewed.SPOT
    assert auto.summary["revaluation"][0]["share"] > 0.5


def test_bonds_whose_count_turns_on_todays_close(device, tmp_path):
    bond = {"product": "convertible", "years": 0.1, "coupons": "0.1:3"}
    closes = ";".join(f"{day}:105" for day in range(-13, 0))
    called = bond | {"call_trigger": 1.3, "history": closes, "credit_spread": 0.3}
    soft = {"product": "convertible", "years": 2.0, "coupons": "1:9;2:9", "call_trigger": 1.3}
    soft |= {"call_periods": "2026-01-05:2027-12-01:100", "call_days": 5, "call_window": 10}
    rows = {
        "below": called | {"conversion_price": 100.7 / 1.3},
        "at": called | {"conversion_price": 100 / 1.3},
        "put": bond
        | {"conversion_price": 99.2 / 0.7, "put_trigger": 0.7, "put_days": 3, "put_price": 108.0},
        "soft": soft | {"conversion_price": 100.7 / 1.3},
    }
    auto, direct = both(trades_of(rows), tmp_path, device, **write_moves(tmp_path / "h.csv"))
    assert_within_the_promise(auto, direct)
    assert (auto.trades.exact_valuations <= 44).all(), auto.trades.exact_valuations


def test_contributions_add_up_and_are_each_trades_own(everything):
    auto = everything[0]
    shortfall = auto.risk.query("level == 'total' and measure == 'es'").value.item()
    assert auto.trades.es_contribution.sum() == pytest.approx(shortfall, rel=1e-10)
    pnl = auto.pnl.pivot(index="scenario", columns=["level", "name"], values="pnl")
    tail = pnl.loc[pnl["total", "total"].nsmallest(DAYS // 40).index, "book"]
    shares = auto.trades.set_index("trade_id").es_contribution
    np.testing.assert_allclose(shares, -tail.mean()[shares.index], rtol=1e-9, atol=1e-11)


def test_the_reported_gap_is_that_to_a_direct_run(everything):
    auto, direct = everything
    (figures,) = auto.summary["revaluation"]
    read, exact = (
        one.pnl.query("level == 'total'").set_index("scenario").pnl for one in everything
    )
    assert figures["worst_scenario"] == read.idxmin()
    assert figures["gap"] == pytest.approx((read - exact)[read.idxmin()], abs=1e-9)
    assert figures["share"] == len(EASY) / len(EASY | HARD)
    assert direct.summary["revaluation"][0]["interpolated"] == 0


def test_the_report_and_explain_say_what_was_interpolated(everything):
    auto, direct = everything
    assert f"{len(EASY)} trades (73.3%) had their 240" in (auto.path / "report.html").read_text()
    assert "Every trade was valued in each" in (direct.path / "report.html").read_text()
    assert "interpolated from" in command_here("explain", auto.path, "american").stdout
    assert "valued in each" in command_here("explain", auto.path, "last_hour").stdout


def test_simulated_pnl_keeps_its_standard_error(everything):
    read, exact = (one.pnl.query("name == 'asian'").std_error.mean() for one in everything)
    assert read == pytest.approx(exact, rel=0.3)


def wild_day(moves):
    moves.iloc[100, :2] = -0.6, 1.0


@pytest.mark.parametrize(
    "history", [{"by_tenor": True}, {"change": wild_day}], ids=["tenors", "wild"]
)
def test_other_histories(history, device, tmp_path):
    rows = {name: (EASY | HARD)[name] for name in ("american", "digital", "at_the_boundary")}
    auto, direct = both(
        trades_of(rows), tmp_path, device, **write_moves(tmp_path / "h.csv", **history)
    )
    assert_within_the_promise(auto, direct)
    assert auto.trades.interpolation_error.notna().tolist() == [True, True, False]


@pytest.mark.parametrize("end", ["2009-03-31", "2020-09-30"])
def test_real_crises(end, device, tmp_path):
    history = pd.read_csv(shared_file("data/us_history.csv"), index_col=0, parse_dates=True)
    history = history.loc[:end, ["BAC", "*:vol"]].tail(501).rename(columns={"BAC": "X"})
    history.set_axis(pd.bdate_range(end=DATE, periods=501, name="date")).to_csv(tmp_path / "h.csv")
    left_out = "asian", "lookback", "near_the_boundary"
    rows = {name: terms for name, terms in EASY.items() if name not in left_out}
    rows["at_the_boundary"] = HARD["at_the_boundary"]
    options = {"history": tmp_path / "h.csv", "measures": "var"}
    auto, direct = both(trades_of(rows), tmp_path, device, **options)
    assert_within_the_promise(auto, direct)
    assert auto.summary["revaluation"][0]["share"] > 0.5


def test_a_grid_against_the_formula(device, tmp_path):
    options = write_moves(tmp_path / "h.csv")
    terms = {"spot": 100.0, "vol": 0.3, "rate": 0.04, "method": "pde", "currency": "USD"}
    result = run(
        trades_of({"call": skewed.CONTRACT | terms}), tmp_path / "run", device, date=DATE, **options
    )
    levels = pd.read_csv(options["history"], index_col=0)
    spot, vol = ((levels[name] / levels[name].shift())[1:] for name in ("X", "X:vol"))
    moved = black_scholes(100 * spot, 100, 1, 0.3 * vol, 0.04 + levels["USD:rate"].diff()[1:])
    found = result.pnl.query("level == 'total'").pnl
    np.testing.assert_allclose(found, moved - black_scholes(100, 100, 1, 0.3, 0.04), atol=5e-3)
    assert result.trades.exact_valuations[0] < 30


def test_no_move_and_an_exact_hedge_give_exactly_nothing(device, tmp_path):
    def still(moves):
        moves.iloc[1:200] = 0

    rows = {name: EASY[name] for name in ("american", "asian")}
    hedges = trades_of(rows).assign(trade_id=["a", "b"], book="hedges", quantity=-1)
    options = write_moves(tmp_path / "h.csv", change=still) | skewed.market(tmp_path / "market")
    result = run(pd.concat([trades_of(rows), hedges]), tmp_path / "run", device, **options)
    assert result.trades.interpolation_error.notna().all()
    own = result.pnl.query("name == 'asian'")
    assert not own.pnl[:199].any() and not own.std_error[:199].any() and own.pnl[199:].all()
    assert not result.pnl.query("level == 'total'").pnl.any()


def test_a_history_that_never_moves(device, tmp_path):
    def still(moves):
        moves.iloc[:] = 0

    options = write_moves(tmp_path / "h.csv", change=still) | skewed.market(tmp_path / "market")
    result = run(trades_of({"put": PUT}), tmp_path / "run", device, **options)
    assert result.summary["complete"] and not result.pnl.pnl.any()


def test_bits_depend_on_the_trade_and_its_scenarios_alone(everything, device, tmp_path):
    options = write_moves(tmp_path / "h.csv") | skewed.market(tmp_path / "market")
    rows = {name: EASY[name] for name in ("last_week", "lookback", "continuous_barrier")}
    whole = everything[0].pnl
    apart = run(trades_of(rows), tmp_path / "apart", device, shards=3, **options)
    np.testing.assert_array_equal(*(t[t.name.isin(rows)].pnl for t in (whole, apart.pnl)))
    together = run(trades_of(rows)[::-1], tmp_path / "together", device, shards=1, **options)
    assert_same_results(apart, together)


def test_monte_carlo_var_is_interpolated_and_stress_is_not(device, tmp_path):
    options = write_moves(tmp_path / "h.csv") | {"measures": "stress,mcvar", "mcvar_scenarios": 400}
    auto, direct = both(trades_of({"put": PUT}), tmp_path, device, **options)
    assert_within_the_promise(auto, direct)
    assert auto.trades.mc_exact_valuations[0] < 40
    pd.testing.assert_frame_equal(*(one.pnl.query("kind == 'stress'") for one in (auto, direct)))


def test_a_run_that_records_no_revaluation_was_direct(tmp_path):
    options = write_moves(tmp_path / "h.csv") | skewed.market(tmp_path / "market")
    result = run(trades_of({"put": PUT}), tmp_path / "run", revaluation="direct", **options)
    del result.manifest["settings"]["revaluation"]
    (result.path / "manifest.json").write_text(json.dumps(result.manifest))
    trades_of({"extra": PUT}).to_csv(tmp_path / "extra.csv", index=False)
    what_if(RunFolder(result.path), tmp_path / "extra.csv", tmp_path / "more", "cpu")
    assert "exact_valuations" not in pd.read_parquet(tmp_path / "more/trades.parquet")
