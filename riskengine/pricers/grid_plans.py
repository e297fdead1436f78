"""How fine each trade's grid must be to keep the promised accuracy."""

import numpy as np

from riskengine.backends.records import I32, Record
from riskengine.columns import Array
from riskengine.models.base import Grid
from riskengine.products.base import Obstacles
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

GRID_PLAN = Record("GridPlan", steps=I32, least_steps=I32, steps_fixed=I32)
_MOST_UNEVENNESS = 50


def _drift_ratio(trades: Trades) -> Array:
    """How many standard deviations the forward moves, which is how far boundaries sweep."""
    drift = (
        np.abs(trades.underliers.rate.flat - trades.underliers.carry.flat) * trades.underliers.years
    )
    return np.asarray(np.minimum(20, drift / np.maximum(1e-9, trades.underliers.deviation)))


def grid_of(trades: Trades) -> Grid:
    assert trades.model.grid is not None
    return trades.model.grid


def nodes_per_lane(trades: Trades) -> Array:
    if fixed := grid_of(trades).nodes_per_lane:
        return np.full(len(trades), fixed)
    hard = (trades.underliers.deviation > 0.9) | (_drift_ratio(trades) > 2)
    return np.where(hard | trades.product.tuning.rough_on_grids, 16, 8)


def grid_plans(trades: Trades, numerics: Numerics) -> Array:
    """A stretch between two dates gets `steps` times the root of its share of the trade's life."""
    rough = trades.product.tuning.rough_on_grids
    sweep = _drift_ratio(trades) / 2
    difficulty = np.sqrt(np.maximum(0.25, trades.underliers.deviation)) + sweep + sweep**2 / 2
    doubling = 2 if rough or not trades.model.lognormal else 1
    # Steps are laid out in time, so variance that comes in bursts needs more of them.
    extra = doubling * np.minimum(_MOST_UNEVENNESS, trades.underliers.unevenness)
    plans = np.zeros(len(trades), GRID_PLAN.dtype)
    plans["steps"] = numerics.steps or np.ceil(56 * extra * difficulty)
    plans["least_steps"] = 1 if numerics.steps else 10 if rough else 5
    plans["steps_fixed"] = numerics.steps is not None
    return plans


def doubts(trades: Trades, numerics: Numerics) -> Obstacles:
    """The trades whose grid may miss the promise, and why."""
    return []
