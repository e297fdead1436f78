"""Adds the parts of a run into its result files."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array
from riskengine.inputs.cells import as_text
from riskengine.measures.appraisal import NUMBER_COLUMNS, POSITION_GREEKS
from riskengine.measures.greeks import MAIN_GREEKS
from riskengine.measures.totals import exact_totals, from_limbs, limb_totals
from riskengine.pricers.engine import BATCHES
from riskengine.pricers.montecarlo import standard_errors
from riskengine.run.folder import RunFolder, read_parquet
from riskengine.run.plan import Shard
from riskengine.run.tasks import matrix_of
from riskengine.settings import Job

STATUSES = ("priced", "expired", "failed")
PRICED, EXPIRED, FAILED = range(3)
CONTRIBUTIONS = {"historical": "es_contribution", "monte_carlo": "mc_es_contribution"}
VEGA_TENORS = {"1m": 1 / 12, "3m": 0.25, "6m": 0.5, "1y": 1, "2y": 2, "5y": 5, "10y": 10}
_LABELS = ("trade_id", "book", "product", "underlying")
_GREEKS = (*MAIN_GREEKS, "vanna", "dividend_rho", *POSITION_GREEKS)
_ZERO_WHEN_EXPIRED = ("price", "std_error", "value", "paths", *_GREEKS, *CONTRIBUTIONS.values())
_ADDITIVE = ("value", *POSITION_GREEKS, "jump_to_default", *CONTRIBUTIONS.values())


@dataclass(frozen=True)
class Grouping:
    """One way of dividing the rows. Names are sorted, so that row order leaves no trace."""

    level: str
    names: pa.Array
    codes: Array

    @classmethod
    def by(cls, level: str, column: pa.ChunkedArray) -> "Grouping":
        encoded = as_text(column).fill_null("").combine_chunks().dictionary_encode()
        order = pc.sort_indices(encoded.dictionary).to_numpy()
        ranks = np.argsort(order).astype(np.int32)
        return cls(level, encoded.dictionary.take(order), ranks[encoded.indices.to_numpy()])

    def count(self, where: Array) -> Array:
        return np.bincount(self.codes[where], minlength=len(self.names))

    def labels(self, repeats: int = 1) -> dict[str, pa.Array]:
        names = (
            self.names
            if repeats == 1
            else self.names.take(np.repeat(np.arange(len(self.names)), repeats))
        )
        return {"level": pa.repeat(self.level, len(names)), "name": names}


def _scatter_text(size: int, pieces: list[tuple[Array, pa.ChunkedArray]]) -> pa.ChunkedArray:
    places = np.full(size, -1)
    rows = np.concatenate([np.empty(0, int), *(rows for rows, _ in pieces)])
    places[rows] = np.arange(len(rows))
    texts = pa.chunked_array([chunk for _, text in pieces for chunk in text.chunks], pa.string())
    return texts.take(pa.array(places, mask=places < 0))


class TradeResults:
    """Every row's results, in input order. NaN stands for null."""

    def __init__(self, folder: RunFolder, job: Job, shards: list[Shard]) -> None:
        self.rows = rows = read_parquet(folder / "plan/rows.parquet")
        self.status = np.where(
            rows["message"].is_valid().to_numpy(), FAILED, rows["expired"].to_numpy()
        ).astype(np.int8)
        wanted = (
            "price",
            "std_error",
            "value",
            "paths",
            *(_GREEKS if "greeks" in job.measures else ()),
            # With no trade to price, no part would bring these.
            *([CONTRIBUTIONS["historical"]] if "var" in job.measures else ()),
            *([CONTRIBUTIONS["monte_carlo"]] if "mcvar" in job.measures else ()),
        )
        self.numbers = {name: np.full(len(rows), np.nan) for name in wanted}
        methods, notes, noise = [], [], []
        for shard in shards:
            part = folder.part(shard.name, "trades")
            places = part["row"].to_numpy()
            self.status[places[part["failed"].to_numpy()]] = FAILED
            self.absorb(part.drop_columns(["failed", "message", "method"]))
            methods.append((places, part["method"]))
            noted = part.filter(part["message"].is_valid())
            notes.append((noted["row"].to_numpy(), noted["message"]))
            if (folder / f"parts/{shard.name}.noise.parquet").exists():
                noise.append(folder.part(shard.name, "noise"))
        pa.default_memory_pool().release_unused()
        self.methods = _scatter_text(len(rows), methods)
        self.messages = rows["message"]
        if any(len(places) for places, _ in notes):
            numbered = (
                "row ",
                rows["row_number"].cast(pa.string()),
                ": ",
                _scatter_text(len(rows), notes),
                "",
            )
            self.messages = pc.coalesce(self.messages, pc.binary_join_element_wise(*numbered))
        self.noisy_rows = np.concatenate(
            [np.empty(0, int), *(part["row"].to_numpy() for part in noise)]
        )
        self.noise = np.vstack(
            [np.empty((0, BATCHES)), *(matrix_of(part["noise"]) for part in noise)]
        )
        self.noise[self.status[self.noisy_rows] == FAILED] = 0

        self.groupings = [Grouping("total", pa.array(["total"]), np.zeros(len(rows), np.int32))]
        for level in dict.fromkeys(("book", "underlying", "product", *job.group_by)):
            self.groupings.append(
                Grouping.by(
                    level, rows[f"tag:{level}" if f"tag:{level}" in rows.column_names else level]
                )
            )
        pa.default_memory_pool().release_unused()

    def absorb(self, part: pa.Table) -> None:
        places = part["row"].to_numpy()
        for name in part.column_names:
            if name != "row":
                if name not in self.numbers:
                    self.numbers[name] = np.full(len(self.rows), np.nan)
                self.numbers[name][places] = part[name].to_numpy()

    def settle_unpriced(self) -> None:
        failed, expired = (
            np.flatnonzero(self.status == FAILED),
            np.flatnonzero(self.status == EXPIRED),
        )
        for name, column in self.numbers.items():
            column[failed] = np.nan
            column[expired] = 0 if name in _ZERO_WHEN_EXPIRED else np.nan

    def table(self) -> pa.Table:
        columns = {name: self.rows[name] for name in _LABELS}
        columns |= {
            "status": pa.array(STATUSES).take(self.status),
            "message": self.messages,
            "method": self.methods,
        }
        for name in (*NUMBER_COLUMNS, *CONTRIBUTIONS.values()):
            if name in self.numbers:
                column = pa.array(self.numbers[name], from_pandas=True)
                columns[name] = column.cast(pa.int64()) if name == "paths" else column
        columns |= {name: self.rows[name] for name in ("quantity", "currency")}
        reserved = {*columns, *NUMBER_COLUMNS, *CONTRIBUTIONS.values()}
        for stored in self.rows.column_names:
            if stored.startswith("tag:"):
                name = stored.removeprefix("tag:")
                while name in reserved or name in columns:
                    name = f"tag_{name}"
                columns[name] = self.rows[stored]
        return pa.table(columns)

    def sum_by(self, grouping: Grouping, amounts: Array) -> Array:
        """A block at a time, which stays in the processor's cache."""
        count = len(grouping.names)
        limbs, size = np.zeros((count, 3), np.int64), max(1 << 15, count)
        for first in range(0, len(amounts), size):
            block = amounts[first : first + size]
            known = np.where(np.isnan(block), 0, block)
            limbs += limb_totals(known, grouping.codes[first : first + size], count)
        return from_limbs(limbs)

    def _errors(self, grouping: Grouping) -> Array:
        """From batch totals: trades that share draws do not have independent errors."""
        noisy, codes = np.unique(grouping.codes[self.noisy_rows], return_inverse=True)
        errors = np.zeros(len(grouping.names))
        errors[noisy] = standard_errors(exact_totals(self.noise, codes, len(noisy)))
        return errors

    def totals(self) -> pa.Table:
        tables = []
        for grouping in self.groupings:
            counts = {
                name: grouping.count(self.status == code) for code, name in enumerate(STATUSES)
            }
            sums = {
                n: self.sum_by(grouping, self.numbers[n]) for n in _ADDITIVE if n in self.numbers
            }
            state = {"trades": sum(counts.values()), **counts, "complete": counts["failed"] == 0}
            first = {"value": sums.pop("value"), "std_error": self._errors(grouping)}
            tables.append(pa.table(grouping.labels() | state | first | sums))
        return pa.concat_tables(tables)

    def vega_buckets(self) -> pa.Table:
        """Each trade's vega is shared between the two tenors around its expiry, linearly in
        time."""
        tenors, years = (
            list(VEGA_TENORS.values()),
            np.nan_to_num(self.numbers.get("years", np.zeros(len(self.rows)))),
        )
        groupings = self.groupings[:3]
        sums: list[list[Array]] = [[] for _ in groupings]
        for hat in np.eye(len(tenors)):
            vega = self.numbers["vega_1pt"] * np.interp(years, tenors, hat)
            for found, grouping in zip(sums, groupings, strict=True):
                found.append(self.sum_by(grouping, vega))
        return pa.concat_tables(
            pa.table(
                grouping.labels(len(tenors))
                | {
                    "bucket": tiled(list(VEGA_TENORS), len(grouping.names)),
                    "vega_1pt": np.column_stack(found).ravel(),
                }
            )
            for found, grouping in zip(sums, groupings, strict=True)
        )


def tiled(texts: Iterable[Any], times: int) -> pa.Array:
    distinct = pa.array([str(text) for text in texts], pa.string())
    return distinct.take(np.tile(np.arange(len(distinct)), times))
