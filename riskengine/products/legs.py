"""What products on several underlyings share. Their amounts are per 100 of notional."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from riskengine.columns import Array, Ragged
from riskengine.inputs.rows import POSITIVE, Range, Rows
from riskengine.products.base import Product, Today, Tuning
from riskengine.products.term_sheet import parse_each
from riskengine.products.terms import closes_on
from riskengine.products.trades import Trades

TUNING = Tuning(path_dependent=True, tile=1)


def read_numbers(rows: Rows, name: str, allowed: Range) -> Ragged:
    """Lists such as 0.6;0.4, whose times count their entries."""

    def parse(text: str) -> list[float]:
        scale = rows.reader.scale_of(name) if allowed.is_decimal else None
        return [rows.reader.number(item.strip(), scale) for item in text.strip("; ").split(";")]

    found = parse_each(rows, name, parse)
    counts = np.array([len(found.get(row, ())) for row in range(len(rows))], np.int32)
    values = np.array([number for own in found.values() for number in own], float)
    lists = Ragged.counted(counts, values)
    rows.reject(lists.any(allowed.excludes(values)), name, allowed.remedy)
    return lists


def read_by_leg(rows: Rows, name: str, allowed: Range, default: Array, today: Today) -> Array:
    """By row and leg, in the order of `today.legs`."""
    lists, found, count = (
        read_numbers(rows, name, allowed),
        np.array(default, float),
        len(today.legs),
    )
    remedy = f"give one for each of its {count} underlyings, in their order"
    rows.reject((lists.counts > 0) & (lists.counts != count), name, remedy)
    given = (lists.counts == count) & rows.good
    written = lists[given].values.reshape(-1, count)
    found[given] = np.take_along_axis(written, today.written_places[given], axis=1)
    return found


def by_leg(matrix: Array) -> Ragged:
    return Ragged.counted(np.full(len(matrix), matrix.shape[1], np.int32), matrix.ravel())


def read_initial_levels(rows: Rows, today: Today) -> Array:
    spots = np.column_stack([leg.spot for leg in today.legs])
    return read_by_leg(rows, "initial_levels", POSITIVE, spots, today)


def past_levels(rows: Rows, today: Today, dates: Ragged) -> Array:
    """The closes on these dates, by entry and leg."""
    remedy = "it has observed dates already, so it needs them"
    rows.reject((dates.counts > 0) & ~rows.given("initial_levels"), "initial_levels", remedy)
    closes = (
        closes_on(leg.rows, replace(today, spot=leg.spot, listing=leg.listing), dates)
        for leg in today.legs
    )
    return np.column_stack([own.values for own in closes])


class OnLegs(Product):
    has_legs = True
    methods: ClassVar[tuple[str, ...]] = ("mc",)
    tuning = TUNING

    def error_scale(self, trades: Trades, prices: Array) -> Array:
        return np.asarray(np.maximum(100, np.abs(prices)))
