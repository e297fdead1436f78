"""A corrected portfolio gives the bits of a fresh run, and prices only what changed."""

import shutil

import pandas as pd
from helpers import (
    CALL,
    DATE,
    assert_same_results,
    book,
    command_here,
    mixed_book,
    run,
    write_history,
)

import riskengine
from riskengine.pipeline import driver
from riskengine.run.folder import RunFolder
from riskengine.settings import Execution


def test_a_rerun(device, tmp_path):
    write_history(tmp_path / "history.csv")
    options = {"measures": "greeks,stress,var,mcvar", "history": tmp_path / "history.csv"}
    options |= {"date": DATE, "window": 10, "mcvar_scenarios": 10, "paths": 2048}
    extra = book(
        {"trade_id": "typo", "vol": 25.0, "book": "A"},
        {"trade_id": "gone", "book": "closed"},
        {"trade_id": "moved", "book": "A"},
        **CALL,
        underlying="X",
    )
    before = pd.concat([mixed_book(), extra]).set_index("trade_id")
    first = run(before, tmp_path / "first", device, shards=3, **options)
    assert first.summary["failed"] == 1

    after = before.drop("gone").iloc[::-1].copy()
    after.loc["typo", "vol"], after.loc["moved", "book"] = 0.25, "new"
    after.loc["asian", "quantity"], after.loc["split_convertible", "calls"] = 70, "0.25:105"
    after.loc["added"] = after.loc["american"]
    after.to_csv(tmp_path / "after.csv")
    done = command_here("rerun", first.path, tmp_path / "after.csv", "--out", tmp_path / "second")
    kept = f"{len(after) - 7} of {len(after)} trades kept"  # five changed, and two have legs
    assert done.returncode == 0 and kept in done.stdout, done.stderr
    fresh = run(tmp_path / "after.csv", tmp_path / "fresh", device, **options)
    assert_same_results(fresh, riskengine.load_run(tmp_path / "second"))

    # The new run stands alone.
    for folder in (first.path, tmp_path / "second/parts"):
        shutil.rmtree(folder)
    driver.resume(RunFolder(tmp_path / "second"), Execution(executor="local"))
    assert_same_results(fresh, riskengine.load_run(tmp_path / "second"))


def test_unchanged_trades_are_not_priced(tmp_path, monkeypatch):
    book(CALL, CALL).to_csv(path := tmp_path / "book.csv", index=False)
    first = run(path, tmp_path / "first", measures="greeks,stress")
    monkeypatch.setattr("riskengine.workers.tasks.evaluate", None)
    earlier = RunFolder(first.path)
    for name in ("second", "third"):
        driver.run(earlier.job().model_copy(update={"out": tmp_path / name}), earlier=earlier)
        assert_same_results(first, riskengine.load_run(tmp_path / name))
        earlier = RunFolder(tmp_path / name)
