"""What a pricing method is."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from riskengine.backends.source import Kernel
from riskengine.columns import Array
from riskengine.pricers.engine import Engine, Valuation
from riskengine.products.base import Obstacles, Trades
from riskengine.settings import Numerics


@dataclass(frozen=True)
class BumpSizes:
    """Large enough to rise above a method's noise, and no larger."""

    spot: float  # in standard deviations to expiry
    vol: float  # relative
    rate: float
    time: float  # relative


class Pricer:
    name: ClassVar[str]
    has_nodes: ClassVar[bool] = False  # reads delta and gamma off its grid
    simulates: ClassVar[bool] = False

    def obstacles(self, trades: Trades, numerics: Numerics) -> Obstacles:
        return []

    def kernels(
        self, trades: Trades, numerics: Numerics, on_gpu: bool, scenarios: int
    ) -> set[Kernel]:
        """Everything that `value` will launch, to be compiled beforehand."""
        raise NotImplementedError

    def cost(self, trades: Trades, numerics: Numerics, scenarios: int) -> Array:
        """Rough seconds on one core, for each trade in this many scenarios."""
        raise NotImplementedError

    def bump_sizes(self, trades: Trades) -> BumpSizes:
        raise NotImplementedError

    def describe(self, trade: Trades, numerics: Numerics) -> dict[str, object]:
        """The numerical settings of one trade, for a person to read."""
        return {"pricer": self.name}

    def value(
        self, engine: Engine, trades: Trades, shocks: Array, detail: bool = False
    ) -> Valuation:
        """`detail` asks for node Greeks or batch estimates, whichever the method has."""
        raise NotImplementedError


def has_dividends(trades: Trades) -> Array:
    return trades.schedule("dividends").counts > 0


def deviation_to_expiry(trades: Trades) -> Array:
    """Of log spot. A trade that waits for its implied volatility counts as 30%."""
    return np.asarray(np.nan_to_num(trades.get("typical_vol"), nan=0.3) * np.sqrt(trades["years"]))


def flat_lognormal_only(trades: Trades) -> Obstacles:
    return [
        (trades.model != "black_scholes", f"cannot price under {trades.model}"),
        (has_dividends(trades), "cannot take cash dividends"),
        (~trades["flat"], "needs flat rates and volatility"),
    ]


def gauss_legendre(points: int) -> tuple[Array, Array]:
    """Nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    return (nodes + 1) / 2, weights / 2
