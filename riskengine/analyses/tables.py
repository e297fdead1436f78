"""Answers that are several tables, which export together and show in a notebook."""

import html
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

_MOST_ROWS = 30


def as_html(title: str, remarks: list[str], tables: Mapping[str, pd.DataFrame]) -> str:
    """All text is escaped, and the classes keep a notebook from reading dollars as formulas."""
    parts = [f"<h4>{html.escape(title)}</h4>", *(f"<p>{html.escape(r)}</p>" for r in remarks)]
    for name, table in tables.items():
        if len(table):
            shown = table[:_MOST_ROWS]
            more = f" (the first {len(shown)} of {len(table):,})" * (len(shown) < len(table))
            exact = dict.fromkeys(("confidence", "multiple"), "{:g}".format)
            parts += [
                f"<p><b>{html.escape(name)}</b>{more}</p>",
                shown.to_html(
                    index=False, na_rep="", float_format="{:z,.2f}".format, formatters=exact
                ),
            ]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


@dataclass(frozen=True, repr=False)
class Tables:
    def tables(self) -> dict[str, pd.DataFrame]:
        """Those that have rows."""
        frames = ((n, own) for n, own in vars(self).items() if isinstance(own, pd.DataFrame))
        return {name: table for name, table in frames if len(table)}

    def _shown(self) -> dict[str, pd.DataFrame]:
        return self.tables()

    def __repr__(self) -> str:
        sizes = (f"{name}: {len(table):,} rows" for name, table in self.tables().items())
        return f"{type(self).__name__}({', '.join(sizes)})"

    def _repr_html_(self) -> str:
        return as_html(type(self).__name__, [], self._shown())
