"""A run's plan, read in whichever format the run has."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from riskengine.columns import Array
from riskengine.market.pools import Pools
from riskengine.market.scenarios import Scenarios
from riskengine.products.trades import Trades
from riskengine.run import format_1
from riskengine.run.folder import RunFolder
from riskengine.run.layout import rows_file
from riskengine.run.storage import parquet_columns, read_parquet

# Format 2 cuts the portfolio into chunks, each of which is stored as format 1 stores the whole.
_FORMATS = {1: format_1, 2: format_1}


@dataclass(frozen=True)
class Shard:
    name: str
    label: str
    trades: int
    seconds: float
    pieces: int  # above 1 for a heavy trade, whose paths are shared out in about that many tasks
    sha256: str = ""
    origin: str = ""  # in a rerun, the earlier run's shard whose results these trades keep
    chunk: int = 0  # of the portfolio, within which its trades' rows are numbered


def read_shards(folder: RunFolder) -> list[Shard]:
    return [Shard(**entry) for entry in folder.read_json("plan/plan.json")["shards"]]


class StoredPlan:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self._format = folder, _FORMATS[folder.manifest()["format_version"]]

    def pools(self) -> Pools:
        return self._format.read_pools(self.folder / "plan/market.npz")  # type: ignore[no-any-return]

    def scenarios(self) -> Scenarios:
        return self._format.read_scenarios(self.folder / "plan/scenarios.npz")  # type: ignore[no-any-return]

    def numbering(self) -> dict[str, pa.Array]:
        """The books, underlyings and currencies, in the order that trades number them."""
        currencies = pa.array(self.folder.read_json("plan/plan.json")["currencies"])
        return {"currency": currencies} | {
            level: read_parquet(self.folder / f"plan/{level}s.parquet")["name"]
            for level in ("book", "underlying")
        }

    def chunk_starts(self) -> Array:
        """The place in the portfolio of each chunk's first row, and then of its end."""
        sizes = self.folder.read_json("plan/plan.json").get("chunks")
        return np.cumsum([0, *(sizes or [len(self.chunk_rows(0, ["expired"]))])])

    def chunk_rows(self, chunk: int, columns: list[str] | None = None) -> pa.Table:
        """The labels, tags and faults of its input rows."""
        return read_parquet(self.folder / f"plan/{rows_file(chunk)}", columns)

    def chunk_columns(self, chunk: int) -> list[str]:
        return parquet_columns(self.folder / f"plan/{rows_file(chunk)}")

    def rows(self, shard: str, columns: list[str] | None = None) -> pa.Table:
        """A row a trade, to choose among for `groups`."""
        return read_parquet(self.folder / f"shards/{shard}.parquet", columns)

    def places(self, shard: str) -> Array:
        """Of its trades in their chunk."""
        return np.asarray(self.rows(shard, [self._format.ROW])[0].to_numpy())

    def earlier_places(self, shard: str) -> Array:
        """Of a carried shard's trades, in their chunk of the earlier run."""
        return np.asarray(self.rows(shard, [self._format.EARLIER_ROW])[0].to_numpy())

    def renumbered(self, rows: pa.Table, first: int) -> pa.Table:
        """As trades of a chunk that starts here in the portfolio."""
        name = self._format.ROW
        return rows.set_column(rows.column_names.index(name), name, [first + rows[name].to_numpy()])

    def groups(self, rows: pa.Table) -> list[Trades]:
        return list(self._format.groups_in(rows))

    def all_groups(self, chunks: Collection[int] | None = None) -> Iterator[Trades]:
        """A chunk's shards are read together, since each group costs more than its rows do."""
        for chunk, shards in groupby(read_shards(self.folder), lambda shard: shard.chunk):
            if chunks is None or chunk in chunks:
                tables = [self.rows(shard.name) for shard in shards]
                yield from self.groups(pa.concat_tables(tables, promote_options="permissive"))

    def kernel_chunks(self) -> list[int] | None:
        """Those that between them need every kernel of the run, if that is known."""
        return self.folder.read_json("plan/plan.json").get("kernel_chunks")  # type: ignore[no-any-return]
