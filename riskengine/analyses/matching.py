"""Brings the same trade ids of two runs together, in pieces that one process can hold."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from riskengine.analyses.stored import finished_trades
from riskengine.columns import Array, places_in
from riskengine.run.folder import RunFolder
from riskengine.run.shards import StoredPlan

_PIECE = "piece"


def _numbered(folder: RunFolder, columns: list[str]) -> Iterator[pa.Table]:
    start = 0
    for piece in finished_trades(folder, columns):
        yield piece.append_column("row", [np.arange(start, start := start + len(piece))])


def _spill(path: Path, tables: Iterable[tuple[pa.Table, Array]]) -> None:
    """Each table comes with the piece that each of its rows belongs to."""
    for table, pieces in tables:
        pyarrow.dataset.write_dataset(
            table.append_column(_PIECE, [pieces.astype(np.int64)]),
            path,
            basename_template=f"{table['row'][0] if len(table) else 0}-{{i}}.arrow",
            format="arrow",
            partitioning=[_PIECE],
            max_partitions=1 << 20,
            existing_data_behavior="overwrite_or_ignore",
        )


def _piece(path: Path, number: int, empty: pa.Table) -> pa.Table:
    if not (own := path / str(number)).exists():
        return empty
    return pyarrow.dataset.dataset(own, empty.schema, "arrow").to_table().sort_by("row")


def _ids(table: pa.Table) -> pa.ChunkedArray:
    return table["trade_id"].fill_null("")


def matched_pieces(
    folders: tuple[RunFolder, RunFolder], columns_of: Callable[[RunFolder], list[str]]
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Each run's results, with their `row`. Ids meet in partitions by their hash, and are then
    gathered by the first run's chunks, since a chunk's trades are stored together."""
    first, second = (StoredPlan(folder).chunk_starts() for folder in folders)
    results = [_numbered(folder, columns_of(folder)) for folder in folders]
    if (count := max(len(first), len(second)) - 1) == 1:
        yield pa.concat_tables(results[0]), pa.concat_tables(results[1])
        return
    empties = [next(own) for own in results]
    with tempfile.TemporaryDirectory(prefix="riskengine-") as name:
        hashed, gathered = ([Path(name, f"{use}-{n}") for n in (0, 1)] for use in "hg")
        for path, own in zip(hashed, results, strict=True):
            ids = ((table, _ids(table).to_numpy()) for table in own)
            _spill(path, ((t, pd.util.hash_array(i, categorize=False) % count) for t, i in ids))
        for number in range(count):
            a, b = map(_piece, hashed, (number, number), empties)
            chunks = np.searchsorted(first, a["row"].to_numpy(), "right") - 1
            # Trades that only the second run has come after all of the first's.
            alone = len(first) - 2 + np.searchsorted(second, b["row"].to_numpy(), "right")
            partners = places_in(_ids(b), _ids(a))
            homes = np.where(partners < 0, alone, np.append(chunks, 0)[partners])
            _spill(gathered[0], [(a, chunks[places_in(_ids(a), _ids(a))])])
            _spill(gathered[1], [(b, homes[places_in(_ids(b), _ids(b))])])
        for number in range(len(first) + len(second) - 2):
            a, b = map(_piece, gathered, (number, number), empties)
            if len(a) or len(b):
                yield a, b
