"""The registry of models."""

import numpy as np

from riskengine.columns import Array, Columns
from riskengine.inputs.rows import Range
from riskengine.models.base import Formula, Grid, Model
from riskengine.registry import Registry

_VARIANCE = Range(0, 25, "it must be a variance from 0 to 25, such as 0.04")
_PERSISTENCE = Range(0, 1, "it must be from 0 to 1")


class _Heston(Model):
    def typical_vol(self, parameters: Columns) -> Array:
        return np.asarray(np.sqrt((parameters["v0"] + parameters["theta"]) / 2))

    def lowest_vol(self, parameters: Columns, typical: Array) -> Array:
        return np.asarray(np.sqrt(np.minimum(parameters["v0"], parameters["theta"])))


def _two_stocks(local_vol: str) -> Grid:
    return Grid(
        "methods/grid/two_stocks.hpp",
        {"crank_nicolson": f"TwoStocks<{{nodes}}, {local_vol}>"},
        cost=640,
        nodes_per_lane=4,
        coarse_nodes_per_lane=2,
        scheme_name="modified Craig-Sneyd",
        program="by_two_stocks",
    )


def _one_factor(local: str) -> dict[str, str]:
    steppers = {
        "crank_nicolson": "CrankNicolson",
        "explicit": "ExplicitStencil",
        "exponential": "Exponential",
    }
    return {scheme: f"{stepper}<{{nodes}}, {local}>" for scheme, stepper in steppers.items()}


BLACK_SCHOLES = Model(
    "black_scholes",
    "BlackScholes",
    "models/black_scholes.hpp",
    lognormal=True,
    step_cost=1,
    formula=Formula("methods/formula.hpp", "black_scholes_formula", 1e-7, 5e-4),
    grid=Grid("methods/grid/exponential.hpp", _one_factor("false")),
    two_stock_grid=_two_stocks("false"),
)
HESTON = _Heston(
    "heston",
    "Heston",
    "models/heston.hpp",
    {
        "v0": _VARIANCE,
        "kappa": Range(0, 100, "it must be from 0 to 100"),
        "theta": _VARIANCE,
        "xi": Range(0, 10, "it must be from 0 to 10"),
        "rho": Range(-1, 1, "it must be from -1 to 1"),
    },
    factors=2,
    reads_vol=False,
    resolution=(64, 100),
    formula=Formula("methods/fourier.hpp", "heston_formula", 1e-4, 4e-3, is_fourier=True),
    # Where variance spends its time near zero, one grid of a bearable size is not enough.
    grid=Grid(
        "methods/grid/two_factor.hpp",
        {"crank_nicolson": "HestonSplitting<{nodes}>"},
        cost=320,
        nodes_per_lane=8,
        coarse_nodes_per_lane=4,
        scheme_name="modified Craig-Sneyd",
    ),
)
GARCH = Model(
    "garch",
    "Garch",
    "models/garch.hpp",
    dict.fromkeys(("omega", "alpha", "beta"), _PERSISTENCE),
    steps_on_observations=True,
)
LOCAL_VOL = Model(
    "local_vol",
    "LocalVol",
    "models/local_vol.hpp",
    reads_whole_surface=True,
    resolution=(48, 64),
    graded_steps=True,
    grid=Grid("methods/grid/exponential.hpp", _one_factor("true"), cost=2, nodes_per_lane=16),
    two_stock_grid=_two_stocks("true"),
)
MODELS = Registry("model", BLACK_SCHOLES, HESTON, GARCH, LOCAL_VOL)


def model_names() -> tuple[str, ...]:
    """What a row may ask for. The last leaves it to the product and the surface."""
    return (*MODELS, "auto")
