"""Errors that end a command with a message, and the exit codes of the command line."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    COMPLETE = 0
    FAULT = 1
    REFUSED = 2
    SOME_FAILED = 3
    INTERRUPTED = 4
    BREACHED = 5


class RiskEngineError(Exception):
    """Its message names the cause and the remedy, so it needs no traceback."""

    exit_code = ExitCode.FAULT


class InputError(RiskEngineError):
    """The input or the options were refused, and nothing was priced."""

    exit_code = ExitCode.REFUSED


class SetupError(InputError):
    """This machine lacks something that the options ask for."""


class EngineError(RiskEngineError):
    """A fault in the engine or the cluster."""


class StalledError(EngineError):
    """A task is stuck in a thread or rank that cannot be stopped, so the process must end."""


class InterruptedRunError(RiskEngineError):
    exit_code = ExitCode.INTERRUPTED


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.7) -> str:
    """Returns " (did you mean 'x'?)", or nothing if no known word is close."""
    close = difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f" (did you mean '{close[0]}'?)" if close else ""
