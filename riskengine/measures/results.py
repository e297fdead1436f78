"""The results of every row in one chunk of a portfolio, gathered from the parts of a run."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, examples_of, places_in, row_codes, sorted_codes
from riskengine.inputs.cells import as_text
from riskengine.measures.sums import Groups
from riskengine.measures.totals import limb_totals
from riskengine.products import PRODUCTS
from riskengine.products.base import Column

STATUSES = ("priced", "expired", "failed")
PRICED, EXPIRED, FAILED = range(3)
TOTALS = "totals"  # what a trade is left out of when an additive column lacks it
LEFT_OUT = "it is left out of"  # begins the reason in its message
_TEXTS = ("message", "method", "model_used")
_LABELS = ("trade_id", "book", "product", "underlying")
# Of the tables of trades and totals, and of their parts, whatever the measures.
FIXED_COLUMNS = frozenset(
    (*_LABELS, *_TEXTS, *STATUSES, "row", "status", "quantity", "currency")
) | {"level", "name", "trades", "complete", "left_out"}


@dataclass(frozen=True)
class Grouping(Groups):
    """With the group of each row."""

    codes: Array

    @classmethod
    def by(
        cls, rank: int, level: str, column: pa.ChunkedArray, more: Sequence[pa.Array] = ()
    ) -> "Grouping":
        """It also has a group for each of `more` names."""
        texts = as_text(column).fill_null("")
        names, codes = sorted_codes(
            pa.concat_arrays([texts.combine_chunks(), *(own.cast(texts.type) for own in more)])
        )
        return cls(rank, level, names, codes[: len(column)])

    def count(self, where: Array) -> Array:
        return np.bincount(self.codes[where], minlength=len(self.names))


def level_column(columns: Collection[str], level: str) -> str:
    """Among those of a plan's rows."""
    return f"tag:{level}" if f"tag:{level}" in columns else level


def _groupings(rows: pa.Table, tags: Sequence[str], legs: pa.Array) -> list[Grouping]:
    found = [Grouping(0, "total", pa.array(["total"]), np.zeros(len(rows), np.int32))]
    for level in dict.fromkeys(("book", "underlying", "product", *tags)):
        column = rows[level_column(rows.column_names, level)]
        found.append(Grouping.by(len(found), level, column, [legs] * (level == "underlying")))
    return found


def _scatter_text(size: int, pieces: list[tuple[Array, pa.ChunkedArray]]) -> pa.ChunkedArray:
    places = np.full(size, -1)
    rows = np.concatenate([np.empty(0, int), *(rows for rows, _ in pieces)])
    places[rows] = np.arange(len(rows))
    texts = pa.chunked_array([chunk for _, text in pieces for chunk in text.chunks], pa.string())
    return texts.take(pa.array(places, mask=places < 0))


class Part(Protocol):
    """A table that a shard has stored."""

    def read(self, columns: list[str] | None = None) -> pa.Table: ...

    def rows_at(self, places: Array, columns: list[str]) -> pa.Table: ...


class TradeResults:
    """In input order. NaN stands for null."""

    def __init__(
        self,
        rows: pa.Table,
        numbering: dict[str, pa.Array],
        stored: Callable[[str], Sequence[Part]],
        columns: list[Column],
        tags: Sequence[str],
    ) -> None:
        """`rows` is the plan's, with `numbering`: the books, underlyings and currencies in the
        order that trades number them. `stored` gives every shard's part of a kind."""
        self.rows, self.numbering, self.stored, self.columns = rows, numbering, stored, columns
        refused = rows["message"].is_valid().to_numpy()
        self.status = np.where(refused, FAILED, rows["expired"].to_numpy()).astype(np.int8)
        self.numbers: dict[str, Array] = {}
        self._texts: dict[str, list[tuple[Array, pa.ChunkedArray]]] = {name: [] for name in _TEXTS}
        none = pa.schema({"row": pa.int64(), "what": pa.string()}).empty_table()
        self._left_out = pa.concat_tables([none, *self.parts("left_out")])
        for column in columns:
            if column.text:
                self._texts[column.name] = []
        with_legs = pa.array([product.name for product in PRODUCTS.values() if product.has_legs])
        listing = np.flatnonzero(pc.is_in(rows["product"], with_legs).to_numpy())
        legs = pc.split_pattern(rows["underlying"].take(listing), ";").combine_chunks()
        self.groupings, self.has_legs = (
            _groupings(rows, tags, legs.flatten()),
            len(legs.flatten()) > len(legs),
        )
        # Product is a level of the totals alone, unless it is asked for.
        self.risk_groupings = [g for g in self.groupings if g.level != "product" or g.level in tags]
        (self.by_underlying,) = (g for g in self.groupings if g.level == "underlying")
        self._legs = listing[legs.value_parent_indices().to_numpy()], legs.flatten()

    def parts(self, kind: str) -> Iterator[pa.Table]:
        return (part.read() for part in self.stored(kind))

    def by_leg(self, name: str) -> tuple[Array, pa.Array, Array]:
        """The rows, underlyings and amounts of the legs of trades that have this figure."""
        none = pa.schema({"row": pa.int64(), "underlying": pa.int64(), "amount": pa.float64()})
        found = pa.concat_tables(
            [none.empty_table(), *self.parts(f"legs_{name}")], promote_options="permissive"
        )
        found = found.filter(~np.isnan(self.numbers[name][found["row"].to_numpy()]))
        names = self.numbering["underlying"].take(found["underlying"])
        return found["row"].to_numpy(), names, found["amount"].to_numpy()

    def moved_to_legs(self, name: str, weights: Array) -> Array:
        """The limbs that take a figure from each trade's group, by underlying, to its legs'."""
        (rows, names, amounts), by = self.by_leg(name), self.by_underlying
        whole = np.unique(rows)
        added = limb_totals(amounts * weights[rows], places_in(names, by.names), len(by.names))
        own = self.numbers[name][whole] * weights[whole]
        return np.asarray(added - limb_totals(own, by.codes[whole], len(by.names)))

    def count_touching(self, grouping: Grouping, where: Array) -> Array:
        """As its `count`, but a trade also touches the underlyings of its legs."""
        counts = grouping.count(where)
        if self.has_legs and grouping.level == "underlying":
            rows, names = self._legs
            codes = places_in(names, grouping.names)
            counts = counts + np.bincount(
                codes[where[rows] & (codes != grouping.codes[rows])], minlength=len(counts)
            )
        return counts

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        """Rows that no grouping tells apart share a cell. Each row's, and a row of each."""
        cells = row_codes(np.column_stack([grouping.codes for grouping in self.groupings]))
        return cells, examples_of(cells)

    def limbs(self, groupings: Sequence[Grouping], amounts: Iterable[Array]) -> list[Array]:
        """For each grouping, exact sums by group, amount and limb, with NaN as zero."""
        cells, examples = self._cells
        known = (np.where(np.isnan(own), 0, own) for own in amounts)
        by_cell = np.stack([limb_totals(own, cells, len(examples)) for own in known], axis=1)
        found = [np.zeros((len(by.names), *by_cell.shape[1:]), np.int64) for by in groupings]
        for grouping, sums in zip(groupings, found, strict=True):
            np.add.at(sums, grouping.codes[examples], by_cell)
        return found

    def left_out_of(self, what: str | None = None) -> Array:
        """The rows that have a price, but are missing from these tables, or from any."""
        found = self._left_out.filter(pc.field("what") == what) if what else self._left_out
        missing = np.isin(np.arange(len(self.rows)), found["row"].to_numpy())
        return np.asarray(missing & (self.status != FAILED))

    def missing_from(self, what: str) -> Array:
        """The rows that make these tables incomplete."""
        return np.asarray((self.status == FAILED) | self.left_out_of(what))

    def gather(self, parts: Iterable[pa.Table], present: Iterable[str]) -> None:
        """Adds a pass over the trades. The `present` columns are those that any chunk has."""
        for name in present:
            self._number(name)
        for part in parts:
            places = part["row"].to_numpy()
            self.status[places[part["failed"].to_numpy()]] = FAILED
            for name in set(part.column_names) - {"row", "failed", *self._texts}:
                self._number(name)[places] = part[name].to_numpy()
            for name, pieces in self._texts.items():
                if name in part.column_names and len(
                    said := part.select(["row", name]).drop_null()
                ):
                    pieces.append((said["row"].to_numpy(), said[name]))
        failed, expired = (np.flatnonzero(self.status == code) for code in (FAILED, EXPIRED))
        for column in self.columns:
            if (numbers := self.numbers.get(column.name)) is not None:
                numbers[failed], numbers[expired] = (
                    np.nan,
                    0 if column.zero_when_expired else np.nan,
                )

    def _number(self, name: str) -> Array:
        if name not in self.numbers:
            self.numbers[name] = np.full(len(self.rows), np.nan)
        return self.numbers[name]

    @property
    def messages(self) -> pa.ChunkedArray:
        notes = _scatter_text(len(self.rows), self._texts["message"])
        if "note" in self.rows.column_names and self.rows["note"].null_count < len(self.rows):
            both = pc.binary_join_element_wise(self.rows["note"], notes, "; ")
            notes = pc.coalesce(both, self.rows["note"], notes)
        if notes.null_count == len(notes):
            return self.rows["message"]
        numbers = self.rows["row_number"].cast(pa.string())
        return pc.coalesce(
            self.rows["message"], pc.binary_join_element_wise("row ", numbers, ": ", notes, "")
        )

    def table(self) -> pa.Table:
        columns = {name: self.rows[name] for name in _LABELS} | {
            "status": pa.array(STATUSES).take(self.status),
            "message": self.messages,
            "method": _scatter_text(len(self.rows), self._texts["method"]),
        }
        for column in self.columns:
            if column.name in self.numbers and column.text:
                columns[column.name] = _scatter_text(len(self.rows), self._texts[column.name])
            elif column.name in self.numbers:
                numbers = pa.array(self.numbers[column.name], from_pandas=True)
                columns[column.name] = numbers.cast(pa.int64()) if column.whole else numbers
        columns |= {name: self.rows[name] for name in ("quantity", "currency")}
        columns["model_used"] = _scatter_text(len(self.rows), self._texts["model_used"])
        reserved = {column.name for column in self.columns}
        for stored in self.rows.column_names:
            if stored.startswith("tag:"):
                name = stored.removeprefix("tag:")
                while name in reserved or name in columns:
                    name = f"tag_{name}"
                columns[name] = self.rows[stored]
        return pa.table(columns)


def tiled(texts: Iterable[Any], times: int) -> pa.Array:
    distinct = pa.array([str(text) for text in texts], pa.string())
    return distinct.take(np.tile(np.arange(len(distinct)), times))
