"""Reads a file of payoffs. It is parsed, and never run."""

import ast
import functools
import hashlib
import tokenize
from dataclasses import dataclass
from pathlib import Path

from riskengine.backends.records import Definition
from riskengine.errors import InputError
from riskengine.inputs.limits import MAX_LEGS, check_size
from riskengine.scripts.translation import ScriptError, refuse, translated

MOST_BYTES, MOST_NODES, MOST_DEPTH = 200_000, 2000, 40


@dataclass(frozen=True)
class Script:
    source: str  # of the function alone, on the lines that it has in its file
    parameters: dict[str, float | None]  # with their defaults


def _default(node: ast.expr) -> float:
    match node:
        case ast.Constant(int(number) | float(number)) if abs(number) <= 1e15:
            return float(number)
        case ast.UnaryOp(ast.USub(), ast.Constant() as number):
            return -_default(number)
    refuse(node, "a parameter's default must be a number")


def _check_size(function: ast.FunctionDef) -> None:
    level: list[ast.AST] = [function]
    nodes = depth = 0
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        nodes, depth = nodes + len(level), depth + 1
        if nodes > MOST_NODES:
            refuse(function, f"{function.name} has over {MOST_NODES:,} elements; shorten it")
        if depth > MOST_DEPTH:
            refuse(
                function, f"{function.name} nests over {MOST_DEPTH} deep; name some of its parts"
            )


def _script(function: ast.stmt, lines: list[str]) -> tuple[str, Script]:
    if not isinstance(function, ast.FunctionDef):
        refuse(function, "the file may hold only functions, and imports nothing")
    given = function.args
    if (
        given.posonlyargs
        or given.kwonlyargs
        or given.vararg
        or given.kwarg
        or function.decorator_list
    ):
        refuse(function, "a payoff takes plain parameters, and has no decorator")
    _check_size(function)
    translated(function, MAX_LEGS, "Trial")
    defaults = [*[None] * (len(given.args) - len(given.defaults)), *map(_default, given.defaults)]
    source = "\n" * (function.lineno - 1) + "\n".join(
        lines[function.lineno - 1 : function.end_lineno]
    )
    return function.name, Script(
        source, dict(zip((a.arg for a in given.args), defaults, strict=True))
    )


def scripts_in(text: str) -> dict[str, Script]:
    try:
        module = ast.parse(text)
    except SyntaxError as error:
        raise ScriptError(error.lineno or 1, error.msg) from None
    except (RecursionError, MemoryError, ValueError):
        raise ScriptError(1, "it nests too deeply, or is not text") from None
    found: dict[str, Script] = {}
    for node in module.body[ast.get_docstring(module) is not None :]:
        name, script = _script(node, text.split("\n"))
        if found.setdefault(name, script) is not script:
            refuse(node, f"{name} is defined twice; keep one")
    return found


def read_scripts(path: Path) -> dict[str, Script]:
    try:
        check_size(path.name, path.stat().st_size, MOST_BYTES, "bytes")
        with tokenize.open(path) as file:
            return scripts_in(file.read())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (SyntaxError, UnicodeError) as error:
        raise InputError(f"{path.name} is not UTF-8 text; save it as that.") from error
    except ScriptError as error:
        raise InputError(f"{path.name}, {error}.") from None


@functools.cache
def program_of(source: str, legs: int) -> Definition:
    """A stored run's script passes the same checks as a new one."""
    if len(scripts_in(source)) != 1:
        raise ScriptError(1, "it is not one function")
    (function,) = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    name = f"Program{hashlib.sha256(ast.dump(function).encode()).hexdigest()[:12]}Of{legs}"
    return Definition(name, translated(function, legs, name))
