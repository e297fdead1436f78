"""Finds which of a stress file's rows applies to each holding in each scenario."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, groups_of, places_in
from riskengine.errors import InputError
from riskengine.inputs.cells import distinct
from riskengine.inputs.names import matched
from riskengine.inputs.rows import Rows
from riskengine.inputs.spelling import simplified
from riskengine.market.scenarios import holding_of, owners_of
from riskengine.notices import some, warn
from riskengine.resolve.outline import Outline

ANY = -1
# A selector outranks all that are weaker put together.
_UNDERLYING, _TAG, CURRENCY = 1e6, 4.0, 2.0


@dataclass(frozen=True)
class Selection:
    """An entry is all the rows of a scenario that select alike, which differ by tenor. Holdings
    that the file cannot tell apart make one class."""

    holdings: Array
    classes: Array  # each holding's
    examples: list[str]  # an underlying of each class
    traits: Array  # by class and column: a value's number in the file, or ANY if it has none
    entries: Array  # each row's
    scenarios: Array  # these three are by entry
    wanted: Array  # by entry and column
    ranks: Array
    at_home: Array  # by holding: that of a quanto's stock in its own currency, or -1

    def winners(self, ranks: Array, rows: Rows, scenarios: int) -> Array:
        """By class and scenario, the matching entry of highest rank, or -1. One whose rank is
        negative takes no part."""
        found = np.full((len(self.traits), scenarios), -1, np.int32)
        selectors, codes = np.unique(self.wanted, axis=0, return_inverse=True)
        everyone, by_name = np.arange(len(self.traits)), dict(groups_of(self.traits[:, 0]))
        held = np.append(ranks, -np.inf)
        taking_part = np.flatnonzero(ranks >= 0)
        for rank, places in groups_of(ranks[taking_part]):
            for code, among in groups_of(codes[taking_part[places]]):
                own, selector = taking_part[places[among]], selectors[code]
                near = everyone if selector[0] == ANY else by_name.get(selector[0], everyone[:0])
                near = near[((self.traits[near] == selector) | (selector == ANY)).all(axis=1)]
                cells = np.ix_(near, self.scenarios[own])
                if len(ties := np.argwhere(held[found[cells]] == rank)):
                    one, other = ties[0]
                    self._refuse(rows, near[one], found[cells][one, other], own[other])
                found[cells] = own
        return found

    def _refuse(self, rows: Rows, held: int, *entries: int) -> None:
        places = sorted(int(np.argmax(self.entries == entry)) for entry in entries)
        first, second = map(rows.table.place_of, places)
        raise InputError(
            f"{rows.table.name}: {first} and {second} both select {self.examples[held]}, and "
            "neither is narrower; add a row that names it, or one with both tags."
        )


def tag_columns(rows: Rows, outline: Outline) -> dict[str, str]:
    """The file's columns that are tags of the portfolio, each with the portfolio's name for it."""
    tags = {simplified(name): name for name in outline.tags if name != "column_1"}
    unknown = (name for name in rows.table.columns if name not in rows.table.headings.known)
    return {
        n: tags[simplified(n)] for n in unknown if simplified(n) in tags and rows.given(n).any()
    }


def _tag_by_underlying(outline: Outline, tag: str, file: str) -> tuple[list[str], Array]:
    pairs = outline.survey.traits[tag]
    texts, codes = distinct(pairs["value"])
    owners = places_in(pairs["underlying"], outline.underlyings)
    found = np.full(len(outline.underlyings), -1)
    found[owners] = codes
    if len(mixed := np.unique(owners[found[owners] != codes])):
        raise InputError(
            f"{file} selects by {tag}, which differs among the trades of "
            f"{some(outline.underlyings.take(mixed).to_pylist())}; shocks apply by underlying. "
            "Rename the column if it is only a remark."
        )
    return texts, found


def _compared(rows: Rows, column: str, texts: list[str], codes: Array) -> tuple[Array, Array]:
    """Numbers the column's values. Returns each row's number, and each holding's."""
    written, places = distinct(rows.column(column))
    spelt = matched(written, texts)
    numbers = {text: n for n, text in enumerate(dict.fromkeys(spelt))} | {"*": ANY}
    if absent := sorted(numbers.keys() - {"*", *texts}):
        what = "" if column == "underlying" else f"the {column} "
        warn(
            f"{rows.table.name} shocks {what}{some(absent, 10)}, which the portfolio does not hold."
        )
    own = np.array([*(numbers[text] for text in spelt), ANY])[places]
    return own, np.array([*(numbers.get(text, ANY) for text in texts), ANY])[codes]


def select(rows: Rows, scenarios: Array, outline: Outline, tags: dict[str, str]) -> Selection:
    names = list(dict.fromkeys((*outline.currencies, *outline.homes.values())))
    stocks = places_in(pa.array(list(outline.homes), pa.string()), outline.underlyings)
    at_home = holding_of(
        stocks, np.array([names.index(own) for own in outline.homes.values()], int)
    )
    underlyings, currencies = owners_of(holdings := np.union1d(outline.holdings, at_home))
    homes = np.full(len(outline.underlyings), -1)
    homes[stocks] = np.searchsorted(holdings, at_home)
    pairs = [
        _compared(rows, "underlying", outline.underlyings.to_pylist(), underlyings),
        _compared(rows, "currency", names, currencies),
    ]
    for column, tag in tags.items():
        texts, codes = _tag_by_underlying(outline, tag, rows.table.name)
        pairs.append(_compared(rows, column, texts, codes[underlyings]))
    asked, had = (np.column_stack(side) for side in zip(*pairs, strict=True))
    traits, firsts, classes = np.unique(had, axis=0, return_index=True, return_inverse=True)
    keys, entries = np.unique(np.column_stack([scenarios, asked]), axis=0, return_inverse=True)
    ranks = (keys[:, 1:] != ANY) @ np.array([_UNDERLYING, CURRENCY, *[_TAG] * len(tags)])
    examples = outline.underlyings.take(pa.array(underlyings[firsts])).to_pylist()
    return Selection(
        holdings,
        classes,
        examples,
        traits,
        entries,
        keys[:, 0],
        keys[:, 1:],
        ranks,
        homes[underlyings],
    )
