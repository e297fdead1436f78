"""The work that executors hand to workers. Every task is idempotent, and leaves its result in the
run folder."""

import functools
import hashlib
import socket
import time
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskengine.backends import open_backend
from riskengine.backends.source import LANES
from riskengine.columns import Array
from riskengine.errors import EngineError
from riskengine.market.data import Pools
from riskengine.market.scenarios import Scenarios
from riskengine.measures.appraisal import Appraisal, appraise, with_implied_vols
from riskengine.measures.profit import GroupProfit, weighted_profit
from riskengine.pricers import public_name
from riskengine.pricers.engine import BATCHES, Engine
from riskengine.pricers.montecarlo import seconds_a_path
from riskengine.pricers.simulation import Simulation
from riskengine.products.base import Trades
from riskengine.run.folder import RunFolder, read_parquet
from riskengine.run.manifest import code_digest
from riskengine.run.plan import Shard, pieces_of_round, speedup_of
from riskengine.run.shards import groups_in
from riskengine.settings import Job

_FEWEST_SHARED_PATHS = 1024  # in each batch, over all scenarios
CAPPED = "the standard error is above the target: paths reached their cap"


@dataclass(frozen=True)
class Task:
    folder: Path
    run_id: str
    shard: Shard
    span: tuple[int, int] | None = field(default=None, kw_only=True)  # of its trades, if not all

    @property
    def name(self) -> str:
        """Of the part that it writes."""
        return self.shard.name

    @property
    def label(self) -> str:
        return f"price_{self.shard.label}"

    def compute(self, engine: Engine, run: "OpenRun", groups: list[Trades]) -> dict[str, pa.Table]:
        with_greeks = "greeks" in run.job.measures
        found = [(group, appraise(engine, group, with_greeks, run.scenarios)) for group in groups]
        tables = {
            "trades": pa.concat_tables(
                [_trades_table(*pair) for pair in found], promote_options="default"
            )
        }
        if noisy := [
            _noise_table(group, one.noise) for group, one in found if one.noise is not None
        ]:
            tables["noise"] = pa.concat_tables(noisy)
        if profits := [profit_table(one.profit) for _, one in found if one.profit is not None]:
            tables["profit"] = pa.concat_tables(profits)
        return tables

    def groups(self) -> list[Trades]:
        table = read_parquet(self.folder / f"shards/{self.shard.name}.parquet")
        return list(groups_in(table[slice(*self.span)] if self.span else table))


@dataclass(frozen=True)
class TailTask(Task):
    """Reprices a shard in the worst scenarios, for each trade's share of expected shortfall."""

    weights: dict[str, Array]  # for each column to fill, a weight on every scenario

    @property
    def name(self) -> str:
        digest = hashlib.sha256(b"".join(w.tobytes() for w in self.weights.values())).hexdigest()
        return f"{self.shard.name}-tail-{digest[:12]}"

    @property
    def label(self) -> str:
        return f"attribute_{self.shard.label}"

    def compute(self, engine: Engine, run: "OpenRun", groups: list[Trades]) -> dict[str, pa.Table]:
        results, start = RunFolder(self.folder).part(self.shard.name, "trades"), 0
        tables = [
            pa.table({"row": np.empty(0, np.int64), **{name: np.empty(0) for name in self.weights}})
        ]
        for group in groups:
            own, start = results.slice(start, len(group)), start + len(group)
            priced = ~own["failed"].to_numpy()
            if priced.any():
                own = own.filter(priced)
                group = group.take(priced).with_columns(
                    {"paths": own["paths"].to_numpy().astype(np.int64)}
                )
                group = with_implied_vols(group, own["vol"].to_numpy())
                sums = weighted_profit(
                    engine, group, run.scenarios, np.array(list(self.weights.values()))
                )
                tables.append(
                    pa.table({"row": group["row"], **dict(zip(self.weights, sums, strict=True))})
                )
        return {"trades": pa.concat_tables(tables)}


@dataclass(frozen=True)
class PathTask(Task):
    """Runs paths [first, end) of every batch of one heavy trade."""

    trade: Trades
    shocks: Array
    first: int
    end: int

    @property
    def name(self) -> str:
        columns = sorted(
            (n, c.tobytes()) for n, c in self.trade.columns.items() if isinstance(c, np.ndarray)
        )
        digest = hashlib.sha256(repr(columns).encode() + self.shocks.tobytes()).hexdigest()
        return f"{self.shard.name}-paths-{digest[:12]}-{self.first}-{self.end}"

    @property
    def label(self) -> str:
        return f"paths_{self.shard.label}"

    def compute(self, engine: Engine, run: "OpenRun", groups: list[Trades]) -> dict[str, pa.Table]:
        ((simulation, _),) = Simulation.chunks(engine, self.trade, self.shocks)
        sums = engine.backend.download(simulation.run_here(self.first, self.end))
        status = engine.backend.download(simulation.status)
        return {
            "sums": pa.table(
                {"sums": lists_of(sums.reshape(status.size, -1)), "status": status.ravel()}
            )
        }


def parts_listed(folder: RunFolder) -> set[str]:
    """Look only for these: NFS remembers a failed lookup, and would hide a later receipt."""
    return {path.stem for path in (folder / "parts").glob("*.json")}


class PathsWantedError(Exception):
    """A heavy trade stops here until these are done; running it again then takes it further."""

    def __init__(self, tasks: list[Task]) -> None:
        self.tasks = tasks


class FatalPathsError(Exception):
    """Some of a heavy trade's paths kill or stall whatever runs them."""


@dataclass(frozen=True)
class Farm:
    task: Task
    run: "OpenRun"

    def sums(
        self, trades: Trades, shocks: Array, first: int, end: int
    ) -> tuple[Array, Array] | None:
        if (end - first) * shocks.shape[1] < _FEWEST_SHARED_PATHS or end - first == LANES:
            return None
        task, folder = self.task, RunFolder(self.task.folder)
        a_path = seconds_a_path(trades, self.run.job, shocks.shape[1]).item()
        seconds = a_path * BATCHES * (end - first) / speedup_of(self.run.device)
        ends = np.linspace(first // LANES, end // LANES, pieces_of_round(task.shard, seconds) + 1)
        cuts = np.unique(ends.astype(int)) * LANES
        pieces = [
            PathTask(task.folder, task.run_id, task.shard, trades, shocks, int(start), int(stop))
            for start, stop in pairwise(cuts)
        ]
        listed = parts_listed(folder)
        if missing := [p for p in pieces if p.name not in listed or not folder.receipt(p.name)]:
            raise PathsWantedError([*missing])
        for piece in pieces:
            if fatal := folder.read_json(f"parts/{piece.name}.json")["fatal"]:
                raise FatalPathsError(fatal)
        parts = [folder.part(piece.name, "sums") for piece in pieces]
        sums = np.sum([matrix_of(part["sums"]) for part in parts], axis=0)
        status = np.max([part["status"].to_numpy() for part in parts], axis=0)
        return sums.reshape(1, -1, BATCHES, 2), status.reshape(1, -1)


def lists_of(matrix: Array) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def matrix_of(lists: pa.ChunkedArray) -> Array:
    return np.asarray(lists.combine_chunks().flatten().to_numpy().reshape(len(lists), -1))


def _trades_table(trades: Trades, found: Appraisal) -> pa.Table:
    failed, notes = np.zeros(len(trades), bool), np.full(len(trades), None, object)
    notes[found.capped] = CAPPED
    failed[list(found.faults)], notes[list(found.faults)] = True, list(found.faults.values())
    columns = {"row": trades["row"], "failed": failed, "message": pa.array(notes, pa.string())}
    methods = pa.DictionaryArray.from_arrays(
        np.isin(np.arange(len(trades)), found.handed_over).astype(np.int8),
        [public_name(trades.method), "pde"],
    )
    return pa.table(columns | {"method": methods.cast(pa.string())} | found.numbers)


def _noise_table(trades: Trades, noise: Array) -> pa.Table:
    return pa.table({"row": trades["row"], "noise": lists_of(noise)})


def profit_table(profit: GroupProfit) -> pa.Table:
    books, underlyings, limbs = profit.books, profit.underlyings, profit.limbs
    is_book = np.arange(len(limbs)) < len(books)
    groups = np.concatenate([books, underlyings]).astype(np.int32)
    return pa.table(
        {"is_book": is_book, "group": groups, "limbs": lists_of(limbs.reshape(len(limbs), -1))}
    )


@dataclass(frozen=True)
class Outcome:
    task: Task
    needs: list[Task] = field(default_factory=list)  # to be done before the task is run again


@dataclass
class Work:
    """A task's result, before it is committed."""

    tables: dict[str, pa.Table]
    needs: list[Task] = field(default_factory=list)
    fatal: str | None = None  # why a trade could not be priced at all
    kernel_seconds: float = 0.0
    read_seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)  # of a child process that did the work

    @classmethod
    def joined(cls, pieces: list["Work"]) -> "Work":
        kinds = dict.fromkeys(kind for piece in pieces for kind in piece.tables)
        tables = {
            kind: pa.concat_tables(
                [piece.tables[kind] for piece in pieces if kind in piece.tables],
                promote_options="default",
            )
            for kind in kinds
        }
        return cls(
            tables,
            [task for piece in pieces for task in piece.needs],
            next((piece.fatal for piece in pieces if piece.fatal), None),
            sum(piece.kernel_seconds for piece in pieces),
            sum(piece.read_seconds for piece in pieces),
            [message for piece in pieces for message in piece.warnings],
        )


def failed_work(task: Task, reason: str) -> Work:
    """For a task of one trade that no process survives."""
    if isinstance(task, TailTask):
        raise EngineError(f"{task.name} was priced, but when attributing its tail, {reason}.")
    if isinstance(task, PathTask):
        return Work({}, fatal=reason)
    (trade,) = task.groups()
    found = Appraisal(1, faults={0: f"{reason}; it was left out so that the rest could finish"})
    return Work({"trades": _trades_table(trade, found)}, fatal=reason)


@dataclass(frozen=True)
class OpenRun:
    """What all the tasks of a run share."""

    device: str
    job: Job
    pools: Pools
    scenarios: Scenarios
    _engines: dict[int | None, Engine] = field(default_factory=dict)

    def engine(self, threads: int | None) -> Engine:
        engine = Engine(open_backend(self.device, threads), self.job, self.pools)
        return self._engines.setdefault(threads, engine)


@functools.lru_cache(maxsize=2)
def open_run(path: Path, run_id: str) -> OpenRun:
    folder = RunFolder(path)
    manifest = folder.manifest()
    if manifest["code_sha256"] != code_digest():
        raise EngineError(
            f"{socket.gethostname()} runs other riskengine code than planned this "
            "run; install the same everywhere."
        )
    pools = Pools.load(folder / "plan/market.npz")
    return OpenRun(
        manifest["device"], folder.job(), pools, Scenarios.load(folder / "plan/scenarios.npz")
    )


def compute(task: Task, threads: int | None) -> Work:
    started, run = time.perf_counter(), open_run(task.folder, task.run_id)
    groups, engine = task.groups(), run.engine(threads)
    read_seconds = time.perf_counter() - started
    if task.shard.pieces > 1:
        engine = replace(engine, farm=Farm(task, run))
    with engine.backend.own_stream():
        try:
            work = Work(task.compute(engine, run, groups))
        except PathsWantedError as wanted:
            work = Work({}, wanted.tasks)
        except FatalPathsError as fatal:
            work = failed_work(task, str(fatal))
        work.kernel_seconds, work.read_seconds = engine.backend.take_kernel_seconds(), read_seconds
    return work
