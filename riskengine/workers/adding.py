"""The tasks that add up a chunk's results, and then the chunks."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from riskengine.measures import measures_of, result_columns
from riskengine.measures.group_totals import add_up_totals
from riskengine.measures.long_sums import LongSums, added
from riskengine.measures.results import TradeResults
from riskengine.measures.sums import Sums
from riskengine.run.folder import RunFolder
from riskengine.run.storage import StoredTable
from riskengine.workers.tasks import HostTask, open_run

TRADE_TABLE = "table"


def _digest(*things: object) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Pass:
    """Over one chunk's trades."""

    parts: dict[str, dict[str, str]]  # each one's digests, by kind
    columns: tuple[str, ...]  # that any chunk has


def sums_of_measure(sums: Sums, place: int) -> Sums:
    prefix = f"m{place}_"
    return {n.removeprefix(prefix): table for n, table in sums.items() if n.startswith(prefix)}


@dataclass(frozen=True)
class AddTask(HostTask):
    run_id: str
    chunk: int
    passes: tuple[Pass, ...]
    for_measures: bool  # their own sums, which a second pass may be waiting for
    is_last: bool  # so it makes the totals, and the chunk's part of the table of trades

    @property
    def name(self) -> str:
        return f"add-{_digest(self.chunk, self.passes, self.for_measures, self.is_last)}"

    @property
    def label(self) -> str:
        return "add_up"

    def _parts(self, one: Pass, kind: str) -> list[StoredTable]:
        folder = RunFolder(self.folder)
        return [StoredTable(folder.part_path(n, kind)) for n in one.parts if kind in one.parts[n]]

    def compute(self) -> dict[str, pa.Table]:
        run = open_run(self.folder, self.run_id)
        results = TradeResults(
            run.plan.chunk_rows(self.chunk),
            run.numbering,
            lambda kind: self._parts(self.passes[0], kind),
            result_columns(),
            run.scope.job.group_by,
        )
        for one in self.passes:
            results.gather((part.read() for part in self._parts(one, "trades")), one.columns)
        found = add_up_totals(results) | {TRADE_TABLE: results.table()} if self.is_last else {}
        for place, measure in enumerate(measures_of(run.scope.job)) if self.for_measures else ():
            found |= {f"m{place}_{n}": own for n, own in measure.add_up(results, run.scope).items()}
        return found


def sum_of_parts(folder: RunFolder, names: Sequence[str]) -> Sums:
    parts = []
    for name in names:
        receipt, own = folder.read_json(f"parts/{name}.json"), {}
        for kind in sorted(receipt["digests"].keys() - {TRADE_TABLE}):
            stored = StoredTable(folder.part_path(name, kind))
            own[kind] = LongSums(stored.pieces) if kind in receipt["in_pieces"] else stored.read()
        parts.append(own)
    return added(parts)


@dataclass(frozen=True)
class MergeTask(HostTask):
    parts: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"merge-{_digest(self.parts)}"

    @property
    def label(self) -> str:
        return "merge"

    def compute(self) -> dict[str, pa.Table]:
        return sum_of_parts(RunFolder(self.folder), self.parts)
