"""A what-if's file of extra trades, completed from the run that they would join."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from riskengine.columns import Array
from riskengine.inputs.cells import CellReader, as_text
from riskengine.inputs.headings import split_unit
from riskengine.inputs.names import matched
from riskengine.inputs.positions import drop_sides
from riskengine.inputs.rows import Rows
from riskengine.inputs.spelling import simplified
from riskengine.inputs.symbols import fill_from_symbols
from riskengine.inputs.table import Table
from riskengine.inputs.tables import read_table
from riskengine.notices import some, warn, withholding
from riskengine.resolve.columns import portfolio_headings
from riskengine.resolve.labels import without_totals
from riskengine.resolve.stress import read_stress_file, selectors_in
from riskengine.resolve.terms import TERMS
from riskengine.run.folder import RunFolder
from riskengine.run.shards import StoredPlan
from riskengine.settings import Job


def _tags_that_count(folder: RunFolder, job: Job) -> list[str]:
    """Those that the run is grouped or stressed by. A term is each trade's own."""
    columns = StoredPlan(folder).chunk_rows(0).column_names
    tags = (name.removeprefix("tag:") for name in columns if name.startswith("tag:"))
    selectors = selectors_in(read_stress_file(job.stress, job)) if job.stress else ()
    grouped = {*job.group_by} - {*TERMS}
    return [tag for tag in tags if tag in grouped or simplified(tag) in selectors]


def _by_underlying(folder: RunFolder, tag: str) -> pd.Series:
    """Of the underlyings whose trades all have the same."""
    plan, seen = StoredPlan(folder), []
    for chunk in range(len(plan.chunk_starts()) - 1):
        rows = plan.chunk_rows(chunk, ["underlying", f"tag:{tag}"])
        pairs = pa.table([rows[0], as_text(rows[1])], ["underlying", "tag"])
        seen.append(pairs.to_pandas().dropna().drop_duplicates())
    agreed = pd.concat(seen).drop_duplicates().drop_duplicates("underlying", keep=False)
    return agreed.set_index("underlying")["tag"]


def _inherit(table: Table, job: Job, known: dict[str, pd.Series]) -> tuple[bool, list[str]]:
    """Whether the table changed, and the tags in which a blank was filled."""
    fill_from_symbols(rows := Rows(table.copy(), job))
    names = as_text(rows.column("underlying")).fill_null("").to_pylist()
    before, filled = list(table.columns), []
    for tag, values in known.items():
        spelt = next((name for name in before if simplified(name) == simplified(tag)), tag)
        own = as_text(rows.column(spelt)).to_pandas()
        whole = own.fillna(values.reindex(matched(names, values.index)).reset_index(drop=True))
        filled += [tag] * bool(whole.count() > own.count())
        if spelt != tag:
            del table.columns[spelt]
        table.columns[tag] = pa.chunked_array([pa.array(whole, pa.string(), from_pandas=True)])
    return bool(filled) or before != list(table.columns), filled


def _write(table: Table, path: Path) -> Path:
    """So that it reads as its source did."""
    units = dict.fromkeys(table.in_percent, " (%)") | dict.fromkeys(table.in_basis_points, " (bp)")
    headings = [name + units.get(name, "") * (split_unit(name)[1] == 1) for name in table.columns]
    cells = pa.table(list(table.columns.values()), headings)
    if table.delimiter is None:
        pq.write_table(cells, path := path.with_suffix(".parquet"))
    else:
        options = pyarrow.csv.WriteOptions(delimiter=table.delimiter)
        pyarrow.csv.write_csv(cells, path := path.with_suffix(".csv"), options)
    return path


def completed(folder: RunFolder, job: Job, scratch: Path, quantities: Array | None = None) -> Path:
    """The job's portfolio, with any `quantities` in place of its own. A trade that lacks a tag
    that counts takes its underlying's, or a hedge would escape its sector's shocks and limits."""
    assert job.portfolio is not None
    with withholding():  # its run gives them
        known = {tag: _by_underlying(folder, tag) for tag in _tags_that_count(folder, job)}
        if not known and quantities is None:
            return job.portfolio
        table = without_totals(read_table(job.portfolio, portfolio_headings(), job))
        changed, filled = _inherit(table, job, known)
    if not changed and quantities is None:
        return job.portfolio
    Rows(table, job).refuse_faults()
    if filled:
        warn(f"{table.name}: those with no {some(filled)} take that of their underlying.")
    if quantities is not None:
        drop_sides(table)
        cells = pa.array(quantities)
        if table.delimiter is not None:
            mark = CellReader(table, job).decimal_mark or "."
            digits = (np.format_float_positional(q, min_digits=4) for q in quantities)
            cells = pa.array([text.replace(".", mark) for text in digits])
        table.columns["quantity"] = pa.chunked_array([cells])
    return _write(table, scratch / job.portfolio.name)
