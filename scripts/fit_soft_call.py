"""Fits the triggers that stand in for m-of-n counting, for riskengine/products/soft_call.py.

Near a trigger, and over a window's few weeks, the log of the stock is a random walk and the
holder's premium is linear in it. The premium is then set by the mean level at which the call comes.
Levels here are in daily standard deviations above the trigger.
"""

import numpy as np

from riskengine.products.soft_call import OVERSHOOT, features

PATHS, WINDOWS = 100_000, (1, 2, 3, 5, 10, 15, 20, 30, 45, 64)
RANDOM = np.random.default_rng(0)


def until_called(levels, hits, days, window, restart):
    """Each walk's last level, and whether it was called. One that falls well below the trigger
    with no hit left in its window is as good as new: it is put back, or else it ends."""
    ends, called, alive = np.empty(len(levels)), np.zeros(len(levels), bool), np.arange(len(levels))
    while len(alive):
        count = np.bitwise_count(hits & np.uint64(2**window - 1))
        met, fresh = count >= days, (count == 0) & (levels < -4)
        done = met if restart else met | fresh
        ends[alive[done]], called[alive[met]] = levels[done], True
        levels, hits, alive = np.where(fresh, -4, levels)[~done], hits[~done], alive[~done]
        levels = levels + RANDOM.standard_normal(len(alive))
        hits = hits << np.uint64(1) | (levels >= 0)
    return ends, called


def handover_level(days, window, mean):
    """For the day after those that are counted: walks that are still alive then, from spots around
    the trigger, are worth as much under this level as under the count."""
    levels = RANDOM.uniform(-1.5, 0.75, 2 * PATHS) * np.sqrt(window)
    hits = (levels >= 0).astype(np.uint64)
    for _ in range(window + 1):
        alive = np.bitwise_count(hits & np.uint64(2**window - 1)) < days
        levels = levels[alive] + RANDOM.standard_normal(alive.sum())
        hits = hits[alive] << np.uint64(1) | (levels >= 0)
    ends, called = until_called(levels, hits, days, window, False)
    worth = (np.where(called, ends, mean) - levels).sum()
    rising = np.sort(levels[levels < mean - OVERSHOOT])
    return np.interp(worth, np.cumsum(mean - rising), rising)


def measure(days, window):
    """The levels for most days, for a period's first, and for the one after the count."""
    none = np.zeros(PATHS, np.uint64)
    mean = until_called(np.full(PATHS, -4.0), none, days, window, True)[0].mean()
    reach = 4 + 4 * np.sqrt(window)
    starts, hits = np.linspace(-reach, reach, PATHS), none
    earlier = starts
    for day in range(window):
        hits = hits | (earlier >= 0).astype(np.uint64) << np.uint64(day)
        earlier = earlier + RANDOM.standard_normal(PATHS)
    ends, called = until_called(starts, hits, days, window, False)
    # A walk that is not called at once is worth its distance from where it will be.
    lost = np.maximum(0, mean - starts) - (np.where(called, ends, mean) - starts)
    first_day = mean - np.sqrt(max(0, 4 * reach * lost.mean()))
    return mean - OVERSHOOT, first_day, handover_level(days, window, mean)


def main():
    shares = np.linspace(0, 1, 10)
    days, windows = np.array(sorted({(max(1, round(s * n)), n) for n in WINDOWS for s in shares})).T
    found = np.array([measure(int(m), int(n)) for m, n in zip(days, windows, strict=True)]).T
    terms = features(days, windows)
    for name, levels in zip(
        ("trigger_shift", "first_day_shift", "handover_shift"), found, strict=True
    ):
        weights = np.linalg.lstsq(terms, levels)[0].round(4)
        misses = np.abs(terms @ weights - levels)
        print(f"{name!r}: {tuple(weights.tolist())},  # at most {misses.max():.2f} off")


if __name__ == "__main__":
    main()
