"""Builds a job from a TOML file and the options that override it."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from riskengine.errors import InputError, suggestion
from riskengine.settings import Job, Options

_Options = TypeVar("_Options", bound=Options)
_PATHS = ("portfolio", "out", "market", "stress", "history", "payoffs", "limits")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}.") from error


def explain_refusal(error: ValidationError, known: Mapping[str, Any]) -> str:
    lines = []
    for fault in error.errors():
        name = str(fault["loc"][0]) if fault["loc"] else ""
        if fault["type"] == "extra_forbidden":
            lines.append(f"'{name}' is not an option{suggestion(name, known, 0.6)}")
        elif name:
            lines.append(f"{name.replace('_', '-')} is {fault['input']!r}: {fault['msg'].lower()}")
        else:
            lines.append(fault["msg"].removeprefix("Value error, "))
    return "; ".join(lines) + "."


def checked(kind: type[_Options], options: Mapping[str, Any]) -> _Options:
    """Options that are None do not count."""
    try:
        return kind(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        raise InputError(explain_refusal(error, kind.model_fields)) from None


def make_job(job_file: Path | None = None, /, **overrides: Any) -> Job:
    """Paths in a job file are relative to that file. Overrides that are None do not count."""
    options: dict[str, Any] = {}
    if job_file is not None:
        options = {key.replace("-", "_"): value for key, value in read_toml(job_file).items()}
        for name in _PATHS:
            if isinstance(options.get(name), str):
                options[name] = job_file.parent / Path(options[name]).expanduser()
    options |= {name: value for name, value in overrides.items() if value is not None}
    if isinstance(proxies := options.get("proxies"), str):
        pairs = [pair.partition("=") for pair in proxies.split(",")]
        if not all(name and proxy for name, _, proxy in pairs):
            raise InputError(f"--proxies is '{proxies}': write NAME=PROXY,NAME=PROXY.")
        options["proxies"] = {name.strip(): proxy.strip() for name, _, proxy in pairs}
    return checked(Job, options)
