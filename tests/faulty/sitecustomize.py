"""On PYTHONPATH, makes any process that prices a quantity of 13 misbehave as FAULT says.
With FAULT_FLAG, only the first does."""

import errno
import functools
import json
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path


def break_cuda():
    import cupy

    source = 'extern "C" __global__ void fail() { assert(false); }'
    cupy.RawKernel(source, "fail")((1,), (1,), ())
    cupy.cuda.get_current_stream().synchronize()


def raise_error(number):
    raise OSError(number, os.strerror(number))


def swallow_a_stop_signal():
    with suppress(KeyboardInterrupt):  # as a finaliser does
        signal.raise_signal(signal.SIGUSR1)


def disguise_a_stop_signal():
    swallow_a_stop_signal()
    raise ImportError("initialization failed")  # as pybind11 does


def give_a_warning():
    from riskengine.notices import warn

    warn("A worker saw something odd.")


def pretend_in_census():
    """FAULT_CENSUS is JSON: what each rank, or each Dask worker by name, is to say of itself."""
    from riskengine.executors import census

    def introduce(name, device, honest=census.introduce):
        number = name.removeprefix("rank ")
        if not number.isdecimal():
            from distributed import Worker

            number = next(iter(Worker._instances)).name
        return replace(honest(name, device), **json.loads(os.environ["FAULT_CENSUS"])[int(number)])

    census.introduce = introduce


FAULTS = {
    "swallow": swallow_a_stop_signal,
    "disguise": disguise_a_stop_signal,
    "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "slow": lambda: time.sleep(0.25),
    "hang": lambda: time.sleep(3600),
    "bug": lambda: 1 / 0,
    "stale": lambda: raise_error(errno.ESTALE),
    "full": lambda: raise_error(errno.ENOSPC),
    "cuda": break_cuda,
    "warn": give_a_warning,
}


def misbehave_once():
    flag = os.environ.get("FAULT_FLAG")
    if not (flag and Path(flag).exists()):
        if flag:
            Path(flag).touch()
        FAULTS[os.environ["FAULT"]]()


def misbehave(trades):
    if (trades.positions.size == 13).any():
        misbehave_once()


def install():
    from riskengine.executors import local, slots
    from riskengine.workers import adding, sharing, steps, tasks

    def evaluate(engine, trades, scope, second_pass=None, honest=tasks.evaluate):
        if os.environ.get("FAULT_IN", "trades") == "trades" and not second_pass:
            misbehave(trades)
        return honest(engine, trades, scope, second_pass)

    def run_paths(task, *rest, honest=sharing.PathTask.compute):
        if os.environ.get("FAULT_IN") == "paths" and task.first == 0:
            misbehave(task.request.trades)
        return honest(task, *rest)

    def next_outcome(*arguments, honest=local.LocalExecutor.next_outcome):
        outcome = honest(*arguments)
        FAULTS[os.environ["FAULT"]]()
        return outcome

    def host_task(task, honest):
        """FAULT_IN names its label. The second chunk's is the one that goes wrong."""
        second = getattr(task, "number", getattr(task, "chunk", 1)) == 1
        if task.label == os.environ.get("FAULT_IN") and second:
            misbehave_once()
        return honest(task)

    for kind in (steps.Step, adding.AddTask, adding.MergeTask):
        kind.compute = functools.partialmethod(host_task, kind.compute)
    if os.environ.get("FAULT_IN") == "pickup":
        slots.price_shard = lambda *order: FAULTS[os.environ["FAULT"]]()
    if os.environ.get("FAULT_IN") == "coordinator":
        local.LocalExecutor.next_outcome = next_outcome
    tasks.evaluate, sharing.PathTask.compute = evaluate, run_paths
    if "FAULT_CENSUS" in os.environ:
        pretend_in_census()
    if "FAULT_LARGE" in os.environ:  # so any portfolio gets the executors of a large one
        from riskengine.pipeline import validation, workforce

        workforce._WORTH_A_CLUSTER_ROWS["gpu"] = validation._WORTH_STARTING_EARLY = 0
    if "FAULT_SLOTS" in os.environ:  # as many tasks at once as on a GPU
        slots.SLOTS["cpu"] = slots.SLOTS["gpu"]


# Dask's own commands and multiprocessing's tracker price nothing.
if "dask" not in sys.orig_argv[:3] and "resource_tracker" not in " ".join(sys.orig_argv):
    install()
