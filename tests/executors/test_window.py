"""The window of submitted tasks, when workers are unfit or gone."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from distributed import Client, LocalCluster, get_worker
from helpers import wait_until

from riskengine.executors.window import Window

TASK = SimpleNamespace(name="shard", label="price")
PERMIT = SimpleNamespace(path=Path("permit"))


@pytest.fixture
def client():
    settings = {"processes": False, "dashboard_address": None, "threads_per_worker": 1}
    loopback = {"protocol": "tcp", "host": "127.0.0.1"}
    with LocalCluster(n_workers=2, **settings, **loopback) as cluster, Client(cluster) as client:
        yield client


def where(task, permit):
    return get_worker().address


def test_a_task_waits_in_dask_and_never_runs_on_an_unfit_worker(client):
    fit, unfit = client.nthreads()
    window = Window(client, where, {unfit})
    client.retire_workers([fit])
    window.add(TASK, PERMIT, urgent=False)
    assert window.next_ended(0.5) is None
    tasks = client.cluster.scheduler.tasks
    assert [task.state for task in tasks.values()] == ["no-worker"]
    window.close()


def test_a_task_finds_the_fit_workers_replacement(client):
    fit, unfit = client.nthreads()
    window = Window(client, where, {unfit})
    client.retire_workers([fit], close_workers=True)
    window.add(TASK, PERMIT, urgent=False)
    assert window.next_ended(0.5) is None
    client.cluster.scale(3)
    _, future = wait_until(lambda: window.next_ended(0.5), 30)
    assert future.result() not in (fit, unfit)


def test_a_task_runs_once_a_worker_returns(client):
    window = Window(client, where, set())
    client.cluster.scale(0)
    wait_until(lambda: not client.nthreads(), 30)
    window.add(TASK, PERMIT, urgent=False)
    assert window.next_ended(0.1) is None
    client.cluster.scale(1)
    _, future = wait_until(lambda: window.next_ended(0.5), 30)
    assert future.result() in client.nthreads()


def test_a_task_on_its_way_to_the_scheduler_is_sent_once(client, monkeypatch):
    """Its worker has gone, but another will take it. Twice at once would look like a death."""
    monkeypatch.setattr("riskengine.executors.window._CENSUS_SECONDS", 3600)
    gone, left = client.nthreads()
    window = Window(client, where, set())
    assert window.next_ended(0) is None
    client.retire_workers([gone], close_workers=True)

    held, send = [], client._send_to_scheduler
    monkeypatch.setattr(client, "_send_to_scheduler", held.append)
    window.add(TASK, PERMIT, urgent=False)
    assert window.next_ended(0) is None
    monkeypatch.setattr("riskengine.executors.window._CENSUS_SECONDS", 0)
    assert window.next_ended(0.1) is None
    assert [message["op"] for message in held].count("update-graph") == 1

    for message in held:
        send(message)
    _, future = wait_until(lambda: window.next_ended(0.5), 30)
    assert future.result() == left
