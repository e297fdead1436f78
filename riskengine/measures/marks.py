"""Shifts an input in parallel until each trade is worth its mark."""

from dataclasses import dataclass, replace

import numpy as np

from riskengine.columns import Array, Columns
from riskengine.measures.implied import SPREAD, VOL, Input, solve
from riskengine.measures.outputs import outputs_request
from riskengine.pricers import prices_of
from riskengine.pricers.engine import Engine
from riskengine.products.trades import MARK_TO, Trades

SHIFTS = ("vol_shift", "spread_shift")
_INPUTS = {
    "vol": (VOL, "volatility up to 500%"),
    "spread": (SPREAD, "credit spread from -10% to 100%"),
}


def with_dirty_marks(engine: Engine, trades: Trades) -> Trades:
    held = trades.positions
    if not held.marked_clean.any():
        return trades
    outputs = next(own for own in trades.product.outputs if "accrued" in own.names)
    # No volatility bears on it, and a trade may have none yet.
    request = outputs_request(trades.with_market(vol=np.zeros(len(trades))), outputs)
    accrued = prices_of(engine, request)[:, outputs.names.index("accrued")]
    marks = held.market_price + np.where(held.marked_clean, accrued, 0)
    return replace(trades, positions=replace(held, market_price=marks))


@dataclass
class Marking:
    trades: Trades  # shifted
    shifts: Columns  # NaN where that input was left alone
    faults: dict[int, str]


def _shifted(trades: Trades, shifts: Columns) -> Trades:
    sizes = (np.nan_to_num(shifts.get(name, np.zeros(len(trades)))) for name in SHIFTS)
    return replace(trades, underliers=trades.underliers.shifted(*sizes))


def _shift(engine: Engine, trades: Trades, name: str, moved: Input) -> Array:
    def at_level(own: Trades, levels: Array) -> Trades:
        return _shifted(own, {name: levels - moved.level(own)})

    return np.asarray(solve(engine, trades, moved, at_level) - moved.level(trades))


def marked(engine: Engine, trades: Trades, prices: Array, wanted: Array) -> Marking:
    """Of those `wanted`, whose `prices` are the unshifted ones. A simulation keeps its paths, so
    that it comes out at the mark."""
    shifts, faults, held = Columns(), {}, trades.positions
    for word, (moved, limits) in _INPUTS.items():
        if len(rows := np.flatnonzero(wanted & (held.mark_to == MARK_TO.index(word)))):
            shifts[name := f"{word}_shift"] = found = np.full(len(trades), np.nan)
            found[rows] = _shift(engine, trades.take(rows), name, moved)
            for row in rows[np.isnan(found[rows])].tolist():
                faults[row] = (
                    f"mark_to is {word}, but no {limits} takes its price from {prices[row]:.6g} to "
                    f"its mark of {held.market_price[row]:.6g}; check the mark and the terms"
                )
    return Marking(_shifted(trades, shifts), shifts, faults)
