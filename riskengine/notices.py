"""Warnings: what a command was given and did not use, or needed and assumed."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

log = logging.getLogger("riskengine")

_kept: ContextVar[list[str] | None] = ContextVar("warnings", default=None)
_held: ContextVar["Withheld | None"] = ContextVar("withheld", default=None)
SHOWN = 5
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With control characters spelled out, so that users' text cannot steer a terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def some(names: Sequence[object], most: int = SHOWN, count: int | None = None) -> str:
    """ "a, b, c and 4 more", since a message about a large book must stay short."""
    shown, more = ", ".join(map(str, names[:most])), (count or len(names)) - most
    return f"{shown} and {more:,} more" if more > 0 else shown


def warn(message: str) -> None:
    """Logs it, and keeps it for whoever is `collecting`, who hears each message once."""
    if (held := _held.get()) is not None:
        held.messages.add(message)
        return
    message, kept = printable(message), _kept.get()
    if kept is not None:
        if message in kept:
            return
        kept.append(message)
    log.warning("%s", message)


@dataclass(frozen=True)
class RowWarning:
    """About some rows of a file. Those that differ only in their rows are given as one."""

    template: str  # may have {count}, {place}, {places}, {more} and {cell}, and {0}... for subjects
    subjects: tuple[str, ...]
    count: int
    first: int  # row
    places: tuple[str, ...]  # of the first few
    cell: str = ""  # of the first

    def followed_by(self, later: "RowWarning") -> "RowWarning":
        places = (*self.places, *later.places)[:SHOWN]
        return replace(self, count=self.count + later.count, places=places)

    def __str__(self) -> str:
        return self.template.format(
            *self.subjects,
            count=f"{self.count:,}",
            place=self.places[0],
            places=some(self.places, count=self.count),
            more=f" (and {self.count - 1:,} more rows)" * (self.count > 1),
            cell=self.cell,
        )


def warn_of_rows(warning: RowWarning) -> None:
    if (held := _held.get()) is None:
        warn(str(warning))
    else:
        held.of_rows.append(warning)


@dataclass
class Withheld:
    """The warnings about one chunk of a file."""

    messages: set[str] = field(default_factory=set)
    of_rows: list[RowWarning] = field(default_factory=list)


@contextmanager
def withholding() -> Iterator[Withheld]:
    token = _held.set(held := Withheld())
    try:
        yield held
    finally:
        _held.reset(token)


def release(chunks: Iterable[Withheld]) -> None:
    """Gives the same warnings, in the same order, however the file was cut."""
    messages, merged = set[str](), dict[object, RowWarning]()
    for chunk in chunks:
        messages |= chunk.messages
        for one in sorted(chunk.of_rows, key=lambda one: (one.first, one.template, one.subjects)):
            key = one.template, one.subjects
            merged[key] = merged[key].followed_by(one) if key in merged else one
    for message in (*map(str, merged.values()), *sorted(messages)):
        warn(message)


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
