"""Reads a row's market price, and which input is to be shifted to meet it."""

from dataclasses import replace

import numpy as np

from riskengine.inputs.rows import NOT_NEGATIVE, Rows
from riskengine.market.factors import Kind
from riskengine.products.base import Product
from riskengine.products.trades import MARK_TO, Positions

_CLEAN = "market_clean_price"
_SYNONYMS = {"volatility": "vol", "credit": "spread", "credit_spread": "spread"}


def with_marks(positions: Positions, rows: Rows, product: Product, default: str) -> Positions:
    """`default` is the job's, which passes over a product that has no such input."""
    clean = rows.given(_CLEAN) & (_CLEAN in product.tag_columns)
    dirty, stated = rows.given("market_price"), rows.given("mark_to")
    if Kind.VOL not in product.needs or not (clean | dirty | stated).any():
        return positions
    rows.reject(clean & dirty, _CLEAN, "give it or market_price, not both")
    marks = rows.number("market_price", NOT_NEGATIVE, np.nan)
    marks[clean] = rows.subset(clean).number(_CLEAN, NOT_NEGATIVE)
    mark_to, marked = np.zeros(len(rows), np.int8), clean | dirty
    mark_to[marked] = rows.subset(marked).choice("mark_to", MARK_TO, default, _SYNONYMS)
    asks = rows.says_one_of("mark_to", {*MARK_TO[1:], *_SYNONYMS}) & stated
    rows.reject(asks & ~marked, "mark_to", "the row has no market_price")
    if Kind.CREDIT not in product.needs:
        spread = (mark_to == MARK_TO.index("spread")) & dirty
        rows.reject(spread & stated, "mark_to", "this product has no credit spread; use vol")
        rows.warn_of(spread, "market_price", "it has no credit spread, so it is not marked to this")
        mark_to[spread] = 0
    return replace(positions, market_price=marks, marked_clean=clean, mark_to=mark_to)
