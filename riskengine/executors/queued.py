"""Submits calls that wait in the Dask scheduler's queue until a worker has room for them."""

from collections.abc import Callable
from typing import Any

from dask.task_spec import Task


class _QueuedCall(Task):
    """Dask gives the first tasks of each name to workers at once, where they overtake tasks of
    higher priority or sit behind a long one. It queues every task that says it produces data."""

    __slots__ = ()

    @property
    def data_producer(self) -> bool:
        return True


def submit_queued(
    client: Any,
    key: tuple[str, str],
    priority: int,
    function: Callable[..., Any],
    *arguments: Any,
    workers: list[str] | None = None,
) -> Any:
    """Returns the future. Dask does not queue a call that only some `workers` may run: it deals
    those out at once, and evens them out by stealing."""
    graph = {key: _QueuedCall(key, function, *arguments)}
    return client.get(graph, key, sync=False, priority=priority, workers=workers)
