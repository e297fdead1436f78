"""Prices on the base market, and the tables that every run has."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Columns, lists_of
from riskengine.market.factors import Kind
from riskengine.measures.base import Figures, Measure, Merged, Need, Scope, faults_of
from riskengine.measures.fitting import fitted
from riskengine.measures.implied import (
    SEARCHES,
    implied_groups,
    implied_spreads,
    implied_vols,
    quoted_among,
)
from riskengine.measures.marks import SHIFTS, marked, with_dirty_marks
from riskengine.measures.repairs import add_up_repairs, notable, warn_of_repairs
from riskengine.measures.results import TradeResults
from riskengine.measures.sums import Sums, sums_of
from riskengine.pricers import PRICERS
from riskengine.pricers.engine import Engine
from riskengine.pricers.montecarlo import standard_errors
from riskengine.pricers.request import Request
from riskengine.products import PRODUCTS
from riskengine.products.base import Column
from riskengine.products.trades import Trades
from riskengine.settings import Job

CAPPED = "the standard error is above the target: paths reached their cap"
_NO_IMPLIED_VOL = (
    "vol is blank, and no volatility up to 500% gives its market_price, which breaks a price "
    "bound; check the price, or give a vol"
)


def settled_columns() -> list[str]:
    """What some trades need, beside `vol` and `paths`, to be priced again as a run priced them."""
    fits = (name for p in PRODUCTS.values() for name in p.fitted_terms)
    return list(dict.fromkeys((*SHIFTS, *fits)))


class Price(Measure):
    key, fails_trades = "price", True

    @property
    def columns(self) -> Sequence[Column]:
        return (
            Column("price", zero_when_expired=True),
            Column("std_error", zero_when_expired=True),
            Column("value", additive=True, zero_when_expired=True),
            Column("paths", zero_when_expired=True, whole=True),
            *map(Column, ("spot", "vol", "years", "implied_vol", "implied_spread", "cheapness")),
            *map(Column, settled_columns()),
        )

    def is_wanted(self, job: Job) -> bool:
        return True

    def tables(self, job: Job) -> Mapping[str, str]:
        return {
            "trades": "trade_id book product underlying status message price value paths",
            "totals": "level name trades failed value std_error",
        }

    def needs(self, trades: Trades, scope: Scope) -> Iterator[Need]:
        yield Need(Request(trades))
        for group, rows in implied_groups(trades, scope.job):
            yield Need(Request(group), rows, SEARCHES)
        if trades.product.fitted:
            yield Need(Request.for_outputs(trades, trades.product.fitted))
        quoted, rows = quoted_among(trades, scope.job)
        searches = (Kind.CREDIT in trades.product.needs) + bool(quoted.positions.mark_to.any())
        if searches and len(rows):
            yield Need(Request(quoted), rows, searches * SEARCHES)

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        if np.isnan(trades.positions.market_price).all():
            return _prices(engine, trades)
        return _beside_marks(engine, with_dirty_marks(engine, trades))

    def add_up(self, results: TradeResults, scope: Scope) -> Sums:
        capped = pc.sum(pc.match_substring(results.messages, CAPPED), min_count=0).as_py()
        counts = {"capped": sums_of({"name": ["total"]}, np.array([capped]))}
        return counts | add_up_repairs(results, "repair")

    def merge(self, sums: Sums, scope: Scope) -> Merged:
        """Its tables are made last, since every measure has columns in them."""
        warn_of_repairs(sums, "repair")
        return Merged()


def _beside_marks(engine: Engine, trades: Trades) -> Figures:
    implied, blank = implied_vols(engine, trades), np.isnan(trades.underliers.vol)
    # Any usual volatility stands in for the unsolved, which fail whatever it gives.
    market = trades.underliers.with_implied_vols(np.nan_to_num(implied, nan=0.3))
    trades = replace(trades, underliers=market)
    found, marks = _prices(engine, trades), trades.positions.market_price
    faults = found.faults | dict.fromkeys(
        np.flatnonzero(blank & np.isnan(implied)).tolist(), _NO_IMPLIED_VOL
    )
    price = found.numbers["price"]
    numbers = {
        "implied_vol": implied,
        "cheapness": price / np.where(~blank & (marks > 0), marks, np.nan) - 1,
    }
    if Kind.CREDIT in trades.product.needs:
        numbers["implied_spread"] = implied_spreads(engine, trades)
    # One that took its volatility from its mark is worth that already.
    wanted = (trades.positions.mark_to > 0) & ~blank
    wanted[list(faults)] = False
    if wanted.any() and found.settled is not None:
        marking = marked(engine, found.settled, price, wanted)
        capped = {row: note for row, note in found.notes.items() if note == CAPPED}
        found = _prices(engine, marking.trades)
        found.notes |= capped
        faults, numbers = found.faults | faults | marking.faults, numbers | marking.shifts
    return replace(found, numbers=found.numbers | numbers, faults=faults)


def _prices(engine: Engine, trades: Trades) -> Figures:
    trades, unfitted = fitted(engine, trades)
    pricer, market, size = PRICERS[trades.method], trades.underliers, trades.positions.size
    estimates = pricer.settle(engine, trades)
    estimates.status = np.maximum(estimates.status, unfitted)
    price = np.where(estimates.status == 0, estimates.price, 0)
    value = price * size + 0.0  # no negative zero
    found = Figures(
        {
            "price": price,
            "std_error": np.zeros(len(trades)),
            "value": value,
            "paths": estimates.paths,
            "spot": market.spot,
            "vol": np.where(Kind.VOL in trades.product.needs, market.typical_vol, np.nan),
            "years": market.years,
        },
        faults_of(estimates.status),
        dict.fromkeys(np.flatnonzero(estimates.capped).tolist(), CAPPED),
        settled=trades.with_choices(paths=estimates.paths),
    )
    found.numbers |= {name: trades.terms[name] for name in trades.product.fitted_terms}
    for table in notable(trades.positions.row, estimates.repair):
        found.parts["repair"] = table
    used = [(pricer, np.flatnonzero(~estimates.handed_over))]
    if pricer.fallback:
        used.append((pricer.fallback, passed := np.flatnonzero(estimates.handed_over)))
        found.methods = dict.fromkeys(passed.tolist(), pricer.fallback.public_name)
    for method, rows in used:
        own = trades if len(rows) == len(trades) else trades.take(rows)
        for where, why in method.doubts(own, engine.numerics):
            doubted = rows[np.broadcast_to(where, len(rows))].tolist()
            found.notes |= dict.fromkeys(doubted, f"it may miss the promised accuracy: {why}")
    if estimates.batches is not None:
        batches = np.where(estimates.status[:, None] == 0, estimates.batches, 0)
        found.numbers["std_error"] = standard_errors(batches)
        noise = lists_of((batches - price[:, None]) * size[:, None])
        found.parts["noise"] = pa.table({"row": trades.positions.row, "noise": noise})
    return found
