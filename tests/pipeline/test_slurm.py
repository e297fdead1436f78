"""Submission. The tests that need a real Slurm run under scripts/with-slurm."""

import os
import shlex
import subprocess

import pandas as pd
import pytest
from helpers import (
    EXAMPLES,
    ROOT,
    assert_same_results,
    book,
    command,
    command_here,
    faulty,
    mpiexec,
    run,
    slow_book,
    wait_until,
)

import riskengine
from riskengine.executors.slots import SLOTS
from riskengine.pipeline.profile import Profile, read_profile
from riskengine.pipeline.slurm import submit
from riskengine.run.folder import RunFolder
from riskengine.run.progress import is_with_slurm
from riskengine.settings import Job

needs_slurm = pytest.mark.skipif(
    "RISKENGINE_TEST_SLURM" not in os.environ, reason="needs a Slurm: use scripts/with-slurm"
)
AWKWARD = """it's a "run" $(touch hacked) #1; 100% `x`"""
# A site that exports nothing, so that the job's own settings must reach its steps.
BARE_SITE = {
    "directives": ["--export=NONE"],
    "setup": [
        f"export {name}={shlex.quote(value)}"
        for name, value in faulty("slow").items()
        if name.startswith(("PATH", "PYTHONPATH", "FAULT", "OMPI_", "SLURM_CONF"))
    ],
}


@pytest.fixture
def portfolio(tmp_path):
    trades = book(*(EXAMPLES["asian"] | {"quantity": n + 1} for n in range(24)))
    trades.to_csv(tmp_path / "book.csv", index=False)
    return tmp_path / "book.csv"


def profile(folder, **settings):
    lines = (f"{name} = {value!r}" for name, value in ({"nodes": 2} | settings).items())
    (folder / "site.toml").write_text("\n".join(lines))
    return folder / "site.toml"


def outcome(out):
    """The finished run, and all that its job printed."""
    wait_until(lambda: not is_with_slurm(RunFolder(out)), 400)
    printed = "".join(path.read_text() for path in (out / "logs").glob("slurm-*"))
    assert RunFolder(out).finished, printed
    return riskengine.load_run(out), printed


@pytest.mark.parametrize("site", sorted((ROOT / "cluster").glob("*.toml")), ids=lambda p: p.stem)
def test_a_dry_run_gives_a_valid_script_and_writes_nothing(site, portfolio, tmp_path):
    found = submit(Job(portfolio=portfolio, out=tmp_path / AWKWARD), read_profile(site), True)
    subprocess.run(["bash", "-n"], input=found.script, text=True, check=True)
    assert "--signal=B:USR1@120" in found.script and found.seconds > 0
    assert ("REQUIRE_ENCRYPTION=True" in found.script) == ("dask" in site.stem)
    assert list(tmp_path.iterdir()) == [portfolio]
    for setting in ("CUDA_DEVICE_ORDER=PCI_BUS_ID", "CUPY_ACCELERATORS="):
        assert (setting in found.script) == ("gpu" in site.stem)
    assert (f"--nthreads {SLOTS['gpu']} " in found.script) == (site.stem == "gpu-dask")


def program(folder, name, text):
    """Returns a PATH on which it comes first."""
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def test_sbatch_can_find_a_configless_controller(portfolio, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", program(tmp_path, "sbatch", f"env >{tmp_path}/seen; echo 7"))
    monkeypatch.setenv("SLURM_CONF_SERVER", "127.0.0.1")
    monkeypatch.setenv("SLURM_NTASKS", "5")
    assert submit(Job(portfolio=portfolio, out=tmp_path / "run"), Profile()).job_id == "7"
    seen = (tmp_path / "seen").read_text()
    assert "SLURM_CONF_SERVER=127.0.0.1" in seen and "SLURM_NTASKS=" not in seen


@pytest.mark.parametrize("refused", [True, False])
def test_a_killed_rank_s_status_does_not_hide_a_refusal(refused, portfolio, tmp_path):
    mpiexec(1)
    program(tmp_path, "sbatch", "echo 7")
    program(tmp_path, "scontrol", 'echo scontrol "$@"')
    run_rank = 'while [ "${1#--}" != "$1" ]; do shift; done; "$@"' if refused else ""
    path = program(tmp_path, "srun", f"{run_rank}\nexit 137")
    outside = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    environment, out = outside | {"PATH": path, "SLURM_JOB_ID": "7"}, tmp_path / "run"
    command("submit", portfolio, "--out", out, "--profile", profile(tmp_path), env=environment)
    (out / "inputs/portfolio/book.csv").write_text("edited")
    (out / "slurm/refused").write_text("by an earlier job")
    line = ["bash", out / "slurm/job.sbatch"]
    done = subprocess.run(line, env=environment, capture_output=True, text=True, timeout=240)
    assert ("has changed" in done.stderr) == refused, done.stderr
    assert done.returncode == (2 if refused else 137)
    assert ("scontrol requeue 7" in done.stdout) != refused
    assert not (out / "slurm/refused").exists()


def test_bad_profiles_and_portfolios_are_refused(portfolio, tmp_path):
    with pytest.raises(riskengine.InputError, match="did you mean 'partition'"):
        read_profile(profile(tmp_path, partiton="gpu"))
    with pytest.raises(riskengine.InputError, match="compute_capability"):
        read_profile(profile(tmp_path, gpus_per_node=1))
    with pytest.raises(riskengine.InputError, match="line break"):
        submit(Job(portfolio=portfolio, out=tmp_path / "a\nb"), Profile(), True)
    done = command_here(
        "submit", tmp_path / "none.csv", "--profile", profile(tmp_path), "--dry-run"
    )
    assert done.returncode == 2 and not done.stdout


@needs_slurm
@pytest.mark.parametrize("mode", ["mpi", "dask"])
def test_a_job_signalled_at_its_limit_requeues_and_finishes_on_two_nodes(mode, tmp_path):
    mpiexec(1)
    slow_book(48).to_csv(portfolio := tmp_path / "book.csv", index=False)
    expected, out = run(portfolio, tmp_path / "here"), tmp_path / AWKWARD
    done = command(
        *("submit", portfolio, "--out", out, "--shards", 48),
        *("--profile", profile(tmp_path, mode=mode, **BARE_SITE)),
    )
    assert done.returncode == 0, done.stderr
    job_id = done.stdout.split()[-1]
    portfolio.write_text("edited while the job waits")
    assert command_here("status", out).stdout.startswith(("queued", "running"))
    wait_until(lambda: RunFolder(out).receipts() or not is_with_slurm(RunFolder(out)))
    subprocess.run(["scancel", "--batch", "--signal=USR1", job_id], check=True)

    result, printed = outcome(out)
    assert printed.count("requeueing") == 1 and "Interrupted" in printed, printed
    assert (result.summary["executor"], result.summary["workers"]) == (mode, 2)
    assert {r["host"] for r in RunFolder(out).receipts().values()} == {"n1", "n2"}
    assert_same_results(expected, result)
    assert not list(tmp_path.rglob("hacked")) and not list(out.rglob("*.pem"))
    if mode == "dask":
        assert "tls://" in printed and "tcp://" not in printed


@needs_slurm
def test_a_dead_rank_requeues_the_job(portfolio, tmp_path):
    mpiexec(1)
    dying, out = faulty("die", FAULT_FLAG=tmp_path / "flag"), tmp_path / "run"
    site = profile(tmp_path, nodes=1, workers_per_node=2)
    assert command("submit", portfolio, "--out", out, "--profile", site, env=dying).returncode == 0
    result, printed = outcome(out)
    assert "requeueing" in printed
    assert_same_results(run(portfolio, tmp_path / "here"), result)


@needs_slurm
@pytest.mark.parametrize("mode", ["mpi", "dask"])
def test_a_breach_ends_the_job_with_5_and_no_requeue(mode, portfolio, tmp_path):
    mpiexec(1)
    (limits := tmp_path / "limits.csv").write_text("level,name,measure,limit\ntotal,,value,1\n")
    site, out = profile(tmp_path, mode=mode), tmp_path / "run"
    done = command("submit", portfolio, "--limits", limits, "--out", out, "--profile", site)
    assert done.returncode == 0, done.stderr
    limits.unlink()
    result, printed = outcome(out)
    assert result.summary["breached"] == 1 and "BREACHED" in printed and "requeueing" not in printed
    line = ["scontrol", "show", "job", done.stdout.split()[-1]]
    shown = subprocess.run(line, capture_output=True, text=True, check=True).stdout.split()
    assert {"ExitCode=5:0", "Restarts=0"} <= {*shown}, shown
    assert "breached" in command_here("status", out).stdout


@needs_slurm
def test_what_slurm_refuses_leaves_no_folder(portfolio, tmp_path):
    site = profile(tmp_path, partition="nowhere")
    done = command_here("submit", portfolio, "--out", tmp_path / "run", "--profile", site)
    assert done.returncode == 2 and "partition" in done.stderr and not (tmp_path / "run").exists()


@needs_slurm
@pytest.mark.slow
def test_scaling_as_slurm_jobs(portfolio, tmp_path):
    mpiexec(1)
    done = command_here(
        "scale", portfolio, "--out", tmp_path / "study", "--profile", profile(tmp_path)
    )
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "study/scaling.csv").workers.tolist() == [1, 2]
