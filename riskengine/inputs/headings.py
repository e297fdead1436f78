"""What a kind of file calls its columns, and how its heading row is known."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from riskengine.errors import InputError
from riskengine.inputs.spelling import simplified

SEARCHED_ROWS = 50
_UNIT = re.compile(
    r"[\s,(\[]*(?:\bin )?(%)[)\]]?|[\s_,(\[]+(?:in[ _])?(pct|percent|bps?)[)\]]?\s*$", re.I
)


def split_unit(heading: str) -> tuple[str, int]:
    """ "Spread (bp)" is "Spread", in parts of 10,000."""
    if (found := _UNIT.search(heading)) is None:
        return heading, 1
    rest = heading[: found.start()] + heading[found.end() :]
    return rest.strip(), 10_000 if (found[2] or "").lower().startswith("bp") else 100


@dataclass(frozen=True)
class Headings:
    """The columns that a kind of file may have, and what else people call them."""

    known: Sequence[str]
    synonyms: Mapping[str, str] = field(default_factory=dict)
    first_is_key: bool = False  # the first column is known by its place, whatever its heading
    # A row that names one of these, and another known column, starts a table wherever it stands.
    keys: Sequence[str] = ()
    labels: Sequence[str] = ()  # known columns that hold names, however much they look like numbers
    most_columns: int = 2_000

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        meanings = {**self.synonyms, **{name: name for name in self.known}}
        return {word.replace("_", ""): name for word, name in meanings.items()}

    @functools.cached_property
    def plain_spellings(self) -> list[str]:
        """The commonest ways to write each heading, in lower case, for a quick search."""
        words = (*self.known, *self.synonyms)
        return sorted({word.replace("_", gap) for word in words for gap in ("_", " ", "-", "")})

    def resolve(self, heading: str) -> str | None:
        words = (simplified(text).replace("_", "") for text in (heading, split_unit(heading)[0]))
        return next(filter(None, map(self._spellings.get, words)), None)

    def holds_figures(self, name: str) -> bool:
        """Whether the engine reads this column's numbers and dates. A tag's are the user's own."""
        return name not in self.labels and (name in self.known or not self.keys)

    def score(self, cells: Sequence[str]) -> int:
        """How much a row looks like the heading row."""
        words = (cell for cell in cells if len(cell) < 100 and cell.strip("0123456789.,-"))
        known = len(set(map(self.resolve, words)) - {None})
        if not self.first_is_key:
            return known
        filled = sum(bool(cell.strip()) for cell in cells[1:])
        is_data = not filled or (not known and any(map(str.isdigit, cells[0])))
        return 0 if is_data else 2 * filled + known

    @functools.cached_property
    def key_spellings(self) -> set[str]:
        return {word for word in self.plain_spellings if self.resolve(word) in self.keys}

    def starts_table(self, cells: Sequence[str]) -> bool:
        keys = self.key_spellings
        return any(cell.strip().lower() in keys for cell in cells) and self.score(cells) > 1

    def unstacked(self, rows: list[list[str]]) -> list[list[str]]:
        """A file's first rows, with a heading of several rows gathered into the last of them."""
        return rows

    def first_among(self, rows: Sequence[Sequence[str]]) -> tuple[int, int]:
        """The place of the first heading row, and the best score, which is 0 if there is none."""
        scores = [self.score(row) for row in rows[:SEARCHED_ROWS]]
        if not any(scores):
            return 0, 0
        best = scores.index(max(scores))
        return next((n for n in range(best) if self.starts_table(rows[n])), best), scores[best]

    def missing_from(self, name: str) -> InputError:
        return InputError(
            f"{name} has no heading row. It must be a CSV, Parquet or xlsx table with columns such "
            f"as {', '.join(self.known[:4])}."
        )
