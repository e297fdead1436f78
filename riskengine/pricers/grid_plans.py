"""How fine each trade's grid must be to keep the promised accuracy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from riskengine.backends.records import F64, I32, Record
from riskengine.columns import Array, groups_of
from riskengine.models.base import Grid
from riskengine.products.base import Obstacles
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

GRID_PLAN = Record(
    "GridPlan",
    horizon=F64,  # of the clock that lays out the steps; zero for plain time
    narrowing=F64,  # of the cluster of nodes
    nears_zero=I32,  # whether cash dividends may take the whole stock
    steps=I32,
    least_steps=I32,
    steps_fixed=I32,
)
_MOST_UNEVENNESS, _MOST_DRIFT_RATIO = 50, 20
_MOST_CORRELATION = 0.9
_MANY_DATES, _DAILY_EVENTS = 24, 200
_WIDEST_CLUSTER = 2.9  # in log spot
_STEPS_IN_AN_EXPONENTIAL = 6  # of Crank-Nicolson's, for the same accuracy
_COST_OF_AN_EXPONENTIAL = 2


@dataclass(frozen=True)
class Scheme:
    """What is fixed when a grid's kernel is compiled."""

    name: str
    nodes_per_lane: int


def _drift_ratio(trades: Trades) -> Array:
    """How many standard deviations the forward moves, which is how far boundaries sweep."""
    market = trades.underliers
    drift = np.abs(market.rate.flat - market.carry.flat + trades.product.extra_drift(trades))
    return np.asarray(drift * market.years / np.maximum(1e-9, market.deviation))


def _fading(trades: Trades) -> Array:
    """How many times over, beyond the first, discounting and drift make a far date irrelevant. It
    is the rate at which an American option tends to the perpetual one, times its life."""
    market = trades.underliers
    discounting = (np.abs(market.rate.flat) + np.abs(market.carry.flat)) * market.years / 2
    fading = discounting + _drift_ratio(trades) ** 2 / 2 + market.deviation**2 / 8
    return np.asarray(np.clip(fading - 1, 0, 1e4) * trades.product.tuning.ends_early)


def grid_of(trades: Trades) -> Grid:
    grid = trades.model.grid_for(len(trades.legs))
    assert grid is not None
    return grid


def nodes_per_lane(trades: Trades) -> Array:
    if fixed := grid_of(trades).nodes_per_lane:
        return np.full(len(trades), fixed)
    hard = (trades.underliers.deviation > 0.9) | (_drift_ratio(trades) > 2)
    return np.where(hard | trades.product.tuning.rough_on_grids, 16, 8)


def _steps_needed(trades: Trades) -> Array:
    sweep = np.minimum(_MOST_DRIFT_RATIO, _drift_ratio(trades)) / 2
    difficulty = np.sqrt(np.maximum(0.25, trades.underliers.deviation)) + sweep + sweep**2 / 2
    doubling = 2 if trades.product.tuning.rough_on_grids or not trades.model.lognormal else 1
    # Steps are laid out in time, so variance that comes in bursts needs more of them.
    extra = doubling * np.minimum(_MOST_UNEVENNESS, trades.underliers.unevenness)
    return np.asarray(np.ceil(56 * extra * difficulty))


def plain_scheme(numerics: Numerics) -> str:
    return "crank_nicolson" if numerics.pde_scheme == "auto" else numerics.pde_scheme


def steps_exponentially(trades: Trades, numerics: Numerics) -> Array:
    allowed = numerics.pde_scheme == "auto" and numerics.steps is None
    able = trades.product.tuning.free_between_dates and "exponential" in grid_of(trades).schemes
    return np.asarray((allowed and able) & ~trades.observations.continuous)


def schemes_of(trades: Trades, numerics: Numerics) -> Iterator[tuple[Scheme, Array]]:
    """With their rows."""
    sizes, exponential = nodes_per_lane(trades), steps_exponentially(trades, numerics)
    for _, rows in groups_of(2 * sizes + exponential):
        name = "exponential" if exponential[rows[0]] else plain_scheme(numerics)
        yield Scheme(name, int(sizes[rows[0]])), rows


def grid_plans(trades: Trades, numerics: Numerics) -> Array:
    """A stretch between two dates gets `steps` times the root of its share of the trade's life, or
    times that share itself if they are exponential."""
    rough = trades.product.tuning.rough_on_grids
    plans = np.zeros(len(trades), GRID_PLAN.dtype)
    plans["steps"] = numerics.steps or _steps_needed(trades)
    # Frequent dates leave small jumps.
    after_a_jump = np.where(trades.observations.count >= _MANY_DATES, 6, 10)
    daily = trades.product.event_counts(trades) >= _DAILY_EVENTS
    least = np.where(daily, 3, after_a_jump) if rough else 5
    plans["least_steps"] = 1 if numerics.steps else least
    exponential = steps_exponentially(trades, numerics)
    for name in ("steps", "least_steps"):
        plans[name][exponential] = -(-plans[name][exponential] // _STEPS_IN_AN_EXPONENTIAL)
    plans["steps_fixed"] = numerics.steps is not None
    market, fading = trades.underliers, _fading(trades)
    plans["horizon"] = np.divide(market.years, fading, np.zeros(len(trades)), where=fading > 0)
    narrowness = np.maximum(np.sqrt(fading) / 2, market.deviation / _WIDEST_CLUSTER)
    plans["narrowing"] = 1 / np.maximum(1, narrowness)
    plans["nears_zero"] = market.has_dividends & (market.deviation > 1.5)
    return plans


def _stretches(trades: Trades) -> Array:
    dates = trades.observations.count + trades.underliers.dividends.counts
    return np.asarray(1 + dates + trades.product.event_counts(trades), np.int64)


def usual_steps(trades: Trades, numerics: Numerics) -> Array:
    """Counted as Crank-Nicolson's, by their cost."""
    plans, stretches = grid_plans(trades, numerics), _stretches(trades)
    least = plans["least_steps"] * stretches
    long = _COST_OF_AN_EXPONENTIAL * np.maximum(plans["steps"], least)
    graded = np.maximum(plans["steps"] * np.sqrt(stretches), least)
    return np.asarray(np.where(steps_exponentially(trades, numerics), long, graded))


def most_steps(trades: Trades, numerics: Numerics) -> Array:
    """Of a grid without exercise. Each stretch has two steps in halves. The last has more, and a
    damped one to end."""
    plans, stretches = grid_plans(trades, numerics), _stretches(trades)
    steps, least = plans["steps"].astype(float), plans["least_steps"]
    # However the dates fall, only so many stretches are long enough for more than the least.
    long = np.minimum(stretches, (steps / np.maximum(1, 2 * (least - 1))) ** 2)
    beyond = np.ceil(steps * np.sqrt(long) - (least - 1) * long)
    return np.asarray((least + 2) * stretches + 2 * least + 2 + beyond, np.int64)


def doubts(trades: Trades, numerics: Numerics) -> Obstacles:
    """The trades whose grid may miss the promise, and why."""
    market = trades.underliers
    swept = (_drift_ratio(trades) > _MOST_DRIFT_RATIO) & (market.deviation > 0)
    return [
        (
            swept & (not trades.product.tuning.ends_early),
            f"its forward moves by more than {_MOST_DRIFT_RATIO} standard deviations",
        ),
        (
            market.correlations.any(np.abs(market.correlations.values) > _MOST_CORRELATION),
            f"its stocks' correlation is beyond {_MOST_CORRELATION}",
        ),
        (market.unevenness > _MOST_UNEVENNESS, "nearly all its variance comes in a short burst"),
        (
            (numerics.steps or np.inf) < _steps_needed(trades),
            "--steps gives it fewer steps than it needs",
        ),
    ]
