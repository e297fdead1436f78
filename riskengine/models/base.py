"""What a model is: its parameters, and how each method steps it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from riskengine.backends.records import F64, Record
from riskengine.columns import Array, Columns
from riskengine.inputs.rows import Range


@dataclass(frozen=True)
class Formula:
    header: str
    program: str
    seconds: float  # for one value, on one core
    spot_bump: float  # in deviations to expiry: above its rounding, and no larger
    is_fourier: bool = False  # so it prices only the products that say they have one


@dataclass(frozen=True)
class Grid:
    header: str
    schemes: Mapping[str, str]  # for each way of stepping, a C++ type with {nodes} to fill in
    cost: float = 1  # of a node
    nodes_per_lane: int | None = None  # if not the trade's own
    coarse_nodes_per_lane: int | None = None  # of a second grid, to extrapolate from
    scheme_name: str | None = None
    program: str = "by_grid"


@dataclass(frozen=True, eq=False)
class Model:
    key: str
    kernel: str  # a C++ template with `prepare`, `prepare_step`, `start` and `advance`
    header: str
    # Each is the column <key>_<name>, and a field of the C++ record <kernel>Parameters.
    parameters: Mapping[str, Range] = field(default_factory=dict)
    factors: int = 1  # normal draws in a step
    lognormal: bool = False  # with the surface's volatility at the trade's strike
    reads_vol: bool = True  # from the row or the market; otherwise see `typical_vol`
    reads_whole_surface: bool = False  # through tables of local variance
    # Where no step is exact: the fewest steps in all, and in a year.
    resolution: tuple[int, int] | None = None
    graded_steps: bool = False  # even in the root of time, and so many for each root of a year
    steps_on_observations: bool = False  # and nowhere else
    step_cost: float = 5
    formula: Formula | None = None
    grid: Grid | None = None
    two_stock_grid: Grid | None = None

    @cached_property
    def record(self) -> Record:
        return Record(f"{self.kernel}Parameters", **dict.fromkeys(self.parameters, F64))

    @property
    def columns(self) -> dict[str, str]:
        """The portfolio's column for each parameter."""
        return {name: f"{self.key}_{name}" for name in self.parameters}

    def grid_for(self, legs: int) -> Grid | None:
        return {0: self.grid, 2: self.two_stock_grid}.get(legs)

    def typical_vol(self, parameters: Columns) -> Array:
        """Of a model that reads no volatility."""
        raise NotImplementedError

    def lowest_vol(self, parameters: Columns, typical: Array) -> Array:
        """The least volatility that a bump moves, and must not take below zero."""
        return typical
