"""Cuts a portfolio into shards of about equal cost, and writes what workers need."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.backends.source import Kernel
from riskengine.columns import Array
from riskengine.files import digest_of, published
from riskengine.measures.appraisal import cost_of
from riskengine.notices import collecting
from riskengine.products.base import Trades
from riskengine.run.folder import RunFolder, write_json, write_parquet
from riskengine.run.preparation import Prepared
from riskengine.run.shards import shard_table

# Rough rates that turn core-seconds of kernel work into wall time. They shape the plan, and never
# a result.
GPU_SPEEDUP = 300
_HOST_SECONDS_A_TRADE = 4e-6
_SHORTEST_SHARD_SECONDS, _LONGEST_SHARD_SECONDS = 0.25, 20.0
_SHARDS_A_WORKER = 32
_MOST_TRADES_A_SHARD = 200_000
_MOST_SHARDS, _MOST_PIECES = 10_000, 256
# A simulation can take twice its estimate, so a trade stays whole only well within a worker's load.
_WHOLE_SHARE_OF_A_WORKER = 0.35
_MOST_SHARES_A_PIECE = 4


@dataclass(frozen=True)
class Shard:
    name: str
    label: str
    trades: int
    seconds: float
    pieces: int  # above 1 for a heavy trade, whose paths are shared out in about that many tasks
    sha256: str = ""
    origin: str = ""  # in a rerun, the earlier run's shard whose results these trades keep


class Cut(NamedTuple):
    """A shard before it is written."""

    members: list[tuple[Trades, Array]]  # groups, each with the rows to take from it
    seconds: float
    pieces: int = 1
    origin: str = ""


def speedup_of(device: str) -> float:
    return GPU_SPEEDUP if device == "gpu" else 1


def pieces_of_round(shard: Shard, seconds: float) -> int:
    """How many tasks share one of a heavy trade's simulations. The square root balances what each
    task costs against the wait for the last."""
    return min(_MOST_PIECES, math.ceil(shard.pieces * math.sqrt(seconds / shard.seconds)))


def estimated_seconds(prepared: Prepared, device: str) -> list[Array]:
    """For each trade of each group, on one core or one GPU."""
    job, speedup = prepared.job, speedup_of(device)
    return [
        cost_of(group, job, "greeks" in job.measures, len(prepared.scenarios)) / speedup
        + _HOST_SECONDS_A_TRADE
        for group in prepared.portfolio.groups
    ]


def shard_count(total: float, trades: int, workers: int) -> int:
    balanced = min(workers * _SHARDS_A_WORKER, int(total / _SHORTEST_SHARD_SECONDS))
    needed = max(total / _LONGEST_SHARD_SECONDS, trades / _MOST_TRADES_A_SHARD)
    return min(_MOST_SHARDS, max(1, balanced, math.ceil(needed)))


def _pieces(seconds: float, share: float, load: float, filler: float, workers: int | None) -> int:
    """For a heavy trade. Each piece builds the trade's tables again, so there are as few as the
    workers can even out: each has `load` seconds of work, `filler` of them in light shards."""
    if workers is not None:
        balanced = workers == 1 or seconds <= _WHOLE_SHARE_OF_A_WORKER * load
        if balanced and seconds <= 3 * _LONGEST_SHARD_SECONDS:
            return 1
        longest = min(_MOST_SHARES_A_PIECE * share, filler / 2, _LONGEST_SHARD_SECONDS)
        share = max(share, longest)
    return min(_MOST_PIECES, max(2, round(seconds / share)))


def cut(
    groups: list[Trades], seconds: list[Array], count: int, workers: int | None = None
) -> Iterator[Cut]:
    """Trades go in order of pricer and then underlying, so a shard needs few kernels and shocks.

    Without `workers`, every trade that is too heavy for one of `count` shards is split.
    """
    total = sum(float(cost.sum()) for cost in seconds)
    share, light = total / count, []
    heavies = [
        (cost >= 1.999 * share) & (group.method == "mc")
        for group, cost in zip(groups, seconds, strict=True)
    ]
    filler = sum(float(cost[~heavy].sum()) for cost, heavy in zip(seconds, heavies, strict=True))
    loads = total / (workers or 1), filler / (workers or 1)
    for group, cost, heavy in zip(groups, seconds, heavies, strict=True):
        for row in np.flatnonzero(heavy):
            count -= min(_MOST_PIECES, round(cost[row] / share))
            pieces = _pieces(cost[row], share, *loads, workers)
            yield Cut([(group, np.array([row]))], float(cost[row]), pieces)
        rows = np.flatnonzero(~heavy)
        rows = rows[np.argsort(group["underlying"][rows], kind="stable")]
        light.append((group, rows, cost[rows]))

    costs = np.concatenate([cost for _, _, cost in light])
    if not len(costs):
        return
    count = min(max(1, count), len(costs))
    middles = np.cumsum(costs) - costs / 2
    ends = np.searchsorted(middles, costs.sum() * np.arange(1, count + 1) / count)
    # No shard is left empty, whatever one costly trade does to the shares.
    ends = np.maximum.accumulate(np.maximum(ends - np.arange(count), 1)) + np.arange(count)
    ends = np.minimum(ends, len(costs) - np.arange(count)[::-1])
    offsets = np.cumsum([0, *(len(rows) for _, rows, _ in light)])
    for first, last in zip([0, *ends[:-1]], ends, strict=True):
        for start in range(first, last, 2 * _MOST_TRADES_A_SHARD):
            end = min(last, start + 2 * _MOST_TRADES_A_SHARD)
            members = [
                (group, rows[max(0, start - offset) : max(0, end - offset)])
                for (group, rows, _), offset in zip(light, offsets, strict=False)
            ]
            yield Cut([one for one in members if len(one[1])], float(costs[start:end].sum()))


def _rows_table(prepared: Prepared) -> pa.Table:
    portfolio = prepared.portfolio
    rows = portfolio.rows
    places = np.full(len(rows), -1, np.int32)
    places[list(rows.faults)] = np.arange(len(rows.faults))
    messages = pa.array(list(rows.faults.values()), pa.string()).take(
        pa.array(places, mask=places < 0)
    )
    labels = {
        name: pc.cast(column, pa.string()) if pa.types.is_dictionary(column.type) else column
        for name, column in portfolio.labels.items()
    }
    state = {
        "row_number": rows.table.row_numbers,
        "expired": portfolio.expired,
        "message": messages,
    }
    return pa.table(labels | state | {f"tag:{name}": tag for name, tag in portfolio.tags.items()})


def write_plan(
    folder: RunFolder,
    prepared: Prepared,
    device: str,
    workers: int,
    carried: Sequence[Cut] = (),
    kernels: Iterable[Kernel] = (),
) -> None:
    """It keeps the kernels, and the warnings collected so far, for whoever resumes the run."""
    portfolio, seconds = prepared.portfolio, estimated_seconds(prepared, device)
    for name in ("plan", "shards", "parts"):
        (folder / name).mkdir(exist_ok=True)
    write_parquet(folder / "plan/rows.parquet", _rows_table(prepared))
    write_parquet(folder / "plan/books.parquet", pa.table({"name": portfolio.books}))
    write_parquet(folder / "plan/underlyings.parquet", pa.table({"name": portfolio.underlyings}))
    for name, content in (("market", portfolio.pools), ("scenarios", prepared.scenarios)):
        with published(folder / f"plan/{name}.npz") as draft:
            content.save(draft)

    def write(number: int, piece: Cut) -> Shard:
        name, members = f"shard-{number:05}", piece.members
        table = shard_table([group.take(rows) for group, rows in members])
        write_parquet(path := folder / f"shards/{name}.parquet", table)
        kinds = dict.fromkeys(group.product.name for group, _ in members)
        label = "_".join(kinds) if len(kinds) < 3 else "mixed"
        return Shard(
            name, label, len(table), piece.seconds, piece.pieces, digest_of(path), piece.origin
        )

    total, trades = sum(float(cost.sum()) for cost in seconds), sum(map(len, seconds))
    count = prepared.job.shards or shard_count(total, trades, workers)
    balanced_for = None if prepared.job.shards else workers
    pieces = [*(cut(portfolio.groups, seconds, count, balanced_for) if trades else ()), *carried]
    with ThreadPoolExecutor(4) as pool:
        shards = list(pool.map(write, range(len(pieces)), pieces))
    plan = {
        "shards": [asdict(shard) for shard in shards],
        "kernels": sorted((kernel.to_json() for kernel in kernels), key=repr),
        "bad_rows": len(portfolio.rows.faults),
        "currencies": portfolio.currencies,
        "reporting_currency": portfolio.reporting_currency,
        "history_notes": prepared.history_notes,
        "digests": {path.name: digest_of(path) for path in sorted((folder / "plan").glob("[!.]*"))},
    }
    with collecting() as warnings:
        write_json(folder / "plan/plan.json", plan | {"warnings": warnings})


def read_kernels(folder: RunFolder) -> list[Kernel]:
    saved = folder.read_json("plan/plan.json").get("kernels", ())
    return [Kernel.from_json(kernel) for kernel in saved]


def read_shards(folder: RunFolder) -> list[Shard]:
    return [Shard(**entry) for entry in folder.read_json("plan/plan.json")["shards"]]
