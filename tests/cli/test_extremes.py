"""Runs with nothing to price, too much to add up, or text that could steer a terminal."""

import pandas as pd
import pytest
from helpers import CALL, DATE, EXAMPLES, book, command_here, run, write_history

import riskengine

NOTHING_PRICED = {
    "no_history": CALL | {"underlying": "ALFA"},
    "bad_terms": CALL | {"underlying": "X", "vol": -1},
    "no_product": {"product": "swaption"},
    "expired": CALL | {"underlying": "X", "years": None, "expiry": "2025-01-02"},
}


@pytest.fixture
def history(tmp_path):
    write_history(tmp_path / "history.csv")
    return ["--history", tmp_path / "history.csv", "--date", DATE, "--window=10"]


@pytest.mark.parametrize("measures", ["price,var", "greeks,stress,var,mcvar"])
@pytest.mark.parametrize("case", NOTHING_PRICED)
def test_every_command_on_a_run_that_priced_nothing(case, measures, history, tmp_path):
    book({}, {}, **NOTHING_PRICED[case]).to_csv(path := tmp_path / "book.csv", index=False)
    book(CALL, underlying="X").to_csv(good := tmp_path / "good.csv", index=False)
    out, code = tmp_path / "run", 0 if case == "expired" else 3
    done = command_here("run", path, "--out", out, "--measures", measures, *history)
    assert done.returncode == code, done.stderr
    result = riskengine.load_run(out)
    assert (out / "report.html").exists() and result.summary["priced"] == 0
    assert result.trades.es_contribution.isna().tolist() == [bool(code)] * 2
    assert result.risk.query("level == 'total'").complete.eq(not code).all()
    for line, expected in (
        (["status", out], 0),
        (["explain", out, "T0"], 0),
        (["export", out, tmp_path / "run.xlsx"], 0),
        (["compare", out, out], code),
        (["whatif", out, good], code),
        (["whatif", out, path], code),
        (["backtest", out, "--days=5"], code),
        (["resume", out], code),
        (["rerun", out, good, "--out", tmp_path / "mended"], 0),
        (["compare", out, tmp_path / "mended"], code),
        (["compare", tmp_path / "mended", out], code),
        (["rerun", tmp_path / "mended", path, "--out", tmp_path / "broken"], code),
    ):
        done = command_here(*line)
        assert done.returncode == expected, (line, done.stderr)


def test_a_run_whose_trades_all_fail_in_pricing(history, tmp_path):
    book(CALL, underlying="X", quantity=1e12, multiplier=1e9, spot=1e9).to_csv(
        path := tmp_path / "book.csv", index=False
    )
    line = ["--measures=greeks,stress,var,mcvar", "--out", tmp_path / "run", *history]
    done = command_here("run", path, *line)
    assert done.returncode == 3, done.stderr
    assert riskengine.load_run(tmp_path / "run").summary["shards"] == 1


def test_control_characters_never_reach_the_terminal(history, tmp_path):
    code = "\x1b]0;x\x07\x1b[2J\x9b"
    rows = {"trade_id": f"a{code}z"}, {"trade_id": f"b{code}z", "vol": f"v{code}z"}
    trades = book(*rows, **CALL, book=f"c{code}z", underlying="X", **{f"t{code}z": f"u{code}z"})
    trades.to_csv(path := tmp_path / "book.csv", index=False)
    out = tmp_path / "run"
    for line in (
        ["run", path, "--out", out, "--measures=var", *history],
        ["validate", path],
        ["explain", out, f"a{code}z"],
        ["explain", out, f"unknown{code}z"],
        ["compare", out, out],
        ["whatif", out, path],
    ):
        done = command_here(*line)
        shown = done.stdout + done.stderr
        assert r"\x1b[2J" in shown and not set("\x1b\x07\x9b") & set(shown), line
    assert riskengine.load_run(out).trades.book[0] == f"c{code}z"


@pytest.mark.parametrize("column", ["book", "underlying"])
def test_too_many_groups_times_scenarios(column, tmp_path):
    write_history(tmp_path / "history.csv")
    earlier = run(book(CALL), tmp_path / "run")
    rows = ({column: f"N{n}"} for n in range(1001))
    options = {"history": tmp_path / "history.csv", "date": DATE, "window": 10}
    with pytest.raises(riskengine.InputError, match=rf"limit is 100,000,000.*1,001 by {column}"):
        run(
            book(*rows, **EXAMPLES["stock"], underlying="X"),
            earlier.path,
            measures="mcvar",
            mcvar_scenarios=100_000,
            overwrite=True,
            **options,
        )
    assert riskengine.load_run(earlier.path).manifest == earlier.manifest


def test_stress_scenarios_count_towards_the_limit(tmp_path):
    names = [f"N{n}" for n in range(25_000)]
    pd.DataFrame({"scenario": names, "spot": -0.1}).to_csv(tmp_path / "stress.csv", index=False)
    trades = pd.DataFrame({"trade_id": names, "book": names, "underlying": "X"})
    with pytest.raises(riskengine.InputError, match="25,000 stress"):
        riskengine.price(
            trades.assign(**EXAMPLES["stock"]), measures="stress", stress=tmp_path / "stress.csv"
        )


def test_running_out_of_memory_is_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr("riskengine.pipeline.validation.check_job", lambda job: bytearray(1 << 60))
    done = command_here("run", tmp_path / "book.csv", "--out", tmp_path / "run")
    assert done.returncode == 1 and "Out of memory" in done.stderr
