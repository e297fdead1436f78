"""The pricing methods."""

import numpy as np

from riskengine.columns import Array
from riskengine.pricers.analytic import Analytic, AtDefault, Intrinsic
from riskengine.pricers.base import Pricer
from riskengine.pricers.collocation import Collocation
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.lattice import Lattice
from riskengine.pricers.montecarlo import MonteCarlo
from riskengine.pricers.pde import Pde
from riskengine.pricers.request import Request
from riskengine.pricers.shared_samples import SharedSamples

PRICERS: dict[str, Pricer] = {
    kind.name: kind()
    for kind in (
        Intrinsic,
        Analytic,
        Collocation,
        Lattice,
        Pde,
        MonteCarlo,
        SharedSamples,
        AtDefault,
    )
}


def _settle_defaults(engine: Engine, request: Request, valuation: Valuation) -> None:
    rows = np.zeros(len(request), int) if request.shock_rows is None else request.shock_rows
    where = engine.backend.upload(request.shocks["defaulted"][rows] != 0)
    settled = PRICERS[AtDefault.name].value(engine, request)
    valuation.price[where], valuation.status[where] = settled.price[where], settled.status[where]
    if valuation.batches is not None:
        valuation.batches[where] = settled.price[where][:, None]
    if valuation.repair is not None:
        valuation.repair[where] = 0


def value_cells(engine: Engine, request: Request) -> Valuation:
    """Every trade's price in every scenario, by its own method."""
    valuation = PRICERS[request.trades.method].value_cells(engine, request)
    if request.trades.product.values_default and request.shocks["defaulted"].any():
        _settle_defaults(engine, request, valuation)
    return valuation


def prices_of(engine: Engine, request: Request) -> Array:
    """The same on the host, with NaN where a cell failed."""
    valuation, download = value_cells(engine, request), engine.backend.download
    return np.where(download(valuation.status) == 0, download(valuation.price), np.nan)
