"""Stress, VaR and expected shortfall by full revaluation."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import (
    CALL,
    DATE,
    EXAMPLES,
    HESTON,
    book,
    mixed_book,
    priced,
    run,
    shared_file,
    write_history,
    write_market,
)

from riskengine import InputError
from riskengine.measures.tail import expected_shortfall, value_at_risk
from riskengine.run.folder import RunFolder
from riskengine.run.shards import StoredPlan

STOCK = EXAMPLES["stock"]


def stressed(trades, tmp_path, rows, device="cpu", **options):
    pd.DataFrame(rows).to_csv(tmp_path / "stress.csv", index=False)
    return run(
        trades,
        tmp_path / "run",
        device,
        measures="stress",
        stress=tmp_path / "stress.csv",
        **options,
    )


def with_var(trades, tmp_path, device="cpu", name="run", **options):
    defaults = {"measures": "var", "history": tmp_path / "history.csv", "date": DATE, "window": 40}
    return run(trades, tmp_path / name, device, **defaults | options)


def total(table):
    return table.query("level == 'total'")


def test_tail_conventions():
    losses = -np.arange(1.0, 501)
    assert value_at_risk(losses, 0.99) == 496
    assert expected_shortfall(losses, 0.975) == pytest.approx(494.24)
    assert value_at_risk(-losses, 0.99) == -5
    assert value_at_risk(losses[:10], 0.99) == expected_shortfall(losses[:10], 0.99) == 10


def test_a_zero_shock_gives_exactly_zero(device, tmp_path):
    trades = pd.concat([mixed_book(), book(CALL | HESTON, trade_id="heston")]).assign(
        book=lambda t: t.trade_id
    )
    rows = {"scenario": [f"s{n}" for n in range(20)], "spot": [0.1, *[0] * 18, -0.1]}
    pnl = stressed(trades, tmp_path, rows, device).pnl
    still = ~pnl.scenario.isin(["s0", "s19"]) | pnl.name.isin(["cash", "dated_cash"])
    assert (pnl.pnl[still] == 0).all() and (pnl.pnl[~still] != 0).all()


def test_a_trade_and_its_exact_hedge_have_no_risk(device, tmp_path):
    write_history(tmp_path / "history.csv")
    trades = mixed_book()
    hedges = trades.assign(trade_id=trades.trade_id + " hedge", quantity=-trades.quantity)
    result = with_var(pd.concat([trades, hedges]), tmp_path, device, shards=5)
    assert (result.risk.value == 0).all() and (result.pnl.pnl == 0).all()
    assert result.summary["value"] == result.summary["std_error"] == 0


def test_a_scenario_equals_a_separate_run_on_the_shocked_market(device, tmp_path):
    trades = mixed_book(quantity=1).assign(
        book=lambda t: t.trade_id, running_max=lambda t: t.running_min + 10
    )
    trades = trades[trades.trade_id != "variance_swap"].reset_index(drop=True)  # realises a shock
    trades["credit_elasticity"] *= 0  # or a separate run would fit its hazard afresh
    shock = {
        "scenario": "crash",
        "underlying": "*",
        "spot": -0.12,
        "vol": 0.08,
        "rate": -0.01,
        "credit_spread": 0.03,
    }
    pinned = {"paths": 8192, "steps": 100}
    result = stressed(
        trades, tmp_path, [shock, shock | {"scenario": "other", "spot": 0.1}], device, **pinned
    )
    moved = trades.assign(
        spot=88.0,
        vol=trades.vol + 0.08,
        rate=trades.rate - 0.01,
        credit_spread=trades.credit_spread + 0.03,
    )
    expected = priced(moved, device, **pinned).price - result.trades.price
    found = result.pnl.query("level == 'book' and scenario == 'crash'").set_index("name").pnl
    # These two are guided or smoothed in scenarios alone, so they differ by sampling error.
    quietened = trades.trade_id.isin(["clause_convertible", "autocallable"])
    allowed = 2e-5 + 4 * result.trades.std_error * quietened
    assert ((found[trades.trade_id].to_numpy() - expected).abs() <= allowed).all()


def test_a_crash_through_a_barrier(device, tmp_path):
    barrier = EXAMPLES["barrier"] | {"observations": None, "rebate": 2.0, "option_type": "put"}
    rows = [
        {"barrier_type": kind, "method": method}
        for method in ("analytic", "pde", "mc")
        for kind in ("down_out", "down_in")
    ]
    trades = book(*rows, **barrier).assign(book=lambda t: t.trade_id)
    result = stressed(trades, tmp_path, [{"scenario": "crash", "spot": -0.3}], device)
    after = result.pnl.query("level == 'book'").pnl.to_numpy() + result.trades.price
    vanilla = priced(book(CALL | {"option_type": "put", "spot": 70.0})).price[0]
    np.testing.assert_allclose(after, [2, vanilla] * 3, atol=2e-3)


def test_a_trade_that_only_a_stress_defeats_keeps_its_price_and_its_var(device, tmp_path):
    trades = book(
        *({"vol": 0.4, "book": "A"}, {"vol": 0.1, "book": "B"}, {"vol": 0.4, "book": "B"}),
        **CALL | {"underlying": "X"},
    )
    write_history(tmp_path / "history.csv")
    (stress := tmp_path / "stress.csv").write_text("scenario,spot,vol\nup,0.1,0\ncalm,0,-0.2\n")
    alone = with_var(trades, tmp_path, device, "alone")
    result = with_var(trades, tmp_path, device, measures="var,stress", stress=stress)
    defeated = result.trades.iloc[1]
    assert defeated.status == "priced" and "'calm'" in defeated.message
    assert result.summary["value"] == alone.summary["value"]
    pd.testing.assert_frame_equal(result.risk, alone.risk)
    assert result.risk.complete.all() and not result.summary["complete"]
    pnl = result.pnl.query("kind == 'stress'").set_index(["level", "name"]).sort_index()
    assert pnl.pnl["book", "A"].tolist() == pnl.pnl["book", "B"].tolist()
    assert pnl.complete["book", "A"].all()
    assert not pnl.complete["book", "B"].any() and not pnl.complete["total"].any()


def test_asking_for_one_measure_never_changes_another(device, tmp_path):
    write_history(tmp_path / "history.csv")
    options = {"window": 10, "mcvar_scenarios": 10, "target_error": 2e-3}
    everything = with_var(
        mixed_book(), tmp_path, device, measures="price,greeks,stress,var,mcvar", **options
    )
    for measure in ("price", "greeks", "stress", "var", "mcvar"):
        alone = with_var(mixed_book(), tmp_path, device, measure, measures=measure, **options)
        pd.testing.assert_frame_equal(
            alone.trades, everything.trades[alone.trades.columns], check_exact=True
        )
        if measure not in ("price", "greeks"):
            assert (
                alone.pnl.pnl.tolist()
                == everything.pnl.pnl[everything.pnl.kind == alone.pnl.kind[0]].tolist()
            )


def test_a_named_stress_row_replaces_the_wildcard(tmp_path):
    rows = [
        {"scenario": "s", "underlying": "X", "vol": 0.1},
        {"scenario": "s", "underlying": "*", "spot": -1},
    ]
    pnl = stressed(book({"underlying": "X"}, {"underlying": "Y"}, **STOCK), tmp_path, rows).pnl
    np.testing.assert_allclose(pnl.query("level == 'underlying'").pnl, [0, -100])


def test_ladder_and_replay(tmp_path):
    history = write_history(tmp_path / "history.csv")
    first, last = (str(history.index[n].date()) for n in (3, 30))
    pnl = total(
        with_var(
            book(CALL, underlying="X"),
            tmp_path,
            measures="stress",
            ladder=True,
            replays=f"{first}:{last}",
        ).pnl
    )
    ratios = history.iloc[30] / history.iloc[3]
    moved = priced(
        book(
            {},
            {"spot": 100 * ratios.X, "vol": 0.25 * ratios["*:vol"]},
            {"spot": 80.0, "vol": 0.375},
            **CALL,
        )
    ).price
    found = pnl.set_index("scenario").pnl[
        [f"replay: {first}:{last}", "ladder: spot -20%, vol +50%"]
    ]
    np.testing.assert_allclose(found, moved[1:] - moved[0])
    assert len(pnl) == 37


@pytest.mark.parametrize("horizon", [1, 5])
def test_every_historical_factor_moves_by_its_convention(horizon, device, tmp_path):
    walks = np.random.default_rng(2).normal(0, 1, (4, 41)).cumsum(axis=1)
    factors = {
        "X:vol": 0.3 * np.exp(0.03 * walks[0]),
        "EUR:rate": 0.002 * walks[1],
        "X:credit": 0.03 + 0.001 * walks[2],
    }
    history = write_history(
        tmp_path / "history.csv", **factors, **{"EUR:fx": 1.1 * np.exp(0.01 * walks[3])}
    )
    bond = EXAMPLES["split_convertible"] | {"underlying": "X", "currency": "EUR", "quantity": 3}
    market = write_market(tmp_path / "market", fx={"currency": ["EUR"], "rate": 1.2})
    options = {"market": market, "currency": "USD", "steps": 100}
    result = with_var(
        book(bond),
        tmp_path,
        device,
        window=30,
        horizon=horizon,
        var_confidence="0.9,0.99",
        **options,
    )

    ratio, change = (history / history.shift(horizon)).tail(30), history.diff(horizon).tail(30)
    moved = book(*[bond] * 30).assign(
        spot=100 * ratio.X.to_numpy(),
        vol=0.25 * ratio["X:vol"].to_numpy(),
        rate=0.04 + change["EUR:rate"].to_numpy(),
        credit_spread=0.02 + change["X:credit"].to_numpy(),
    )
    expected = (
        priced(moved, device, **options).value * ratio["EUR:fx"].to_numpy()
        - result.summary["value"]
    )
    np.testing.assert_allclose(total(result.pnl).pnl, expected, atol=1e-7)
    assert total(result.pnl).scenario.tolist() == [str(date.date()) for date in ratio.index]
    np.testing.assert_allclose(
        total(result.risk).query("measure == 'var'").value, -np.sort(expected)[[2, 0]]
    )


def test_short_histories_gaps_jumps_and_proxies(tmp_path):
    history = write_history(tmp_path / "history.csv", names="WXYZ")
    history.iloc[:15, 0], history.iloc[20, 1] = np.nan, np.nan
    history.iloc[25:, 2] /= 2
    history.iloc[::-1].to_csv(tmp_path / "history.csv")
    trades = book(*({"underlying": name} for name in "WXYN"), **STOCK)
    bare = with_var(trades, tmp_path, name="bare").trades
    assert (
        bare.status.tolist() == ["failed", "priced", "priced", "failed"]
        and "--proxies" in bare.message[3]
    )

    result = with_var(trades, tmp_path, proxies="W=Z,N=Z")
    pnl = result.pnl.query("level == 'underlying'").groupby("name").pnl.apply(list)
    returns = history.ffill().pct_change().iloc[1:] * 100
    for name, expected in {
        "W": returns.W.fillna(returns.Z),
        "X": returns.X,
        "N": returns.Z,
    }.items():
        np.testing.assert_allclose(pnl[name], expected, atol=1e-9)
    report = (result.path / "report.html").read_text()
    for text in (
        "filled with the last level",
        "unadjusted split",
        "moves of Z",
        str(history.index[25].date()),
    ):
        assert text in report
    with pytest.raises(InputError, match="40 moves"):
        with_var(trades, tmp_path, name="long", window=41)


@pytest.mark.parametrize(("law", "kurtosis"), [("normal", 3), ("student_t", 4)])
def test_monte_carlo_scenarios_match_the_history_with_more_factors_than_days(
    law, kurtosis, tmp_path
):
    names = [f"U{n:02}" for n in range(30)]
    returns = np.log(write_history(tmp_path / "history.csv", names, days=11)[names]).diff().dropna()
    options = {
        "measures": "mcvar",
        "window": 10,
        "mcvar_scenarios": 40_000,
        "mcvar_distribution": law,
        "mcvar_degrees": 10,
    }
    result = with_var(book(*({"underlying": name} for name in names), **STOCK), tmp_path, **options)
    drawn = np.log1p(result.pnl.query("level == 'underlying'").pnl.to_numpy().reshape(30, -1) / 100)
    np.testing.assert_allclose(np.cov(drawn), returns.cov(), atol=0.04 * returns.var().max())
    assert np.mean((drawn**4).mean(axis=1) / drawn.var(axis=1) ** 2) == pytest.approx(
        kurtosis, rel=0.06
    )
    assert len(StoredPlan(RunFolder(result.path)).scenarios()) == 40_000


def test_contributions_totals_and_the_approximation(device, tmp_path):
    write_history(tmp_path / "history.csv")
    trades = mixed_book().assign(desk=list("ppqqq".ljust(len(EXAMPLES), "r")))
    options = {
        "measures": "greeks,var,mcvar",
        "mcvar_scenarios": 30,
        "es_confidence": 0.91,
        "group_by": "desk",
        "paths": 8192,
    }
    result = with_var(trades, tmp_path, device, **options)
    shortfall = total(result.risk).query("measure == 'es'").set_index("kind")
    assert result.trades.es_contribution.sum() == pytest.approx(shortfall.value["historical"])
    assert result.trades.mc_es_contribution.sum() == pytest.approx(shortfall.value["monte_carlo"])
    for level in ("book", "underlying", "desk"):
        columns = ["value", "cash_delta", "vega_1pt", "es_contribution"]
        np.testing.assert_allclose(
            result.totals[result.totals.level == level][columns],
            result.trades.groupby(level)[columns].sum(),
        )
    np.testing.assert_allclose(shortfall.delta_gamma_vega, shortfall.value, rtol=0.05)
    assert (shortfall.delta_gamma_vega != shortfall.value).all()


@pytest.mark.slow
def test_memory_does_not_grow_as_trades_times_scenarios(tmp_path):
    write_history(tmp_path / "history.csv", days=2001)
    trades = book(*[STOCK] * 30_000, underlying="X")
    tracemalloc.start()
    with_var(trades, tmp_path, window=2000, shards=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * 8 * len(trades) * 2000


def test_real_prices_against_quantlib(device, tmp_path):
    case = shared_file("risk_case")
    inputs = {
        "market": case / "market",
        "stress": case / "stress.csv",
        "history": shared_file("data/us_history.csv"),
    }
    result = run(
        case / "portfolio.csv", tmp_path, device, date="2020-12-31", measures="stress,var", **inputs
    )
    for name, figure in (("risk", "value"), ("pnl", "pnl")):
        expected = pd.read_csv(case / f"expected_{name}.csv")
        both = expected.merge(result.table(name), on=list(expected.columns[:-1]), how="left")
        np.testing.assert_allclose(
            both[f"{figure}_y"], both[f"{figure}_x"], atol=1e-3 * result.summary["risk"][0]["value"]
        )
