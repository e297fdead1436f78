"""What a pricing method is."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from riskengine.backends.source import Kernel
from riskengine.columns import Array
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.local_variance import tabulated
from riskengine.pricers.records import BATCHES
from riskengine.pricers.request import Request
from riskengine.products.base import Obstacles
from riskengine.products.trades import Trades
from riskengine.settings import Numerics


def speedup_of(device: str) -> float:
    """Roughly, over the one core that costs are stated for. It shapes plans, and never a result."""
    return 300 if device == "gpu" else 1


@dataclass(frozen=True)
class BumpSizes:
    """Large enough to rise above a method's noise, and no larger."""

    spot: float  # in standard deviations to expiry
    vol: float  # relative
    rate: float
    time: float  # relative
    gamma: float | None = None  # a wider move of the spot, where a second difference needs one


@dataclass
class Estimates:
    """Each trade's result on the base market."""

    price: Array
    status: Array
    batches: Array | None  # of a simulation
    paths: Array
    capped: Array  # its paths reached their cap before the target error
    handed_over: Array
    repair: Array  # of its volatilities

    @classmethod
    def empty(cls, size: int, simulated: bool) -> "Estimates":
        batches = np.empty((size, BATCHES)) if simulated else None
        counts = (np.zeros(size, dtype) for dtype in (np.int64, bool, bool, float))
        return cls(np.empty(size), np.zeros(size, np.int32), batches, *counts)


class Pricer:
    name: ClassVar[str]
    public_name: ClassVar[str]  # by default its name
    has_nodes: ClassVar[bool] = False  # reads delta and gamma off its grid
    takes_steps: ClassVar[bool] = False  # through any term structure, so each date's vol counts
    simulates: ClassVar[bool] = False
    runs_paths: ClassVar[bool] = False  # as many as are asked for, on any workers
    piecewise_linear: ClassVar[bool] = False  # in the spot, and blind to volatility
    vol_tolerance: ClassVar[float] = 1e-7  # to which an implied volatility is worth solving
    fallback: "Pricer | None" = None  # takes the cells that it hands over

    def __init_subclass__(cls) -> None:
        cls.public_name = vars(cls).get("public_name", cls.name)

    def obstacles(self, trades: Trades, numerics: Numerics) -> Obstacles:
        return []

    def doubts(self, trades: Trades, numerics: Numerics) -> Obstacles:
        """The trades that it prices, but perhaps not to the promised accuracy, and why."""
        return []

    def is_instant(self, trades: Trades) -> bool:
        """Whether a valuation takes no longer than reading one off a fit."""
        return False

    def has_adjoint(self, trades: Trades, numerics: Numerics) -> Array:
        """The trades for which it takes a request with `adjoint`."""
        return np.zeros(len(trades), bool)

    def kernels(self, request: Request, numerics: Numerics, on_gpu: bool) -> set[Kernel]:
        """Everything that `value` will launch, to be compiled beforehand."""
        raise NotImplementedError

    def cost(self, request: Request, numerics: Numerics) -> Array | float:
        """Rough seconds on one core, for each trade."""
        raise NotImplementedError

    def bump_sizes(self, trades: Trades) -> BumpSizes:
        raise NotImplementedError

    def describe(self, trade: Trades, numerics: Numerics) -> dict[str, object]:
        """The numerical settings of one trade, for a person to read."""
        return {"pricer": self.name}

    def value(self, engine: Engine, request: Request) -> Valuation:
        """Every trade's price in every scenario."""
        raise NotImplementedError

    def value_cells(self, engine: Engine, request: Request) -> Valuation:
        """The same, having first made any tables that the model needs."""
        makes_its_own = self.simulates and request.trades.legs  # beside its tables of steps
        if makes_its_own or not request.trades.model.reads_whole_surface:
            return self.value(engine, request)
        detail = request.detail
        found = engine.valuation(request, detail and self.has_nodes, detail and self.simulates)
        for part, rows in tabulated(engine, request):
            found.assign(engine.backend.upload(rows), self.value(engine, part))
        return found

    def settle(self, engine: Engine, trades: Trades) -> Estimates:
        """Prices on the base market, and whatever else that settles for later valuations."""
        valuation = self.value_cells(engine, Request(trades, repairs=True))
        found = Estimates.empty(len(trades), simulated=False)
        for name in ("price", "status", "repair"):
            setattr(found, name, engine.backend.download(getattr(valuation, name))[:, 0])
        if valuation.handed_over is not None:
            found.handed_over = valuation.handed_over
        return found


def flat_lognormal_only(trades: Trades) -> Obstacles:
    return [
        (not trades.model.lognormal, f"cannot price under {trades.model.key}"),
        (trades.underliers.has_dividends, "cannot take cash dividends"),
        (~trades.underliers.flat, "needs flat rates and volatility"),
    ]


def gauss_legendre(points: int) -> tuple[Array, Array]:
    """Nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    return (nodes + 1) / 2, weights / 2
