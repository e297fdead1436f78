"""Runs a suspect task in child processes, and narrows a fatal one down to the trades at fault."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from riskengine.backends.pulse import listening
from riskengine.errors import EngineError, RiskEngineError
from riskengine.files import PACKAGE
from riskengine.notices import collecting
from riskengine.pricers.draws import check_backend
from riskengine.workers.attempts import START_SECONDS, Attempt
from riskengine.workers.tasks import Task, open_run
from riskengine.workers.work import Work, compute, failed_work

_WAYS = 8
_MOST_FATAL_TRADES = 20  # in one shard; more suggest that the machine is at fault
_PROGRAM = "from riskengine.workers.quarantine import serve; serve()"


def serve() -> None:
    """The child. Its folder holds the request, the reply and a file that shows progress."""
    scratch = Path(sys.argv[1])
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        task, threads, control = pickle.loads((scratch / "request").read_bytes())
    except (ImportError, AttributeError) as error:
        fault = f"A new process cannot import an extension ({error}); define it in a module."
        (scratch / "reply").write_bytes(pickle.dumps(EngineError(fault)))
        return
    backend = open_run(task.folder, task.run_id).engine(threads).backend
    (progress := scratch / "progress").touch()
    reply: Work | Exception = Work({})
    try:
        with listening(progress.touch), collecting() as given:
            if control:
                check_backend(backend)
            else:
                reply = replace(compute(task, threads), warnings=given)
    except Exception as error:
        if backend.is_broken():
            os._exit(1)
        plain = isinstance(error, RiskEngineError | OSError)
        reply = error if plain else EngineError(f"{task.name} failed:\n{traceback.format_exc()}")
    (scratch / "reply").write_bytes(pickle.dumps(reply))


def _die_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _stalls(child: subprocess.Popen[bytes], progress: Path, attempt: Attempt) -> bool:
    touched, deadline = None, time.monotonic() + START_SECONDS
    while child.poll() is None:
        attempt.beat()
        if progress.exists() and touched != (touched := progress.stat().st_mtime_ns):
            deadline = time.monotonic() + attempt.permit.patience
        if time.monotonic() > deadline:
            return True
        time.sleep(0.02)
    return False


def _in_child(
    task: Task, threads: int | None, attempt: Attempt, control: bool = False
) -> Work | str:
    """The work, or what became of the child."""
    known = (os.environ.get("PYTHONPATH"), *sys.path, str(PACKAGE.parent))
    paths = os.pathsep.join(filter(None, known))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "request").write_bytes(pickle.dumps((task, threads, control)))
        with subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, name],
            stdin=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": paths},
            start_new_session=True,  # a signal to the job must not look like the trade's doing
        ) as child:
            try:
                if _stalls(child, scratch / "progress", attempt):
                    return f"made no progress for {attempt.permit.patience:g} s"
            finally:
                child.kill()
        if child.returncode:
            return f"died with status {child.returncode}"
        reply: Work | Exception = pickle.loads((scratch / "reply").read_bytes())
    if isinstance(reply, Exception):
        raise reply
    return reply


def _narrow(task: Task, threads: int | None, attempt: Attempt) -> Iterator[Work]:
    """For a task that has just been fatal. Yields its trades' work in their order."""
    first, end = task.span or (0, task.shard.trades)
    if end - first == 1 or not task.is_divisible:
        if isinstance(found := _in_child(task, threads, attempt), str):
            found = failed_work(task, f"every process that priced it {found}")
        yield found
        return
    for start, stop in pairwise(np.unique(np.linspace(first, end, _WAYS + 1).astype(int)).tolist()):
        piece = Task(
            task.folder, task.run_id, task.shard, span=(start, stop), extensions=task.extensions
        )
        if isinstance(found := _in_child(piece, threads, attempt), str):
            yield from _narrow(piece, threads, attempt)
        else:
            yield found


def compute_apart(task: Task, threads: int | None, attempt: Attempt) -> Work:
    if not isinstance(found := _in_child(task, threads, attempt), str):
        return found
    if isinstance(fate := _in_child(task, threads, attempt, control=True), str):
        raise EngineError(f"A process with no trades {fate}, so this machine cannot price.")
    pieces = []
    for piece in _narrow(task, threads, attempt):
        pieces.append(piece)
        if sum(one.fatal is not None for one in pieces) > _MOST_FATAL_TRADES:
            raise EngineError(
                f"Over {_MOST_FATAL_TRADES} trades of {task.name} each killed or stalled a "
                "process. Check the machine's memory and GPU, or raise --watchdog."
            )
    return Work.joined(pieces)
