"""Projects a measured run onto more workers, by replaying its tasks' times through the planner."""

import heapq
from itertools import pairwise
from typing import Any

import numpy as np

from riskengine.bench.replay import replayed_seconds
from riskengine.pipeline.cuts import shard_count
from riskengine.run.folder import RunFolder
from riskengine.run.shards import read_shards

PROJECTED_WORKERS = (8, 16, 32, 64, 128, 256, 512)


def makespan(seconds: list[float], workers: int, dispatch: float) -> float:
    """Longest first, each to the first free worker, from a coordinator that takes `dispatch`
    seconds over every task."""
    free = [0.0] * workers
    for number, length in enumerate(sorted(seconds, reverse=True)):
        heapq.heapreplace(free, max(free[0], number * dispatch) + dispatch + length)
    return max(free)


def _dispatch_seconds(receipts: list[dict[str, Any]]) -> float:
    """The pause between a worker's tasks. The longer ones are waits for work, and do not count."""
    ordered = sorted(receipts, key=lambda receipt: (receipt["worker"], receipt["started"]))
    gaps = [
        max(0, after["started"] - before["started"] - before["seconds"])
        for before, after in pairwise(ordered)
        if before["worker"] == after["worker"]
    ]
    return float(np.quantile(gaps, 0.25)) if gaps else 0.0


def _pricing_phases(
    receipts: dict[str, dict[str, Any]], work: float, pieces: int
) -> list[list[float]]:
    """The two passes, with each task cut into pieces that all have its reading and writing."""
    scale = work / sum(receipt["seconds"] for receipt in receipts.values())
    return [
        [
            scale * (r["io_seconds"] + (r["seconds"] - r["io_seconds"]) / pieces)
            for name, r in receipts.items()
            if ("-tail-" in name) == second
            for _ in range(pieces)
        ]
        for second in (False, True)
    ]


def project(
    folder: RunFolder, row: dict[str, Any], simulated: tuple[int, ...] = (), copies: int = 1
) -> list[dict[str, Any]]:
    """`row` is the run's measured point, whose tasks are taken `copies` times. The coordinator's
    own time and starting are taken not to grow. For the `simulated` numbers of workers, sleeping
    tasks measure the scheduler's part."""
    shards, receipts = read_shards(folder), folder.receipts()
    if not shards:
        return []
    dispatch, serial = _dispatch_seconds(list(receipts.values())), {"queue": row["queue"]}
    on_hosts = []
    for stage in ("plan", "reduce"):
        phases = row.get("host_phases", {}).get(stage, ())
        serial[stage] = row[stage] - sum(phase["wall"] for phase in phases)
        on_hosts += [phase["tasks"] * copies for phase in phases]
    pricing = row["workers"] * (row["io"] + row["kernel"] + row["host"])
    work, projected = copies * pricing + sum(map(sum, on_hosts)), []
    estimate, trades = copies * sum(shard.seconds for shard in shards), copies * row["trades"]
    for workers in sorted({*PROJECTED_WORKERS, *simulated}):
        planned = min(shard_count(estimate, trades, workers), trades)
        pieces = max(1, round(planned / len(shards) / copies))
        phases = [*on_hosts, *(own * copies for own in _pricing_phases(receipts, pricing, pieces))]
        dealt, instant = (sum(makespan(own, workers, d) for own in phases) for d in (dispatch, 0))
        if workers in simulated:
            dealt = replayed_seconds(phases, workers, folder.path.parent)
        causes = {
            "work": work / workers,
            "task size": instant - work / workers,
            "dispatch": dealt - instant,
            **{f"serial {name}": seconds for name, seconds in serial.items()},
        }
        seconds = dealt + sum(serial.values())
        projected.append(
            {
                "workers": workers,
                "projected_seconds": seconds,
                "projected_efficiency": (work + sum(serial.values())) / seconds / workers,
                "limit": max(causes, key=lambda name: causes[name]),
                "basis": "simulation" if workers in simulated else "arithmetic",
            }
        )
    return projected
