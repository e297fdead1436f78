"""Turns the signals that ask a program to stop into KeyboardInterrupt, and remembers them.

The exception alone is not enough. It is raised in whatever code is running, and a finaliser
swallows it, while a library that is being imported may turn it into another error.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_received: list[int] = []


def _interrupt(number: int, frame: FrameType | None) -> None:
    _received.append(number)
    raise KeyboardInterrupt


def catch_stop_signals() -> None:
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, _interrupt)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as it is in a script's background job
        signal.signal(signal.SIGINT, _interrupt)


def stop_if_asked() -> None:
    if _received:
        raise KeyboardInterrupt


@contextmanager
def interruptible(passing: tuple[type[Exception], ...]) -> Iterator[None]:
    """An error that follows a stop signal comes out as an interruption, unless in `passing`."""
    try:
        yield
    except passing:
        raise
    except Exception:
        stop_if_asked()
        raise
