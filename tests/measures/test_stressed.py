"""Stressed VaR, against Black and Scholes's formula over the history's own moves."""

import numpy as np
import pandas as pd
import pytest
import skewed
from helpers import CALL, DATE, black_scholes, book, command_here, run

import riskengine

OPTION = CALL | {"dividend_yield": 0.0, "quantity": 100}


@pytest.fixture(scope="module")
def levels():
    """X has a crisis in the first year and Y in the second. NEW is listed in the third."""
    dates = pd.bdate_range(end=DATE, periods=701, name="date")
    moves = np.random.default_rng(3).normal(0, 0.01, (701, 4))
    moves[60:110, 0] *= 4
    moves[400:450, 1] *= 4
    frame = pd.DataFrame(np.exp(moves.cumsum(axis=0)), dates, ["X", "Y", "NEW", "*:vol"])
    frame.iloc[:600, 2] = np.nan
    return frame.assign(**{"USD:rate": 0.03, "*:credit": 0.01})


@pytest.fixture
def options(levels, tmp_path):
    levels.to_csv(tmp_path / "history.csv")
    return {"history": tmp_path / "history.csv", "date": DATE, "window": 60, "measures": "var"}


def call_pnl(levels, name, horizon=1):
    ratios = (levels / levels.shift(horizon)).iloc[horizon:]
    moved = black_scholes(100 * ratios[name], 100, 1, 0.25 * ratios["*:vol"], 0.04)
    return 100 * (moved - black_scholes(100, 100, 1, 0.25, 0.04))


def figures(pnl):
    losses, tail = np.sort(-pnl)[::-1], len(pnl) / 40
    whole = int(tail)
    shortfall = (losses[:whole].sum() + (tail - whole) * losses[whole]) / tail
    return [losses[-(-len(pnl) // 100) - 1], shortfall]


def stressed(result, table, level="total"):
    return result.table(table).query("kind == 'stressed' and level == @level")


@pytest.mark.parametrize("horizon", [1, 10])
@pytest.mark.parametrize("window", ["2023-06-03:2024-05-31", "2023-06-03:2024-05"])
def test_a_stated_window(levels, options, window, horizon, tmp_path):
    options |= {"stressed_window": window, "horizon": horizon}
    result = run(book(OPTION, underlying="X"), tmp_path / "run", **options)
    expected = call_pnl(levels, "X", horizon)["2023-06-03":"2024-05-31"]
    assert stressed(result, "pnl").scenario.tolist() == expected.index.astype(str).tolist()
    assert stressed(result, "pnl").pnl.tolist() == pytest.approx(expected.tolist(), abs=1e-8)
    assert stressed(result, "risk").value.tolist() == pytest.approx(figures(expected))
    assert result.summary["stressed_window"] == "2023-06-05:2024-05-31"


@pytest.mark.parametrize(("name", "crisis"), [("X", 85), ("Y", 425)])
def test_the_worst_year_is_the_book_s_own(levels, options, name, crisis, tmp_path):
    frame = book(OPTION, underlying=name, desk="one")
    result = run(frame, tmp_path / "run", stressed_window="Worst", group_by="desk", **options)
    pnl, dates = call_pnl(levels, name), stressed(result, "pnl", "desk").scenario
    largest = max(figures(pnl[n : n + 250])[1] for n in range(len(pnl) - 249))
    assert len(dates) == 250 and str(levels.index[crisis].date()) in set(dates)
    own = figures(pnl[dates.iloc[0] : dates.iloc[-1]])
    assert stressed(result, "risk").value.tolist() == pytest.approx([own[0], largest])
    assert result.trades.stressed_es_contribution.sum() == pytest.approx(largest)


@pytest.mark.parametrize("revaluation", ["auto", "direct"])
def test_no_other_measure_changes(levels, options, revaluation, device, tmp_path):
    frame = pd.concat(
        [skewed.trades("american", "asian", "european"), book(OPTION, underlying="NEW")]
    )
    options |= skewed.market(tmp_path / "market") | {"revaluation": revaluation, "paths": 1024}
    options |= {"measures": "greeks,stress,var,mcvar", "mcvar_scenarios": 10}
    plain = run(frame, tmp_path / "plain", device, **options)
    both = run(frame, tmp_path / "both", device, stressed_window="worst", shards=2, **options)
    for name in plain.manifest["tables"]:
        expected, found = plain.table(name), both.table(name)
        if "kind" in found:
            found = found.query("kind != 'stressed'").reset_index(drop=True)
        same = expected.columns.drop(["message", "left_out"], errors="ignore")
        pd.testing.assert_frame_equal(found[same], expected[same], check_exact=True)

    assert "left out of the stressed scenarios, since the history" in both.trades.message[3]
    risk = stressed(both, "risk", "underlying").query("measure == 'es'").set_index("name")
    assert risk.complete.to_dict() == {"NEW": False, "X": True} and not both.summary["complete"]
    assert both.trades.stressed_es_contribution.sum() == pytest.approx(risk.value["X"])
    assert risk.std_error["X"] > 0
    (read,) = (one for one in both.summary["revaluation"] if one["kind"] == "stressed")
    assert bool(read["interpolated"]) == (revaluation == "auto") and abs(read["gap"]) < 0.02


def test_the_terminal_names_the_year(options, tmp_path):
    book(OPTION, underlying="NEW").to_csv(tmp_path / "book.csv", index=False)
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    flags += ["--stressed-window", "worst", "--proxies", "NEW=X", "--out", tmp_path / "run"]
    done = command_here("run", tmp_path / "book.csv", *flags)
    first, last = riskengine.load_run(tmp_path / "run").summary["stressed_window"].split(":")
    assert done.returncode == 0 and "Stressed VaR 99%" in done.stdout
    assert f"{first} to {last}, the history's worst year" in done.stdout


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"stressed_window": "2008-01-01:2008-12-31"}, "within the history: 2023-04-28 to"),
        ({"stressed_window": "2023-01-01:2023-12-31"}, "within the history"),
        ({"stressed_window": "2025-06-01:2026-06-01"}, "within the history"),
        ({"stressed_window": "2024-06-01:2024-01-01"}, "forwards"),
        ({"stressed_window": "2024-06-01:"}, "forwards"),
        ({"stressed_window": "wurst"}, "YYYY-MM-DD:YYYY-MM-DD, or worst"),
        ({"stressed_window": "worst", "date": "2024-01-02"}, "worst year needs 250"),
    ],
)
def test_a_window_that_the_history_lacks_is_refused(options, more, said, tmp_path):
    with pytest.raises(riskengine.InputError, match=said):
        run(book(OPTION, underlying="X"), tmp_path / "run", **options | more)
