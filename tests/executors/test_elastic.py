"""Workers that join and leave during a run."""

import os
import subprocess
import sys
import threading

import pytest
from distributed import Client, LocalCluster, Nanny
from helpers import assert_same_results, faulty, run, slow_book, wait_until

from riskengine.run.folder import RunFolder

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def workers_used(folder):
    return {receipt["worker"] for receipt in RunFolder(folder).receipts().values()}


@pytest.fixture
def slow(tmp_path, monkeypatch):
    """A book whose shards each take a quarter of a second, and its results."""
    slow_book(120).to_csv(path := tmp_path / "book.csv", index=False)
    expected = run(path, tmp_path / "here", paths=1024)
    for name in ("PYTHONPATH", "FAULT"):
        monkeypatch.setenv(name, faulty("slow")[name])
    return path, expected


@pytest.mark.slow
def test_an_adaptive_cluster_grows_from_nothing(slow, tmp_path):
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(minimum=0, maximum=2, interval="200ms", wait_count=50)
        found = run(
            slow[0], tmp_path / "run", executor="dask", client=client, shards=120, paths=1024
        )
        wait_until(lambda: not cluster.scheduler.tasks, 30)
    assert len(workers_used(found.path)) == 2
    assert_same_results(slow[1], found)


def test_a_worker_that_joins_and_cannot_price_is_left_out(slow, tmp_path):
    def join():
        wait_until(lambda: workers_used(out))
        options = {"nthreads": 1, "host": "127.0.0.1", "env": {"RISKENGINE_CPU_LEVEL": "avx1024"}}
        cluster.worker_spec["bad"] = {"cls": Nanny, "options": options}
        cluster.scale(2)

    out = tmp_path / "run"
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        (joiner := threading.Thread(target=join, daemon=True)).start()
        found = run(slow[0], out, executor="dask", client=client, shards=60, paths=1024)
        joiner.join()
    (warning,) = found.summary["warnings"]
    assert "left out of the run" in warning and "avx1024" in warning
    assert len(workers_used(out)) == 1
    assert_same_results(slow[1], found)


@pytest.mark.skipif(
    "RISKENGINE_TEST_SLURM" not in os.environ, reason="needs a Slurm: use scripts/with-slurm"
)
def test_slurm_takes_a_job_away_and_the_cluster_grows_again(slow, tmp_path):
    from dask_jobqueue import SLURMCluster

    out, taken = tmp_path / "run", []

    def preempt():
        wait_until(lambda: workers_used(out))
        line = ["squeue", "--noheader", "--format=%i", "--name=elastic", "--states=RUNNING"]
        taken.append(subprocess.check_output(line, text=True).split()[0])
        subprocess.run(["scancel", taken[0]], check=True)

    site = {"job_name": "elastic", "job_directives_skip": ["--mem"], "python": sys.executable}
    site |= {"log_directory": str(tmp_path), "worker_extra_args": ["--host", "127.0.0.1"]}
    with (
        SLURMCluster(cores=1, memory="2GB", scheduler_options=LOOPBACK, **site) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(minimum=0, maximum=3, interval="500ms", wait_count=40)
        (watcher := threading.Thread(target=preempt, daemon=True)).start()
        options = {"client": client, "shards": 120, "paths": 1024, "chunk_rows": 50}
        found = run(slow[0], out, executor="dask", **options)
        watcher.join()
    assert taken and len(workers_used(out)) > 1
    assert_same_results(slow[1], found)
