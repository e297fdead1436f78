"""The one-pass search for each group's largest trades, against sorting them all."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from riskengine.reports.largest import Search
from riskengine.reports.tables import utilisation


@pytest.mark.parametrize("piece_rows", [100_000, 70_000, 999])
@pytest.mark.parametrize("signed", [False, True])
def test_ties_blanks_and_rare_groups_however_the_table_is_cut(piece_rows, signed):
    draw, names = np.random.default_rng(0), ["common", "", "rare", "absent", "late"]
    books = draw.choice(["common", None, "unwanted", "rare"], 100_000, p=[0.6, 0.2, 0.19997, 3e-5])
    books[-7:] = "late"
    values = np.where(draw.random(len(books)) < 0.1, np.nan, draw.normal(0, 3, len(books)).round())
    trades = pd.DataFrame({"row": range(len(books)), "book": books, "value": values})
    table, search = pa.table(trades), Search("value", 5, "book", names, signed)
    for start in range(0, len(table), piece_rows):
        search.add(piece := table.slice(start, piece_rows), piece["book"])
    ranked = trades.dropna(subset="value").sort_values(
        "value", key=None if signed else abs, ascending=False, kind="stable"
    )
    assert [[trade["row"] for trade in own] for own in search.found()] == [
        ranked.row[ranked.book.fillna("") == name][:5].tolist() for name in names
    ]


def test_only_a_limit_that_is_exactly_used_up_shows_100_percent():
    shown = list(map(utilisation, (0.9999, 1, 1.0001, np.inf)))
    assert shown == ["99%", "100%", "101%", ">999%"]
