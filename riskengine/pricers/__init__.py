"""The pricing methods."""

import numpy as np

from riskengine.columns import Array
from riskengine.pricers.analytic import Analytic, Intrinsic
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
    for kind in (Intrinsic, Analytic, Collocation, Lattice, Pde, MonteCarlo, SharedSamples)
}


def value_cells(engine: Engine, request: Request) -> Valuation:
    """Every trade's price in every scenario, by its own method."""
    return PRICERS[request.trades.method].value_cells(engine, request)


def prices_of(engine: Engine, request: Request) -> Array:
    """The same on the host, with NaN where a cell failed."""
    valuation, download = value_cells(engine, request), engine.backend.download
    return np.where(download(valuation.status) == 0, download(valuation.price), np.nan)
