"""A file that is read in chunks keeps its rows, conventions and refusals."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chunked import as_csv, assert_same, chunks_of, plain_book
from helpers import (
    CALL,
    DATE,
    book,
    run,
)

import riskengine
from riskengine.pipeline import validation


def as_gzip(frame, folder):
    (folder / "book.csv.gz").write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    return folder / "book.csv.gz"


def as_parquet(frame, folder):
    pq.write_table(pa.table(frame), folder / "book.parquet", row_group_size=37)
    return folder / "book.parquet"


def as_dataset(frame, folder):
    frame.to_parquet(folder / "book", partition_cols=["book"], index=False)
    return folder / "book"


def with_line(place, line):
    def change(text):
        lines = text.splitlines(keepends=True)
        return "".join([*lines[:place], line, *lines[place:]])

    return change


FORMS = {
    "csv": as_csv(),
    "a mark, a title and CRLF": as_csv(
        with_line(0, "Positions\r\n\r\n"), "utf-8-sig", lineterminator="\r\n"
    ),
    "blank lines": as_csv(with_line(40, "\n\n")),
    "totals": as_csv(lambda text: with_line(30, ",,,,,,,,Total,,,,\n")(text) + ",,,,,,,,Sum,,,,\n"),
    "an unnamed column, filled late": as_csv(lambda text: text.replace("\n", ",\n")[:-1] + "x\n"),
    "a short row": as_csv(with_line(70, "european,call\n")),
    "a second heading": as_csv(lambda text: with_line(50, text.partition("\n")[0] + "\n")(text)),
    "line breaks in cells": as_csv(lambda text: text.replace(",food", ',"fo\n\n\n\nod"')),
    "Windows-1252, late": as_csv(lambda text: text[:-2] + "é\n", "cp1252"),
    "UTF-16": as_csv(encoding="utf-16"),
    "gzip": as_gzip,
    "parquet": as_parquet,
    "a folder of parquet": as_dataset,
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_keep_their_order_numbers_and_faults(form, tmp_path):
    path = FORMS[form](plain_book(), tmp_path)
    whole, cut = run(path, tmp_path / "whole"), run(path, tmp_path / "cut", chunk_rows=9)
    assert len(chunks_of(cut)) > 8  # so ids fall into two partitions
    assert whole.trades.message.str.contains("duplicate").sum() == 2
    assert_same(whole, cut)


def late(frame, column, usual, last):
    return frame.assign(**{column: [usual] * (len(frame) - 1) + [last]})


SETTLED_LATE = {
    "the decimal mark": lambda f: late(f, "strike", "100,125", "99,5").assign(
        spot=100, years=1, vol="25%", rate="4%", dividend_yield=0
    ),
    "the order of dates": lambda f: late(f, "expiry", "03/04/2027", "25/04/2027").assign(
        years=None
    ),
    "that quantities have signs": lambda f: late(f, "quantity", 2, -2).assign(side="sell"),
    "that a column is of sides": lambda f: late(f, "side", "other", "sell").assign(quantity=2),
    "the quantity's column": lambda f: late(f, "position", None, 5).drop(columns="quantity"),
    "the currency": lambda f: late(f, "currency", None, "EUR"),
    "a symbol": lambda f: late(f, "symbol", None, "AAPL").drop(columns="underlying"),
    "a rate in percent": lambda f: f.assign(rate=np.where(f.index % 20 == 15, 0.6, 0.03), cash=1),
}


@pytest.mark.parametrize("convention", SETTLED_LATE)
def test_the_last_row_settles_conventions_for_the_first(convention, tmp_path):
    path = as_csv()(SETTLED_LATE[convention](plain_book()), tmp_path)
    whole, cut = (run(path, tmp_path / str(n), chunk_rows=n, date=DATE) for n in (1000, 20))
    assert_same(whole, cut)
    assert (cut.trades.status[0] == "failed") == (convention == "that a column is of sides")


@pytest.mark.parametrize("fault", ["strict", "currencies", "no date"])
def test_a_refusal_leaves_an_earlier_run_as_it_was(fault, tmp_path):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in out.rglob("*")}

    out, frame = run(book(CALL), tmp_path / "run").path, plain_book()
    before = contents()
    if fault == "currencies":
        frame = late(frame, "currency", "USD", "EUR")
    if fault == "no date":
        frame = late(frame, "expiry", None, "2027-01-02")
    path, messages = as_csv()(frame, tmp_path), set()
    for folder, rows in ((out, 1000), (out, 20), (tmp_path / "new", 20)):
        with pytest.raises(riskengine.InputError) as refusal:
            run(path, folder, chunk_rows=rows, overwrite=True, strict=fault == "strict")
        messages.add(str(refusal.value))
    assert len(messages) == 1 and contents() == before and not (tmp_path / "new").exists()


def test_a_file_that_changes_between_the_steps_is_refused(tmp_path, monkeypatch):
    path = as_csv()(plain_book(), tmp_path)

    def places(*arguments, honest=validation._places):
        path.write_text(path.read_text().replace("food", "fuel"))
        return honest(*arguments)

    monkeypatch.setattr(validation, "_places", places)
    with pytest.raises(riskengine.InputError, match="changed while it was being read"):
        run(path, tmp_path / "run", chunk_rows=20)


def test_only_a_file_that_can_be_cut_may_pass_the_limit_on_whole_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("riskengine.inputs.limits.MAX_WHOLE_ROWS", 50)
    for save in (as_csv(), as_parquet):
        assert len(
            run(save(plain_book(), tmp_path), tmp_path / save.__name__, chunk_rows=20).trades
        )
    with pytest.raises(
        riskengine.InputError, match=r"90 rows.*must be Parquet, or an uncompressed"
    ):
        run(as_gzip(plain_book(), tmp_path), tmp_path / "packed", chunk_rows=20)
    monkeypatch.setattr("riskengine.inputs.limits.MAX_ROWS", 60)
    for name in ("book.csv", "book.parquet"):
        with pytest.raises(riskengine.InputError, match="rows; the limit is 60"):
            run(tmp_path / name, tmp_path / "past", chunk_rows=20)
