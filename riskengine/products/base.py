"""What a product is: its terms, what it needs from the market, and what can price it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, TypeAlias

import numpy as np

from riskengine.backends.records import Definition, Record
from riskengine.columns import Array, Columns
from riskengine.inputs.rows import Rows
from riskengine.market.factors import Kind
from riskengine.market.fixings import Fixings
from riskengine.market.make_whole import MakeWhole
from riskengine.models import BLACK_SCHOLES, model_names
from riskengine.products.cash_flows import CashFlows, Period
from riskengine.products.trades import Observations, Trades
from riskengine.scripts.library import Script

# Which trades a method cannot price, and why: "it <reason>".
Obstacles: TypeAlias = list[tuple[Array | bool, str]]


@dataclass(frozen=True)
class LegToday:
    rows: Rows  # whose `underlying` is this leg's alone
    names: Array
    underlying: Array  # a place in the portfolio's list
    listing: Array
    spot: Array


@dataclass(frozen=True)
class Today:
    """Where some rows stand on the valuation date, which their terms may depend on."""

    spot: Array
    years: Array  # to expiry
    listing: Array  # numbers the underlyings in `fixings`
    fixings: Fixings
    make_whole: Mapping[str, MakeWhole] = field(default_factory=dict)
    scripts: Mapping[str, Script] = field(default_factory=dict)
    legs: tuple[LegToday, ...] = ()
    # By row and leg: where the row's own lists have that leg.
    written_places: Array = field(default_factory=lambda: np.empty((0, 0), int))


@dataclass(frozen=True)
class Contract:
    """What a product reads from its rows."""

    terms: Columns
    observations: Observations | None = None
    smile_strike: Array | None = None  # where to read the surface, if not at the forward
    without_yield: Array | bool = False  # who is protected from it, though not from borrow
    # Whose underlying is a future, which has no drift. The market's spot is its price, or else it
    # is the forward for a `delivery` above zero.
    on_future: Array | bool = False
    delivery: Array | float = 0.0


@dataclass(frozen=True)
class Column:
    """Of trades.parquet."""

    name: str
    additive: bool = False  # so it is totalled
    zero_when_expired: bool = False  # and otherwise null; every run of its measure has it
    whole: bool = False
    may_be_blank: bool = False  # though additive, for a trade that it does not apply to
    by_leg: bool = False  # its totals by underlying come from the part legs_<name>
    text: bool = False


@dataclass(frozen=True)
class Outputs:
    """Figures that a C++ struct reports in place of the price, from the product's own terms. A
    shock's `output` picks one, except that a simulation gives all of them at once."""

    names: tuple[str, ...]
    kernel: str
    by_formula: bool = False  # and otherwise by the trade's own method
    with_greeks: bool = False  # since they cost as much
    first: int = 0  # the shock's `output` that picks the first name
    apart: bool = False  # a simulation too takes a scenario for each


@dataclass(frozen=True)
class Tuning:
    """What the methods should know about a product's payoff."""

    accuracy: float = 5e-5  # that is promised, as a share of the error scale
    jumps: bool = False  # under a small move of a path
    rough_on_grids: bool = False  # so it needs more nodes and steps
    free_between_dates: bool = False  # of exercise and decay, unless it is watched continuously
    # How many grids its price takes at most, if none has exercise. That allows an adjoint.
    affine_grids: int = 0
    differentiable_payoffs: tuple[str, ...] = ()  # have the slopes that the paths' adjoint needs
    ends_early: bool = False  # at any time, so that a far expiry matters less and less
    path_dependent: bool = False  # paths stop at each observation
    steps_only_on_observations: bool = False  # so dividends move to the next one
    undated_payoffs: tuple[str, ...] = ()  # treat every observation alike
    watches_extremes: bool = False  # those need only a path's furthest and last levels
    linear: bool = False  # in the spot, so its formula takes cash dividends and it has no gamma
    greeks_by_bumps: bool = False  # since its price is not the grid's own value
    fits_exercise_of: tuple[str, ...] = ()  # payoffs, by their last names, that need a rule
    plans_dates: bool = False  # a warp revises each cell's Dates, in the payoff's `plan`
    has_fourier_formula: bool = False
    shares_samples: bool = False  # under --shared-samples
    tile: int = 16  # scenarios that share a GPU thread's draws
    step_cost: float = 0  # beyond the model's
    greeks_method: str | None = None  # steadier than simulation, where the method was left open
    greek_slack: float = 1  # on the standard errors wanted of simulated Greeks
    scenario_paths: int = 1  # for each path that the price needed
    most_greek_paths: int = 2**21
    # Ageing a daily simulation by a day moves it less than its own noise.
    simulated_theta_from_gamma: bool = False


class Product:
    name: ClassVar[str]
    synonyms: ClassVar[tuple[str, ...]] = ()
    key: ClassVar[str]  # tells apart products that share a name
    kernel: ClassVar[str]  # the C++ struct
    header: ClassVar[str]  # by default kernels/products/<key>.hpp
    terms: ClassVar[Record]  # filled from the contract's terms and observations
    columns: ClassVar[tuple[str, ...]]  # of the portfolio
    # More of them, which may be users' tags as well, and so always reach the results.
    tag_columns: ClassVar[tuple[str, ...]] = ()
    definitions: ClassVar[tuple[Definition, ...]] = ()  # that its header includes, beyond `terms`
    methods: ClassVar[tuple[str, ...]]  # fastest first
    needs: ClassVar[frozenset[Kind]] = frozenset({Kind.SPOT, Kind.VOL, Kind.RATE})
    has_legs: ClassVar[bool] = False  # so `underlying` may list several
    keeps_order_of_legs: ClassVar[bool] = False
    takes_any_column: ClassVar[bool] = False
    has_expiry: ClassVar[bool] = True
    # The years left on the day of its expiry. Above zero, a method values it and not `intrinsic`.
    last_instant: ClassVar[float] = 0.0
    receives_dividends: ClassVar[bool] = False  # of its stock, in cash
    # Those that time and fixings leave alone, so that a trade in which one changes was amended.
    fixed_terms: ClassVar[tuple[str, ...]] = ("sign", "strike")
    on_the_smile: ClassVar[bool] = True  # otherwise it is quoted by the volatility at its strike
    tuning: ClassVar[Tuning] = Tuning()
    outputs: ClassVar[tuple[Outputs, ...]] = ()
    results: ClassVar[tuple[Column, ...]] = ()  # its outputs, and what `derive` makes of them
    values_default: ClassVar[bool] = False  # its struct has `at_default`
    # Terms that are fitted to the base market, and then stay fixed under bumps and shocks.
    fitted: ClassVar[Outputs | None] = None
    market_terms: ClassVar[Mapping[Kind, tuple[str, ...]]] = {}  # that go with a kind of factor

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and "key" not in vars(cls):
            cls.key = cls.name
        if "kernel" in vars(cls) and "values_default" not in vars(cls):
            cls.values_default = False
        if "key" in vars(cls) and "header" not in vars(cls):
            cls.header = f"products/{cls.key}.hpp"

    @property
    def fitted_terms(self) -> tuple[str, ...]:
        return self.fitted.names if self.fitted else ()

    def claims(self, rows: Rows) -> Array:
        """Which of the rows with this product's name are its own."""
        return np.ones(len(rows), bool)

    def read_models(self, rows: Rows, default: str) -> Array:
        """Each row's place among `model_names`."""
        default = default if Kind.VOL in self.needs else BLACK_SCHOLES.key
        return rows.choice("model", model_names(), default, {"bs": BLACK_SCHOLES.key})

    def read(self, rows: Rows, today: Today) -> Contract:
        raise NotImplementedError

    def review(self, rows: Rows, trades: Trades) -> None:
        """Warns of, or rejects, terms that do not suit the market that they have met."""

    def outputs_of(self, trades: Trades) -> tuple[Outputs, ...]:
        """A name that starts with an underscore is for `derive` alone."""
        return self.outputs

    def sources(self, trades: Trades, payoff: str) -> tuple[Definition, ...]:
        """Any C++ that it writes for a payoff."""
        return ()

    def derive(self, trades: Trades, figures: Columns) -> Columns:
        """More results, from the price and the outputs."""
        return {}

    def cash_flows(self, trades: Trades, period: Period) -> CashFlows:
        """What one unit receives in the period. An override adds its own coupons, or first brings
        the terms up to date with what was observed."""
        dividends = period.paid(trades.underliers.dividends) * self.receives_dividends
        return period.settlement(trades).plus(dividends)

    def obstacles(self, trades: Trades, method: str) -> Obstacles:
        """Limits of this product's own, beyond the method's."""
        return []

    def can_condition(self, trades: Trades) -> Array:
        """Which trades have a payoff that draws its paths conditional on survival."""
        return np.zeros(len(trades), bool)

    def guided(self, trades: Trades) -> Array:
        """Whose payoffs have a Guided form, with a control that quietens differences."""
        return np.zeros(len(trades), bool)

    def payoffs(self, trades: Trades) -> Array:
        """The name of each trade's Monte Carlo payoff in the C++ struct."""
        return np.full(len(trades), "Payoff")

    def error_scale(self, trades: Trades, prices: Array) -> Array:
        """What --target-error is a share of."""
        return np.asarray(np.maximum(trades.underliers.spot, np.abs(prices)))

    def fixed_payments(self, trades: Trades) -> Array | float:
        """The cash that a rare path may pay, whatever the stock is worth."""
        return 0.0

    def event_counts(self, trades: Trades) -> Array | int:
        """The dates at which a grid must stop, beyond observations and dividends."""
        return 0

    def extra_drift(self, trades: Trades) -> Array | float:
        """Of the stock, a year, beyond its rate and carry. It only sizes grids."""
        return 0.0

    def spot_kinks(self, trades: Trades) -> Array:
        """The spot at which each trade's price has a corner; NaN if it has none."""
        return np.full(len(trades), np.nan)

    def spot_jumps(self, trades: Trades) -> list[Array]:
        """Spots from which each trade's price is a step higher or lower; NaN where it is not."""
        return []

    def spot_limits(self, trades: Trades) -> tuple[Array, Array]:
        """Levels below and above the spot that a bump must not cross."""
        return np.zeros(len(trades)), np.full(len(trades), np.inf)
