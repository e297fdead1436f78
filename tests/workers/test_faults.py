"""Whatever dies, the run ends with the bits of an undisturbed one, and leaves no process behind."""

import os
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress

import psutil
import pytest
from helpers import (
    CALL,
    EXAMPLES,
    assert_same_results,
    book,
    command,
    command_here,
    command_line,
    faulty,
    mpiexec,
    run,
    slow_book,
    wait_until,
)

import riskengine
from riskengine.run.folder import RunFolder
from riskengine.workers.attempts import Attempt, DroppedError, permitted

SLOW = {"shards": 24}
QUICK = {"measures": "greeks,stress", "shards": 2}


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def saved(trades, folder):
    trades.to_csv(folder / "book.csv", index=False)
    return folder / "book.csv"


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slow")
    path = saved(slow_book(24), folder)
    return path, run(path, folder / "run", **SLOW)


@pytest.fixture
def quick(tmp_path):
    return saved(
        book(*({"quantity": 11 + n, "strike": 90.0 + n} for n in range(6)), **CALL), tmp_path
    )


@pytest.fixture(autouse=True)
def family(monkeypatch):
    """Lists the processes that this test has started, orphans too, by a mark that they inherit."""
    monkeypatch.setenv("TEST_FAMILY", mark := uuid.uuid4().hex)

    def members():
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get("TEST_FAMILY") == mark:
                    found.append(process)
        return found

    yield members
    try:
        wait_until(lambda: not members(), 30)
    finally:
        for process in members():
            process.kill()


@contextmanager
def pricing(path, out, *options, launcher=()):
    """A run that has finished some of its shards."""
    line = command_line(
        "run", path, "--out", out, "--device=cpu", *flags(SLOW), *options, launcher=launcher
    )
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=faulty("slow")) as process:
        try:
            wait_until(lambda: process.poll() is not None or len(RunFolder(out).receipts()) > 1)
            yield process
        finally:
            process.kill()


def worker_named(words, out):
    logs = wait_until(lambda: [p for p in (out / "logs").iterdir() if words in p.read_text()])
    return psutil.Process(int(logs[0].stem.rpartition("-")[2]))


def assert_resumes(out, expected):
    assert not RunFolder(out).finished
    resumed = command_here("resume", out, "--executor=local")
    assert resumed.returncode == 0, resumed.stderr
    assert_same_results(expected, riskengine.load_run(out))


def test_a_killed_dask_worker(slow, tmp_path):
    with pricing(slow[0], tmp_path, "--executor=dask", "--workers=2") as process:
        worker_named("tcp://", tmp_path).kill()
        assert process.wait(240) == 0, process.stderr.read()
    assert_same_results(slow[1], riskengine.load_run(tmp_path))


def test_a_killed_client(slow, tmp_path):
    with pricing(slow[0], tmp_path, "--executor=dask", "--workers=2") as process:
        process.kill()
    assert_resumes(tmp_path, slow[1])


def test_a_killed_scheduler(slow, tmp_path):
    dask, place = [sys.executable, "-m", "dask"], ["--scheduler-file", tmp_path / "scheduler.json"]
    place += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
    with (
        subprocess.Popen([*dask, "scheduler", "--port=0", *place]) as scheduler,
        subprocess.Popen([*dask, "worker", "--nthreads=1", *place], env=faulty("slow")) as worker,
    ):
        try:
            wait_until(place[1].exists)
            with pricing(slow[0], tmp_path / "run", "--scheduler", place[1]) as process:
                scheduler.kill()
                assert process.wait(120) == 1 and "cluster went away" in process.stderr.read()
        finally:
            scheduler.kill()
            worker.terminate()
    assert_resumes(tmp_path / "run", slow[1])


def test_a_killed_rank(slow, tmp_path):
    with pricing(slow[0], tmp_path, "--executor=mpi", launcher=mpiexec(2)) as process:
        worker_named("rank 1", tmp_path).kill()
        assert process.wait(120) != 0
    assert_resumes(tmp_path, slow[1])


@pytest.mark.parametrize("executor", ["local", "dask", "mpi"])
def test_the_watchdog_catches_a_stuck_shard(executor, quick, tmp_path):
    done = command(
        *("run", quick, "--out", out := tmp_path / "run", "--executor", executor),
        *("--workers=1", "--device=cpu", "--watchdog=4", *flags(QUICK)),
        launcher=mpiexec(2) if executor == "mpi" else (),
        env=faulty("hang", FAULT_FLAG=tmp_path / "flag"),
    )
    assert "has made no progress" in done.stderr
    expected = run(quick, tmp_path / "whole", **QUICK)
    if executor == "dask":
        assert done.returncode == 0
        assert_same_results(expected, riskengine.load_run(out))
    else:
        assert done.returncode == 1
        assert_resumes(out, expected)


def test_the_watchdog_catches_a_rank_that_never_starts_its_shard(quick, tmp_path):
    done = command(
        *("run", quick, "--out", out := tmp_path / "run", "--executor=mpi"),
        *("--device=cpu", "--watchdog=1", *flags(QUICK)),
        launcher=mpiexec(2),
        env=faulty("hang", FAULT_IN="pickup"),
    )
    assert done.returncode == 1 and "No worker has taken up" in done.stderr
    assert_resumes(out, run(quick, tmp_path / "whole", **QUICK))


def assert_failed_alone(result, path, tmp_path, device, options):
    assert result.trades.status.tolist() == [
        "failed" if q == 13 else "priced" for q in result.trades.quantity
    ]
    assert "every process that priced it died" in result.trades.message.dropna().item()
    rest = run(path, tmp_path / "rest", device, **options).trades.query("quantity != 13")
    assert result.trades.price.dropna().tolist() == rest.price.tolist()
    assert not result.summary["complete"] and result.summary["value"] == pytest.approx(
        rest.value.sum()
    )


def test_a_trade_that_kills_workers_fails_alone(device, quick, tmp_path):
    done = command(
        *("run", quick, "--out", tmp_path / "run", "--executor=dask", "--workers=1"),
        *("--device", device, *flags(QUICK)),
        env=faulty("die" if device == "cpu" else "cuda"),
    )
    assert done.returncode == 3, done.stderr
    assert_failed_alone(riskengine.load_run(tmp_path / "run"), quick, tmp_path, device, QUICK)


def test_a_heavy_trade_whose_paths_kill_fails_alone(tmp_path):
    path = saved(book(EXAMPLES["asian"] | {"quantity": 13}, CALL | {"quantity": 1}), tmp_path)
    options, fatal = {"paths": 2**16, "shards": 4}, faulty("die", FAULT_IN="paths")
    line = ["--executor=local", "--device=cpu"]
    out = tmp_path / "run"
    assert command("run", path, "--out", out, *flags(options), *line, env=fatal).returncode == -9
    assert command("resume", out, *line, env=fatal).returncode == 3
    assert_failed_alone(riskengine.load_run(out), path, tmp_path, "cpu", options)


@pytest.mark.gpu
def test_a_passing_cuda_fault_costs_nothing(quick, tmp_path):
    done = command(
        *(
            "run",
            quick,
            "--out",
            out := tmp_path / "run",
            "--executor=local",
            "--device=gpu",
            *flags(QUICK),
        ),
        env=faulty("cuda", FAULT_FLAG=tmp_path / "flag"),
    )
    assert done.returncode == 0 and "broke the CUDA context" in done.stderr, done.stderr
    assert_same_results(run(quick, tmp_path / "whole", "gpu", **QUICK), riskengine.load_run(out))


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [("stale", 0, "tried again"), ("full", 4, "disk is full"), ("bug", 1, "ZeroDivisionError")],
)
def test_errors_are_retried_or_reported_but_never_blamed_on_a_trade(
    fault, code, words, quick, tmp_path
):
    done = command(
        *("run", quick, "--out", out := tmp_path / "run", "--device=cpu", *flags(QUICK)),
        env=faulty(fault, FAULT_FLAG=tmp_path / "flag"),
    )
    assert done.returncode == code and words in done.stderr
    if code:
        assert_resumes(out, run(quick, tmp_path / "whole", **QUICK))


def test_a_new_coordinator_stops_the_last_one_s_workers(tmp_path):
    with permitted(RunFolder(tmp_path), 10) as first:
        attempt = Attempt(first, "shard-00000", "here")
        with permitted(RunFolder(tmp_path), 10) as second:
            assert Attempt(second, "shard-00000", "there").follows_a_death
            with pytest.raises(DroppedError):
                attempt.check_permit()


@pytest.mark.parametrize("fault", ["swallow", "disguise"])
def test_a_stop_signal_counts_whatever_becomes_of_its_exception(fault, quick, tmp_path):
    env, out = faulty(fault, FAULT_IN="coordinator"), tmp_path / "run"
    done = command("run", quick, "--out", out, "--shards=3", "--executor=local", env=env)
    assert done.returncode == 4 and done.stderr.splitlines()[-1].startswith("Interrupted")
    assert "Traceback" not in done.stderr and not RunFolder(out).finished
