"""Adds up a run's parts, a chunk at a time, and joins the chunks' tables of trades."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from riskengine.measures.results import FIXED_COLUMNS
from riskengine.measures.sums import Sums
from riskengine.products.base import Column
from riskengine.run.folder import RunFolder
from riskengine.run.layout import partition_file
from riskengine.run.storage import damaged, write_parquet
from riskengine.workers.adding import TRADE_TABLE, AddTask, MergeTask, Pass, sum_of_parts
from riskengine.workers.tasks import HostTask, Task

_FAN_IN = 8


@dataclass
class Reduction:
    folder: RunFolder
    run_id: str
    chunks: int
    run_tasks: Callable[[Sequence[HostTask]], None]
    columns: set[str] = field(default_factory=set)  # of numbers, in the table of trades
    _passes: list[list[Pass]] = field(default_factory=list)  # by pass and chunk
    _table: pa.Table | None = None  # of a lone chunk, which needs no task
    _tables_in: list[str] = field(default_factory=list)
    _made: list[str] = field(default_factory=list)

    def _receipt(self, name: str) -> dict[str, Any]:
        if (receipt := self.folder.receipt(name, verify=False)) is None:
            raise damaged(self.folder / f"parts/{name}.json", "is missing or damaged")
        return receipt

    def add_pass(self, tasks: Sequence[Task], columns: Iterable[Column]) -> None:
        """Of finished tasks, whose measures have these columns."""
        parts: list[dict[str, dict[str, str]]] = [{} for _ in range(self.chunks)]
        # With no trade to price, no part would bring these.
        present = {column.name for column in columns if column.zero_when_expired}
        for task in tasks:
            receipt = self._receipt(task.name)
            parts[task.shard.chunk][task.name] = receipt["digests"]
            present |= set(receipt["columns"]) - FIXED_COLUMNS
        self.columns |= present
        self._passes.append([Pass(own, tuple(sorted(present))) for own in parts])

    def _run(self, tasks: Sequence[HostTask]) -> list[str]:
        self.run_tasks(tasks)
        self._made += (names := [task.name for task in tasks])
        return names

    def sums(self, for_measures: bool, is_last: bool) -> Sums:
        """See AddTask."""
        tasks = [
            AddTask(self.folder.path, self.run_id, chunk, passes, for_measures, is_last)
            for chunk, passes in enumerate(zip(*self._passes, strict=True))
        ]
        if len(tasks) == 1:
            found = tasks[0].compute()
            self._table = found.pop(TRADE_TABLE, None)
            return found
        self._tables_in = names = self._run(tasks)
        while len(names) > _FAN_IN:
            groups = (tuple(names[n : n + _FAN_IN]) for n in range(0, len(names), _FAN_IN))
            names = self._run([MergeTask(self.folder.path, group) for group in groups])
        return sum_of_parts(self.folder, names)

    def write_trades(self, partitioned: bool) -> None:
        folder, path = self.folder, self.folder / "trades.parquet"
        if partitioned:
            path.mkdir(exist_ok=True)
        if self._table is not None:
            write_parquet(path / partition_file(0) if partitioned else path, self._table)
        elif partitioned:
            for chunk, name in enumerate(self._tables_in):
                folder.part_path(name, TRADE_TABLE).replace(path / partition_file(chunk))
        else:
            write_parquet(path, (folder.part(name, TRADE_TABLE) for name in self._tables_in))

    def tidy(self) -> None:
        """The sums are as large as the results, and quick to make again."""
        for name in self._made:
            self.folder.drop_part(name)
