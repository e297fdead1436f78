"""The dates that each trade's paths step through; see kernels/methods/timelines.hpp."""

from dataclasses import dataclass

import numpy as np

from riskengine.backends.base import Backend, DeviceArray
from riskengine.backends.records import F64, I32, I64, Pointer, Record
from riskengine.backends.source import Kernel, warps_for
from riskengine.columns import Array, starts_of
from riskengine.market.records import POINT, SLICE, PointPool
from riskengine.pricers.records import EVENT
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

TIMELINE_TERMS = Record(
    "TimelineTerms",
    years=F64,
    dates=SLICE,
    dividends=SLICE,
    **dict.fromkeys(("observations", "fewest", "continuous"), I32),
)
TIMELINES_LAUNCH = Record(
    "TimelinesLaunch",
    terms=Pointer(TIMELINE_TERMS),
    points=Pointer(POINT),
    first_events=Pointer(I64),
    steps=Pointer(I32, writable=True),
    events=Pointer(EVENT, writable=True),
    trades=I32,
    graded=I32,
    closes_only=I32,  # so each dividend moves to the next one
)
TIMELINES = Kernel(
    "timelines", ("methods/timelines.hpp",), TIMELINES_LAUNCH, (("lay_out", "Timelines::lay_out"),)
)
_MOST_DEFAULT_STEPS = 4000


@dataclass(frozen=True)
class Stepping:
    observations: Array
    fewest: Array  # steps, whatever the observations
    continuous: Array
    irregular: Array

    @property
    def steps(self) -> Array:
        """Exact for regular trades, and a lower bound for the rest."""
        return np.asarray(np.maximum(self.observations, self.fewest))


def _one_step_a_date(trades: Trades) -> bool:
    return trades.model.steps_on_observations or trades.product.tuning.steps_only_on_observations


def stepping(trades: Trades, numerics: Numerics) -> Stepping:
    watches = trades.product.tuning.path_dependent or _one_step_a_date(trades)
    continuous = trades.observations.continuous
    observations = trades.observations.count * watches
    fewest = np.where(continuous, 64 * np.ceil(np.maximum(1, trades.underliers.deviation)), 1)
    fewest = fewest * np.where(continuous & ~trades.underliers.flat, 4, 1)
    graded = trades.model.graded_steps
    if trades.model.resolution:
        in_all, yearly = trades.model.resolution
        span = np.sqrt(trades.underliers.years) if graded else trades.underliers.years
        needed = np.maximum(in_all, np.ceil(yearly * span)) * np.where(
            continuous, 2 + 2 * graded, 1
        )
        fewest = np.minimum(_MOST_DEFAULT_STEPS, needed)
    if numerics.steps and not _one_step_a_date(trades):
        fewest = np.where(fewest > 1, numerics.steps, 1)
    unobserved_steps = watches & ~continuous & (fewest > observations)
    listed = watches & (trades.observations.dates.counts > 0)
    irregular = trades.underliers.has_dividends | listed | unobserved_steps | graded
    return Stepping(observations, fewest.astype(np.int32), continuous, irregular)


def events_of(backend: Backend, trades: Trades, plan: Stepping) -> tuple[Array, DeviceArray]:
    """Each trade's number of steps, and all their events end to end."""
    terms, pool = np.zeros(len(trades), TIMELINE_TERMS.dtype), PointPool()
    terms["years"] = trades.underliers.years
    for name in ("observations", "fewest", "continuous"):
        terms[name] = getattr(plan, name)
    pool.add(trades.observations.dates, terms["dates"])
    pool.add(trades.underliers.dividends, terms["dividends"])
    arguments = {
        "terms": backend.upload(terms),
        "points": backend.upload(pool.array()),
        "steps": backend.xp.empty(len(trades), np.int32),
        "trades": len(trades),
        "graded": trades.model.graded_steps,
        "closes_only": _one_step_a_date(trades),
    }
    backend.launch(TIMELINES, "lay_out", warps_for(len(trades)), arguments)
    steps = backend.download(arguments["steps"])
    events = backend.xp.empty(int(steps.sum(dtype=np.int64)) * EVENT.dtype.itemsize, np.uint8)
    room = {"events": events, "first_events": backend.upload(starts_of(steps))}
    backend.launch(TIMELINES, "lay_out", warps_for(len(trades)), arguments | room)
    return steps, events
