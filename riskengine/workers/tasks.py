"""The work that executors hand to workers. Every task is idempotent, and leaves its result in the
run folder."""

import functools
import math
import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskengine.backends import open_backend
from riskengine.columns import texts_at
from riskengine.errors import EngineError
from riskengine.extensions import Extension, register, registered
from riskengine.market.factors import Kind
from riskengine.market.pools import Pools
from riskengine.measures.base import Figures, Measure, Scope
from riskengine.measures.evaluation import evaluate
from riskengine.pricers import PRICERS
from riskengine.pricers.engine import Engine
from riskengine.products.trades import Trades
from riskengine.run.folder import RunFolder
from riskengine.run.manifest import code_digest
from riskengine.run.shards import Shard, StoredPlan


@dataclass(frozen=True)
class OpenRun:
    """What all the tasks of a run share."""

    device: str
    plan: StoredPlan
    scope: Scope
    pools: Pools
    numbering: dict[str, pa.Array]
    _engines: dict[int | None, Engine] = field(default_factory=dict)

    def engine(self, threads: int | None) -> Engine:
        engine = Engine(open_backend(self.device, threads), self.scope.job, self.pools)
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
    plan = StoredPlan(folder)
    scope = Scope(folder.job(), plan.scenarios())
    return OpenRun(manifest["device"], plan, scope, plan.pools(), plan.numbering())


@dataclass(frozen=True)
class AnyTask:
    folder: Path
    extensions: tuple[Extension, ...] = field(default_factory=registered, kw_only=True)

    @property
    def name(self) -> str:
        """Of the part that it writes."""
        raise NotImplementedError

    @property
    def label(self) -> str:
        """Of its kind, on the dashboard."""
        raise NotImplementedError

    @property
    def owner(self) -> str:
        """The same for a task and for those that it needs."""
        return self.name

    @property
    def seconds(self) -> float:
        """Roughly."""
        return 1.0

    @property
    def longest_likely_seconds(self) -> float:
        return self.seconds

    def register_extensions(self) -> None:
        for extension in self.extensions:
            register(extension)

    def after(self, names: Iterable[str]) -> "AnyTask":
        """The same task, to run again now that these that it needed are done."""
        raise NotImplementedError


@dataclass(frozen=True)
class HostTask(AnyTask):
    """Needs no device."""

    def compute(self) -> dict[str, pa.Table]:
        raise NotImplementedError


@dataclass(frozen=True)
class Task(AnyTask):
    """Measures a shard's trades."""

    run_id: str
    shard: Shard
    span: tuple[int, int] | None = field(default=None, kw_only=True)  # of its trades, if not all
    # The only other parts that it may look for: NFS would remember a failed lookup.
    done: frozenset[str] = field(default=frozenset(), kw_only=True)

    @property
    def name(self) -> str:
        return self.shard.name

    @property
    def owner(self) -> str:
        return self.shard.name

    @property
    def seconds(self) -> float:
        return self.shard.seconds

    @property
    def longest_likely_seconds(self) -> float:
        """One trade can take twice its estimate, while the errors of many cancel."""
        return self.seconds * (1 + 1 / math.sqrt(self.shard.trades))

    def after(self, names: Iterable[str]) -> "Task":
        return replace(self, done=self.done.union(names))

    @property
    def label(self) -> str:
        return f"price_{self.shard.label}"

    @property
    def is_divisible(self) -> bool:
        """Whether its trades can be priced apart, to find one that is fatal."""
        return True

    def groups(self, run: OpenRun) -> list[Trades]:
        self.register_extensions()
        rows = run.plan.rows(self.shard.name)
        return run.plan.groups(rows[slice(*self.span)] if self.span else rows)

    def compute(self, engine: Engine, run: OpenRun, groups: list[Trades]) -> dict[str, pa.Table]:
        return joined([parts_of(group, evaluate(engine, group, run.scope)) for group in groups])

    def failed(self, reason: str) -> dict[str, pa.Table]:
        """Its tables, if it has one trade and no process survives that."""
        (trade,) = self.groups(open_run(self.folder, self.run_id))
        fault = f"{reason}; it was left out so that the rest could finish"
        return parts_of(trade, Figures(faults={0: fault}))


@dataclass(frozen=True)
class SecondPassTask(Task):
    """Takes a shard's priced trades through a measure that needed the whole run's results."""

    measure: Measure
    digest: str  # of the measure, since other results would call for other work

    @property
    def name(self) -> str:
        return f"{self.shard.name}-tail-{self.digest}"

    @property
    def label(self) -> str:
        return f"{self.measure.key}_{self.shard.label}"

    @property
    def is_divisible(self) -> bool:
        return False

    def compute(self, engine: Engine, run: OpenRun, groups: list[Trades]) -> dict[str, pa.Table]:
        folder, name = RunFolder(self.folder), self.shard.name
        results, start = folder.part(name, "trades"), 0
        made = folder.read_json(f"parts/{name}.json")["digests"]
        earlier = {
            kind: folder.part(name, kind) for kind in self.measure.reads_parts if kind in made
        }
        scope = replace(run.scope, parts=earlier)
        none = pa.schema({"row": pa.int64(), "failed": pa.bool_(), "message": pa.string()})
        found = [{"trades": none.empty_table()}]
        for group in groups:
            own, start = results.slice(start, len(group)), start + len(group)
            if len(own := own.filter(priced := ~own["failed"].to_numpy())):
                group = group.take(priced).as_priced(own)
                parts = parts_of(group, evaluate(engine, group, scope, [self.measure]))
                found.append({"trades": parts["trades"].drop_columns(["method", "model_used"])})
        return joined(found)

    def failed(self, reason: str) -> dict[str, pa.Table]:
        raise EngineError(f"{self.name} was priced, but in its second pass, {reason}.")


def parts_of(trades: Trades, found: Figures) -> dict[str, pa.Table]:
    failed = np.zeros(len(trades), bool)
    failed[list(found.faults)] = True
    model = trades.model.key if Kind.VOL in trades.product.needs else None
    columns = {
        "row": trades.positions.row,
        "failed": failed,
        "message": texts_at(len(trades), found.notes | found.faults),
        "method": texts_at(len(trades), found.methods, PRICERS[trades.method].public_name),
        "model_used": texts_at(len(trades), {}, model),
    }
    parts = {"trades": pa.table(columns | found.numbers)} | found.parts
    if pairs := [(what, place) for what, own in found.left_out.items() for place in own]:
        whats, places = map(list, zip(*pairs, strict=True))
        parts["left_out"] = pa.table({"row": trades.positions.row[places], "what": whats})
    return parts


def joined(pieces: list[dict[str, pa.Table]]) -> dict[str, pa.Table]:
    kinds = dict.fromkeys(kind for piece in pieces for kind in piece)
    return {
        kind: pa.concat_tables([p[kind] for p in pieces if kind in p], promote_options="default")
        for kind in kinds
    }


@dataclass(frozen=True)
class Outcome:
    task: AnyTask
    needs: Sequence[AnyTask] = field(
        default_factory=list
    )  # to be done before the task is run again
