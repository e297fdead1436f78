"""A finished run's resolved trades, ready to be priced again."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskengine.backends import open_backend, resolve_device
from riskengine.backends.base import Backend
from riskengine.columns import Array
from riskengine.notices import warn
from riskengine.products.trades import Trades
from riskengine.reports.export import export_tables
from riskengine.run.folder import RunFolder
from riskengine.run.shards import StoredPlan, read_shards
from riskengine.run.storage import damaged


def finished_trades(folder: RunFolder, columns: list[str]) -> Iterator[pa.Table]:
    """In pieces. Also checks the plan and the shards, from which they are priced again."""
    folder.manifest()
    count, found = folder.read_json("summary.json")["trades"], 0
    for piece in folder.pieces("trades", columns):
        found += len(piece)
        yield piece
    folder.check_plan()
    if found != count:
        raise damaged(folder / "trades.parquet", f"has {found:,} rows, not {count:,}")


def pnl_levels(folder: RunFolder) -> list[str]:
    pieces = folder.pieces("pnl", ["level"]) if folder.job().has_scenarios else ()
    return list(dict.fromkeys(n for piece in pieces for n in piece["level"].unique().to_pylist()))


def device_for(folder: RunFolder, requested: str) -> str:
    """By default the run's own, so that the numbers agree to the bit."""
    own = folder.manifest()["device"]
    device = resolve_device("cpu" if requested == "auto" and own == "cpu" else requested)
    if device != own:
        warn(f"The run used the {own} and this uses the {device}, so last digits will differ.")
    return device


def backend_for(folder: RunFolder, requested: str) -> Backend:
    return open_backend(device_for(folder, requested))


def stored_groups(folder: RunFolder, rows: Array) -> list[Trades]:
    """The resolved trades of these rows, a group for each kind. They keep their places in the
    whole portfolio."""
    plan, found, rows = StoredPlan(folder), [], np.sort(rows)
    starts = plan.chunk_starts()
    ends = np.searchsorted(rows, starts)
    for shard in read_shards(folder):
        first, wanted = starts[shard.chunk], rows[ends[shard.chunk] : ends[shard.chunk + 1]]
        if len(wanted) and (chosen := np.isin(first + plan.places(shard.name), wanted)).any():
            found.append(plan.renumbered(plan.rows(shard.name).take(np.flatnonzero(chosen)), first))
    return plan.groups(pa.concat_tables(found, promote_options="permissive")) if found else []


def export_run(folder: RunFolder, target: Path, overwrite: bool) -> list[Path]:
    folder.manifest()
    folder.read_json("summary.json")
    for name in folder.table_names():  # a missing one is refused before any is written
        folder.rows_at(name, np.empty(0, int))
    return export_tables(target, {n: folder.pieces(n) for n in folder.table_names()}, overwrite)
