"""The order in which scenarios are valued exactly; see kernels/scenarios/nodes.hpp."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from riskengine.backends.base import Backend
from riskengine.backends.records import F64, I32, I64, Pointer, Record
from riskengine.backends.source import LANES, Kernel, warps_for
from riskengine.columns import Array, examples_of, groups_of, row_codes
from riskengine.market.factors import Kind
from riskengine.market.records import BY_TENOR
from riskengine.market.scenarios import Shocks
from riskengine.products.trades import Trades

NODE_TABLES = Record(
    "NodeTables",
    basis=Pointer(F64, writable=True),
    nodes=Pointer(I32, writable=True),
    most=I32,
    width=I32,  # the scenarios, padded with the base market to whole warps
)
NODES_LAUNCH = Record(
    "NodesLaunch",
    tables=NODE_TABLES,
    moves=Pointer(F64),
    kinks=Pointer(F64),
    chosen=Pointer(I64),
    scratch=Pointer(F64, writable=True),
    gaps=Pointer(F64, writable=True),
    factors=I32,
    first=I32,
    end=I32,
)
NODES = Kernel("nodes", ("scenarios/nodes.hpp",), NODES_LAUNCH, (("extend", "NodeOrder::extend"),))

_NO_BREAK = 1e300
_LEG_SPOT_SIZE = 0.15
# Crossing a jump counts as a move of this size in a factor of its own.
_JUMP_SIZE = 0.03
# Each move of a shock but the spot's: what reads it, and the size over which a price bends.
_MOVES = {
    "vol_ratio": (Kind.VOL, 0.95),
    "vol": (Kind.VOL, 0.3),
    "skew": (Kind.VOL, 0.1),
    "rate": (Kind.RATE, 0.15),
    "home_rate": (Kind.RATE, 0.15),
    "carry": (Kind.RATE, 0.15),
    "dividends": (Kind.RATE, 2.0),
    "spread": (Kind.CREDIT, 0.15),
}


def _nearly_log(moves: Array) -> Array:
    """Of one plus a relative move. NumPy's own logarithm differs between processors."""
    return np.asarray(2 * moves / (2 + moves))


def _other_moves(shocks: Shocks, needs: frozenset[Kind]) -> Iterator[Array]:
    """By holding and scenario. A term structure counts as much as one parallel move."""
    for name, (kind, size) in _MOVES.items():
        shape = _nearly_log if name == "vol_ratio" else np.asarray
        if kind not in needs or name not in shocks.factors:
            continue
        if (moves := shocks.moves(name)) is not None:
            yield shape(moves) / size
        if len(shocks.tenors) > 1 and name in BY_TENOR.fields:
            slices = shocks.table["by_tenor"][name]
            weight = 1 / (size * np.sqrt(np.maximum(1, slices["count"])))
            for tenor in range(slices["count"].max()):
                places = np.where(tenor < slices["count"], slices["start"] + tenor, 0)
                yield shape(shocks.tenors["value"][places]) * weight


def breaks_of(trades: Trades) -> Array:
    """The moves of the spot at which each trade's price has a corner, in the first row, and jumps,
    in any others. NaN where it has none."""
    levels = [trades.product.spot_kinks(trades), *trades.product.spot_jumps(trades)]
    return _nearly_log(np.array(levels) / trades.underliers.spot - 1)


class Nodes:
    """Trades share an order if they share their shocks and their breaks, and nothing else has a
    bearing on it."""

    def __init__(self, backend: Backend, trades: Trades, shocks: Shocks, most: int) -> None:
        self._backend, xp = backend, backend.xp
        spots, breaks = _nearly_log(shocks.table["spot"].copy()), breaks_of(trades)
        crossed = (spots.min(axis=1)[shocks.rows] < breaks) & (
            breaks < spots.max(axis=1)[shocks.rows]
        )
        breaks = np.where(crossed, breaks, _NO_BREAK)
        self.orders = row_codes(np.column_stack([shocks.rows, *breaks]))
        examples = examples_of(self.orders)
        kinks, *jumps = breaks[:, examples]
        # The rows of shocks that each order reads: the trade's own, and then its legs'.
        self.holdings = np.column_stack(
            [shocks.rows, *([] if shocks.leg_rows is None else [shocks.leg_rows])]
        )[examples]
        first, *more = self.holdings.T[bool(trades.legs) :]
        others = list(_other_moves(shocks, trades.product.needs))
        factors = [spots[first], *(spots[rows] / _LEG_SPOT_SIZE for rows in more)]
        factors += [
            factor[rows] / np.sqrt(1 + len(more)) for rows in (first, *more) for factor in others
        ]
        for jump in jumps:
            is_across = (spots[first] >= jump[:, None]) != (jump[:, None] <= 0)
            factors.append(_JUMP_SIZE * is_across)
        moves = np.zeros((len(examples), len(factors), LANES * warps_for(width := spots.shape[1])))
        for place, factor in enumerate(factors):
            moves[:, place, :width] = factor
        self._made = np.zeros(len(examples), int)
        self.tables: dict[str, Any] = {
            "basis": xp.empty((len(examples), most, moves.shape[2])),
            "nodes": xp.zeros((len(examples), most), np.int32),
            "most": most,
            "width": moves.shape[2],
        }
        self._arguments: dict[str, Any] = {
            "tables": self.tables,
            "moves": backend.upload(moves),
            "kinks": backend.upload(kinks),
            "scratch": xp.empty((len(examples), 2, moves.shape[2])),
            "gaps": xp.zeros((len(examples), most)),
            "factors": len(factors),
        }

    def extend(self, orders: Array, end: int) -> None:
        """Gives these distinct orders at least `end` nodes."""
        for first, places in groups_of(self._made[orders]):
            if first < end:
                chosen = self._backend.upload(orders[places].astype(np.int64))
                span = {"chosen": chosen, "first": first, "end": end}
                self._backend.launch(NODES, "extend", len(places), self._arguments | span)
                self._made[orders[places]] = end

    def columns(self, orders: Array, first: int, end: int) -> Array:
        """Of the table of shocks, for each order."""
        return self._backend.download(self.tables["nodes"])[orders, first:end]

    def gaps(self, count: int) -> Array:
        """For each order, how far a scenario's spot may lie from that of the nearest node."""
        return self._backend.download(self._arguments["gaps"])[:, count - 1]
