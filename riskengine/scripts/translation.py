"""Turns a payoff's syntax tree into a C++ Program; see kernels/products/script.hpp.

Nothing is executed, and no text of the user's reaches the C++: variables become numbered places,
and numbers are printed afresh.
"""

import ast
import math
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce
from typing import NoReturn, TypeAlias

from riskengine.errors import suggestion

_ALIVE, _PAID = "v[0]", "v[1]"
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_UNARY = {"abs": "size", "exp": "exponential", "log": "logarithm", "sqrt": "root"}
_FUNCTIONS = ("min", "max", "sum", "mean", *_UNARY, "pay")
_LISTS, _FIGURES = ("performances", "spots"), ("years", "number")
RESERVED = ("now", "observations", *_FUNCTIONS)
_HIGHEST_WHOLE_POWER = 4


class ScriptError(Exception):
    def __init__(self, line: int, remedy: str) -> None:
        super().__init__(f"line {line}: {remedy}")


def refuse(node: ast.AST, remedy: str) -> NoReturn:
    raise ScriptError(getattr(node, "lineno", 1), remedy)


class Sort(IntEnum):
    """Each includes those before it."""

    TRUTH = 0
    WHOLE = 1
    REAL = 2


@dataclass(frozen=True)
class Figure:
    code: str
    sort: Sort = Sort.REAL


Value: TypeAlias = Figure | list[Figure]  # a list has one for each leg


def _constant(number: float, sort: Sort = Sort.WHOLE) -> Figure:
    return Figure(f"F::of({float(number)!r})", sort)


@dataclass
class Translation:
    """Of one function, for one number of legs."""

    legs: int
    places: dict[str, int] = field(default_factory=dict)  # of the variables
    sorts: dict[str, Sort] = field(default_factory=dict)
    lists: dict[str, list[Figure]] = field(default_factory=dict)  # other names for `now`'s
    assigned: set[str] = field(default_factory=set)  # on every route to here
    observing: bool = False
    lines: list[str] = field(default_factory=list)
    names: int = 0

    def _named(self, figure: Figure) -> Figure:
        self.names += 1
        self.lines.append(f"const F t{self.names} = {figure.code};")
        return Figure(f"t{self.names}", figure.sort)

    def _place(self, name: str) -> str:
        return f"v[{self.places.setdefault(name, 2 + len(self.places))}]"

    def figure(self, node: ast.expr) -> Figure:
        if isinstance(value := self.value(node), list):
            refuse(node, "this has a value for each leg; take one, or its min, max, sum or mean")
        return value

    def truth(self, node: ast.expr) -> Figure:
        match node:
            case ast.BoolOp(op, operands):
                join = (
                    "{a}.choose({b}, F::of(0))"
                    if isinstance(op, ast.And)
                    else "{a}.choose(F::of(1), {b})"
                )
                codes = [self.truth(operand).code for operand in operands]
                return Figure(reduce(lambda a, b: join.format(a=a, b=b), codes), Sort.TRUTH)
        own = self.figure(node)
        if own.sort is Sort.TRUTH:
            return own
        test = "size().is_whole_and_positive()" if own.sort is Sort.WHOLE else "is_not_zero()"
        return Figure(f"{own.code}.{test}", Sort.TRUTH)

    def _compared(self, node: ast.Compare, left: Figure, op: ast.cmpop, right: Figure) -> str:
        if isinstance(op, ast.Lt | ast.LtE):
            left, right = right, left
        gap, whole = f"({left.code} - {right.code})", max(left.sort, right.sort) < Sort.REAL
        if isinstance(op, ast.Eq | ast.NotEq):
            differ = f"{gap}.size().is_whole_and_positive()" if whole else f"{gap}.is_not_zero()"
            return differ if isinstance(op, ast.NotEq) else f"(F::of(1) - {differ})"
        if not isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
            refuse(node, "compare with <, <=, >, >=, == or !=")
        strict = isinstance(op, ast.Lt | ast.Gt)
        if whole:
            return f"({gap} + F::of({int(not strict)})).is_whole_and_positive()"
        return f"{gap}.is_positive({str(strict).lower()})"

    def _call(self, node: ast.Call, name: str) -> Figure:
        if node.keywords or not node.args:
            refuse(node, f"give {name} its arguments by place")
        if name in _UNARY:
            if len(node.args) > 1:
                refuse(node, f"{name} takes one number")
            own = self.figure(node.args[0])
            sort = max(own.sort, Sort.WHOLE) if name == "abs" else Sort.REAL
            return Figure(f"{own.code}.{_UNARY[name]}()", sort)
        if len(node.args) > 1 and name in ("min", "max"):
            items = [self.figure(argument) for argument in node.args]
        elif len(node.args) == 1 and isinstance(listed := self.value(node.args[0]), list):
            items = listed
        else:
            other = ", or several numbers" * (name in ("min", "max"))
            refuse(node, f"give {name} now.performances or now.spots{other}")
        join = {"min": "{}.least({})", "max": "{}.most({})"}.get(name, "({} + {})")
        code = reduce(join.format, (item.code for item in items))
        if name == "mean":
            return Figure(f"({code} / {_constant(len(items)).code})")
        return Figure(code, max(item.sort for item in items))

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(bool(truth)):
                return _constant(truth, Sort.TRUTH)
            case ast.Constant(int(number) | float(number)):
                if not abs(number) <= 1e15 or math.isnan(number):
                    refuse(node, "a number's size must be at most 1e15")
                return _constant(number, Sort.WHOLE if isinstance(number, int) else Sort.REAL)
            case ast.Name(name) if name in self.assigned:
                return self.lists.get(name) or Figure(self._place(name), self.sorts[name])
            case ast.Name(name):
                hint = suggestion(name, sorted(self.assigned))
                refuse(
                    node,
                    f"'{name}' may have no value here; set it first, or make it a parameter{hint}",
                )
            case ast.Attribute(ast.Name("now"), name) if self.observing and name in _LISTS:
                return [Figure(f"now.{name}[{leg}]") for leg in range(self.legs)]
            case ast.Attribute(ast.Name("now"), name) if self.observing and name in _FIGURES:
                return Figure(f"now.{name}", Sort.WHOLE if name == "number" else Sort.REAL)
            case ast.Attribute():
                known = ", ".join(f"now.{name}" for name in (*_LISTS, *_FIGURES))
                refuse(node, f"there are only {known}, once the loop has begun")
            case ast.Subscript(listed, index):
                items, place = self.value(listed), _whole_number(index)
                if not isinstance(items, list) or place is None:
                    refuse(
                        node, "index now.performances or now.spots by a plain number, such as [0]"
                    )
                if not -self.legs <= place < self.legs:
                    refuse(
                        node, f"it reads leg {place}, counting from 0, and the row has {self.legs}"
                    )
                return items[place]
            case ast.UnaryOp(ast.Not(), operand):
                return Figure(f"(F::of(1) - {self.truth(operand).code})", Sort.TRUTH)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                own, sign = self.figure(operand), "-" * isinstance(op, ast.USub)
                return Figure(f"({sign}{own.code})", max(own.sort, Sort.WHOLE))
            case ast.BinOp(left, ast.Pow(), right):
                base, times = self._named(self.figure(left)), _whole_number(right)
                if times is not None and 0 < times <= _HIGHEST_WHOLE_POWER:
                    return Figure(
                        f"({' * '.join([base.code] * times)})", max(base.sort, Sort.WHOLE)
                    )
                return Figure(f"{base.code}.power({self.figure(right).code})")
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                a, b = self.figure(left), self.figure(right)
                sort = Sort.REAL if isinstance(op, ast.Div) else max(a.sort, b.sort, Sort.WHOLE)
                return Figure(f"({a.code} {_ARITHMETIC[type(op)]} {b.code})", sort)
            case ast.BinOp():
                refuse(node, "the operators are +, -, *, / and **")
            case ast.BoolOp(_, operands):
                if any(self.figure(operand).sort is not Sort.TRUTH for operand in operands):
                    refuse(node, "outside an if, 'and' and 'or' must join comparisons")
                return self.truth(node)
            case ast.Compare(first, ops, others):
                sides = [self._named(self.figure(side)) for side in (first, *others)]
                each = (
                    self._compared(node, sides[n], op, sides[n + 1]) for n, op in enumerate(ops)
                )
                return Figure(f"({' * '.join(each)})", Sort.TRUTH)
            case ast.IfExp(test, chosen, other):
                a, b = self.figure(chosen), self.figure(other)
                return Figure(
                    f"{self.truth(test).code}.choose({a.code}, {b.code})", max(a.sort, b.sort)
                )
            case ast.Call(ast.Name(name)) if name in _FUNCTIONS and name != "pay":
                return self._call(node, name)
            case ast.Call():
                refuse(
                    node, f"the functions are {', '.join(_FUNCTIONS)}, and pay stands on its own"
                )
        refuse(node, "only numbers, arithmetic, comparisons and the listed functions are allowed")

    def assign(self, node: ast.AST, name: str, value: Value) -> None:
        if name in RESERVED:
            refuse(node, f"'{name}' is taken; choose another name")
        if name in self.lists or (isinstance(value, list) and name in self.places):
            refuse(node, f"'{name}' names a list, and so can be set only once")
        if isinstance(value, list):
            self.lists[name] = value
        else:
            self.sorts[name] = max(value.sort, self.sorts.get(name, Sort.TRUTH))
            self.lines.append(f"{self._place(name)} = {value.code};")
        self.assigned.add(name)

    def _branch(self, node: ast.If) -> bool:
        """Both sides are run from the same start, and then blended."""
        test, before = self._named(self.truth(node.test)), set(self.assigned)
        stored = (
            n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        )
        places = [_ALIVE, _PAID, *(self._place(name) for name in dict.fromkeys(stored))]
        starts = [self._named(Figure(place)).code for place in places]
        returned = self.block(node.body)
        taken, on_that_side = [self._named(Figure(place)).code for place in places], self.assigned
        self.lines += (f"{place} = {start};" for place, start in zip(places, starts, strict=True))
        self.assigned = before
        otherwise = self.block(node.orelse)
        for place, own in zip(places, taken, strict=True):
            # What a side sets before it returns is never read.
            if place in (_ALIVE, _PAID) or not (returned or otherwise):
                self.lines.append(f"{place} = {test.code}.choose({own}, {place});")
            elif otherwise:
                self.lines.append(f"{place} = {own};")
        if not returned:
            self.assigned = on_that_side if otherwise else self.assigned & on_that_side
        return returned and otherwise

    def block(self, statements: list[ast.stmt]) -> bool:
        """Whether it always returns."""
        returns = False
        for node in statements:
            match node:
                case ast.Assign([ast.Name(name)], value):
                    self.assign(node, name, self.value(value))
                case ast.AugAssign(ast.Name(name) as target, op, value):
                    whole = ast.copy_location(ast.BinOp(target, op, value), node)
                    self.assign(node, name, self.value(whole))
                case ast.If():
                    returns |= self._branch(node)
                case ast.Expr(ast.Call(ast.Name("pay"), [amount], [])) if self.observing:
                    paid = f"{_PAID} + {self.figure(amount).code} * now.discount * {_ALIVE}"
                    self.lines.append(f"{_PAID} = {_ALIVE}.is_not_zero().choose({paid}, {_PAID});")
                case ast.Expr(ast.Call(ast.Name("pay"))):
                    refuse(node, "pay takes one amount, and belongs in the loop or after it")
                case ast.Return(None):
                    self.lines.append(f"{_ALIVE} = F::of(0);")
                    returns = True
                case ast.Return():
                    refuse(node, "return gives no value; use pay(amount) and then return")
                case ast.Pass() | ast.Expr(ast.Constant(str())):
                    pass
                case ast.For() | ast.While():
                    refuse(node, "the only loop is one 'for now in observations', outside any if")
                case _:
                    refuse(node, "a statement must be name = value, if, pay(amount) or return")
        return returns


def _whole_number(node: ast.expr) -> int | None:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return -number
    return None


def _parts(function: ast.FunctionDef) -> tuple[list[ast.stmt], ...]:
    """Before its loop, within it, and after it."""
    for place, node in enumerate(function.body):
        match node:
            case ast.For(ast.Name("now"), ast.Name("observations"), body, []):
                return function.body[:place], body, function.body[place + 1 :]
            case ast.For():
                refuse(node, "write the loop as 'for now in observations:'")
    refuse(function, f"{function.name} needs one 'for now in observations' loop")


def translated(function: ast.FunctionDef, legs: int, name: str) -> str:
    """The struct `name`. Its parameters are its first variables after the two of its own."""
    sorts: dict[str, Sort] = {}
    while True:  # until no variable has held a wider sort of number than was thought
        own, methods = Translation(legs, sorts=dict(sorts)), []
        for argument in function.args.args:
            own.assign(argument, argument.arg, _constant(0, Sort.REAL))
        for method, statements in zip(("begin", "observe", "end"), _parts(function), strict=True):
            own.lines, own.observing = [], method != "begin"
            own.block(statements)
            now = f", const Now<F, {legs}>& now" * own.observing
            body = "".join(f"        {line}\n" for line in own.lines)
            methods.append(
                f"    template <class F> static INLINE void {method}(F* v{now}) {{\n{body}    }}\n"
            )
        if own.sorts == sorts:
            count = f"    static constexpr int VARIABLES = {2 + len(own.places)};\n"
            return f"namespace re {{\nstruct {name} {{\n{count}{''.join(methods)}}};\n}}\n"
        sorts = own.sorts
