"""What every pricer works with: a backend holding the market, and blocks of cells to value."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any, Protocol

import numpy as np

from riskengine.backends.base import Backend, DeviceArray
from riskengine.backends.records import Record
from riskengine.backends.source import Kernel
from riskengine.columns import Array, Columns, Ragged
from riskengine.market.pools import Pools
from riskengine.market.records import UNDERLIER, PointPool
from riskengine.pricers.records import BATCHES, LEG, RESULTS
from riskengine.pricers.request import Request
from riskengine.pricers.streams import KEY
from riskengine.settings import Numerics


@dataclass
class Valuation:
    """Arrays on the device, by trade and scenario."""

    price: DeviceArray
    status: DeviceArray
    delta: DeviceArray | None = None
    gamma: DeviceArray | None = None
    repair: DeviceArray | None = None
    batches: DeviceArray | None = None  # 32 independent estimates of each price
    handed_over: Array | None = None  # on the host: the trades that the fallback had a part in

    def results(self) -> dict[str, DeviceArray]:
        return {name: getattr(self, name) for name in RESULTS.fields}

    def assign(self, rows: DeviceArray | slice, part: "Valuation") -> None:
        for name in (*RESULTS.fields, "batches"):
            if (own := getattr(self, name)) is not None and getattr(part, name) is not None:
                own[rows] = getattr(part, name)


class PathSharing(Protocol):
    """Has other workers run a heavy trade's paths."""

    def sums(self, request: Request, first: int, end: int) -> tuple[Array, Array] | None:
        """The sums and statuses of these paths of each batch, or None if they are too few to
        share. Until they have been run, the status is PENDING."""


@dataclass
class Engine:
    backend: Backend
    numerics: Numerics
    pools: Pools = field(default_factory=Pools)
    sharing: PathSharing | None = None
    table_sizes: dict[Kernel, list[int]] = field(default_factory=dict)
    _constants: dict[Hashable, Any] = field(default_factory=dict)

    def constant(self, key: Hashable, make: Callable[[], Array]) -> DeviceArray:
        """A table that is uploaded once."""
        if key not in self._constants:
            table = self.backend.upload(make())
            self.backend.synchronize()  # other threads will read it, on other streams
            self._constants.setdefault(key, table)
        return self._constants[key]

    def cells(self, request: Request) -> dict[str, Any]:
        trades, shocks, pool = request.trades, request.shocks, PointPool()
        upload, legs = self.backend.upload, trades.legs.values()
        parts = [replace(request, local=None), request.of_legs()] if legs else [request]

        def packed(record: Record, *tables: tuple[int, Columns]) -> DeviceArray | None:
            if not record.fields or not tables:
                return None
            array, start = np.zeros(sum(size for size, _ in tables), record.dtype), 0
            for size, columns in tables:
                _fill(array[start : (start := start + size)], record, columns, pool)
            return upload(array)

        def market(part: Request) -> tuple[int, Columns]:
            return len(part), vars(part.trades.underliers) | {
                "shock_row": 0 if part.shock_rows is None else part.shock_rows,
                "bumps": 0 if part.bumps is None else part.bumps,
                "local": 0 if part.local is None else part.local.places,
            }

        # There are none for a product that needs no volatility.
        parameters = [(len(p), own) for p in parts if (own := p.trades.underliers.parameters)]
        keys = (np.ascontiguousarray(leg.stream_key).view(KEY.dtype) for leg in legs)
        streams = [(len(trades), {"key": next(keys), "rank": leg.rank}) for leg in legs]
        if self.numerics.smile == "sticky_moneyness":
            shocks = shocks.copy()
            shocks["smile_follows_spot"] = 1
        return {
            "underliers": packed(UNDERLIER, *map(market, parts)),
            "legs": packed(LEG, *streams),
            "leg_count": len(legs),
            "terms": packed(trades.product.terms, (len(trades), trades.all_terms)),
            "parameters": packed(trades.model.record, *parameters),
            "shocks": upload(shocks),
            "tenors": None if request.tenors is None else upload(request.tenors),
            "local_slices": request.local and request.local.slices,
            "points": upload(pool.array()),
            "knots": self.constant("knots", lambda: self.pools.knots),
            "smiles": self.constant("smiles", lambda: self.pools.smiles),
            "quotes": self.constant("quotes", lambda: self.pools.quotes),
            "trades": len(trades),
            "scenarios": request.width,
        }

    def valuation(self, request: Request, nodes: bool = False, batches: bool = False) -> Valuation:
        xp, shape = self.backend.xp, (len(request), request.width)
        delta, gamma = (xp.empty(shape) if nodes else None for _ in range(2))
        estimates = xp.empty((*shape, BATCHES)) if batches else None
        repair = xp.zeros(shape) if request.repairs else None
        status = xp.zeros(shape, np.int32)
        return Valuation(xp.empty(shape), status, delta, gamma, repair, estimates)


def _fill(array: Array, record: Record, columns: Columns, pool: PointPool) -> None:
    for name, kind in record.fields.items():
        if name not in columns:
            raise TypeError(f"{record.name}.{name} has no column; there are {sorted(columns)}")
        if isinstance(column := columns[name], Ragged):
            if len(column.times):
                pool.add(column, array[name])
        elif (
            isinstance(column, np.ndarray)
            and column.strides == (0,)
            and not column[:1].tobytes().strip(b"\0")
        ):
            continue  # all zero, as the array is
        elif is_dataclass(column) and isinstance(kind, Record):
            _fill(array[name], kind, vars(column), pool)
        else:
            array[name] = column
