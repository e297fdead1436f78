"""Tables of a page. They are whole without a script; tables.js makes them sort, filter and open."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from markupsafe import Markup

from riskengine.reports.frame import NOTHING, data, paragraph
from riskengine.reports.text import BLANK, brief, label, shortened

Row: TypeAlias = Mapping[str, Any]
Style: TypeAlias = Literal[
    "amount", "count", "price", "percent", "move", "basis_points", "gauge", "text", "prose", "day"
]
FIRST_ROWS = 12
NEAR = 0.8  # of a limit
_VISIBLE_ERROR = 1e-3  # of a figure; a smaller one is beyond the digits that show
_TEXTS = ("text", "prose", "day")
_LONGEST_NAME, _LONGEST_INNER_TEXT = 120, 60
_FORMATS: dict[str, Callable[[Any], str]] = {
    "amount": brief,
    "count": "{:,}".format,
    "price": "{:z,.2f}".format,
    "percent": "{:z,.1%}".format,
    "move": "{:+z,.1%}".format,
    "basis_points": lambda move: f"{1e4 * move:+z,.0f}bp",
}


@dataclass(frozen=True)
class Field:
    key: str
    heading: str
    style: Style = "amount"
    error: str = ""  # the key of its standard error
    bar: bool = False  # as long as its size
    shaded: bool = False  # on one scale with the table's other such fields


@dataclass(frozen=True)
class Inner:
    """What the rows of a table open to. Its styles are text, amount and move."""

    fields: Sequence[Field]
    rows: Sequence[Sequence[Row]]  # for each row of the table


def is_blank(value: Any) -> bool:
    return value is None or value != value


def with_figures(fields: Sequence[Field], rows: Sequence[Row]) -> list[Field]:
    """Those that are not blank or zero in every row."""
    return [f for f in fields if any((v := row.get(f.key)) and not is_blank(v) for row in rows)]


def _gauge(used: float, row: Row) -> str:
    state = "bad" if row.get("breached") else "near" if used >= NEAR else ""
    share = f"--share:{min(used, 1):.0%}"
    text = f"<span>{utilisation(used)}</span><i></i>"
    return f'<td class="gauge {state}" style="{share}" title="{min(used, 1e9):.2%}">{text}</td>'


def utilisation(used: float) -> str:
    """Never rounded to 100% from either side."""
    if used >= 10:
        return ">999%"
    percent = round(100 * used)
    return f"{max(percent, 101) if used > 1 else min(percent, 99) if used < 1 else 100}%"


def _cell(field: Field, row: Row, scale: float, suffix: str) -> str:
    value = row.get(field.key)
    if field.style in _TEXTS:
        text = "" if is_blank(value) else str(value) or BLANK * (field.style == "text")
        shown = label(text, _LONGEST_NAME) if field.style == "text" else label(text)
        return f'<td class="{field.style}">{shown}{suffix}</td>'
    if is_blank(value):
        return "<td></td>"
    assert value is not None
    if field.style == "gauge":
        return _gauge(value, row)
    text, classes, attributes = _FORMATS[field.style](value), "", ""
    if field.style == "amount" and text != "0":
        error, exact = row.get(field.error) or 0, f"{value:,.2f}"
        classes, attributes = "loss" if value < 0 else "", f' title="{exact}"'
        if error >= 0.005:
            attributes = f' title="{exact} ± {error:,.2f}"'
            text += f"<small>±{brief(error)}</small>" * bool(error >= _VISIBLE_ERROR * abs(value))
    if scale and field.bar:
        classes = "bar loss" if value < 0 else "bar"
        attributes += f' style="--share:{abs(value) / scale:.0%}"'
    elif scale and value:
        colour = "214 72 60" if value < 0 else "66 133 200"
        depth = 0.6 * math.sqrt(abs(value) / scale)
        attributes += f' style="background:rgb({colour}/{depth:.2f})"'
    attributes += f' class="{classes}"' * bool(classes)
    return f"<td{attributes}>{text}</td>"


def _scales(fields: Sequence[Field], rows: Sequence[Row]) -> list[float]:
    def largest(field: Field) -> float:
        return max((abs(v) for r in rows if not is_blank(v := r.get(field.key, 0))), default=0)

    shared = max((largest(field) for field in fields if field.shaded), default=0)
    return [largest(field) if field.bar else shared * field.shaded for field in fields]


def _row(fields: Sequence[Field], row: Row, scales: Sequence[float]) -> str:
    lacking = '<small class="lacking">incomplete</small>' * (not row.get("complete", True))
    suffixes = [lacking, *[""] * (len(fields) - 1)]
    return f"<tr>{''.join(map(_cell, fields, [row] * len(fields), scales, suffixes))}</tr>\n"


def _inner(inner: Inner) -> Markup:
    def kept(value: Any, style: str) -> Any:
        if is_blank(value):
            return None
        if style == "text":
            return shortened(value, _LONGEST_INNER_TEXT)
        return round(value, 2 if style == "amount" else 5)

    fields = inner.fields
    rows = [[[kept(r.get(f.key), f.style) for f in fields] for r in own] for own in inner.rows]
    return data({"fields": [(field.heading, field.style) for field in fields], "rows": rows})


def table(
    title: str,
    fields: Sequence[Field],
    rows: Sequence[Row],
    total: Row | None = None,
    note: str = "",
    inner: Inner | None = None,
    more: int = 0,
    first: int | None = FIRST_ROWS,
) -> Markup:
    """`total` stays at the foot, and a row whose `complete` is false says so. `more` rows were left
    out of the page, and the `first` show until the reader asks for all. With None there, all rows
    stay in their order."""
    if not rows:
        return NOTHING
    scales = _scales(fields, rows)
    headings = "".join(f'<th class="{f.style}">{label(f.heading)}</th>' for f in fields)
    body = "".join(_row(fields, row, scales) for row in rows)
    foot = f"<tfoot>{_row(fields, total, [0] * len(fields))}</tfoot>" if total else ""
    shaded = ' class="shaded"' * any(field.shaded for field in fields)
    rest = f"The run folder has {more:,} more."
    parts = (
        "<figure>" if first is None else f'<figure data-first="{first}">',
        f"<figcaption><h3>{label(title)}</h3></figcaption>",
        paragraph(note, "note") if note else "",
        f'<div class="scroll"><table{shaded}><thead><tr>{headings}</tr></thead>\n',
        f"<tbody>{body}</tbody>{foot}</table></div>",
        f'<p class="note rest">{rest * bool(more)}</p>',
        _inner(inner) if inner else "",
        "</figure>",
    )
    return Markup("".join(parts))
