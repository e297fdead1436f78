"""A book to cut into chunks, and the comparison of its runs."""

import json

import numpy as np
import pandas as pd
from helpers import (
    CALL,
    book,
)

FIGURES = ("trades", "priced", "expired", "failed", "left_out", "value", "std_error", "capped")


def assert_same(whole, cut):
    for name in whole.manifest["tables"]:
        pd.testing.assert_frame_equal(whole.table(name), cut.table(name), check_exact=True)
    for name in (*FIGURES, "warnings", "risk", "revaluation"):
        assert whole.summary.get(name) == cut.summary.get(name), name
    assert not list(cut.path.glob(".staging")) and not list(cut.path.glob("parts/[am]*"))


def chunks_of(result):
    return json.loads((result.path / "plan/plan.json").read_text())["chunks"]


def plain_book(count=90):
    """Later rows bring other products, books and underlyings, and a few faults."""
    number = np.arange(count)
    frame = book(*[CALL] * count).assign(
        strike=80 + number / 2,
        book=np.char.add("B", (number // 25).astype(str)),
        underlying=np.array(list("XYZ"))[number * number // 40 % 3],
        quantity=(-1) ** number * (1 + number % 7),
    )
    frame.loc[count - 20 :, "product"] = "american"
    frame.loc[[3, count - 2], "trade_id"] = "twice"
    frame.loc[[11, 57], "vol"] = -1
    return frame.assign(sector=frame.underlying.map({"X": "oil", "Y": "oil", "Z": "food"}))


def as_csv(change=lambda text: text, encoding="utf-8", **options):
    def save(frame, folder):
        text = change(frame.to_csv(index=False, **options))
        (folder / "book.csv").write_bytes(text.encode(encoding))
        return folder / "book.csv"

    return save
