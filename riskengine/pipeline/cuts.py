"""Cuts trades into shards by their estimated cost."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from riskengine.columns import Array
from riskengine.pricers import PRICERS
from riskengine.products.trades import Trades
from riskengine.workers.sharing import MOST_PIECES

_SHORTEST_SHARD_SECONDS, _LONGEST_SHARD_SECONDS = 0.25, 20.0
_SHORTEST_LONE_SHARD_SECONDS = 0.05  # for a worker that would otherwise have none
_SHARDS_A_WORKER = 32
_FEWEST_SHARDS_A_WORKER = 4  # so one may take that many times its estimate, and still end in time
_DISPATCH_SECONDS = 0.015  # that a shard's tasks take of the scheduler, which all workers wait on
_MOST_TRADES_A_SHARD = 200_000
MOST_SHARDS = 50_000
_MOST_CELLS_A_SHARD = 1 << 21  # of P&L by underlying and scenario
# A simulation can take twice its estimate, so a trade stays whole only well within a worker's load.
_WHOLE_SHARE_OF_A_WORKER = 0.35
_MOST_SHARES_A_PIECE = 4

Members: TypeAlias = list[tuple[Trades, Array]]  # groups, each with the rows to take from it


class Cut(NamedTuple):
    """A shard before it is written."""

    members: Members
    seconds: float
    pieces: int = 1
    origin: str = ""  # in a rerun, the earlier shard whose results it keeps
    earlier_rows: Array | None = None  # and its trades' rows in that run


def _fewest_shards(total: float, trades: int) -> int:
    return max(1, math.ceil(total / _LONGEST_SHARD_SECONDS), -(-trades // _MOST_TRADES_A_SHARD))


def shard_count(total: float, trades: int, workers: int) -> int:
    # As many as the scheduler can deal in the time, or as many as make dealing them take about as
    # long as one that was badly underestimated.
    dealt = max(total / workers / _DISPATCH_SECONDS, math.sqrt(4 * total / _DISPATCH_SECONDS))
    balanced = int(min(workers * _SHARDS_A_WORKER, total / _SHORTEST_SHARD_SECONDS, dealt))
    balanced = max(balanced, min(workers, int(total / _SHORTEST_LONE_SHARD_SECONDS)))
    return min(MOST_SHARDS, max(balanced, _fewest_shards(total, trades)))


def _tapered(shares: int, workers: float, most: float) -> list[int]:
    """How many of these equal shares each shard takes, up to `most`. Every shard has a fixed cost,
    and only the last need be small for workers to end together."""
    sizes, left = [], shares
    most = min(most, shares / workers / _FEWEST_SHARDS_A_WORKER)
    while left:
        sizes.append(max(1, int(min(most, left / workers / 2))))
        left -= sizes[-1]
    return sizes


def _pieces(seconds: float, share: float, load: float, filler: float, workers: int | None) -> int:
    """For a heavy trade. Each piece builds the trade's tables again, so there are as few as the
    workers can even out: each has `load` seconds of work, `filler` of them in light shards."""
    if workers is not None:
        balanced = workers == 1 or seconds <= _WHOLE_SHARE_OF_A_WORKER * load
        if balanced and seconds <= 3 * _LONGEST_SHARD_SECONDS:
            return 1
        longest = min(_MOST_SHARES_A_PIECE * share, filler / 2, _LONGEST_SHARD_SECONDS)
        share = max(share, longest)
    return min(MOST_PIECES, max(2, round(seconds / share)))


def _ends(costs: Array, sizes: list[int]) -> list[int]:
    """Where to end runs that cost about in proportion to `sizes`, none empty or too long."""
    ranks, wanted = np.arange(len(sizes)), costs.sum() * np.cumsum(sizes) / sum(sizes)
    ends = np.searchsorted(np.cumsum(costs) - costs / 2, wanted)
    # One costly trade may span several shares, and leave those after it with nothing.
    ends = np.maximum.accumulate(np.maximum(ends - ranks, 1)) + ranks
    ends = np.minimum(ends, len(costs) - ranks[::-1])
    longest = 2 * _MOST_TRADES_A_SHARD
    spans = pairwise([0, *ends.tolist()])
    return [end for first, last in spans for end in (*range(first + longest, last, longest), last)]


def _narrowed(ends: list[int], underlyings: Array, most: int) -> list[int]:
    """More ends, so that no run has over `most` underlyings."""
    changes = 1 + np.flatnonzero(np.diff(underlyings))
    inner = (
        changes[slice(*np.searchsorted(changes, [first + 1, last]))][most - 1 :: most]
        for first, last in pairwise([0, *ends])
    )
    return sorted([*ends, *np.concatenate(list(inner)).tolist()])


def _light_cuts(members: Members, costs: Array, sizes: list[int], scenarios: int) -> Iterator[Cut]:
    """`costs` are of the members' rows, end to end."""
    starts = np.cumsum([0, *(len(rows) for _, rows in members)]).tolist()
    ends = _ends(costs, sizes)
    if scenarios:
        underlyings = np.concatenate([group.positions.underlying[rows] for group, rows in members])
        ends = _narrowed(ends, underlyings, -(-_MOST_CELLS_A_SHARD // scenarios))
    for first, end in pairwise([0, *ends]):
        spans = (
            (group, rows[max(0, first - start) : max(0, end - start)])
            for (group, rows), start in zip(members, starts, strict=False)
        )
        yield Cut([span for span in spans if len(span[1])], float(costs[first:end].sum()))


def cut(
    groups: list[Trades],
    seconds: list[Array],
    count: int,
    workers: int | None = None,
    share_of_book: float = 1,
    scenarios: int = 0,
    taper: bool = False,
) -> Iterator[Cut]:
    """A simulated trade that is too heavy for one of `count` shards gets its own, which without
    `workers` is always split. The rest go in order of pricer and then underlying, so that a shard
    needs few kernels and shocks. With `taper`, the first of their shards take several shares."""
    total = sum(float(cost.sum()) for cost in seconds)
    share = total / count
    heavy: list[tuple[Trades, int, float]] = []
    light: Members = []
    for group, cost in zip(groups, seconds, strict=True):
        is_heavy = (cost >= 1.999 * share) & PRICERS[group.method].runs_paths
        heavy += [(group, row, float(cost[row])) for row in np.flatnonzero(is_heavy).tolist()]
        rows = np.flatnonzero(~is_heavy)
        light.append((group, rows[np.argsort(group.positions.underlying[rows], kind="stable")]))
    costs = np.concatenate([cost[rows] for cost, (_, rows) in zip(seconds, light, strict=True)])

    load, filler = (own / share_of_book / (workers or 1) for own in (total, float(costs.sum())))
    for group, row, own in heavy:
        yield Cut([(group, np.array([row]))], own, _pieces(own, share, load, filler, workers))
    if len(costs):
        taken = sum(min(MOST_PIECES, round(own / share)) for _, _, own in heavy)
        sizes = [1] * (shares := min(max(1, count - taken), len(costs)))
        if taper and workers:
            fewest = _fewest_shards(float(costs.sum()), len(costs))
            sizes = _tapered(shares, max(1, workers * share_of_book), shares / fewest)
        yield from _light_cuts(light, costs, sizes, scenarios)
