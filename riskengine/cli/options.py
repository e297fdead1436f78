"""Makes command-line options from the fields of the settings, so that the two cannot drift
apart."""

import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer
from pydantic.fields import FieldInfo

from riskengine import settings

_PANELS: dict[type[settings.Options], str] = {
    settings.Reading: "Reading files",
    settings.Numerics: "Pricing",
    settings.Risk: "Measures",
    settings.Execution: "Where it runs",
}
_METAVARS = {"int": "N", "float": "X", "Path": "PATH", "date": "DATE"}


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    kinds = (field.annotation, *typing.get_args(field.annotation))
    choices = [
        c for kind in kinds if typing.get_origin(kind) is Literal for c in typing.get_args(kind)
    ]
    metavars = (_METAVARS.get(getattr(kind, "__name__", "")) for kind in kinds)
    listed = typing.get_origin(field.annotation) in (tuple, dict)
    default = ",".join(map(str, field.default)) if listed else field.default
    flag = name.replace("_", "-")
    is_switch = bool in kinds
    option = typer.Option(
        f"--{flag}/--no-{flag}" if is_switch and default is None else f"--{flag}",
        help=" ".join(
            [
                field.description or "",
                *([f"One of {' '.join(choices)}"] if choices and not listed else []),
            ]
        ),
        metavar=None if is_switch else "LIST" if listed else next(filter(None, metavars), "TEXT"),
        show_default=False if is_switch or default in (None, "") else str(default),
        rich_help_panel=next(
            (title for part, title in _PANELS.items() if name in part.model_fields), "Job"
        ),
    )
    kind = bool | None if is_switch else str | None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )


def with_options(
    group: type[settings.Options], without: tuple[str, ...] = ()
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Replaces a command's `**options` with the group's fields. One that is not given is None."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        taken = {*without, *(parameter.name for parameter in own)}
        added = [
            _parameter(name, field)
            for name, field in group.model_fields.items()
            if name not in taken
        ]
        command.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in (*own, *added)}
        return command

    return decorate
