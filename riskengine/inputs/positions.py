"""How much of each trade is held, however the portfolio says it."""

import numpy as np
import pyarrow.compute as pc

from riskengine.columns import Array
from riskengine.inputs.cells import as_text, distinct
from riskengine.inputs.rows import AMOUNT, Rows
from riskengine.inputs.spelling import simplified
from riskengine.inputs.table import Table
from riskengine.notices import warn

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


def _tags_named(table: Table, words: tuple[str, ...]) -> list[str]:
    tags = {simplified(name): name for name in table.columns}
    return [tags[word] for word in words if word in tags]


def find_quantity(table: Table) -> None:
    """With no quantity column, one such as `position` stands in. It also stays a tag."""
    for name in _tags_named(table, _QUANTITIES) if "quantity" not in table.columns else ():
        if pc.any(pc.match_substring_regex(as_text(table.columns[name]), r"\d")).as_py():
            table.columns["quantity"] = table.columns[name]
            warn(f"{table.name} has no 'quantity' column, so '{name}' is read as the quantity.")
            return


def _signed(rows: Rows, name: str, quantity: Array) -> Array | None:
    """None if the column is about something else, as a `side` of call or put is."""
    texts, codes = distinct(rows.column(name))
    said = [_SIGNS.get(simplified(text).partition("_")[0], 0) for text in texts]
    if not any(said):
        return None
    signs, file = np.array([*said, 0])[codes], rows.table.name
    if (quantity < 0).any():
        if (wrong := np.flatnonzero(signs * quantity < 0)).size:
            warn(
                f"{file}: '{name}' contradicts the sign of the quantity in {len(wrong):,} rows, "
                f"from {rows.table.place_of(wrong[0])}; the quantity's own sign is used."
            )
        return quantity
    rows.reject((signs == 0) & (codes >= 0), name, "it must be buy or sell, or long or short")
    if sold := int((signs < 0).sum()):
        warn(f"{file}: no quantity has a sign, so '{name}' makes {sold:,} of them short.")
    return np.where(signs < 0, -quantity, quantity)


def read_quantity(rows: Rows, measures_risk: bool) -> Array:
    """A list of prices needs no quantities, but a risk figure means little without them."""
    table = rows.table
    if "quantity" not in table.columns:
        if measures_risk:
            warn(f"{table.name} has no 'quantity' column, so the risk is that of 1 of each trade.")
    elif (blank := np.flatnonzero(~rows.given("quantity") & rows.good)).size:
        warn(
            f"{table.name}: the quantity is blank in {len(blank):,} rows, from "
            f"{table.place_of(blank[0])}, and is taken as 1."
        )
    quantity = rows.number("quantity", AMOUNT, 1)
    signed = (_signed(rows, name, quantity) for name in _tags_named(table, _SIDES))
    return next((found for found in signed if found is not None), quantity)
