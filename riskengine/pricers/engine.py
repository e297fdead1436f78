"""What every pricer works with: a backend holding the market, and blocks of cells to value."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Protocol

import numpy as np

from riskengine.backends.base import Backend, DeviceArray
from riskengine.backends.records import F64, I32, Pointer, Record, shared_enum
from riskengine.backends.source import Kernel
from riskengine.columns import Array, Ragged
from riskengine.market.data import Pools
from riskengine.market.records import POINT, QUOTE, SHOCK, SMILE, UNDERLIER, PointPool
from riskengine.products.base import Trades
from riskengine.settings import Numerics

BATCHES = 32

CELLS = Record(
    "Cells",
    underliers=Pointer(UNDERLIER),
    terms=Pointer("void"),
    shocks=Pointer(SHOCK),
    points=Pointer(POINT),
    knots=Pointer(POINT),
    smiles=Pointer(SMILE),
    quotes=Pointer(QUOTE),
    trades=I32,
    scenarios=I32,
)
RESULTS = Record(
    "Results",
    price=Pointer(F64, writable=True),
    delta=Pointer(F64, writable=True),
    gamma=Pointer(F64, writable=True),
    status=Pointer(I32, writable=True),
)


@shared_enum
class Status(IntEnum):
    PRICED = 0
    HAND_OVER = 1  # to the PDE
    NOT_FINITE = 2
    NOT_CONVERGED = 3
    UNSTABLE = 4
    FALLING_VARIANCE = 5
    NEGATIVE_VOL = 6


FAULTS = {
    Status.HAND_OVER: "collocation cannot follow its exercise boundary; use method auto or pde",
    Status.NOT_FINITE: "its value overflows; check its rates, volatility and time to expiry",
    Status.NOT_CONVERGED: "its Fourier integral does not converge; use method pde or mc",
    Status.UNSTABLE: "the scheme is unstable at this step size; raise --steps or use method auto",
    Status.FALLING_VARIANCE: (
        "total variance at its strike falls with time (calendar arbitrage); mend the surface"
    ),
    Status.NEGATIVE_VOL: "its volatility is shocked below zero; use a smaller or a relative shock",
}


def shock_table(*scenarios: Mapping[str, float]) -> Array:
    """Scenarios that are the same for every trade."""
    table = np.zeros((1, len(scenarios)), SHOCK.dtype)
    for column, moves in enumerate(scenarios):
        for name, move in moves.items():
            table[name][0, column] = move
    return table


BASE = shock_table({})


@dataclass
class Valuation:
    """Arrays on the device, by trade and scenario."""

    price: DeviceArray
    status: DeviceArray
    delta: DeviceArray | None = None
    gamma: DeviceArray | None = None
    batches: DeviceArray | None = None  # 32 independent estimates of each price

    def results(self) -> dict[str, DeviceArray]:
        return {name: getattr(self, name) for name in RESULTS.fields}

    def assign(self, rows: DeviceArray, part: "Valuation") -> None:
        for name, array in vars(self).items():
            if array is not None:
                array[rows] = getattr(part, name)


class PathFarm(Protocol):
    """Has other workers run a heavy trade's paths."""

    def sums(
        self, trades: Trades, shocks: Array, first: int, end: int
    ) -> tuple[Array, Array] | None:
        """The sums and statuses of these paths of each batch, or None if they are too few to
        share."""


@dataclass
class Engine:
    backend: Backend
    numerics: Numerics
    pools: Pools = field(default_factory=Pools)
    farm: PathFarm | None = None
    table_sizes: dict[Kernel, list[int]] = field(default_factory=dict)
    _constants: dict[Hashable, Any] = field(default_factory=dict)

    def constant(self, key: Hashable, make: Callable[[], Array]) -> DeviceArray:
        """A table that is uploaded once."""
        if key not in self._constants:
            table = self.backend.upload(make())
            self.backend.synchronize()  # other threads will read it, on other streams
            self._constants.setdefault(key, table)
        return self._constants[key]

    def cells(self, trades: Trades, shocks: Array) -> dict[str, Any]:
        """`shocks` is by row and scenario; a trade's `shock_row` picks its row."""
        pool, upload = PointPool(), self.backend.upload
        underliers, terms = (
            _pack(kind, trades, pool) for kind in (UNDERLIER, trades.product.terms)
        )
        if len(shocks) == 1:
            underliers["shock_row"] = 0
        if self.numerics.smile == "sticky_moneyness":
            shocks = shocks.copy()
            shocks["smile_follows_spot"] = 1
        return {
            "underliers": upload(underliers),
            "terms": upload(terms),
            "shocks": upload(shocks),
            "points": upload(pool.array()),
            "knots": self.constant("knots", lambda: self.pools.knots),
            "smiles": self.constant("smiles", lambda: self.pools.smiles),
            "quotes": self.constant("quotes", lambda: self.pools.quotes),
            "trades": len(trades),
            "scenarios": shocks.shape[1],
        }

    def valuation(
        self, trades: Trades, shocks: Array, nodes: bool = False, batches: bool = False
    ) -> Valuation:
        xp, shape = self.backend.xp, (len(trades), shocks.shape[1])
        delta, gamma = (xp.empty(shape) if nodes else None for _ in range(2))
        estimates = xp.empty((*shape, BATCHES)) if batches else None
        return Valuation(xp.empty(shape), xp.zeros(shape, np.int32), delta, gamma, estimates)


def _pack(record: Record, trades: Trades, pool: PointPool) -> Array:
    """Fields without a column stay zero."""
    packed = np.zeros(len(trades), record.dtype)
    for name, _, view in record.leaves(packed):
        column = trades.columns.get(name)
        if isinstance(column, Ragged):
            pool.add(column, view)
        elif column is not None:
            view[...] = column
    return packed
