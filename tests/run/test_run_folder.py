"""A run folder that is damaged, edited, shared with a user's files, or on a full disk."""

import errno
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import (
    CALL,
    DATE,
    ROOT,
    assert_same_results,
    book,
    command_here,
    run,
    write_history,
    write_market,
)

import riskengine
from riskengine.run.folder import RunFolder


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    book({}, {"strike": 90}, {"vol": -1}, **CALL, underlying="X").to_csv(folder / "book.csv")
    write_history(folder / "history.csv")
    market = write_market(
        folder / "market",
        spots=[{"underlying": "X", "spot": 100}],
        credit=[{"underlying": "X", "years": 1, "spread": 0.01}],
    )
    options = {"history": folder / "history.csv", "market": market, "date": DATE, "window": 10}
    return run(folder / "book.csv", folder / "run", measures="greeks,var", **options)


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole.path, tmp_path / "run")


def ask(name, folder, whole):
    trades, beside = whole.path.parent / "book.csv", folder.parent
    arguments = {
        "explain": ["T0"],
        "compare": [whole.path],
        "export": [beside / "t.csv"],
        "whatif": [trades],
        "backtest": ["--days=5"],
        "rerun": [trades, "--out", beside / "again"],
    }
    return command_here(name, folder, *arguments.get(name, []))


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def replace_with_another(path):
    if path.suffix == ".json":
        path.write_text('{"format_version": 1}')
    else:
        pd.DataFrame({"other": [1]}).to_parquet(path)


READERS = {
    "trades.parquet": "explain compare report export status",
    "totals.parquet": "report export status",
    "vega_buckets.parquet": "export status",
    "pnl.parquet": "report export whatif status",
    "risk.parquet": "report export status",
    "summary.json": "explain compare report export whatif rerun",
    "manifest.json": "explain compare report export whatif rerun status resume",
    "plan/plan.json": "explain compare report rerun",
    "plan/rows.parquet": "explain compare rerun status",
    "plan/market.npz": "explain compare rerun",
    "plan/scenarios.npz": "rerun",
    "shards/shard-00000.parquet": "explain compare rerun",
    "inputs/history/history.csv": "whatif backtest rerun",
    "inputs/market/market/credit.csv": "whatif backtest rerun",
}


@pytest.mark.parametrize("harm", [Path.unlink, halve, replace_with_another])
@pytest.mark.parametrize("name", READERS)
def test_a_harmed_file_is_named_and_nothing_is_written(name, harm, copy, whole, tmp_path):
    harm(copy / name)
    named = name.removesuffix("/credit.csv")
    for reader in READERS[name].split():
        done = ask(reader, copy, whole)
        assert done.returncode == 2 and named in done.stderr, (reader, done.stderr)
        assert name == "manifest.json" or "riskengine resume" in done.stderr
    assert list(tmp_path.iterdir()) == [copy]


@pytest.mark.parametrize(
    "name", ["trades.parquet", "summary.json", "plan/plan.json", "inputs/market/market/spots.csv"]
)
def test_resume_makes_a_lost_file_again(name, copy, whole):
    if name.startswith("inputs"):
        (copy / name).unlink()
    else:
        halve(copy / name)
    assert command_here("resume", copy).returncode == 3
    assert_same_results(whole, riskengine.load_run(copy))
    assert ask("whatif", copy, whole).returncode == 3


def test_a_receipt_that_lacks_a_field_counts_as_missing(copy, whole):
    receipt = copy / "parts/shard-00000.json"
    receipt.write_text(receipt.read_text().replace("failures", "failurez"))
    assert "0 of 1 shards" in command_here("status", copy).stdout
    assert command_here("resume", copy).returncode == 3
    assert_same_results(whole, riskengine.load_run(copy))


def test_one_flipped_bit_is_an_input_error_in_python(copy):
    content = bytearray((copy / "pnl.parquet").read_bytes())
    content[40] ^= 1
    (copy / "pnl.parquet").write_bytes(content)
    with pytest.raises(riskengine.InputError, match=r"pnl\.parquet is damaged"):
        riskengine.load_run(copy).table("pnl")


def test_an_edited_snapshot_is_refused_and_kept(copy, whole):
    spots = copy / "inputs/market/market/spots.csv"
    spots.write_text(edited := spots.read_text().replace("100", "101"))
    for reader in ("whatif", "backtest", "rerun", "resume"):
        done = ask(reader, copy, whole)
        assert done.returncode == 2 and "has changed" in done.stderr
    assert spots.read_text() == edited


MINE = {
    *("notes.txt", "inputs/mybook.csv", "inputs/portfolio/old.csv", "plan/budget.txt"),
    *("inputs/market/market/notes.txt", "logs/night-2026.log", "parts/list.json"),
    *("shards/mine.parquet", "slurm/mine.sbatch", "attempts/first/notes.txt"),
}


@pytest.mark.parametrize("stored", [False, True])
def test_overwriting_deletes_only_the_run_s_own_files(stored, copy):
    if stored:
        shutil.rmtree(copy)
        shutil.unpack_archive(ROOT / "tests/stored/format-1.zip", copy)
    text = book(CALL).to_csv(index=False)
    for name in MINE:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_text(text)
    (copy / f"plan/.{'0' * 32}.rows.parquet").touch()
    assert run(copy / "inputs/mybook.csv", copy, overwrite=True).summary["trades"] == 1
    RunFolder(copy).clear()
    assert files_in(copy) == MINE and {(copy / name).read_text() for name in MINE} == {text}


def test_a_user_s_file_is_never_taken_for_a_snapshot(copy, tmp_path):
    for path in (mine := copy / "inputs/portfolio/new.csv", tmp_path / "new.csv"):
        book(CALL).to_csv(path, index=False)
        before = files_in(copy)
        with pytest.raises(riskengine.InputError, match="move it"):
            run(path, copy, overwrite=True)
        assert mine.exists() and files_in(copy) == before


def fill_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("last", ["book.csv", "spots.csv", "history.csv"])
def test_a_disk_that_fills_while_inputs_are_copied(last, whole, tmp_path, monkeypatch):
    def copy_file(source, target, honest=shutil.copyfile):
        honest(source, target)
        if source.name == last:
            halve(target)
            fill_disk()

    given, out = whole.path.parent, tmp_path / "run"
    line = ["--market", given / "market", "--history", given / "history.csv", "--date", DATE]
    line += ["--measures=greeks,var", "--window=10", "--device=cpu", "--out", out]
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", copy_file)
        done = command_here("run", given / "book.csv", *line)
    assert done.returncode == 4 and f"riskengine resume {out}" in done.stderr
    assert command_here("resume", out).returncode == 3
    assert_same_results(whole, riskengine.load_run(out))


def test_an_input_that_changed_before_it_was_copied(tmp_path, monkeypatch):
    book(CALL).to_csv(path := tmp_path / "book.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", fill_disk)
        assert command_here("run", path, "--out", tmp_path / "run").returncode == 4
    book(CALL, CALL).to_csv(path, index=False)
    for flags in ([], ["--from-snapshot"]):
        done = command_here("resume", tmp_path / "run", *flags)
        assert done.returncode == 2 and "has changed. Start a new run" in done.stderr


def test_a_disk_too_full_to_begin_keeps_the_earlier_run(copy, whole, monkeypatch):
    monkeypatch.setattr("riskengine.pipeline.setup.json_text", fill_disk)
    done = command_here("run", whole.path.parent / "book.csv", "--out", copy, "--overwrite")
    assert done.returncode == 4 and "give the command again" in done.stderr
    assert files_in(copy) == files_in(whole.path)
    assert json.loads((copy / "manifest.json").read_text()) == whole.manifest
