"""The dates that each trade's paths step through."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from riskengine.backends.records import F64, I32, Record
from riskengine.columns import SAME_DATE, Array, Ragged, joined, positions_within
from riskengine.pricers.base import deviation_to_expiry, has_dividends
from riskengine.products.base import Trades
from riskengine.settings import Numerics

# A step's end. The stock diffuses up to it, drops by the dividend, and is then observed.
EVENT = Record("Event", time=F64, dividend=F64, observed=I32)
# For models with no exact step: the fewest steps in all, and in a year.
_RESOLUTION = {"heston": (64, 100), "local_vol": (128, 200)}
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
    return trades.model == "garch" or trades.product.steps_only_on_observations


def stepping(trades: Trades, numerics: Numerics) -> Stepping:
    watches = "continuous" in trades.columns or _one_step_a_date(trades)
    continuous = trades.get("continuous", False)
    observations = trades.get("observations") * watches
    fewest = np.where(continuous, 64 * np.ceil(np.maximum(1, deviation_to_expiry(trades))), 1)
    fewest = fewest * np.where(continuous & ~trades["flat"], 4, 1)
    if trades.model in _RESOLUTION:
        in_all, yearly = _RESOLUTION[trades.model]
        needed = np.maximum(in_all, np.ceil(yearly * trades["years"])) * np.where(continuous, 2, 1)
        fewest = np.minimum(_MOST_DEFAULT_STEPS, needed)
    if numerics.steps and not _one_step_a_date(trades):
        fewest = np.where(fewest > 1, numerics.steps, 1)
    unobserved_steps = watches & ~continuous & (fewest > observations)
    listed = watches & (trades.schedule("dates").counts > 0)
    jumps = trades.schedule("smile_times").counts > 0
    irregular = has_dividends(trades) | listed | unobserved_steps | jumps
    return Stepping(observations, fewest.astype(np.int32), continuous, irregular)


def _observation_times(trades: Trades, counts: Array) -> Ragged:
    listed = trades.schedule("dates")
    listed = listed.keep(listed.each(counts > 0))
    even = np.where(listed.counts > 0, 0, counts).astype(np.int32)
    times = np.repeat(trades["years"], even) * (positions_within(even) + 1) / np.repeat(even, even)
    return joined([listed, Ragged(even, times, np.zeros(len(times)))])


def events_of(trades: Trades, plan: Stepping) -> tuple[Array, Array]:
    """Each trade's number of steps, and all their events end to end."""
    years, size = trades["years"], len(trades)
    observed, dividends = (
        _observation_times(trades, plan.observations),
        trades.schedule("dividends"),
    )
    ends_early = np.flatnonzero(~observed.any(observed.times > observed.each(years) - SAME_DATE))
    # Continuous watching needs the price both before a dividend and after it.
    before = dividends.keep(dividends.each(plan.continuous))
    jumps = trades.schedule("smile_times")
    # Owners, times, amounts, whether observed, and the order within one date.
    parts: list[tuple[Any, ...]] = [
        (jumps.owners, jumps.times, 0, False, -3),
        (before.owners, before.times, 0, False, -3),
        (dividends.owners, dividends.times, dividends.values, False, -2),
        (observed.owners, observed.times, 0, True, 0),
        (ends_early, years[ends_early], 0, False, 0),
    ]
    columns = [
        np.concatenate([np.broadcast_to(part[i], len(part[0])) for part in parts]) for i in range(5)
    ]
    order = np.lexsort((columns[1] + SAME_DATE * columns[4], columns[0]))
    owners, times, amounts, seen, rank = (column[order] for column in columns)
    follows = np.diff(owners, append=-1) == 0
    for _ in range(2):  # rounding may have put a dividend a hair after its observation
        times = np.where(follows, np.minimum(times, np.roll(times, -1)), times)

    if _one_step_a_date(trades):
        kept = rank == 0
        amounts = np.bincount(np.cumsum(kept) - kept, amounts, kept.sum())
        owners, times, seen = owners[kept], times[kept], seen[kept]
    gaps = times - np.where(np.diff(owners, prepend=-1) == 0, np.roll(times, 1), 0)
    cuts = np.maximum(1, np.ceil(gaps / years[owners] * plan.fewest[owners] - 1e-6)).astype(
        np.int64
    )
    to_go = np.repeat(cuts, cuts) - 1 - positions_within(cuts)
    events = np.zeros(len(to_go), EVENT.dtype)
    events["time"] = np.repeat(times, cuts) - to_go * np.repeat(gaps / cuts, cuts)
    events["dividend"][to_go == 0] = amounts
    events["observed"][to_go == 0] = seen
    events["observed"] |= np.repeat(plan.continuous[owners], cuts)
    return np.bincount(owners, cuts, size).astype(np.int32), events
