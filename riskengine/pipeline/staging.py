"""Runs a step for each chunk: here if there is one, and otherwise as tasks, in a folder apart."""

import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from riskengine.errors import InputError
from riskengine.pipeline.workforce import Workforce
from riskengine.run.folder import RunFolder
from riskengine.run.lock import claimed
from riskengine.workers.attempts import Permit, permitted
from riskengine.workers.steps import FolderStore, Step, Store

STAGING = ".staging"
_Result = TypeVar("_Result")


class Staging:
    def __init__(self) -> None:
        self.store = Store()

    def each(
        self, kind: str, function: Callable[..., _Result], arguments: Sequence[tuple[Any, ...]]
    ) -> list[_Result]:
        """function(store, n, *arguments[n]). A `kind` that has been run before is not run again."""
        return [function(self.store, n, *own) for n, own in enumerate(arguments)]


class FolderStaging(Staging):
    def __init__(self, folder: RunFolder, permit: Permit, workforce: Workforce, rows: int) -> None:
        self.store = FolderStore(folder.path)
        self._folder, self._permit, self._workforce, self._rows = folder, permit, workforce, rows

    def each(
        self, kind: str, function: Callable[..., _Result], arguments: Sequence[tuple[Any, ...]]
    ) -> list[_Result]:
        steps = [Step(self._folder.path, kind, n, function, own) for n, own in enumerate(arguments)]
        self._workforce.run_on_hosts(self._folder, steps, self._permit, self._rows)
        return [self.store.take(step.name) for step in steps]


def _remove(folder: Path) -> None:
    """Renamed first, so that a task that is still running can add nothing to it."""
    with suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(folder.with_name(uuid.uuid4().hex)), ignore_errors=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def staging_in(out: Path | None, key: str, workforce: Workforce, rows: int) -> Iterator[Staging]:
    """Beside any earlier run in `out`. It outlasts an interruption, for a job with the same key."""
    with ExitStack() as stack:
        out = out or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if not out.exists():
            stack.callback(_remove_if_empty, out)
        stack.callback(_remove_if_empty, out / STAGING)
        stack.enter_context(claimed(out / STAGING))
        folder = RunFolder(out / STAGING / key)
        for other in filter(Path.is_dir, {*folder.path.parent.iterdir()} - {folder.path}):
            _remove(other)
        folder.path.mkdir(0o700, exist_ok=True)  # workers unpickle what it holds
        (folder / "parts").mkdir(exist_ok=True)
        try:
            with permitted(folder, workforce.options.watchdog) as permit:
                yield FolderStaging(folder, permit, workforce, rows)
        except InputError:
            _remove(folder.path)
            raise
        _remove(folder.path)
