"""Dask clusters: embedded or running, their dashboards, and the order of their tasks."""

import html
import os
import re
import subprocess
import sys
import time
import urllib.request
from contextlib import closing

import psutil
import pytest
from helpers import (
    CALL,
    assert_same_results,
    book,
    command,
    in_browser,
    run,
)

import riskengine
from riskengine.executors import dask
from riskengine.executors.dask import DaskExecutor
from riskengine.run.folder import RunFolder
from riskengine.run.shards import Shard
from riskengine.settings import Execution
from riskengine.workers.attempts import permitted
from riskengine.workers.tasks import Outcome, Task


def test_embedded_cluster_serves_its_dashboard_on_loopback_only(device):
    with closing(DaskExecutor(Execution(device=device, workers=1, dashboard=":0"))) as executor:
        with urllib.request.urlopen(executor.dashboard, timeout=60) as page:
            assert "bokeh" in page.read().decode().lower()
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = {
            c.laddr.ip
            for p in processes
            if p.status() != "zombie"
            for c in p.net_connections()
            if c.status == "LISTEN"
        }
        assert listening == {"127.0.0.1"}


def test_workers_start_where_a_fork_server_cannot(portfolio, tmp_path):
    """A socket's path has at most 107 bytes."""
    (scratch := tmp_path / ("long" * 30)).mkdir()
    line = ["run", portfolio, "--device=cpu", "--executor=dask", "--workers=1", "--dashboard=:0"]
    done = command(*line, "--out", tmp_path / "run", env=os.environ | {"TMPDIR": str(scratch)})
    assert done.returncode == 0, done.stderr
    assert_same_results(run(portfolio, tmp_path / "local"), riskengine.load_run(tmp_path / "run"))


def test_a_program_s_first_cluster_leaves_dask_s_settings_as_they_were():
    program = """
from riskengine.executors.dask import cluster_settings
with cluster_settings("spawn"):
    import dask, distributed
    assert dask.config.get("distributed.scheduler.allowed-failures") == 10
assert dask.config.config["distributed"] == dask.config.merge(*dask.config.defaults)["distributed"]
"""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("DASK_")}
    assert subprocess.run([sys.executable, "-c", program], env=clean, check=False).returncode == 0


def test_a_running_cluster_by_address_file_or_client(portfolio, tmp_path):
    from distributed import Client, LocalCluster

    expected = run(portfolio, tmp_path / "local")
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster,
        Client(cluster) as client,
    ):
        client.write_scheduler_file(tmp_path / "scheduler.json")
        ways = [
            {"scheduler": cluster.scheduler_address},
            {"scheduler": str(tmp_path / "scheduler.json")},
            {"client": client},
        ]
        for number, way in enumerate(ways):
            result = run(portfolio, tmp_path / str(number), executor="auto", shards=2, **way)
            assert result.summary["executor"] == "dask"
            assert_same_results(expected, result)
        assert client.submit(abs, -1).result() == 1


def test_our_dashboard_page_in_a_browser(tmp_path):
    trades = book(*[CALL] * 5, CALL | {"vol": "<script>document.title='hacked'</script>"})
    with closing(DaskExecutor(Execution(device="cpu", workers=1, dashboard=":0"))) as executor:
        options = {"client": executor._client, "shards": 3, "measures": "greeks"}
        result = run(trades, tmp_path / "run", executor="auto", **options)
        page = in_browser(executor.progress_page, tmp_path / "profile")
        prefixes = executor._client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler.task_prefixes)
        )
    cards = dict(re.findall(r'class="card[^"]*">([^<]+)<b>([^<]+)', page))
    assert (cards["shards done"], cards["failed"], cards["time left"]) == ("3 of 3", "1", "0 s")
    assert cards["value so far"] == f"{result.summary['value']:,.2f}"
    assert cards["cash delta so far"] == f"{result.totals.cash_delta[0]:,.2f}"
    assert float(cards["trades a second"]) > 0 and "price_european" in prefixes
    assert "<title>riskengine</title>" in page and "<script>" not in page
    assert f"T5: {result.trades.message[5]}" in html.unescape(page)


@pytest.mark.gpu
def test_the_dashboard_has_gpu_panels():
    with closing(DaskExecutor(Execution(device="gpu", dashboard=":0"))) as executor:
        address = executor.dashboard.replace("/status", "/gpu")
        with urllib.request.urlopen(address, timeout=60) as page:
            assert "bokeh" in page.read().decode().lower()


def test_tasks_start_in_order_and_none_waits_behind_a_long_one(tmp_path, monkeypatch):
    def wait_for_release(task, permit):
        deadline = time.monotonic() + 60
        while not (task.folder / task.name).exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return Outcome(task)

    def task_of(name):
        return Task(tmp_path, "run", Shard(name, name, 1, 1.0, pieces=1))

    monkeypatch.setattr(dask, "_price_on_worker", wait_for_release)
    options = Execution(device="cpu", workers=2, dashboard=":0")
    with (
        closing(dask.DaskExecutor(options)) as executor,
        permitted(RunFolder(tmp_path), 60) as permit,
    ):
        for name in ("long", "a", "b", "c", "d"):
            executor.submit(task_of(name), permit)
        assert executor.next_outcome(0.1) is None
        executor.submit(task_of("urgent"), permit, urgent=True)
        ended = []
        for name in (expected := ["a", "urgent", "b", "c", "d", "long"]):
            (tmp_path / name).touch()
            ended.append(outcome.task.name if (outcome := executor.next_outcome(20)) else None)
    assert ended == expected
