"""What a product is, and a group of trades that share one."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np

from riskengine.backends.records import Record
from riskengine.columns import Array, Columns, Ragged
from riskengine.inputs.rows import Rows
from riskengine.market.fixings import Fixings

MODELS = ("black_scholes", "heston", "garch", "local_vol")
# Which trades a method cannot price, and why: "it <reason>".
Obstacles: TypeAlias = list[tuple[Array | bool, str]]


@dataclass(frozen=True)
class Known:
    """What is settled about some rows before their product reads them."""

    spot: Array
    years: Array
    listing: Array  # numbers the underlyings in `fixings`
    fixings: Fixings


class Product:
    """Reads its rows into the columns of its kernel's terms, and says what can price it."""

    name: ClassVar[str]
    key: ClassVar[str]  # tells apart products that share a name
    kernel: ClassVar[str]  # the C++ struct, in kernels/products/<key>.hpp
    terms: ClassVar[Record]
    columns: ClassVar[tuple[str, ...]]
    methods: ClassVar[tuple[str, ...]]  # fastest first
    models: ClassVar[tuple[str, ...]] = MODELS
    has_expiry: ClassVar[bool] = True
    has_spot: ClassVar[bool] = True
    has_credit: ClassVar[bool] = False
    has_fourier_formula: ClassVar[bool] = False
    steps_only_on_observations: ClassVar[bool] = False  # so dividends move to the next one
    undated_payoffs: ClassVar[tuple[str, ...]] = ()  # treat every observation alike
    watches_extremes: ClassVar[bool] = False  # those need only a path's furthest and last levels
    tile: ClassVar[int] = 16  # scenarios that share a GPU thread's draws

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and "key" not in vars(cls):
            cls.key = cls.name

    @property
    def header(self) -> str:
        return f"products/{self.key}.hpp"

    def claims(self, rows: Rows) -> Array:
        """Which of the rows with this product's name are its own."""
        return np.ones(len(rows), bool)

    def read_models(self, rows: Rows) -> Array:
        """Each row's place in `models`."""
        return rows.choice("model", self.models, self.models[0], {"bs": "black_scholes"})

    def read(self, rows: Rows, known: Known) -> Columns:
        """The terms. A `smile_strike` column says where to read the surface."""
        raise NotImplementedError

    def obstacles(self, trades: "Trades", method: str) -> Obstacles:
        """Limits of this product's own, beyond the method's."""
        return []

    def preferred_method(self, trades: "Trades") -> Array:
        """For each trade, a method that `auto` should try before the others, or ""."""
        return np.full(len(trades), "")

    def can_condition(self, trades: "Trades") -> Array:
        """Which trades have a payoff that draws its paths conditional on survival."""
        return np.zeros(len(trades), bool)

    def payoffs(self, trades: "Trades", conditioned: Array) -> Array:
        """The name of each trade's Monte Carlo payoff in the C++ struct."""
        return np.full(len(trades), "Payoff")

    def error_scale(self, trades: "Trades", prices: Array) -> Array:
        """What --target-error is a share of."""
        return np.asarray(np.maximum(trades["spot"], np.abs(prices)))

    def is_discontinuous(self, trades: "Trades") -> bool:
        """Whether a small move of a path can make its payoff jump."""
        return False

    def spot_limits(self, trades: "Trades") -> tuple[Array, Array]:
        """Levels below and above the spot that a bump must not cross."""
        return np.zeros(len(trades)), np.full(len(trades), np.inf)


def compact(column: Any) -> Any:
    """Stores a column of one repeated value as that value alone."""
    if isinstance(column, np.ndarray) and len(column) > 1 and (column == column[0]).all():
        return np.broadcast_to(column[:1].copy(), len(column))
    return column


@dataclass(frozen=True)
class Trades:
    """Trades of one product and model, as columns. Dotted names are fields of nested records."""

    product: Product
    model: str
    method: str
    columns: Columns

    def __len__(self) -> int:
        return len(self.columns["spot"])

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def get(self, name: str, default: float = 0) -> Array:
        column: Array = self.columns.get(name, np.broadcast_to(default, len(self)))
        return column

    def schedule(self, name: str) -> Ragged:
        schedule: Ragged = self.columns.get(name) or Ragged.empty(len(self))
        return schedule

    def take(self, rows: Array | slice) -> "Trades":
        size = len(self.columns["spot"][rows])

        def part(column: Any) -> Any:
            constant = isinstance(column, np.ndarray) and column.strides == (0,) and len(column)
            return np.broadcast_to(column[:1], size) if constant else column[rows]

        return replace(self, columns={name: part(column) for name, column in self.columns.items()})

    def with_columns(self, columns: Columns) -> "Trades":
        sized = {
            name: column if isinstance(column, Ragged) else np.broadcast_to(column, len(self))
            for name, column in columns.items()
        }
        return replace(self, columns=self.columns | sized)

    def priced_by(self, method: str) -> "Trades":
        return replace(self, method=method)
