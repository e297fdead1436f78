"""The Python API. Options are those of a job file; see `riskengine.settings.Job`."""

import inspect
import os
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskengine.errors import InputError
from riskengine.extensions import register as register
from riskengine.inputs.job import make_job
from riskengine.notices import collecting
from riskengine.pipeline import driver
from riskengine.reports.export import export_tables
from riskengine.run.folder import RunFolder

AnyPath: TypeAlias = str | os.PathLike[str]
_Table = TypeVar("_Table", pd.DataFrame, pa.Table)


@dataclass(frozen=True)
class Run:
    """A finished run. Each table is read from its folder when asked for."""

    path: Path
    summary: dict[str, Any]
    manifest: dict[str, Any]

    def table(self, name: str) -> pd.DataFrame:
        table = RunFolder(self.path).result(name)
        if table is None:
            raise KeyError(
                f"{self.path} has no {name} table; its measures are "
                f"{self.manifest['settings']['measures']}"
            )
        return table.to_pandas()

    @property
    def trades(self) -> pd.DataFrame:
        return self.table("trades")

    @property
    def totals(self) -> pd.DataFrame:
        return self.table("totals")

    @property
    def pnl(self) -> pd.DataFrame:
        return self.table("pnl")

    @property
    def risk(self) -> pd.DataFrame:
        return self.table("risk")

    def export(self, target: AnyPath, overwrite: bool = False) -> list[Path]:
        """Writes every table to a workbook (.xlsx) or a folder of CSV files, or the trades to a
        .csv."""
        folder = RunFolder(self.path)
        for name in folder.table_names():  # a missing one is refused before any is written
            folder.rows_at(name, np.empty(0, int))
        tables = {name: folder.pieces(name) for name in folder.table_names()}
        return export_tables(Path(target), tables, overwrite)


def load_run(path: AnyPath) -> Run:
    folder = RunFolder(Path(path))
    manifest = folder.manifest()
    return Run(folder.path, folder.read_json("summary.json"), manifest)


def _as_arrow(frame: pd.DataFrame) -> pa.Table:
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    columns = []
    for _, column in frame.items():
        try:
            columns.append(pa.array(column, from_pandas=True))
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers and text in one column
            columns.append(pa.array(column.astype("string"), from_pandas=True))
    return pa.table(columns, [str(name) for name in frame.columns])


def _saved(functions: Any, path: Path) -> Path:
    """Only their text is used."""
    try:
        texts = map(inspect.getsource, [functions] if callable(functions) else functions)
        path.write_text("\n".join(map(textwrap.dedent, texts)), encoding="utf-8")
    except (OSError, TypeError) as error:
        raise InputError(
            f"payoffs: a function's source cannot be read ({error}); give a file."
        ) from error
    return path


def run_job(
    portfolio: AnyPath | pd.DataFrame | pa.Table | None = None,
    out: AnyPath | None = None,
    *,
    job: AnyPath | None = None,
    client: Any = None,
    **options: Any,
) -> Run:
    """Does what `riskengine run` does, on the caller's Dask `client` if there is one.

    Raises `InputError` where the command would exit with 2. Failed trades raise nothing.
    """
    with collecting(), tempfile.TemporaryDirectory() as scratch:
        if isinstance(portfolio, pd.DataFrame | pa.Table):
            table = _as_arrow(portfolio) if isinstance(portfolio, pd.DataFrame) else portfolio
            pq.write_table(table, portfolio := Path(scratch, "portfolio.parquet"))
        if callable(functions := options.get("payoffs")) or isinstance(functions, list | tuple):
            options["payoffs"] = _saved(functions, Path(scratch, "payoffs.py"))
        settings = make_job(
            None if job is None else Path(job), portfolio=portfolio, out=out, **options
        )
        driver.run(settings, client=client)
    assert settings.out is not None
    return load_run(settings.out)


def price(portfolio: _Table, **options: Any) -> _Table:
    """The rows of trades.parquet for this portfolio, priced in this process unless told
    otherwise."""
    if not {"executor", "scheduler", "client"} & options.keys():
        options["executor"] = "local"
    with tempfile.TemporaryDirectory() as scratch:
        trades = pq.read_table(
            run_job(portfolio, Path(scratch, "run"), **options).path / "trades.parquet"
        )
    return (
        trades.to_pandas().set_axis(portfolio.index)
        if isinstance(portfolio, pd.DataFrame)
        else trades
    )
