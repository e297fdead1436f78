"""Finds the ids that several rows share, in a file that no process holds.

Each chunk stores its ids in partitions, by their hash, and each partition is then searched alone.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from riskengine.columns import Array, groups_of
from riskengine.files import published
from riskengine.resolve.labels import repeats_in
from riskengine.workers.steps import FolderStore

CHUNKS_A_PARTITION = 8


def store_ids(store: FolderStore, chunk: int, ids: pa.ChunkedArray, partitions: int) -> None:
    rows = np.arange(len(ids), dtype=np.int32)
    whole = pa.record_batch({"id": ids.combine_chunks(), "row": rows}).drop_null()
    homes = np.zeros(len(whole), np.uint64)
    if partitions > 1:
        homes = pd.util.hash_array(whole["id"].to_numpy(False), categorize=False) % partitions
    members = dict(groups_of(homes.astype(np.uint16)))
    with (
        published(store.path / f"ids-{chunk}") as draft,
        pa.ipc.new_file(draft, whole.schema) as file,
    ):
        for partition in range(partitions):
            file.write_batch(whole.take(members.get(partition, rows[:0])))


def find_duplicates(store: FolderStore, partition: int, chunks: int) -> dict[int, Array]:
    """The rows of each chunk that has any."""
    batches = []
    for chunk in range(chunks):
        with pa.OSFile(str(store.path / f"ids-{chunk}")) as file:
            batches.append(pa.ipc.open_file(file).get_batch(partition))
    ids = pa.Table.from_batches(batches)
    shared = repeats_in(ids["id"])
    owners = np.searchsorted(np.cumsum([len(batch) for batch in batches]), shared, "right")
    return {chunk: ids["row"].take(shared[own]).to_numpy() for chunk, own in groups_of(owners)}
