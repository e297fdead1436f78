"""Every warning of a run reaches summary.json, once."""

import pytest
from helpers import CALL, book, command, command_here, faulty, mpiexec, run

import riskengine
from riskengine.measures.results import TradeResults
from riskengine.notices import warn
from riskengine.pipeline import completion, driver, slurm, validation
from riskengine.pipeline.profile import Profile
from riskengine.run.folder import RunFolder
from riskengine.settings import Execution, Job


@pytest.fixture
def portfolio(tmp_path):
    book(*[CALL] * 4, quantity=13).to_csv(tmp_path / "book.csv", index=False)
    return tmp_path / "book.csv"


def warn_in(monkeypatch, owner, name, message):
    honest = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: (warn(message), honest(*arguments))[1])


def resumed(out):
    return driver.resume(RunFolder(out), Execution(executor="local"))["warnings"]


def test_each_stage_s_are_kept_by_their_own_run_and_its_resumes(portfolio, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        warn_in(patch, validation, "check_job", "in preparation")
        warn_in(patch, TradeResults, "table", "in a thread")
        warn_in(patch, completion, "write_report", "in the report")
        given = run(portfolio, tmp_path / "run").summary["warnings"]
    assert given == ["in preparation", "in a thread", "in the report"]
    assert resumed(tmp_path / "run") == given
    assert run(portfolio, tmp_path / "run", overwrite=True).summary["warnings"] == []
    assert resumed(tmp_path / "run") == []


def test_a_submitted_run_keeps_those_of_the_login_node(portfolio, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        warn_in(patch, validation, "check_job", "on the login node")
        patch.setattr(slurm, "_sbatch", lambda *arguments: "7")
        slurm.submit(Job(portfolio=portfolio, out=tmp_path / "run"), Profile())
    assert resumed(tmp_path / "run") == resumed(tmp_path / "run") == ["on the login node"]


def test_an_interrupted_try_s_are_kept(portfolio, tmp_path):
    def interrupt(*arguments):
        warn("before the end")
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(completion, "execute", interrupt)
        run(portfolio, tmp_path / "run")
    assert resumed(tmp_path / "run") == ["before the end"]


@pytest.mark.parametrize("executor", ["local", "dask", "mpi"])
def test_workers_send_theirs_back(executor, portfolio, tmp_path):
    done = command(
        *("run", portfolio, "--out", out := tmp_path / "run", "--shards=4", "--device=cpu"),
        *("--executor", executor, "--workers=1", "--dashboard=:0"),
        launcher=mpiexec(2) if executor == "mpi" else (),
        env=faulty("warn"),
    )
    assert done.returncode == 0 and "something odd" in done.stderr, done.stderr
    assert riskengine.load_run(out).summary["warnings"] == ["A worker saw something odd."]
    assert resumed(out) == ["A worker saw something odd."]


def test_a_shard_that_runs_apart_sends_its_own_back(portfolio, tmp_path, monkeypatch):
    out = run(portfolio, tmp_path / "run", shards=1).path
    (out / "parts/shard-00000.json").unlink()
    (out / "attempts/shard-00000.started").touch()
    for name, value in faulty("warn").items():
        monkeypatch.setenv(name, value)
    assert command_here("resume", out, "--executor=local").returncode == 0
    apart, own = riskengine.load_run(out).summary["warnings"]
    assert "processes of their own" in apart and own == "A worker saw something odd."
