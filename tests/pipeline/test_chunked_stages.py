"""The stages of a run in chunks, on each executor and after a fault or a correction."""

import threading

import pandas as pd
import pytest
from chunked import as_csv, assert_same, chunks_of, plain_book
from helpers import (
    CALL,
    DATE,
    book,
    command,
    command_here,
    faulty,
    mpiexec,
    run,
    write_history,
)

import riskengine
from riskengine.executors.dask import DaskExecutor
from riskengine.inputs.job import make_job
from riskengine.measures.evaluation import kernels_of
from riskengine.pipeline import driver, validation, workforce
from riskengine.pipeline.reduction import Reduction
from riskengine.pipeline.slurm import plan_ahead
from riskengine.resolve.preparation import prepare
from riskengine.run.folder import RunFolder
from riskengine.run.shards import StoredPlan, read_shards


@pytest.fixture(scope="module")
def risky(device, tmp_path_factory):
    """The flags of a quick job with VaR, and its run in one piece."""
    folder = tmp_path_factory.mktemp("risky")
    write_history(history := folder / "history.csv")
    options = {"history": history, "window": 40, "date": DATE}
    options |= {"measures": "greeks,var", "device": device}
    path = as_csv()(plain_book().replace({"quantity": {7: 13}}), folder)  # for `faulty`
    flags = [path, "--chunk-rows=9", *(f"--{name}={value}" for name, value in options.items())]
    return flags, run(path, folder / "whole", **options)


def tasks_logged(folder):
    lines = (line for log in folder.glob("logs/*.log") for line in log.read_text().splitlines())
    return [line.split("shard=")[1].split()[0] for line in lines if line.endswith("started")]


def test_a_resume_finds_every_kernel_in_a_few_chunks(tmp_path):
    trades = plain_book()
    trades.loc[40, ["product", "observations"]] = "asian", 12
    path = as_csv()(trades, tmp_path)
    job = make_job(portfolio=path, out=tmp_path / "run", chunk_rows=9, measures="greeks", shards=30)
    plan_ahead(job, "cpu", 2)
    folder, whole = RunFolder(tmp_path / "run"), prepare(job)
    assert len(StoredPlan(folder).kernel_chunks()) == 3 < len(read_shards(folder))
    assert driver._kernels(folder, "cpu") == kernels_of(whole.portfolio.groups, whole.scope, "cpu")


def test_mpi_ranks_do_every_stage(risky, tmp_path):
    flags, whole = risky
    done = command("run", *flags, "--executor=mpi", "--out", tmp_path, launcher=mpiexec(2))
    assert done.returncode == 3, done.stderr
    assert_same(whole, riskengine.load_run(tmp_path))
    assert all("shard=add-" in log.read_text() for log in tmp_path.glob("logs/*.log"))


@pytest.mark.parametrize("stage", ["resolve", "trades", "add_up"])
def test_a_dask_worker_that_dies_in_a_stage_is_replaced(stage, risky, tmp_path):
    flags, whole = risky
    dying = faulty("die", FAULT_IN=stage, FAULT_FLAG=tmp_path / "flag", FAULT_LARGE=1)
    line = ["--executor=dask", f"--workers={1 if whole.summary['device'] == 'gpu' else 2}"]
    done = command("run", *flags, *line, "--out", tmp_path / "run", env=dying)
    assert done.returncode == 3 and (tmp_path / "flag").exists(), done.stderr
    cut = riskengine.load_run(tmp_path / "run")
    if stage == "trades":
        assert cut.summary["warnings"].pop().startswith("After a fault, some shards ran")
    assert_same(whole, cut)


@pytest.mark.slow
@pytest.mark.parametrize("early", [False, True])
def test_a_gpu_hosts_idle_cores_get_a_cluster_of_their_own(risky, tmp_path, monkeypatch, early):
    """With no GPU, only the choice of executors is made to think that there is one."""
    flags, whole = risky
    monkeypatch.setitem(workforce._WORTH_A_CLUSTER_ROWS, "gpu", 10)
    if early:
        monkeypatch.setattr(validation, "_WORTH_STARTING_EARLY", 0)
    monkeypatch.setattr(workforce, "resolve_device", lambda device: "gpu")
    done = command_here("run", *flags, "--executor=dask", "--workers=1", "--out", tmp_path)
    assert done.returncode == 3, done.stderr
    assert_same(whole, riskengine.load_run(tmp_path))
    logs = [log.read_text() for log in tmp_path.glob("logs/*.log")]
    assert all(("shard=add-" in log) != ("shard=shard-" in log) for log in logs)


def test_gpu_workers_leave_while_the_tables_are_written(device, tmp_path, monkeypatch):
    here = run(book(CALL), tmp_path / "local", device)
    left, close, write = threading.Event(), DaskExecutor.close, Reduction.write_trades
    monkeypatch.setattr(validation, "_WORTH_STARTING_EARLY", 0)
    monkeypatch.setattr(workforce, "resolve_device", lambda device: "gpu")
    monkeypatch.setattr(DaskExecutor, "close", lambda self: (close(self), left.set()))
    monkeypatch.setattr(Reduction, "write_trades", lambda *both: left.wait(60) and write(*both))
    options = {"executor": "dask", "workers": 1, "dashboard": "127.0.0.1:0"}
    on_dask = run(book(CALL), tmp_path / "dask", device, **options)
    assert_same(here, on_dask)


@pytest.mark.parametrize("stage", ["read", "duplicates", "resolve", "shard", "add_up", "merge"])
def test_each_stage_goes_on_after_a_kill(stage, risky, tmp_path):
    (flags, whole), out = risky, tmp_path / "run"
    line = ["run", *flags, "--executor=local", "--workers=1", "--out", out]
    assert command(*line, env=faulty("die", FAULT_IN=stage)).returncode == -9
    begun = (out / "manifest.json").exists()
    assert begun == (stage in ("shard", "add_up", "merge"))
    if not begun:  # the steps that had ended must not run again
        (staged,) = out.glob(".staging/*/parts")
        (log := tmp_path / "logs").mkdir()
        ended = {path.stem for path in staged.glob("*.json")}
        for old in staged.parent.glob("logs/*"):
            old.unlink()
        (staged.parent / "logs").rmdir()
        (staged.parent / "logs").symlink_to(log)
    done = command_here(*(["resume", out] if begun else line))
    assert done.returncode == 3, done.stderr
    assert_same(whole, riskengine.load_run(out))
    if begun:
        assert stage == "shard" or sum(n == "shard-00000" for n in tasks_logged(out)) == 1
    else:
        assert ended and tasks_logged(tmp_path) and ended.isdisjoint(tasks_logged(tmp_path))


def test_a_rerun_keeps_results_though_rows_move_between_chunks(risky, tmp_path):
    flags, _ = risky
    frame = plain_book()
    frame.loc[40, "strike"] = 50
    as_csv()(pd.concat([book(CALL | {"trade_id": "new", "underlying": "X"}), frame]), tmp_path)
    here, corrected = "--executor=local", tmp_path / "book.csv"
    command_here("run", *flags, here, "--out", tmp_path / "first")
    command_here("run", corrected, *flags[2:], here, "--out", tmp_path / "fresh")
    done = command_here("rerun", tmp_path / "first", corrected, here, "--out", tmp_path / "again")
    assert done.returncode == 3, done.stderr
    again = riskengine.load_run(tmp_path / "again")
    assert_same(riskengine.load_run(tmp_path / "fresh"), again)
    assert again.summary["carried"] > 45 and len(chunks_of(again)) > 8
