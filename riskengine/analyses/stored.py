"""A finished run's resolved trades, ready to be priced again."""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from riskengine.backends import open_backend, resolve_device
from riskengine.backends.base import Backend
from riskengine.columns import Array
from riskengine.products.base import Trades
from riskengine.run.folder import RunFolder, read_parquet
from riskengine.run.plan import read_shards
from riskengine.run.shards import groups_in

log = logging.getLogger(__name__)


def finished_trades(folder: RunFolder, columns: list[str] | None = None) -> pa.Table:
    folder.manifest()
    folder.read_json("summary.json")
    return read_parquet(folder / "trades.parquet", columns)


def device_for(folder: RunFolder, requested: str) -> str:
    """By default the run's own, so that the numbers agree to the bit."""
    own = folder.manifest()["device"]
    device = resolve_device("cpu" if requested == "auto" and own == "cpu" else requested)
    if device != own:
        log.warning(
            "The run used the %s and this uses the %s, so last digits will differ.", own, device
        )
    return device


def backend_for(folder: RunFolder, requested: str) -> Backend:
    return open_backend(device_for(folder, requested))


def stored_groups(folder: RunFolder, wanted: Array) -> Iterator[Trades]:
    """The resolved trades of the rows where the mask is set."""
    for shard in read_shards(folder):
        path = folder / f"shards/{shard.name}.parquet"
        if (chosen := wanted[read_parquet(path, ["row"])["row"].to_numpy()]).any():
            yield from groups_in(read_parquet(path).take(np.flatnonzero(chosen)))
