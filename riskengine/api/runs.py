"""Running a job, and reading its results."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskengine.analyses.stored import export_run
from riskengine.analyses.tables import as_html
from riskengine.api.arguments import AnyPath, Market, Source, called
from riskengine.inputs.job import make_job
from riskengine.notices import some
from riskengine.pipeline import driver
from riskengine.run.folder import RunFolder

_Table = TypeVar("_Table", pd.DataFrame, pa.Table)
_TOTALS = ["name", "trades", "failed", "value", "cash_delta", "cash_gamma", "vega_1pt", "theta_1d"]
_TOP_ROWS = 10


@dataclass(frozen=True, repr=False)
class Run:
    """A finished run. Each table is read from its folder when asked for."""

    path: Path
    summary: dict[str, Any]
    manifest: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)

    def _read(self, name: str, *filters: tuple[str, str, Any]) -> pd.DataFrame | None:
        table = RunFolder(self.path).result(name, filters=list(filters) or None)
        return None if table is None else table.to_pandas()

    def _lacks(self, name: str) -> KeyError:
        measures = self.manifest["settings"]["measures"]
        cause = "it was given none" if name == "limits" else f"its measures are {measures}"
        return KeyError(f"{self.path} has no {name} table; {cause}")

    def table(self, name: str) -> pd.DataFrame:
        if (table := self._read(name)) is None:
            raise self._lacks(name)
        return table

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

    @property
    def sensitivities(self) -> pd.DataFrame:
        return self.table("sensitivities")

    @property
    def limits(self) -> pd.DataFrame:
        return self.table("limits")

    @property
    def stress(self) -> pd.DataFrame:
        """The rows of `pnl` that are of stress scenarios."""
        if (table := self._read("pnl", ("kind", "=", "stress"))) is None or table.empty:
            raise self._lacks("stress")
        return table

    def export(self, target: AnyPath, overwrite: bool = False) -> list[Path]:
        """Writes every table to a workbook (.xlsx) or a folder of CSV files, or the trades to a
        .csv."""
        with called() as arguments:
            return export_run(RunFolder(self.path), arguments.path("target", target), overwrite)

    def _in_words(self) -> str:
        summary, date = self.summary, self.manifest["settings"].get("date")
        counts = (f"{summary[n]:,} {n}" for n in ("priced", "expired", "failed") if summary[n])
        words = [f"{date}"] * bool(date) + [*counts]
        words += [f"value {summary['value']:,.2f} {summary['currency'] or ''}".strip()]
        if "limits" in summary:
            words.append(f"{summary['breached']:,} of {summary['limits']:,} limits breached")
        return ", ".join(words + ["incomplete"] * (not summary["complete"]))

    def __repr__(self) -> str:
        return f"<Run {str(self.path)!r}: {self._in_words()}>"

    def _repr_html_(self) -> str:
        from riskengine.reports.page import failed_trades

        total, folder, shown = ("level", "=", "total"), RunFolder(self.path), {}
        if (limits := self._read("limits")) is not None:
            limits = limits.sort_values("breached", ascending=False, kind="stable")[:_TOP_ROWS]
            shown["Limits most used"] = limits.assign(
                utilisation=limits["utilisation"].map("{:.1%}".format)
            )
        books = folder.table("totals", filters=[("level", "in", ["total", "book"])]).to_pandas()
        shown["Books"] = books.filter(_TOTALS)
        if (risk := self._read("risk", total)) is not None:
            shown["VaR and ES"] = risk[["kind", "measure", "confidence", "value", "complete"]]
        if (stress := self._read("pnl", total, ("kind", "=", "stress"))) is not None:
            shown["Worst stress"] = stress.nsmallest(_TOP_ROWS, "pnl")[["scenario", "pnl"]]
        if failed := min(self.summary["failed"], _TOP_ROWS):
            rows = pd.DataFrame(failed_trades(folder, failed))
            shown["First failed trades"] = rows[["trade_id", "message"]]
        remarks = [self._in_words()]
        if warnings := self.summary.get("warnings"):
            remarks.append(f"Warnings: {some(warnings)}")
        return as_html(f"Run {self.path.name}", remarks, shown)


def load_run(path: AnyPath) -> Run:
    with called() as arguments:
        folder = RunFolder(arguments.path("path", path))
        manifest = folder.manifest()
        return Run(folder.path, folder.read_json("summary.json"), manifest)


def run_job(
    portfolio: Source | None = None,
    out: AnyPath | None = None,
    *,
    job: AnyPath | None = None,
    market: Market | None = None,
    history: Source | None = None,
    stress: Source | None = None,
    limits: Source | None = None,
    payoffs: AnyPath | Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
    client: Any = None,
    **options: Any,
) -> Run:
    """Does what `riskengine run` does, on the caller's Dask `client` if there is one.

    Raises `InputError` where the command would exit with 2. Failed trades and breached limits
    raise nothing.
    """
    with called() as arguments:
        inputs = {"market": market, "history": history, "stress": stress, "limits": limits}
        given = arguments.options(portfolio=portfolio, payoffs=payoffs, **inputs, **options)
        settings = make_job(None if job is None else arguments.path("job", job), out=out, **given)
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
