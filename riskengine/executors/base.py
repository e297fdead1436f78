"""What the coordinator asks of an executor."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from riskengine.backends import compile_all, describe_device
from riskengine.backends.source import Kernel
from riskengine.run.tasks import Outcome, Task


class Executor(ABC):
    name: str
    device: str
    workers: int
    dashboard: str | None = None

    def describe_device(self) -> str:
        return describe_device(self.device)

    def compile(self, kernels: Iterable[Kernel]) -> None:
        compile_all(kernels, self.device)

    @abstractmethod
    def submit(self, task: Task) -> None:
        """Tasks start roughly in the order in which they are submitted."""

    @abstractmethod
    def next_outcome(self) -> Outcome:
        """Waits for a submitted task to end. An error in one is raised here."""

    def close(self) -> None:  # noqa: B027
        """Stops whatever the executor started."""
