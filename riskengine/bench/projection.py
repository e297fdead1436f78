"""Projects a measured run onto more workers, by replaying its shard times through the planner."""

import heapq
from itertools import pairwise
from typing import Any

import numpy as np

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


def project(folder: RunFolder, row: dict[str, Any]) -> list[dict[str, Any]]:
    """`row` is the run's measured point. Planning, starting and reducing are taken not to grow."""
    shards, receipts = read_shards(folder), folder.receipts()
    if not shards:
        return []
    dispatch = _dispatch_seconds(list(receipts.values()))
    serial = {name: row[name] for name in ("plan", "queue", "reduce")}
    work = row["workers"] * (row["io"] + row["kernel"] + row["host"])
    scale = work / sum(receipt["seconds"] for receipt in receipts.values())
    phases = [
        [r for name, r in receipts.items() if ("-tail-" in name) == tail] for tail in (False, True)
    ]
    projected = []
    for workers in PROJECTED_WORKERS:
        planned = shard_count(sum(shard.seconds for shard in shards), row["trades"], workers)
        pieces = max(1, round(min(planned, row["trades"]) / len(shards)))
        tasks = [
            [
                scale * (r["io_seconds"] + (r["seconds"] - r["io_seconds"]) / pieces)
                for r in phase
                for _ in range(pieces)
            ]
            for phase in phases
        ]
        pricing, instant = (sum(makespan(t, workers, d) for t in tasks) for d in (dispatch, 0))
        causes = {
            "pricing": work / workers,
            "shard size": instant - work / workers,
            "dispatch": pricing - instant,
            **{f"serial {name}": seconds for name, seconds in serial.items()},
        }
        seconds = pricing + sum(serial.values())
        projected.append(
            {
                "workers": workers,
                "projected_seconds": seconds,
                "projected_efficiency": (work + sum(serial.values())) / seconds / workers,
                "limit": max(causes, key=lambda name: causes[name]),
            }
        )
    return projected
