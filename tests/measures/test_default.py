"""Jump to default, as a column and as a stress."""

import numpy as np
import pytest
from helpers import BOND, CALL, EXAMPLES, HESTON, book, mixed_book, priced, run, saved, write_market

from riskengine.errors import InputError

PUT, DISCOUNT = CALL | {"option_type": "put"}, np.exp(-0.04)
BARRIER = PUT | {"product": "barrier", "rebate": 3.0, "barrier": 80.0}
ASIAN = PUT | {"product": "asian", "observations": 6, "past_observations": 2, "past_average": 120}
LOOKBACK = PUT | {"product": "lookback", "observations": 4, "running_max": 130.0}
LEFT = [
    (EXAMPLES["stock"], 0),
    (EXAMPLES["cash"], 1),
    (CALL, 0),
    (PUT, 100 * DISCOUNT),
    (PUT | HESTON, 100 * DISCOUNT),
    (PUT | {"years": 0}, 100),
    (PUT | {"product": "digital", "payoff": "cash", "cash": 10}, 10 * DISCOUNT),
    (PUT | {"product": "digital", "payoff": "asset"}, 0),
    (EXAMPLES["american"], 100),
    (EXAMPLES["american"] | {"rate": -0.04}, 100 / DISCOUNT),
    (EXAMPLES["bermudan"], 100 * DISCOUNT**0.25),
    (BARRIER | {"barrier_type": "down_in"}, 100 * DISCOUNT),
    (BARRIER | {"barrier_type": "down_out"}, 3),
    (BARRIER | {"barrier_type": "down_out", "observations": 2}, 3 * DISCOUNT**0.5),
    (BARRIER | {"barrier_type": "up_in", "barrier": 120}, 3 * DISCOUNT),
    (BARRIER | {"barrier_type": "up_out", "barrier": 120}, 100 * DISCOUNT),
    (BARRIER | {"barrier_type": "up_in", "barrier": 90}, 100 * DISCOUNT),
    (ASIAN, 70 * DISCOUNT),
    (ASIAN | {"average": "geometric"}, 100 * DISCOUNT),
    (ASIAN | {"strike_type": "floating", "strike": None}, 30 * DISCOUNT),
    (LOOKBACK | {"strike": None}, 130 * DISCOUNT),
    (LOOKBACK | {"strike_type": "fixed"}, 100 * DISCOUNT),
    (LOOKBACK | {"strike_type": "fixed", "option_type": "call"}, 30 * DISCOUNT),
    (EXAMPLES["split_convertible"], 40),
    (EXAMPLES["clause_convertible"] | {"recovery": 0.25}, 25),
    (EXAMPLES["default_convertible"] | {"default_drop": 0.3}, 40),
    (EXAMPLES["mandatory_convertible"], 0),
]


def test_what_each_product_is_worth_at_default(device):
    found = priced(book(*(row for row, _ in LEFT), quantity=-3), device)
    left = found.price + found.jump_to_default / -3
    assert left.tolist() == pytest.approx([worth for _, worth in LEFT], abs=1e-9)


def test_a_hedge_nets_against_its_bond(tmp_path):
    rows = book(
        BOND | {"underlying": "X", "quantity": 1000},
        {"product": "stock", "spot": 100, "underlying": "X", "quantity": -550},
        CALL | {"underlying": "Y", "expiry": "2025-01-02", "years": None},
    )
    done = run(rows, tmp_path / "run", date="2026-01-02")
    issuers = done.table("totals").query("level == 'underlying'").jump_to_default
    assert issuers.tolist() == pytest.approx([1000 * (40 - done.trades.price[0]) + 55_000, 0])


def test_a_stress_default_is_the_same_jump(device, tmp_path):
    lines = (
        "scenario,underlying,spot,rate,default\nall,*,,,1\none,X,,,yes\none,*,0,,0\ncut,Y,,-0.04,1"
    )
    rows = book(
        *mixed_book().to_dict("records"), PUT | {"trade_id": "put", "underlying": "Y", "book": "P"}
    )
    done = run(rows, tmp_path / "run", device, stress=saved(tmp_path, lines), measures="stress")
    jumps = done.table("totals").set_index(["level", "name"]).jump_to_default
    pnl = done.table("pnl").set_index(["scenario", "level", "name"]).pnl
    assert pnl["all"].to_dict() == pytest.approx(jumps[pnl["all"].index].to_dict(), abs=1e-8)
    assert pnl["one", "total", "total"] == pytest.approx(jumps["underlying", "X"], abs=1e-8)
    assert pnl["cut", "book", "P"] == pytest.approx(100 - done.trades.price.iloc[-1])


@pytest.mark.parametrize(
    ("cells", "words"), [(",0.5", "default is '0.5'"), ("-0.3,1", "leave it blank")]
)
def test_a_partial_default_is_refused(tmp_path, cells, words):
    stress = saved(tmp_path, f"scenario,spot,default\nodd,{cells}\n")
    with pytest.raises(InputError, match=words):
        run(book(CALL), tmp_path / "run", stress=stress, measures="stress")


def test_the_greeks_approximation_takes_a_default_s_jump(tmp_path):
    basket = {"product": "basket", "underlying": "X;Y", "option_type": "call", "strike": 0.0}
    basket |= {"years": 1.0, "vol": 0.25, "rate": 0.0, "weights": "0.75;0.25", "book": "basket"}
    rows = [BOND | {"underlying": "X", "book": "bond", "recovery": 0.4, "spot": None}, basket]
    rows += [{"product": "stock", "underlying": name, "book": name} for name in "XY"]
    tables = {"spots": {"underlying": ["X", "Y"], "spot": [100, 50]}}
    tables["correlations"] = {"first": ["X"], "second": "Y", "correlation": 0.5}
    stress = saved(tmp_path, "scenario,underlying,spot,default\na,X,,1\na,Y,-0.1,\n", "stress.csv")
    options = {"market": write_market(tmp_path / "market", **tables), "stress": stress}
    result = run(book(*rows, quantity=2), tmp_path / "run", measures="greeks,stress", **options)
    found = result.pnl.query("level == 'book'").set_index("name")
    expected = {"bond": 2 * (40 - result.trades.price[0]), "basket": -155, "X": -200, "Y": -10}
    assert found.delta_gamma_vega.to_dict() == pytest.approx(expected, rel=1e-3)
    assert found.pnl.to_dict() == pytest.approx(expected, rel=1e-3)
