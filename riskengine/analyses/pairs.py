"""Two runs' trades side by side, as each run priced them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from riskengine.analyses.matching import matched_pieces
from riskengine.analyses.stored import stored_groups
from riskengine.columns import DAYS_PER_YEAR, Array
from riskengine.errors import InputError
from riskengine.measures.prices import settled_columns
from riskengine.products.trades import Trades
from riskengine.run.folder import RunFolder

_LABELS = ["trade_id", "book", "underlying", "currency", "status", "value"]


def check_currencies(folders: Sequence[RunFolder]) -> None:
    named = {folder.read_json("summary.json")["currency"] for folder in folders} - {None}
    if len(named) > 1:
        raise InputError(
            f"The runs report in {' and '.join(sorted(named))}; give them the same --currency."
        )


def elapsed_years(first: RunFolder, second: RunFolder) -> float:
    """Refuses runs that cannot be compared."""
    dates = first.job().date, second.job().date
    check_currencies((first, second))
    for folder in (first, second):
        folder.check_plan()
    if dates[0] is None or dates[1] is None:
        return 0.0
    if dates[1] < dates[0]:
        raise InputError(f"{first.path} is dated after {second.path}; name the earlier run first.")
    return (dates[1] - dates[0]).days / DAYS_PER_YEAR


@dataclass(frozen=True)
class Held:
    """Trades of one kind in one run."""

    trades: Trades
    results: pa.Table
    places: Array  # in `Piece.both`

    def take(self, rows: Array) -> "Held":
        return Held(self.trades.take(rows), self.results.take(rows), self.places[rows])

    def column(self, name: str) -> Array:
        return np.asarray(self.results[name].to_numpy())


@dataclass(frozen=True)
class Piece:
    """Some trade ids, with their results in each run."""

    folders: tuple[RunFolder, RunFolder]
    results: tuple[pa.Table, pa.Table]  # in the order of their rows

    @cached_property
    def both(self) -> pd.DataFrame:
        """A row for each id. The first run's columns end in _a, and the second's in _b."""
        sides = (
            own.select(_LABELS).to_pandas().assign(row=np.arange(len(own))) for own in self.results
        )
        unique = (side.drop_duplicates("trade_id") for side in sides)
        return pd.merge(*unique, on="trade_id", how="outer", suffixes=("_a", "_b"))

    def held(self, side: int, wanted: Array | bool = True) -> list[Held]:
        """Those that this run priced."""
        both, results, letter = self.both, self.results[side], "ab"[side]
        places = np.flatnonzero((both[f"status_{letter}"] == "priced") & wanted)
        chosen = both[f"row_{letter}"].to_numpy()[places].astype(int)
        rows, order, found = results["row"].to_numpy(), np.argsort(chosen), []
        for group in stored_groups(self.folders[side], rows[chosen]):
            own = results.take(at := np.searchsorted(rows, group.positions.row))
            among = places[order[np.searchsorted(chosen, at, sorter=order)]]
            found.append(Held(group.as_priced(own), own, among))
        return found

    def pairs(self) -> Iterator[tuple[Held | None, Held | None]]:
        """Every priced trade once. A side is None if that run does not price it."""
        olds, news = self.held(0), self.held(1)
        for old in olds:
            for new in news:
                _, was, now = np.intersect1d(old.places, new.places, return_indices=True)
                if len(was):
                    yield old.take(was), new.take(now)
        for groups, other in ((olds, "b"), (news, "a")):
            lone = (self.both[f"status_{other}"] != "priced").to_numpy()
            for own in groups:
                if len(rows := np.flatnonzero(lone[own.places])):
                    yield (own.take(rows), None) if other == "b" else (None, own.take(rows))


def pieces_of(first: RunFolder, second: RunFolder, more: tuple[str, ...] = ()) -> Iterator[Piece]:
    """`more` are columns of the results to bring along, from a run that has them."""

    def columns(folder: RunFolder) -> list[str]:
        priced = ["price", "vol", "paths"] * bool(folder.read_json("summary.json")["priced"])
        optional = {*settled_columns(), *more} & set(folder.columns_of("trades"))
        return list(dict.fromkeys([*_LABELS, *priced, *sorted(optional)]))

    for results in matched_pieces((first, second), columns):
        yield Piece((first, second), results)


def amended(old: Held, new: Held, elapsed: float) -> Array:
    """Which are no longer the same contract."""
    was, now = old.trades, new.trades
    if was.product is not now.product:
        return np.ones(len(was), bool)
    changed = np.zeros(len(was), bool)
    for name in ("underlying", "currency"):
        changed |= old.column(name) != new.column(name)
    for name in was.terms.keys() & now.terms.keys() & set(was.product.fixed_terms):
        changed |= was.terms[name] != now.terms[name]
    # A life that is given in years may stand still.
    shorter = np.abs(was.underliers.years - now.underliers.years - np.array([[0], [elapsed]]))
    return np.asarray(changed | (shorter.min(axis=0) > 0.5 / DAYS_PER_YEAR))
