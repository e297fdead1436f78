"""Products, models and measures are found by name, so that no generic code names one."""

from typing import Generic, Protocol, TypeVar

from riskengine.errors import InputError


class Registered(Protocol):
    @property
    def key(self) -> str: ...


_Entry = TypeVar("_Entry", bound=Registered)


class Registry(dict[str, _Entry], Generic[_Entry]):
    """In order of registration, which is the order in which entries are tried and reported."""

    def __init__(self, kind: str, *built_in: _Entry) -> None:
        super().__init__({entry.key: entry for entry in built_in})
        self.kind, self._built_in = kind, frozenset(self)

    def register(self, entry: _Entry) -> None:
        if entry.key in self._built_in:
            raise ValueError(f"The {self.kind} '{entry.key}' is built in; choose another name.")
        self[entry.key] = entry

    @property
    def added(self) -> tuple[_Entry, ...]:
        return tuple(entry for key, entry in self.items() if key not in self._built_in)

    def __missing__(self, key: str) -> _Entry:
        raise InputError(
            f"No {self.kind} '{key}' is registered; use this run from the Python program that "
            "adds it."
        )
