"""What the pipeline asks of an executor."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from riskengine.backends import compile_all, describe_device
from riskengine.backends.source import Kernel
from riskengine.errors import StalledError
from riskengine.run.folder import RunFolder
from riskengine.workers.attempts import Permit, Stall
from riskengine.workers.tasks import AnyTask, Outcome

DROP_SECONDS = 60  # for running tasks to notice that their permit has gone


class Executor(ABC):
    name: str
    device: str
    workers: int
    dashboard: str | None = None
    progress_page: str | None = None
    stalled = False
    remote = False  # someone else's cluster: it may grow, and what its workers print goes elsewhere

    def describe_device(self) -> str:
        return describe_device(self.device)

    def compile(self, kernels: Iterable[Kernel]) -> None:
        compile_all(kernels, self.device)

    @abstractmethod
    def submit(self, task: AnyTask, permit: Permit, urgent: bool = False) -> None:
        """Tasks start roughly in the order in which they are submitted, urgent ones first."""

    @abstractmethod
    def next_outcome(self, timeout: float) -> Outcome | None:
        """Waits for a submitted task to end. An error in one is raised here."""

    def abandon(self, stall: Stall) -> None:
        """Has the task run again elsewhere, or else ends the run."""
        self.stalled = True
        raise StalledError(
            f"{stall}. `riskengine resume` runs it apart and finds any trade at fault; if it is "
            "only slow, raise --watchdog."
        )

    def nothing_started(self, seconds: float) -> None:
        """For this long, tasks have been waiting and none has been running."""
        self.stalled = True
        raise StalledError(
            f"No worker has taken up a waiting shard for {seconds:.0f} s; "
            "`riskengine resume` finishes the run."
        )

    def show_progress(self, folder: RunFolder) -> None:  # noqa: B027
        """Updates the executor's own display, if it has one."""

    def close(self) -> None:  # noqa: B027
        """Stops whatever the executor started."""
