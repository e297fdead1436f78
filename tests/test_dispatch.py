"""The order in which tasks start."""

import time
from contextlib import closing

from riskengine.executors import dask
from riskengine.executors.base import Executor
from riskengine.executors.dispatch import execute
from riskengine.run.attempts import permitted
from riskengine.run.folder import RunFolder
from riskengine.run.plan import Shard
from riskengine.run.tasks import Outcome, Task
from riskengine.settings import Execution


def task_of(folder, name, trades=1, seconds=1.0):
    return Task(folder, "run", Shard(name, name, trades, seconds, pieces=1))


class Recorder(Executor):
    def __init__(self):
        self.submitted, self.ended = [], 0

    def submit(self, task, permit, urgent=False):
        self.submitted.append(task)

    def next_outcome(self, timeout):
        self.ended += 1
        return Outcome(self.submitted[self.ended - 1])


def test_a_lone_trade_starts_before_a_crowd_of_slightly_higher_estimate(tmp_path):
    shapes = {"cheap": (1, 0.5), "crowd": (900, 2.6), "lone": (1, 2.4), "costly": (900, 20)}
    tasks = [task_of(tmp_path, name, *shape) for name, shape in shapes.items()]
    with permitted(folder := RunFolder(tmp_path), 60) as permit:
        execute(recorder := Recorder(), folder, tasks, permit, lambda seconds: None)
    assert [task.name for task in recorder.submitted] == ["costly", "lone", "crowd", "cheap"]


def test_dask_starts_tasks_in_order_and_none_waits_behind_a_long_one(tmp_path, monkeypatch):
    def wait_for_release(task, permit):
        deadline = time.monotonic() + 60
        while not (task.folder / task.name).exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return Outcome(task)

    def waiting(dask_scheduler):
        return sorted(task.state for task in dask_scheduler.tasks.values())

    monkeypatch.setattr(dask, "_price_on_worker", wait_for_release)
    names = ["long", "a", "b", "c", "d", "urgent"]
    options = Execution(device="cpu", workers=2, dashboard=":0")
    with (
        closing(dask.DaskExecutor(options)) as executor,
        permitted(RunFolder(tmp_path), 60) as permit,
    ):
        for count, name in enumerate(names, 1):
            executor.submit(task_of(tmp_path, name), permit, urgent=name == "urgent")
            while len(states := executor._client.run_on_scheduler(waiting)) < count:
                time.sleep(0.01)
        ended = []
        for name in (expected := ["a", "urgent", "b", "c", "d", "long"]):
            (tmp_path / name).touch()
            ended.append(outcome.task.name if (outcome := executor.next_outcome(10)) else None)
    assert states == ["processing"] * 2 + ["queued"] * 4
    assert ended == expected
