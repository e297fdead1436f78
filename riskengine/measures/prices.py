"""Prices on the base market."""

import numpy as np

from riskengine.columns import Array
from riskengine.pricers import PDE, PRICERS, handed_over
from riskengine.pricers.engine import BASE, Engine
from riskengine.pricers.montecarlo import Estimates, MonteCarlo
from riskengine.products.base import Trades


def base_prices(engine: Engine, trades: Trades) -> tuple[Estimates, Array]:
    """Also returns which trades collocation passed to the PDE."""
    pricer, download = PRICERS[trades.method], engine.backend.download
    if isinstance(pricer, MonteCarlo):
        return pricer.settle(engine, trades), np.zeros(len(trades), bool)
    valuation = pricer.value(engine, trades, BASE)
    passed = handed_over(engine, trades, valuation)
    if len(rows := np.flatnonzero(passed)):
        valuation.assign(engine.backend.upload(rows), PDE.value(engine, trades.take(rows), BASE))
    price, status = download(valuation.price)[:, 0], download(valuation.status)[:, 0]
    exact = np.zeros(len(trades), np.int64), np.zeros(len(trades), bool)
    return Estimates(price, status, np.empty((len(trades), 0)), *exact), passed
