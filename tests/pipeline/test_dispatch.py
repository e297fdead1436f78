"""The order in which tasks start."""

from riskengine.executors.base import Executor
from riskengine.pipeline.dispatch import execute, in_order
from riskengine.run.folder import RunFolder
from riskengine.run.shards import Shard
from riskengine.workers.attempts import permitted
from riskengine.workers.tasks import Outcome, Task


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


def test_shards_of_like_cost_keep_the_order_of_the_plan(tmp_path):
    """Or a GPU would wait at the end, for the host's work on every chunk's crowd at once."""
    shapes = [(190_000, 1.70), (5000, 1.72), (600, 1.69)] * 2
    tasks = [task_of(tmp_path, str(n), *shape) for n, shape in enumerate(shapes)]
    assert in_order(tasks) == tasks
    assert in_order([]) == []
