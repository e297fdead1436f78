"""What is asked of a pricer: these trades, in these scenarios."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from riskengine.backends.base import DeviceArray
from riskengine.backends.records import Definition, Record
from riskengine.backends.source import Kernel
from riskengine.columns import Array, stacked
from riskengine.market.records import SHOCK
from riskengine.market.scenarios import Shocks
from riskengine.pricers.records import COMMON
from riskengine.products.base import Outputs
from riskengine.products.trades import Trades


def shock_table(*scenarios: Mapping[str, float]) -> Array:
    """Scenarios that are the same for every trade."""
    table = np.zeros((1, len(scenarios)), SHOCK.dtype)
    for column, moves in enumerate(scenarios):
        for name, move in moves.items():
            table[name][0, column] = move
    return table


@dataclass(frozen=True)
class LocalTables:
    slices: DeviceArray
    places: Array  # each trade's LOCAL_TABLE, or each leg's as `of_legs` has them


@dataclass(frozen=True)
class Request:
    trades: Trades
    shocks: Array = field(default_factory=lambda: shock_table({}))  # by row and scenario
    shock_rows: Array | None = None  # each trade's, if there are several
    bumps: Array | None = None  # each trade's, for the shocks that pick one
    tenors: Array | None = None  # the points that shocks' moves by tenor index
    local: LocalTables | None = None  # made on the device, if the model needs them
    outputs: Outputs | None = None  # in place of the price
    detail: bool = False  # node Greeks or batch estimates, whichever the method has
    repairs: bool = False  # how much arbitrage was taken out of each cell's volatilities
    # In place of the price, its first-order change from the first scenario. Only volatilities move.
    adjoint: bool = False
    leg_rows: Array | None = None  # of shocks, by trade and leg, if they are not the trade's own

    @classmethod
    def for_outputs(cls, trades: Trades, outputs: Outputs) -> "Request":
        picks = ({"output": outputs.first + number} for number in range(len(outputs.names)))
        return cls(trades, shock_table(*picks), outputs=outputs)

    @classmethod
    def for_shocks(
        cls, trades: Trades, shocks: Shocks, columns: Array | slice = slice(None)
    ) -> "Request":
        table = np.ascontiguousarray(shocks.table[:, columns])
        return cls(trades, table, shocks.rows, tenors=shocks.tenors, leg_rows=shocks.leg_rows)

    @classmethod
    def of_width(cls, trades: Trades, scenarios: int) -> "Request":
        """For planning, where only the number of scenarios matters."""
        return cls(trades, np.zeros((1, scenarios), SHOCK.dtype))

    def __len__(self) -> int:
        return len(self.trades)

    @property
    def width(self) -> int:
        return int(self.shocks.shape[1])

    @property
    def struct(self) -> str:
        """The C++ that is valued."""
        return (self.outputs or self.trades.product).kernel

    @property
    def in_one_cell(self) -> bool:
        """Whether one simulation gives all its columns."""
        return bool(self.outputs and not self.outputs.apart)

    @property
    def flat(self) -> Array:
        """Whose market is the same at all times, in every scenario. Time passes alike in each row
        of shocks, and makes the first step unlike the others."""
        ages = self.shocks[0]["elapsed"].any() or self.shocks[0]["time_bump"].any()
        return np.asarray(self.trades.underliers.flat & (not ages))

    def take(self, rows: Array | slice) -> "Request":
        by_trade = {name: getattr(self, name) for name in ("shock_rows", "bumps", "leg_rows")}
        own: dict[str, Any] = {n: None if a is None else a[rows] for n, a in by_trade.items()}
        if local := self.local:  # whose places go leg by leg
            local = replace(local, places=local.places.reshape(-1, len(self))[:, rows].ravel())
        return replace(self, trades=self.trades.take(rows), local=local, **own)

    def of_legs(self) -> "Request":
        """Its legs one after another, as if each were a trade, for work on markets alone."""
        trades, count = self.trades, len(self.trades.legs)
        spread = self.take(np.tile(np.arange(len(self)), count))
        shift = spread.trades.underliers.vol_shift
        markets = replace(stacked(trades.markets), vol_shift=shift)
        rows = spread.shock_rows if self.leg_rows is None else self.leg_rows.T.ravel()
        alone = replace(spread.trades, underliers=markets, legs={})
        return replace(spread, trades=alone, shock_rows=rows, leg_rows=None, local=self.local)

    def kernel(
        self,
        label: str,
        headers: tuple[str, ...],
        arguments: Record,
        entries: tuple[tuple[str, str], ...],
        resident_blocks: int = 1,
        written: tuple[Definition, ...] = (),
    ) -> Kernel:
        """A method's kernel, for this product and model."""
        product, model = self.trades.product, self.trades.model
        own = (product.terms, *product.definitions, *([model.record] if model.parameters else []))
        headers = (*headers, product.header, *(f"records/{one.name}" for one in written))
        label = f"{product.key}-{label}"
        return Kernel(
            label, headers, arguments, entries, resident_blocks, (*COMMON, *own, *written)
        )
