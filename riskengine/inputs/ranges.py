"""Cuts a large file into ranges of rows that separate processes can read."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from riskengine.columns import chunks_of
from riskengine.inputs.delimited import SEARCHED_BYTES, Head
from riskengine.inputs.headings import Headings
from riskengine.inputs.sheets import warn_of_skipped
from riskengine.inputs.table import Table, assemble
from riskengine.inputs.tables import explained, parquet_dataset, rows_in, table_from_arrow

_BATCH_ROWS = 1 << 15


def _with_schema(batch: pa.RecordBatch, named: dict[str, Any], schema: pa.Schema) -> pa.RecordBatch:
    def column(field: pa.Field) -> pa.Array:
        if field.name in batch.column_names:
            return batch[field.name].cast(field.type)
        return pa.repeat(named.get(field.name), len(batch)).cast(field.type)

    return pa.record_batch(list(map(column, schema)), schema=schema)


def _rows_of(group: Any, schema: pa.Schema, start: int, stop: int) -> list[pa.RecordBatch]:
    """A row group can only be decoded from its beginning, so a batch at a time."""
    found, seen = [], 0
    # The columns of a folder that are in the names of its files.
    named = pyarrow.dataset.get_partition_keys(group.partition_expression)
    with pq.ParquetFile(group.path) as file:
        for batch in file.iter_batches(_BATCH_ROWS, [group.row_groups[0].id], use_threads=False):
            if seen + len(batch) > start:
                own = batch[max(0, start - seen) : stop - seen]
                found.append(_with_schema(own, named, schema))
            if (seen := seen + len(batch)) >= stop:
                break
    return found


@dataclass(frozen=True)
class ParquetRange:
    path: Path
    schema: pa.Schema
    pieces: list[tuple[Any, int, int]]  # row groups, each with the rows to take from it

    def read(self, headings: Headings) -> tuple[Table, int] | None:
        """Its rows, numbered from its own start, and how many numbers they use up."""
        with explained(self.path):
            batches = [
                b for group, *rows in self.pieces for b in _rows_of(group, self.schema, *rows)
            ]
        cells = pa.Table.from_batches(batches, self.schema)
        return table_from_arrow(self.path.name, cells, headings, is_chunk=True), len(cells)


@dataclass(frozen=True)
class TextRange:
    path: Path
    head: Head
    start: int  # in bytes
    stop: int

    def read(self, headings: Headings) -> tuple[Table, int] | None:
        """None unless it is plain UTF-8 rows that end with the range."""
        with explained(self.path), self.path.open("rb") as file:
            file.seek(self.start)
            parsed = self.head.even_rows(file.read(self.stop - self.start), 0, headings)
        if parsed is None:
            return None
        above = len(self.head.rows) if self.start == self.head.size else 0
        numbers, header = above + 1 + np.arange(len(parsed)), self.head.header
        table = assemble(self.path.name, header, parsed.columns, numbers, headings, is_chunk=True)
        table.delimiter = self.head.delimiter
        if above:
            warn_of_skipped(self.path.name, self.head.above, 1, headings)
        return table, above + len(parsed)


Range: TypeAlias = ParquetRange | TextRange


def _parquet_ranges(path: Path, dataset: pq.ParquetDataset, rows: int) -> list[Range]:
    pieces = []
    for group in (group for part in dataset.fragments for group in part.split_by_row_group()):
        size = group.row_groups[0].num_rows
        ends = np.linspace(0, size, -(-size // rows) + 1).astype(int).tolist()
        pieces += [(group, *span) for span in pairwise(ends)]
    sizes = np.array([stop - start for _, start, stop in pieces])
    plain = (
        f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f
        for f in dataset.schema
    )
    schema = pa.schema(plain)
    return [ParquetRange(path, schema, pieces[own]) for own in chunks_of(sizes, rows)]


def _text_ranges(path: Path, headings: Headings, rows: int) -> list[Range]:
    size = path.stat().st_size
    with path.open("rb") as file:
        sample = b"".join(file.read(SEARCHED_BYTES).rpartition(b"\n")[:2])
        step = rows * len(sample) // max(1, sample.count(b"\n"))
        # Packed files, workbooks and other encodings all have bytes that UTF-8 text has not.
        if not 0 < step < size or b"\0" in sample or "\ufffd" in sample.decode(errors="replace"):
            return []
        plain = sample.removeprefix("\ufeff".encode())
        head = Head.of(path.name, plain, headings)
        head = Head(head.delimiter, head.rows, head.size + len(sample) - len(plain))
        ends = [head.size]
        while ends[-1] < size:
            file.seek(ends[-1] + step)
            ends.append(min(size, ends[-1] + step + len(file.readline())))
    return [TextRange(path, head, *span) for span in pairwise(ends)]


def ranges_of(path: Path, headings: Headings, rows: int) -> list[Range]:
    """Of about so many rows. There are none if the file is small, or can only be read whole."""
    with explained(path):
        if (dataset := parquet_dataset(path, headings)) is None:
            found = _text_ranges(path, headings, rows)
        else:
            found = _parquet_ranges(path, dataset, rows) if rows_in(dataset) > rows else []
    return found if len(found) > 1 else []
