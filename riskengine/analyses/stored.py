"""A finished run's resolved trades, ready to be priced again."""

import numpy as np
import pyarrow as pa

from riskengine.backends import open_backend, resolve_device
from riskengine.backends.base import Backend
from riskengine.columns import Array
from riskengine.notices import warn
from riskengine.products.trades import Trades
from riskengine.run.folder import RunFolder, damaged
from riskengine.run.shards import StoredPlan, read_shards


def finished_trades(folder: RunFolder) -> pa.Table:
    """Also checks the plan and the shards, from which they are priced again."""
    folder.manifest()
    count, trades = folder.read_json("summary.json")["trades"], folder.table("trades")
    folder.check_plan()
    if len(trades) != count:
        raise damaged(folder / "trades.parquet", f"has {len(trades):,} rows, not {count:,}")
    return trades


def device_for(folder: RunFolder, requested: str) -> str:
    """By default the run's own, so that the numbers agree to the bit."""
    own = folder.manifest()["device"]
    device = resolve_device("cpu" if requested == "auto" and own == "cpu" else requested)
    if device != own:
        warn(f"The run used the {own} and this uses the {device}, so last digits will differ.")
    return device


def backend_for(folder: RunFolder, requested: str) -> Backend:
    return open_backend(device_for(folder, requested))


def stored_groups(folder: RunFolder, wanted: Array) -> list[Trades]:
    """The resolved trades of the rows where the mask is set, a group for each kind."""
    plan, found = StoredPlan(folder), []
    for shard in read_shards(folder):
        if (chosen := wanted[plan.places(shard.name)]).any():
            found.append(plan.rows(shard.name).take(np.flatnonzero(chosen)))
    return plan.groups(pa.concat_tables(found, promote_options="permissive")) if found else []
