"""Each trade's part in a group's scenario P&L, worked out again from a finished run."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.analyses.stored import backend_for, pnl_levels
from riskengine.columns import Array, chunks_of, places_in
from riskengine.errors import InputError, suggestion
from riskengine.inputs.cells import as_text
from riskengine.inputs.names import matched
from riskengine.measures.base import Scope
from riskengine.measures.repricing import Repriced, parts_read, repriced
from riskengine.measures.results import level_column, tiled
from riskengine.measures.totals import from_limbs, limb_totals
from riskengine.notices import warn
from riskengine.pricers.engine import Engine
from riskengine.reports.export import write_csv
from riskengine.run.folder import RunFolder
from riskengine.run.shards import Shard, StoredPlan, read_shards
from riskengine.run.storage import write_parquet

WORST = "worst"
MAX_HELD_ROWS = 20_000_000
_ROWS_A_PIECE = 1 << 20
_LABELS = ("trade_id", "book", "product", "underlying")
_SCHEMA = pa.schema(
    dict.fromkeys((*_LABELS, "kind", "scenario"), pa.string()) | {"pnl": pa.float64()}
)
_ROUNDING = 1e-9  # of the trades' gross P&L


def _one_of(what: str, text: str, known: list[str], owner: str) -> str:
    (found,) = matched([text], known)
    if found not in known:
        listed = (
            f"; it has {', '.join(own or repr('') for own in known)}" if len(known) <= 10 else ""
        )
        raise InputError(f"{owner} has no {what} '{text}'{suggestion(text, known) or listed}.")
    return found


def _distinct(table: pa.Table, column: str) -> list[str]:
    return list(table[column].unique().to_pylist())


@dataclass(frozen=True)
class Drill:
    folder: RunFolder
    level: str
    name: str
    trades: int
    stored: pa.Table  # the group's `kind`, `scenario`, `pnl` and `complete` in the chosen scenarios

    @classmethod
    def into(
        cls,
        folder: RunFolder,
        level: str = "total",
        name: str | None = None,
        kind: str | None = None,
        scenario: str | None = None,
    ) -> "Drill":
        """Without a `kind` or `scenario`, all of them. `WORST` is the group's, in each kind."""
        folder.read_json("summary.json")
        if not folder.job().has_scenarios:
            raise InputError(f"{folder.path} has no scenarios; run it with stress or var.")
        level = _one_of("level", level, pnl_levels(folder), f"The P&L of {folder.path}")
        if name is None and level != "total":
            raise InputError(f"Say which {level} with --name.")
        groups = folder.table("totals", ["name", "trades"], [("level", "=", level)])
        names = groups["name"].to_pylist()
        name = _one_of(level, "total" if name is None else name, names, str(folder.path))
        where = [("level", "=", level), ("name", "=", name)]
        stored = folder.table("pnl", ["kind", "scenario", "pnl", "complete"], where)
        if kind is not None:
            kind = _one_of("kind", kind, _distinct(stored, "kind"), f"The P&L of {folder.path}")
            stored = stored.filter(pc.field("kind") == kind)
        scenarios = _distinct(stored, "scenario")
        if scenario == WORST and WORST not in scenarios:
            by_kind = stored.select(["kind", "pnl"]).to_pandas().groupby("kind", sort=False)
            stored = stored.take(by_kind["pnl"].idxmin().to_numpy())
        elif scenario is not None:
            scenario = _one_of("scenario", scenario, scenarios, str(folder.path))
            stored = stored.filter(pc.field("scenario") == scenario)
        return cls(folder, level, name, groups["trades"][names.index(name)].as_py(), stored)

    def _members(self, plan: StoredPlan, chunk: int) -> tuple[pa.Table, Array]:
        """A chunk's labels, and which of its rows are in the group."""
        columns = [*_LABELS, "expired"]
        if self.level == "total":
            return (rows := plan.chunk_rows(chunk, columns)), np.ones(len(rows), bool)
        column = level_column(plan.chunk_columns(chunk), self.level)
        rows = plan.chunk_rows(chunk, list(dict.fromkeys((*columns, column))))
        return rows, pc.equal(as_text(rows[column]).fill_null(""), self.name).to_numpy()

    def _of_shard(
        self, engine: Engine, scope: Scope, shard: Shard, members: Array, chosen: dict[str, Array]
    ) -> Iterator[tuple[str, Array, Array]]:
        """Each block's kind, rows and P&L."""
        folder, plan = self.folder, StoredPlan(self.folder)
        if not (wanted := members[plan.places(shard.name)]).any():
            return
        folder.check_plan(shard.name)
        results = folder.part(shard.name, "trades")
        made = folder.read_json(f"parts/{shard.name}.json")["digests"]
        names = {name for kind in chosen for name in parts_read(kind)} & made.keys()
        scope = replace(scope, parts={name: folder.part(shard.name, name) for name in names})
        wanted = np.flatnonzero(wanted & ~results["failed"].to_numpy())
        for group in plan.groups(plan.rows(shard.name).take(wanted)) if len(wanted) else ():
            own = results.take(places_in(pa.array(group.positions.row), results["row"]))
            trades, prices = group.as_priced(own), own["price"].to_numpy()
            for kind, places in chosen.items():
                for block in repriced(engine, trades, scope, kind, places):
                    pnl = _with_defaults(block, prices[block.places]).pnl
                    yield kind, block.trades.positions.row, pnl

    def _blocks(
        self, device: str, names: dict[str, Array]
    ) -> Iterator[tuple[str, pa.Table, Array]]:
        """Each block's kind, labels and P&L, which is NaN for a trade that is in no total."""
        plan, shards = StoredPlan(self.folder), read_shards(self.folder)
        scope = Scope(self.folder.job(), plan.scenarios())
        engine = Engine(backend_for(self.folder, device), scope.job, plan.pools())
        kinds = scope.scenarios.by_kind()
        chosen = {k: np.flatnonzero(np.isin(kinds[k].names, own)) for k, own in names.items()}
        for chunk in range(len(plan.chunk_starts()) - 1):
            labels, members = self._members(plan, chunk)
            unpriced = {kind: members.copy() for kind in chosen}
            for shard in (shard for shard in shards if shard.chunk == chunk and members.any()):
                for kind, rows, pnl in self._of_shard(engine, scope, shard, members, chosen):
                    unpriced[kind][rows] = False
                    yield kind, labels.take(rows), pnl
            for kind, where in unpriced.items():
                rest = labels.filter(where)
                pnl = np.where(rest["expired"].to_numpy(), 0.0, np.nan)[:, None]
                yield kind, rest, np.broadcast_to(pnl, (len(rest), len(chosen[kind])))

    def pieces(self, device: str = "auto") -> Iterator[pa.Table]:
        """A row for each trade and scenario, a shard at a time. Warns at the end unless they
        add up to what the run stored."""
        stored = self.stored.to_pandas()
        places = stored.groupby("kind", sort=False).indices
        names = {kind: stored["scenario"].to_numpy(str)[own] for kind, own in places.items()}
        limbs, gross = np.zeros((len(stored), 3), np.int64), np.zeros(len(stored))
        yield _SCHEMA.empty_table()
        for kind, labels, block in self._blocks(device, names):
            for some in chunks_of(np.full(len(block), block.shape[1]), _ROWS_A_PIECE):
                known = np.nan_to_num(pnl := block[some])
                limbs[places[kind]] += limb_totals(known, np.zeros(len(pnl), int), 1)[0]
                gross[places[kind]] += np.abs(known).sum(axis=0)
                yield _piece(labels[some], kind, names[kind], pnl)
        gaps = np.abs(from_limbs(limbs) - stored["pnl"].to_numpy())
        if (gaps > _ROUNDING * (1 + gross)).any():
            warn(
                f"The trades add up to as much as {gaps.max():,.3g} from the P&L that the run "
                "stored. Another release or kind of device prices them a little differently."
            )


def write_table(path: Path, pieces: Iterator[pa.Table], overwrite: bool = False) -> None:
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"--out {path} must end in .parquet or .csv.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another name, or add --overwrite.")
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir() or path.is_dir():
        raise InputError(f"Cannot write {path}: name a file in a folder that you can write to.")
    (write_csv if path.suffix.lower() == ".csv" else write_parquet)(path, pieces)


def _with_defaults(block: Repriced, reported: Array) -> Repriced:
    """A default loses the price that is reported, though scenarios may have a base of their own."""
    if block.was_read:  # as stress never is
        return block
    defaulted = block.shocks.table["defaulted"][block.shocks.rows] != 0
    offsets = np.where(defaulted, block.prices[:, :1] - reported[:, None], 0)
    return replace(block, prices=block.prices + offsets)


def _piece(labels: pa.Table, kind: str, scenarios: Array, pnl: Array) -> pa.Table:
    rows = labels.select(_LABELS).take(np.repeat(np.arange(len(pnl)), len(scenarios)))
    amounts = pa.array(pnl.ravel() + 0.0, from_pandas=True)
    columns = [*rows.columns, pa.repeat(kind, pnl.size), tiled(scenarios, len(pnl)), amounts]
    return pa.table(columns, _SCHEMA.names).cast(_SCHEMA)


def trade_pnl(
    folder: RunFolder,
    level: str = "total",
    name: str | None = None,
    *,
    kind: str | None = None,
    scenario: str | None = None,
    device: str = "auto",
) -> pd.DataFrame:
    """The `pnl` of each trade of a group in each scenario, or in one: by its name, or "worst" for
    the group's in each kind. Losses come first. It is null for a trade that is in no total."""
    drill = Drill.into(folder, level, name, kind, scenario)
    if (rows := drill.trades * len(drill.stored)) > MAX_HELD_ROWS:
        raise InputError(
            f"That is {rows:,} rows, and the limit is {MAX_HELD_ROWS:,} in memory. Choose a group "
            "or a scenario, or have the command `riskengine drill` write them to a file."
        )
    order = [(column, "ascending") for column in ("pnl", "trade_id", "kind", "scenario")]
    return pa.concat_tables(drill.pieces(device)).sort_by(order).to_pandas()
