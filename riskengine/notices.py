"""Warnings: what a command was given and did not use, or needed and assumed."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("riskengine")

_kept: ContextVar[list[str] | None] = ContextVar("warnings", default=None)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With control characters spelled out, so that users' text cannot steer a terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def some(names: Sequence[object], most: int = 5) -> str:
    """ "a, b, c and 4 more", since a message about a large book must stay short."""
    shown = ", ".join(map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def warn(message: str) -> None:
    """Logs it, and keeps it for whoever is `collecting`, who hears each message once."""
    message, kept = printable(message), _kept.get()
    if kept is not None:
        if message in kept:
            return
        kept.append(message)
    log.warning("%s", message)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Yields the list that this thread's warnings go to. Nested uses share the outer list."""
    outer = _kept.get()
    kept = [] if outer is None else outer
    token = _kept.set(kept)
    try:
        yield kept
    finally:
        _kept.reset(token)
