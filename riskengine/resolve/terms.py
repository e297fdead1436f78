"""The terms of a trade that --group-by may name, spelled alike however the file has them."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import DAYS_PER_YEAR, Array
from riskengine.errors import InputError
from riskengine.inputs.cells import Evidence, as_text
from riskengine.inputs.limits import MAX_YEARS
from riskengine.inputs.rows import NOT_NEGATIVE, Range, Rows
from riskengine.inputs.table import Table
from riskengine.measures.buckets import TENORS
from riskengine.products.terms import read_sign
from riskengine.settings import Reading

_YEARS = Range(0, MAX_YEARS, "", is_decimal=False)
_BUCKETS = (
    "expired",
    *(f"{low}-{high}" for low, high in zip(("0", *TENORS), TENORS, strict=False)),
    f"over {[*TENORS][-1]}",
)


def _years(rows: Rows) -> Array:
    stated = rows.number("years", _YEARS, np.nan)
    return np.where(rows.given("expiry"), rows.years_until("expiry", needed=False), stated)


def _expiries(rows: Rows) -> pa.Array:
    days = np.rint(DAYS_PER_YEAR * _years(rows))
    if not np.isnan(days).all():
        if rows.reader.reading.date is None:
            raise InputError("To group by the date of expiry, give the valuation --date.")
        days += rows.reader.today("expiry")
    return pa.array(days, from_pandas=True).cast(pa.int32()).cast(pa.date32())


def _expiry_start(rows: Rows, length: int) -> pa.Array:
    return pc.utf8_slice_codeunits(_expiries(rows).cast(pa.string()), 0, length)


def _quarters(rows: Rows) -> pa.Array:
    dates = _expiries(rows)
    parts = (part(dates).cast(pa.string()) for part in (pc.year, pc.quarter))
    return pc.binary_join_element_wise(*parts, "-Q")


def _buckets(rows: Rows) -> pa.Array:
    years = _years(rows)
    places = np.where(years < 0, 0, 1 + np.searchsorted([*TENORS.values()], years))
    return pa.array(_BUCKETS).take(pa.array(places, mask=np.isnan(years)))


def _option_types(rows: Rows) -> pa.Array:
    given = rows.subset(stated := rows.given("option_type"))
    puts = np.zeros(len(rows), np.int8)
    puts[stated] = read_sign(given) < 0
    return pa.array(["call", "put"]).take(pa.array(puts, mask=~(stated & rows.good)))


TERMS: dict[str, Callable[[Rows], pa.Array]] = {
    "expiry": lambda rows: _expiry_start(rows, len("2026-12-18")),
    "expiry_month": lambda rows: _expiry_start(rows, len("2026-12")),
    "expiry_quarter": _quarters,
    "expiry_year": lambda rows: _expiry_start(rows, len("2026")),
    "expiry_bucket": _buckets,
    "option_type": _option_types,
    "strike": lambda rows: pa.array(rows.number("strike", NOT_NEGATIVE, np.nan), from_pandas=True),
}


def term_of(
    name: str, table: Table, reading: Reading, evidence: Evidence | None
) -> pa.ChunkedArray:
    """Null where a row has none that can be read. Grouping never fails a row, and a row that
    fails for another reason keeps its group, which is then incomplete."""
    return as_text(pa.chunked_array([TERMS[name](Rows(table, reading, evidence))]))
