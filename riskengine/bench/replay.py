"""A simulation: tasks that only sleep, through the real scheduler and run folder.

The workers are real Dask workers, many to a process. They share this machine's cores with the
scheduler, so their overhead is overstated.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskengine.backends.cpu import available_cores
from riskengine.executors.dask import LOOPBACK, DaskExecutor, cluster_settings
from riskengine.files import PACKAGE
from riskengine.pipeline.dispatch import execute
from riskengine.run.folder import RunFolder
from riskengine.settings import Execution
from riskengine.workers.attempts import permitted
from riskengine.workers.tasks import HostTask

_MOST_WORKERS_A_PROCESS = 128
# Their own monitors would take all the cores, where real workers each have some.
_QUIET = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "1h",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1h",
    "DASK_DISTRIBUTED__ADMIN__TICK__LIMIT": "2h",
    "DASK_DISTRIBUTED__ADMIN__TICK__CYCLE": "1h",
}


@dataclass(frozen=True)
class Sleep(HostTask):
    number: int
    length: float

    @property
    def name(self) -> str:
        return f"sleep-{self.number:06}"

    @property
    def label(self) -> str:
        return "sleep"

    @property
    def seconds(self) -> float:
        return self.length

    def compute(self) -> dict[str, pa.Table]:
        time.sleep(self.length)
        return {"slept": pa.table({"seconds": [self.length]})}


@contextmanager
def _sleepers(count: int) -> Iterator[DaskExecutor]:
    from distributed import Client, LocalCluster

    options = {"nthreads": 1, "memory_limit": 0, "host": LOOPBACK, "dashboard_address": None}
    spec = {"cls": "distributed.Worker", "opts": options}
    paths = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
    processes = min(count, max(available_cores(), -(-count // _MOST_WORKERS_A_PROCESS)))
    with ExitStack() as stack:
        stack.enter_context(cluster_settings("spawn"))
        place = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
        cluster = LocalCluster(n_workers=0, silence_logs=50, **place)
        client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        for names in np.array_split(np.arange(count), processes):
            line = [sys.executable, "-m", "distributed.cli.dask_spec", cluster.scheduler_address]
            line += ["--spec", json.dumps(dict.fromkeys(map(str, names), spec))]
            own = os.environ | _QUIET | {"PYTHONPATH": paths}
            process = stack.enter_context(
                subprocess.Popen(line, env=own, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
        settings = Execution(device="cpu", workers=count)
        yield stack.enter_context(closing(DaskExecutor(settings, client)))


def replayed_seconds(phases: Sequence[Sequence[float]], workers: int, beside: Path) -> float:
    """Each phase's tasks start once the last phase's have ended. The run folder is `beside`."""
    with _sleepers(workers) as executor, tempfile.TemporaryDirectory(dir=beside) as scratch:
        folder, first = RunFolder(Path(scratch).resolve()), 0
        (folder / "parts").mkdir()
        with permitted(folder, Execution().watchdog) as permit:
            for number, phase in enumerate([[0.0] * workers, *phases]):
                tasks = [Sleep(folder.path, first + n, length) for n, length in enumerate(phase)]
                execute(executor, folder, tasks, permit)
                first += len(tasks)
                if not number:  # which was to import what they need
                    started = time.perf_counter()
            return time.perf_counter() - started
