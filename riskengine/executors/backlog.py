"""Shows a Dask scheduler how many tasks are being held back, so that an adaptive cluster grows."""

import time
import uuid
from typing import Any

_MOST_SHOWN = 5000  # Dask asks for a worker for every ten
_RENEWAL_SECONDS = 60  # a scheduler may fail a task that no worker takes for minutes


def _never_run(number: int) -> None: ...


class Backlog:
    """Each is stood for by a task that needs a resource which no worker has."""

    def __init__(self, client: Any) -> None:
        self._client, self._shown, self._renewed = client, list[Any](), time.monotonic()

    def show(self, count: int) -> None:
        stale = []
        if time.monotonic() - self._renewed > _RENEWAL_SECONDS:
            stale, self._shown, self._renewed = self._shown, [], time.monotonic()
        if (more := min(count, _MOST_SHOWN) - len(self._shown)) > 0:
            keys = [("waiting", uuid.uuid4().hex) for _ in range(more)]
            place = {"key": keys, "resources": {"riskengine-backlog": 1}}
            self._shown += self._client.map(_never_run, range(more), **place)
        for future in (*stale, *self._shown[count:]):
            future.release()
        del self._shown[count:]
