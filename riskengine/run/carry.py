"""Carries the results of unchanged trades from an earlier run into a corrected one.

P&L is stored by book and underlying, in integers. So a shard's P&L without some of its trades is
its stored P&L less theirs, to the bit, and only they need pricing.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, Ragged, chunks_of
from riskengine.errors import InputError
from riskengine.market.scenarios import Scenarios
from riskengine.measures.appraisal import appraise
from riskengine.pricers.engine import Engine
from riskengine.products.base import Trades
from riskengine.run.folder import RunFolder, read_parquet
from riskengine.run.plan import Cut, read_shards
from riskengine.run.preparation import Prepared
from riskengine.run.shards import groups_in
from riskengine.run.tasks import OpenRun, Task, open_run, profit_table

_LABELS = ("book", "underlying", "currency")  # numbered afresh in each run, so compared by name


def _places_in(names: pa.ChunkedArray | pa.Array, among: pa.ChunkedArray | pa.Array) -> Array:
    found = pc.index_in(names.cast(pa.string()), among.cast(pa.string()))
    return np.array(found.fill_null(-1).to_numpy())


def _equal(old: Array | Ragged, new: Array | Ragged) -> Array:
    if isinstance(old, Ragged) and isinstance(new, Ragged):
        same = old.counts == new.counts
        a, b = old[same], new[same]
        same[same] = ~a.any((a.times != b.times) | (a.values != b.values))
        return np.asarray(same)
    return np.asarray((old == new) | ((old != old) & (new != new)))


def _same_terms(old: Trades, new: Trades) -> Array:
    same = np.ones(len(old), bool)
    for name in {*old.columns, *new.columns} - {"row", "earlier_row", *_LABELS}:
        # Both runs read one market, so an underlying's curves are the same wherever they start.
        if not name.endswith(".start"):
            blank = np.nan if name == "market_price" else 0
            same &= _equal(*(side.get(name, blank) for side in (old, new)))
    return same


def _same_moves(old: Trades, new: Trades, before: Scenarios, after: Scenarios) -> Array:
    """Monte Carlo VaR is fitted to the underlyings held, so a new one can move them all."""
    same = np.ones(len(old), bool)
    if len(after):
        codes = np.column_stack([side[n] for side in (old, new) for n in _LABELS[1:]])
        distinct, places = np.unique(codes, axis=0, return_inverse=True)
        agree = np.ones(len(distinct), bool)
        for chunk in chunks_of(np.full(len(distinct), len(after)), 1 << 18):
            owners = distinct[chunk].T
            for name in before.factors | after.factors:
                moves = before.moves(name, *owners[:2]), after.moves(name, *owners[2:])
                agree[chunk] &= np.equal(*moves).all(axis=1)
        same = agree[places]
    return same


def _new_rows(earlier: RunFolder, prepared: Prepared) -> Array:
    """Each earlier row's place in the new portfolio, or -1 if its labels changed or it has gone."""
    old, labels = read_parquet(earlier / "plan/rows.parquet"), prepared.portfolio.labels
    rows = _places_in(old["trade_id"], labels["trade_id"])
    for name in _LABELS:
        new = labels[name].cast(pa.string()).fill_null("").take(np.maximum(rows, 0))
        rows[~pc.equal(old[name].fill_null(""), new).to_numpy()] = -1
    return rows


def carry_over(earlier: RunFolder, prepared: Prepared) -> list[Cut]:
    """Takes the unchanged trades out of the portfolio's groups, and returns them as shards."""
    portfolio = prepared.portfolio
    earlier.check_plan()
    if earlier.read_json("plan/plan.json")["currencies"] != portfolio.currencies:
        return []
    new_rows, before = _new_rows(earlier, prepared), Scenarios.load(earlier / "plan/scenarios.npz")
    kinds = {(g.product, g.model, g.method): n for n, g in enumerate(portfolio.groups)}
    # Each new row's group and place in it. The last entry answers for -1.
    group_of, place_of = np.full((2, len(portfolio.rows) + 1), -1)
    for number, group in enumerate(portfolio.groups):
        group_of[group["row"]], place_of[group["row"]] = number, np.arange(len(group))
    cuts, carried = [], np.zeros(len(portfolio.rows), bool)
    for shard in read_shards(earlier):
        if earlier.receipt(shard.name) is None:
            continue
        part = earlier.part(shard.name, "trades", ["row", "failed"])
        new_rows[part["row"].to_numpy()[part["failed"].to_numpy()]] = -1
        members = []
        for old in groups_in(read_parquet(earlier / f"shards/{shard.name}.parquet")):
            number = kinds.get((old.product, old.model, old.method), -2)
            if not len(old := old.take(group_of[new_rows[old["row"]]] == number)):
                continue
            new = portfolio.groups[number].take(place_of[new_rows[old["row"]]])
            same = _same_terms(old, new) & _same_moves(old, new, before, prepared.scenarios)
            if same.any():
                members.append(
                    (new.with_columns({"earlier_row": old["row"]}), np.flatnonzero(same))
                )
                carried[new["row"][same]] = True
        if share := sum(len(rows) for _, rows in members) / shard.trades:
            cuts.append(Cut(members, share * shard.seconds, shard.pieces, shard.name))
    changed = (group.take(~carried[group["row"]]) for group in portfolio.groups)
    portfolio.groups = [group for group in changed if len(group)]
    return cuts


def _renumbered(table: pa.Table, earlier_rows: Array, rows: Array) -> pa.Table:
    places = _places_in(pa.array(earlier_rows), table["row"])
    found = places >= 0
    return table.take(places[found]).set_column(0, "row", pa.array(rows[found]))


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
        kept, rows = (np.concatenate([g[n] for g in groups]) for n in ("earlier_row", "row"))
        tables = {k: _renumbered(stored[k], kept, rows) for k in kinds if k != "profit"}
        if "noise" in tables and not len(tables["noise"]):
            del tables["noise"]
        if "profit" in stored:
            shard = read_parquet(earlier / f"shards/{self.shard.origin}.parquet")
            gone = ~np.isin(shard["row"].to_numpy(), kept) & ~stored["trades"]["failed"].to_numpy()
            then = open_run(earlier.path, run_id)
            old_engine, profits = Engine(engine.backend, then.job, then.pools), [stored["profit"]]
            for group in groups_in(shard.filter(gone)):
                profit = appraise(old_engine, group, False, then.scenarios).profit
                assert profit is not None
                profits.append(profit_table(replace(profit, limbs=-profit.limbs)))
            tables["profit"] = self._regrouped(pa.concat_tables(profits), earlier)
        return tables

    def _regrouped(self, profit: pa.Table, earlier: RunFolder) -> pa.Table:
        """A book or underlying that has gone has P&L that adds up to nothing."""
        groups, is_book = profit["group"].to_numpy().copy(), profit["is_book"].to_numpy()
        for level, own in (("books", is_book), ("underlyings", ~is_book)):
            old, new = (
                read_parquet(folder / f"plan/{level}.parquet")["name"]
                for folder in (earlier.path, self.folder)
            )
            groups[own] = _places_in(old, new)[groups[own]]
        return profit.set_column(1, "group", pa.array(groups)).filter(groups >= 0)
