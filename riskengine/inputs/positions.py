"""How much of each trade is held, however the portfolio says it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array
from riskengine.inputs.cells import as_text, distinct
from riskengine.inputs.rows import AMOUNT, Rows
from riskengine.inputs.spelling import simplified
from riskengine.inputs.table import Table
from riskengine.notices import warn
from riskengine.settings import Reading

_QUANTITIES = (
    *("position", "pos", "net_position", "position_size", "position_qty", "net_quantity"),
    *("net_qty", "shares", "units", "holding", "number_of_contracts"),
)
_SIDES = (
    "side",
    "buy_sell",
    "buysell",
    "direction",
    "long_short",
    "b_s",
    "bs",
    "l_s",
    "position",
    "action",
)
_SIGNS = {
    **dict.fromkeys(("buy", "b", "long", "l", "bought", "bot", "bto", "btc"), 1),
    **dict.fromkeys(
        ("sell", "s", "short", "sold", "sld", "ss", "sto", "stc", "write", "written"), -1
    ),
}


def _tags_named(columns: Iterable[str], words: tuple[str, ...]) -> list[str]:
    tags = {simplified(name): name for name in columns}
    return [tags[word] for word in words if word in tags]


def _signs(column: pa.ChunkedArray) -> tuple[Array, Array]:
    """Of each distinct text, with a last zero for blanks, and each row's place among them."""
    texts, codes = distinct(column)
    return np.array([*(_SIGNS.get(simplified(t).partition("_")[0], 0) for t in texts), 0]), codes


@dataclass(frozen=True)
class QuantityEvidence:
    """Which of a file's columns hold digits, a negative number, or words such as buy and sell."""

    with_digits: frozenset[str] = frozenset()
    negative: frozenset[str] = frozenset()
    sides: frozenset[str] = frozenset()

    @classmethod
    def of(cls, table: Table, reading: Reading) -> "QuantityEvidence":
        def is_negative(name: str) -> bool:
            either = (reading.model_copy(update={"decimal": mark}) for mark in ".,")
            return any((Rows(table, way).number(name, AMOUNT, 1) < 0).any() for way in either)

        cells = table.columns
        sides = {name for name in _tags_named(cells, _SIDES) if _signs(cells[name])[0].any()}
        stand_ins = [] if "quantity" in cells else _tags_named(cells, _QUANTITIES)
        with_digits = {
            name
            for name in stand_ins
            if pc.any(pc.match_substring_regex(as_text(cells[name]), r"\d")).as_py()
        }
        amounts = with_digits | ({"quantity"} & cells.keys()) if _tags_named(cells, _SIDES) else ()
        return cls(*map(frozenset, (with_digits, filter(is_negative, amounts), sides)))

    def __or__(self, other: "QuantityEvidence") -> "QuantityEvidence":
        return QuantityEvidence(**{n: own | vars(other)[n] for n, own in vars(self).items()})

    def stand_in(self) -> str | None:
        """With no quantity column, one such as `position` serves. It also stays a tag."""
        return next(iter(_tags_named(sorted(self.with_digits), _QUANTITIES)), None)

    def fill_in(self, table: Table) -> None:
        if name := self.stand_in():
            table.columns["quantity"] = table.columns[name]
            warn(f"{table.name} has no 'quantity' column, so '{name}' is read as the quantity.")


def _signed(rows: Rows, name: str, quantity: Array, has_signs: bool) -> Array:
    said, codes = _signs(rows.column(name))
    signs, table = said[codes], rows.table
    if has_signs:
        template = (
            "{0}: '{1}' contradicts the sign of the quantity in {count} rows, from {place}; the "
            "quantity's own sign is used."
        )
        table.warn_of(np.flatnonzero(signs * quantity < 0), template, name)
        return quantity
    rows.reject((signs == 0) & (codes >= 0), name, "it must be buy or sell, or long or short")
    template = "{0}: no quantity has a sign, so '{1}' makes {count} of them short."
    table.warn_of(np.flatnonzero(signs < 0), template, name)
    return np.where(signs < 0, -quantity, quantity)


def drop_sides(table: Table) -> None:
    """For a table whose quantities are given their signs."""
    for name in _tags_named(sorted(QuantityEvidence.of(table, Reading()).sides), _SIDES):
        del table.columns[name]


def read_quantity(rows: Rows, evidence: QuantityEvidence, measures_risk: bool) -> Array:
    """A list of prices needs no quantities, but a risk figure means little without them."""
    table = rows.table
    if "quantity" in table.columns:
        template = "{0}: the quantity is blank in {count} rows, from {place}, and is taken as 1."
        table.warn_of(np.flatnonzero(~rows.given("quantity") & rows.good), template)
    elif measures_risk:
        warn(f"{table.name} has no 'quantity' column, so the risk is that of 1 of each trade.")
    quantity = rows.number("quantity", AMOUNT, 1)
    # A column may be about something else, as a `side` of call or put is.
    if not (sides := _tags_named(sorted(evidence.sides), _SIDES)):
        return quantity
    has_signs = (evidence.stand_in() or "quantity") in evidence.negative
    return _signed(rows, sides[0], quantity, has_signs)
