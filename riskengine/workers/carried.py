"""Carries the results of a rerun's unchanged trades over from the earlier run.

P&L is stored by group, in integers. So a shard's P&L without some of its trades is
its stored P&L less theirs, to the bit, and only they need pricing.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, packed, places_in, stacked, unpacked
from riskengine.errors import InputError
from riskengine.measures import MEASURES
from riskengine.measures.evaluation import evaluate
from riskengine.pricers.engine import Engine
from riskengine.products.trades import Trades
from riskengine.run.folder import RunFolder
from riskengine.workers.tasks import OpenRun, Task, joined, open_run


def _renumbered(table: pa.Table, earlier_rows: Array, rows: Array) -> pa.Table:
    """In the order of `rows`. A trade may have any number of entries."""
    places = places_in(table["row"], pa.array(earlier_rows))
    order = np.argsort(places, kind="stable")[(places < 0).sum() :]
    return table.take(order).set_column(0, "row", pa.array(rows[places[order]]))


@dataclass(frozen=True)
class CarryTask(Task):
    """If the earlier run has gone, or is damaged, it prices its trades like any other."""

    @property
    def label(self) -> str:
        return f"carry_{self.shard.label}"

    def _earlier(self) -> tuple[RunFolder, str, list[str]] | None:
        source = RunFolder(self.folder).manifest()["rerun_of"]
        folder = RunFolder(Path(source["path"]))
        try:
            if folder.manifest()["run_id"] != source["run_id"]:
                return None
            folder.check_plan(self.shard.origin)
        except InputError:
            return None
        receipt = folder.receipt(self.shard.origin)
        return (folder, source["run_id"], list(receipt["digests"])) if receipt else None

    def compute(self, engine: Engine, run: OpenRun, groups: list[Trades]) -> dict[str, pa.Table]:
        if (source := self._earlier()) is None:
            return super().compute(engine, run, groups)
        earlier, run_id, kinds = source
        stored = {kind: earlier.part(self.shard.origin, kind) for kind in kinds}
        sums = {kind: stored.pop(kind) for kind in kinds if "limbs" in stored[kind].column_names}
        if any(table.column_names[0] != "row" for table in stored.values()):
            return super().compute(engine, run, groups)  # it cannot be told apart by trade
        kept, rows = run.plan.earlier_places(self.shard.name), run.plan.places(self.shard.name)
        renumbered = {kind: _renumbered(table, kept, rows) for kind, table in stored.items()}
        tables = {kind: table for kind, table in renumbered.items() if len(table)}
        if sums:
            then = open_run(earlier.path, run_id)
            shard, places = then.plan.rows(self.shard.origin), then.plan.places(self.shard.origin)
            gone = ~np.isin(places, kept) & ~stored["trades"]["failed"].to_numpy()
            old_engine = Engine(engine.backend, then.scope.job, then.pools)
            less = [_negated_pnl(old_engine, g, then) for g in then.plan.groups(shard.filter(gone))]
            levels = stacked([g.positions.groups for g in then.plan.groups(shard)])
            heirs = {level: _heirs(codes, places, kept, rows) for level, codes in levels.items()}
            for kind, table in joined([sums, *less]).items():
                if len(table := _regrouped(table, places, heirs)):
                    tables[kind] = table
        return tables


def _negated_pnl(engine: Engine, trades: Trades, run: OpenRun) -> dict[str, pa.Table]:
    parts = evaluate(engine, trades, run.scope, [MEASURES["price"], MEASURES["pnl"]]).parts
    return {
        kind: table.set_column(2, "limbs", packed(-unpacked(table["limbs"])))
        for kind, table in parts.items()
        if "limbs" in table.column_names
    }


def _heirs(codes: Array, places: Array, kept: Array, rows: Array) -> Array:
    """For each trade of the earlier shard, the new row of one that is kept from its group, or -1.
    `places` are that shard's rows, of which the `kept` have become `rows`."""
    by_group = np.full(codes.max() + 1, -1)
    by_group[codes[places_in(pa.array(kept), pa.array(places))]] = rows
    return np.asarray(by_group[codes])


def _regrouped(pnl: pa.Table, places: Array, heirs: dict[str, Array]) -> pa.Table:
    """A group whose trades have all gone has P&L that adds up to nothing."""
    members, levels = places_in(pnl["member"], pa.array(places)), pnl["level"].to_numpy()
    for level, own in heirs.items():
        members[levels == level] = own[members[levels == level]]
    return pnl.set_column(1, "member", pa.array(members)).filter(members >= 0)
