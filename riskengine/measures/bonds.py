"""The figures that a convertible desk reads beside the price."""

from collections.abc import Iterator

import numpy as np

from riskengine.columns import Array
from riskengine.pricers import value_cells
from riskengine.pricers.engine import BASE, Engine
from riskengine.products.base import Trades
from riskengine.products.bond import Bond, BondQuestion

_COLUMNS = {
    BondQuestion.BOND_FLOOR: "bond_floor",
    BondQuestion.ACCRUED: "accrued",
    BondQuestion.CALL_CHANCE: "call_probability",
    BondQuestion.PUT_CHANCE: "put_probability",
    BondQuestion.RESET_CHANCE: "reset_probability",
}
BOND_MEASURES = (
    *("dirty_price", "clean_price", "accrued", "bond_floor", "parity", "premium"),
    *("jump_to_default", "call_probability", "put_probability", "reset_probability"),
)


def bond_questions(trades: Trades, with_chances: bool) -> Iterator[tuple[str, Trades]]:
    """The same bonds, asked for something other than their price."""
    if not isinstance(trades.product, Bond):
        return
    formula = "intrinsic" if trades.method == "intrinsic" else "analytic"
    for question in (BondQuestion.BOND_FLOOR, BondQuestion.ACCRUED):
        yield (
            _COLUMNS[question],
            trades.with_columns({"question": int(question)}).priced_by(formula),
        )
    for question in trades.product.chances if with_chances else ():
        yield _COLUMNS[question], trades.with_columns({"question": int(question)})


def bond_measures(engine: Engine, trades: Trades, with_chances: bool) -> dict[str, Array]:
    """The trades need their settled `price` and `paths`."""
    found = {
        name: engine.backend.download(value_cells(engine, asked, BASE).price)[:, 0]
        for name, asked in bond_questions(trades, with_chances)
    }
    if not found:
        return found
    if with_chances:
        found.setdefault("reset_probability", np.zeros(len(trades)))  # the model has no resets
    price, parity = trades["price"], 100 * trades["spot"] / trades["conversion_price"]
    clean = price - found["accrued"]
    return found | {
        "dirty_price": price,
        "clean_price": clean,
        "parity": parity,
        "premium": clean / parity - 1,
        "jump_to_default": (100 * trades["recovery"] - price) * trades["size"],
    }
