"""The dates that each trade's paths step through."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskengine.columns import SAME_DATE, Array, Ragged, joined, positions_within
from riskengine.pricers.records import (
    EVENT,
)
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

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


def _observation_times(trades: Trades, counts: Array) -> Ragged:
    listed = trades.observations.dates
    listed = listed.keep(listed.each(counts > 0))
    even = np.where(listed.counts > 0, 0, counts).astype(np.int32)
    times = (
        np.repeat(trades.underliers.years, even)
        * (positions_within(even) + 1)
        / np.repeat(even, even)
    )
    return joined([listed, Ragged(even, times, np.zeros(len(times)))])


class _Stops(NamedTuple):
    """Dates that paths must stop at, for all the trades end to end."""

    owners: Array
    times: Array
    dividends: Array
    observed: Array
    rank: Array  # the order of stops that share a date


# On one date, a path arrives, drops by the dividend, and is then observed or ends.
_ARRIVAL, _DROP, _CLOSE = -3, -2, 0


def _stops(
    owners: Array, times: Array, rank: int, paid: Array | int = 0, observed: bool = False
) -> _Stops:
    return _Stops(owners, times, *(np.broadcast_to(x, len(times)) for x in (paid, observed, rank)))


def _required_stops(trades: Trades, plan: Stepping) -> _Stops:
    """In order, for each trade."""
    market, observed = trades.underliers, _observation_times(trades, plan.observations)
    at_expiry = observed.any(observed.times > observed.each(market.years) - SAME_DATE)
    unobserved_ends, dividends = np.flatnonzero(~at_expiry), market.dividends
    # Continuous watching needs the price both before a dividend and after it.
    before = dividends.keep(dividends.each(plan.continuous))
    kinds = (
        _stops(before.owners, before.times, _ARRIVAL),
        _stops(dividends.owners, dividends.times, _DROP, paid=dividends.values),
        _stops(observed.owners, observed.times, _CLOSE, observed=True),
        _stops(unobserved_ends, market.years[unobserved_ends], _CLOSE),
    )
    stops = _Stops(*map(np.concatenate, zip(*kinds, strict=True)))
    order = np.lexsort((stops.times + SAME_DATE * stops.rank, stops.owners))
    stops = _Stops(*(column[order] for column in stops))
    times, follows = stops.times, np.diff(stops.owners, append=-1) == 0
    for _ in range(2):  # rounding may have put a dividend a hair after its observation
        times = np.where(follows, np.minimum(times, np.roll(times, -1)), times)
    return stops._replace(times=times)


def _closes_only(stops: _Stops) -> _Stops:
    """Each dividend moves to the next close."""
    kept = stops.rank == _CLOSE
    dividends = np.bincount(np.cumsum(kept) - kept, stops.dividends, kept.sum())
    return _Stops(*(column[kept] for column in stops))._replace(dividends=dividends)


def events_of(trades: Trades, plan: Stepping) -> tuple[Array, Array]:
    """Each trade's number of steps, and all their events end to end. The gap before each stop is
    cut into even steps, in time or its root, as many as the trade's fewest call for."""
    stops = _required_stops(trades, plan)
    if _one_step_a_date(trades):
        stops = _closes_only(stops)
    owners, times = stops.owners, stops.times
    shares = times / trades.underliers.years[owners]
    clock = np.sqrt(shares) if trades.model.graded_steps else times
    gaps = clock - np.where(np.diff(owners, prepend=-1) == 0, np.roll(clock, 1), 0)
    whole = 1 if trades.model.graded_steps else trades.underliers.years[owners]
    wanted = gaps / whole * plan.fewest[owners]
    cuts = np.maximum(1, np.ceil(wanted - 1e-6)).astype(np.int64)
    to_go = np.repeat(cuts, cuts) - 1 - positions_within(cuts)
    events = np.zeros(len(to_go), EVENT.dtype)
    ticks = np.repeat(clock, cuts) - to_go * np.repeat(gaps / cuts, cuts)
    if trades.model.graded_steps:
        ticks = ticks**2 * np.repeat(trades.underliers.years[owners], cuts)
        ticks[to_go == 0] = times
    events["time"] = ticks
    events["dividend"][to_go == 0] = stops.dividends
    events["observed"][to_go == 0] = stops.observed
    events["observed"] |= np.repeat(plan.continuous[owners], cuts)
    return np.bincount(owners, cuts, len(trades)).astype(np.int32), events
