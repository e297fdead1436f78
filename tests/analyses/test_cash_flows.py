"""What compare counts as paid. Each expected amount is worked out from the term sheet."""

import numpy as np
import pandas as pd
import pytest
import skewed
from helpers import DATE, book, run, write_market

from riskengine.analyses.compare import EFFECTS, MARKET_EFFECTS, compare
from riskengine.analyses.greek_split import BY_GREEKS
from riskengine.notices import collecting
from riskengine.run.folder import RunFolder

CLOSES = {"2025-12-31": 99.0, DATE: 100.0, "2026-01-05": 93.0, "2026-01-06": 108.0}
CLOSES |= {"2026-01-07": 104.0, "2026-01-08": 101.0}
EXPIRY, DAYS = "2026-01-07", "2026-01-05;2026-01-06;2026-01-07"
CALL = {"product": "european", "option_type": "call", "strike": 95.0, "expiry": EXPIRY}
BOND = {"product": "convertible", "expiry": "2027-01-05", "conversion_price": 120.0}
BOND |= {"coupons": "2025-07-05:2;2026-01-05:2;2026-07-05:2;2027-01-05:2"}
NOTE = {"product": "autocallable", "period_coupon": 0.02, "coupon_barrier": 0.95, "knock_in": 0.6}
NOTE |= {"initial_levels": "100", "autocall_barrier": "1.05"}
SCRIPT = """
def ladder():
    for now in observations:
        pay(now.number * now.spots[0] / 100)
        if now.performances[0] > 1.05:
            pay(50)
            return
"""


def market(folder, date, spot=None, by_date=True, paid=("2026-03-16", "2026-09-14"), fixed=True):
    """skewed.py's, with each quote on its date or else at its tenor."""
    tables = skewed.tables()
    tables["spots"]["spot"] = spot or CLOSES[date]
    tables["dividends"] = {"underlying": "X", "ex_date": list(paid), "amount": 1.2}
    for name, column in {"vols": "expiry", "curves": "date", "credit": "date"}.items():
        if by_date:
            days = pd.to_timedelta((tables[name].pop("years") * 365).round(), "D")
            tables[name][column] = pd.Timestamp(DATE) + days
    if fixed:
        past = {day: close for day, close in CLOSES.items() if day < date}
        tables["fixings"] = {"underlying": "X", "date": list(past), "close": list(past.values())}
    return {"market": write_market(folder, **tables), "date": date}


def compared(folder, trades, date, device="cpu", later=None, spot=None, options=None, **shape):
    rows = [terms | {"trade_id": name} for name, terms in trades.items()]
    frame = book(*rows, underlying="X", quantity=-3, multiplier=10)
    days = {"a": (frame, DATE, None), "b": (frame if later is None else later(frame), date, spot)}
    for name, (held, day, level) in days.items():
        inputs = market(folder / f"market_{name}", day, level, **shape)
        assert run(held, folder / name, device, **inputs, **options or {}).summary["complete"]
    found = compare(RunFolder(folder / "a"), RunFolder(folder / "b")).set_index("trade_id")
    np.testing.assert_allclose(
        found[list(EFFECTS)].sum(axis=1), found.change + found.cash_flows, atol=1e-9
    )
    return found.drop(columns="book") / -30


def only_cash(frame):
    return book({"product": "cash", "currency": "USD", "quantity": 0})


@pytest.mark.parametrize("later", [None, only_cash], ids=["kept", "removed"])
def test_every_product_settles_on_the_closes_up_to_its_expiry(later, device, tmp_path):
    asian, put = CALL | {"product": "asian", "observations": DAYS}, CALL | {"option_type": "put"}
    barrier = CALL | {"product": "barrier", "barrier": 94.0, "rebate": 1.5}
    lookback = CALL | {"product": "lookback", "strike": None, "observations": DAYS}
    bond = BOND | {"expiry": EXPIRY, "coupons": f"{EXPIRY}:2"}
    linear = {"strike": 101.0, "expiry": EXPIRY}
    realised = 252 * np.mean(np.diff(np.log([100, 93, 108, 104])) ** 2)
    script = {"product": "script", "script": "ladder", "initial_levels": "100", "expiry": EXPIRY}
    cases = {
        "call": (CALL, 9),
        "worthless": (put, 0),
        "american": (put | {"product": "american", "strike": 110.0}, 6),
        "bermudan": (CALL | {"product": "bermudan", "observations": DAYS}, 9),
        "digital": (CALL | {"product": "digital", "payoff": "cash", "cash": 7.0}, 7),
        "asian": (asian | {"observations": f"2025-12-31;{DAYS}"}, (99 + 93 + 108 + 104) / 4 - 95),
        "geometric": (asian | {"average": "geometric"}, (93 * 108 * 104) ** (1 / 3) - 95),
        "out": (barrier | {"barrier_type": "down_out"}, 1.5),
        "in": (barrier | {"barrier_type": "down_in", "observations": DAYS}, 9),
        "never in": (barrier | {"barrier_type": "down_in", "barrier": 90.0}, 1.5),
        "lookback": (lookback, 104 - 93),
        "sum": (lookback | {"strike_type": "sum"}, (104 - 100) + (104 - 93)),
        "redeemed": (bond, 102),
        "converted": (bond | {"conversion_price": 80.0}, 130),
        "just converted": (bond | {"conversion_price": 103.0}, 102),
        "mandatory": (bond | {"mandatory_price": 110.0}, 100 * 104 / 110 + 2),
        "cash": ({"product": "cash", "currency": "USD", "expiry": EXPIRY}, 1),
        "future": (linear | {"product": "future"}, 3),
        "forward": (linear | {"product": "forward"}, 3),
        "swap": (linear | {"product": "equity_swap"}, 104 - 101 * np.exp(0.03 * 5 / 365)),
        "variance": (
            linear | {"product": "variance_swap", "strike": 0.2, "observations": f"{DATE};{DAYS}"},
            50 * (realised - 0.04) / 0.2,
        ),
        "basket": (CALL | {"product": "basket", "initial_levels": "80"}, 130 - 95),
        "called": (NOTE | {"expiry": EXPIRY, "observations": DAYS}, 104),
        "note": (NOTE | {"expiry": EXPIRY, "observations": DAYS, "autocall_barrier": "2"}, 106),
        "script": (script | {"observations": DAYS}, 0.93 + 2 * 1.08 + 50),
        "long script": (script | {"observations": DAYS, "initial_levels": "200"}, 6.21),
    }
    (payoffs := tmp_path / "payoffs.py").write_text(SCRIPT)
    trades = {name: terms for name, (terms, _) in cases.items()}
    options = {"payoffs": payoffs, "model": "black_scholes", "paths": 1024}
    with collecting() as warnings:
        found = compared(tmp_path, trades, "2026-01-08", device, later, options=options)
    expected = {name: paid for name, (_, paid) in cases.items()}
    assert found.cash_flows[list(cases)].to_dict() == pytest.approx(expected, rel=1e-6)
    assert found[["residual", "dropped"]].abs().max().max() < 1e-12
    assert not [text for text in warnings if "stand in" in text]
    # Had the spot stood still, the call would have paid 5.
    assert found.time["call"] == pytest.approx(5 - found.before["call"])
    assert found.spot["call"] == pytest.approx(4)


@pytest.mark.parametrize("by_date", [True, False])
def test_a_coupon_and_an_ex_date_leave_no_residual(by_date, device, tmp_path):
    option = CALL | {"expiry": "2026-10-03"}
    linear = {"strike": 101.0, "expiry": "2026-10-03"}
    trades = {
        "stock": {"product": "stock"},
        "own": {"product": "stock", "dividends": "2026-01-05:1.2;2026-04-05:7"},
        "swap": linear | {"product": "equity_swap", "start_date": "2025-12-01"},
        "forward": linear | {"product": "forward"},
        "call": option,
        "deep": option | {"product": "american", "strike": 50.0},
        "bond": BOND,
        "defaultable": BOND | {"credit_elasticity": 1.0},
        "mandatory": BOND | {"mandatory_price": 100.0},
    }
    shape = {"by_date": by_date, "paid": ("2026-01-05", "2026-07-06")}
    found = compared(tmp_path, trades, "2026-01-05", device, spot=98.8, **shape)
    paid = dict.fromkeys(("stock", "own", "swap"), 1.2)
    paid |= dict.fromkeys(("bond", "defaultable", "mandatory"), 2)
    assert found.cash_flows.to_dict() == pytest.approx(dict.fromkeys(trades, 0) | paid)
    assert found.loc["stock", ["change", "pnl"]].tolist() == pytest.approx([-1.2, 0])
    # It fell by the dividend alone. A hazard that follows the spot is fitted again.
    assert found.drop("defaultable")[list(MARKET_EFFECTS)].abs().max().max() < 1e-5
    assert found.residual.abs().max() < 5e-3  # the promised accuracy of one price
    assert found.residual[["stock", "own", "swap"]].abs().max() < 1e-12
    assert found.time.drop("deep").abs().max() < 0.1


def test_notes_rebates_and_margins_are_paid_while_trades_live(tmp_path):
    later = {"expiry": "2026-07-06", "observations": "2026-01-05;2026-04-06;2026-07-06"}
    barrier = CALL | {"product": "barrier", "expiry": "2026-07-06", "barrier_type": "up_out"}
    script = later | {"product": "script", "script": "ladder", "initial_levels": "100"}
    trades = {
        "coupon": NOTE | later | {"coupon_barrier": 0.9},
        "missed": NOTE | later,
        "called": NOTE | later | {"initial_levels": "88"},
        "called and removed": NOTE | later | {"initial_levels": "88"},
        "script": script,
        "script that ends, removed": script | {"initial_levels": "80"},
        "rebate": barrier | {"barrier": 99.5, "rebate": 1.5, "start_date": DATE},
        "hit today": barrier | {"barrier_type": "down_out", "barrier": 94.0, "rebate": 1.5},
        "future": {"product": "future", "expiry": "2026-02-20"},
        "sold, removed": CALL | {"expiry": "2026-07-06"},
    }
    (payoffs := tmp_path / "payoffs.py").write_text(SCRIPT)
    options = {"payoffs": payoffs, "model": "black_scholes"}

    def left(frame):
        return frame[~frame.trade_id.str.endswith("removed")]

    found = compared(tmp_path, trades, "2026-01-05", later=left, options=options)
    margin = 93 * np.exp(0.03 * 46 / 365) - 100 * np.exp(0.03 * 49 / 365)
    expected = [2, 0, 102, 102, 0.93, 50.93, 1.5, 0, margin, 0]
    assert found.cash_flows[list(trades)].tolist() == pytest.approx(expected, rel=1e-6)
    assert found.dropped[found.dropped != 0].index.tolist() == ["sold, removed"]
    errors = [pd.read_parquet(tmp_path / f"{name}/trades.parquet").std_error for name in "ab"]
    assert found.residual.abs().max() < 4.5 * np.hypot(*(own.max() for own in errors))
    assert found.residual[["called", "rebate", "hit today", "future"]].abs().max() < 1e-5


def test_scripts_and_notes_are_worth_their_settlement_on_their_expiry(device, tmp_path):
    dated = {"expiry": EXPIRY, "observations": DAYS}
    script = dated | {"product": "script", "script": "ladder", "initial_levels": "200"}
    trades = {"script": script, "ended": script | {"initial_levels": "100"}}
    trades |= {"one date": script | {"observations": EXPIRY, "initial_levels": "90"}}
    trades |= {"note": NOTE | dated | {"autocall_barrier": "2"}}
    (payoffs := tmp_path / "payoffs.py").write_text(SCRIPT)
    options = {"payoffs": payoffs, "paths": 1024}
    found = compared(tmp_path, trades, EXPIRY, device, options=options).loc[list(trades)]
    worth, earlier = [3 * 1.04, 0, 51.04, 102], [0.93 + 2 * 1.08, 0.93 + 2 * 1.08 + 50, 0, 4]
    assert found.after.tolist() == pytest.approx(worth, rel=1e-6)
    assert found.cash_flows.tolist() == pytest.approx(earlier, rel=1e-6)
    run(only_cash(None), tmp_path / "c", device, **market(tmp_path / "market_c", "2026-01-08"))
    settled = compare(RunFolder(tmp_path / "b"), RunFolder(tmp_path / "c")).set_index("trade_id")
    assert (settled.cash_flows[list(trades)] / -30).tolist() == pytest.approx(worth, rel=1e-6)
    assert settled[["pnl", "dropped"]].abs().max().max() < 1e-3


@pytest.mark.parametrize("precision", ["mixed", "double"])
def test_a_script_s_last_day_has_one_date_and_no_noise(precision, device, tmp_path):
    (payoffs := tmp_path / "payoffs.py").write_text(SCRIPT.replace("> 1.05", ">= 1"))
    script = {"product": "script", "script": "ladder", "years": 0, "spot": 104, "vol": 0.3}
    rows = (script | {"observations": count, "rate": 0.03} for count in (1, 12))
    options = {"payoffs": payoffs, "paths": 1024, "precision": precision, "measures": "greeks"}
    found = run(book(*rows), tmp_path / "run", device, **options).trades
    assert found.price.tolist() == pytest.approx([51.04] * 2) and not found.theta.any()


def test_closes_between_the_runs_count_as_spot_for_trades_that_live_on(device, tmp_path):
    """The spot ends where it began, by way of 93 and 108."""
    option, dates = CALL | {"expiry": "2026-03-02"}, f"{DAYS};2026-03-02"
    asian = option | {"product": "asian", "observations": dates, "strike": 10.0}
    barrier = option | {"product": "barrier", "start_date": DATE}
    trades = {
        "asian": asian,
        "amended": asian,
        "out": barrier | {"barrier_type": "down_out", "barrier": 94.0, "rebate": 1.5},
        "in": barrier | {"barrier_type": "up_in", "barrier": 107.0},
        "plain": option,
        "lookback": option | {"product": "lookback", "strike": None, "start_date": DATE},
        "note": NOTE | {"expiry": "2026-03-02", "observations": dates},
    }

    def amend(frame):
        return frame.assign(strike=frame.strike + (frame.trade_id == "amended"))

    options = {"model": "black_scholes"}
    found = compared(tmp_path, trades, "2026-01-08", device, amend, 100.0, options)
    aged, discount = found.before + found.time, np.exp(-0.03 * 53 / 365)
    assert found.drop(["amended", "plain"]).residual.abs().max() < 1e-9
    assert found.spot["asian"] == pytest.approx(discount * (93 + 108 + 104 - 300) / 4, abs=0.01)
    assert found.spot["out"] == pytest.approx(1.5 - aged["out"], abs=0.01)
    assert found.spot["in"] == pytest.approx(found.after["plain"] - aged["in"], abs=0.01)
    assert found.spot["note"] == pytest.approx(104 - aged["note"], abs=0.01)
    assert found.spot["lookback"] > 1
    assert found.residual["amended"] == pytest.approx(found.spot["asian"] - discount, abs=0.01)


def test_without_a_fixing_the_later_spot_stands_in_and_is_named(tmp_path):
    with collecting() as warnings:
        found = compared(tmp_path, {"call": CALL}, "2026-01-08", fixed=False)
    assert found.cash_flows["call"] == 6 and "lack closes of X" in warnings[-1]


def test_rows_with_their_own_market_settle_in_the_later_currency(tmp_path):
    row = CALL | {"vol": 0.2, "rate": 0.03, "currency": "EUR", "quantity": 10}
    for name, date, spot, fx in (("a", EXPIRY, 104, 1.1), ("b", "2026-01-08", 90, 1.2)):
        inputs = {
            "market": write_market(tmp_path / f"m{name}", fx={"currency": ["EUR"], "rate": fx})
        }
        run(book(row, spot=spot), tmp_path / name, date=date, currency="USD", **inputs)
    run(book(row, spot=100), tmp_path / "early", date=DATE, currency="USD", **inputs)
    a, b, early = (RunFolder(tmp_path / name) for name in ("a", "b", "early"))
    with collecting() as warnings:
        found = compare(a, b).iloc[0]
    assert not warnings  # the first run was on its expiry
    assert found[["cash_flows", "fx", "pnl", "time"]].tolist() == pytest.approx([108, 9, 9, 0])
    assert compare(early, b).cash_flows[0] == 0  # on the later row's 90


@pytest.mark.parametrize("smile", ["sticky_strike", "sticky_moneyness"])
def test_greeks_explain_a_small_move(smile, tmp_path):
    trades = skewed.trades("european", "american", "split_convertible", quantity=100)
    moves = {
        "spots": lambda s: s.spot * 1.01,
        "vols": lambda v: v.vol + 0.002,
        "curves": lambda c: c.rate + 3e-4,
        "credit": lambda c: c.spread + 5e-4,
        "dividends": lambda d: d.amount * 1.03,
    }
    options = {"measures": "greeks", "smile": smile}
    a = run(trades, tmp_path / "a", **skewed.market(tmp_path / "ma"), **options).trades
    run(trades, tmp_path / "b", **skewed.market(tmp_path / "mb", **moves), smile=smile)
    found = compare(RunFolder(tmp_path / "a"), RunFolder(tmp_path / "b"))
    found = found.set_index("trade_id").loc[a.trade_id].reset_index()
    expected = {
        "delta_pnl": a.delta * 100,
        "gamma_pnl": a.gamma * 50,
        "rho_pnl": 3 * a.rho_1bp,
        "credit_pnl": 5 * a.cs01,
        "dividend_pnl": 3 * a.dividend_1pct,
    }
    pd.testing.assert_frame_equal(found[list(expected)], pd.DataFrame(expected), rtol=1e-6)
    moved = found[list(MARKET_EFFECTS)]
    np.testing.assert_allclose(found[list(BY_GREEKS)].sum(axis=1), moved.sum(axis=1))
    # The bond's vega lies at its put date, where a smile that follows the spot slides further.
    judged = slice(None) if smile == "sticky_strike" else slice(2)
    assert (found.unexplained.abs() < 0.01 * moved.abs().sum(axis=1))[judged].all()
    assert "delta_pnl" not in compare(RunFolder(tmp_path / "b"), RunFolder(tmp_path / "a"))


def test_each_leg_moves_by_its_own_greeks(tmp_path):
    basket = {"product": "basket", "underlying": "X;Y", "option_type": "call", "strike": 100.0}
    basket |= {"years": 1.0, "vol": 0.25, "rate": 0.03, "initial_levels": "100;50"}
    pair = {"first": ["X"], "second": "Y", "correlation": 0.5}
    for name, spots in (("a", [100, 50]), ("b", [100.5, 49.95])):
        tables = {"spots": {"underlying": ["X", "Y"], "spot": spots}, "correlations": pair}
        inputs = write_market(tmp_path / f"m{name}", **tables)
        run(
            book(basket | {"weights": "0.8;0.2"}), tmp_path / name, market=inputs, measures="greeks"
        )
    found = compare(RunFolder(tmp_path / "a"), RunFolder(tmp_path / "b")).iloc[0]
    assert found.delta_pnl + found.gamma_pnl == pytest.approx(found.spot, rel=0.01)
