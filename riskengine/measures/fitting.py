"""Terms that a product fits to the base market."""

from dataclasses import replace

import numpy as np

from riskengine.columns import Array
from riskengine.pricers import prices_of, value_cells
from riskengine.pricers.engine import Engine
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades


def fitted(engine: Engine, trades: Trades) -> tuple[Trades, Array]:
    """And each one's status. One that fails keeps its terms."""
    if (outputs := trades.product.fitted) is None:
        return trades, np.zeros(len(trades), np.int32)
    valuation = value_cells(engine, Request.for_outputs(trades, outputs))
    status = engine.backend.download(valuation.status).max(axis=1)
    found = zip(outputs.names, engine.backend.download(valuation.price).T, strict=True)
    terms = {name: np.where(status == 0, own, trades.terms[name]) for name, own in found}
    return replace(trades, terms=trades.terms | terms), status


def base_prices(engine: Engine, trades: Trades) -> Array:
    """On a market of their own, to which they are first fitted. NaN where either fails."""
    trades, status = fitted(engine, trades)
    return np.where(status == 0, prices_of(engine, Request(trades))[:, 0], np.nan)
