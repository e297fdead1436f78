"""What a measure is: the valuations that it needs, and how it collects and merges them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pyarrow as pa

from riskengine.backends.source import Kernel
from riskengine.columns import Array, Columns
from riskengine.market.scenarios import Scenarios
from riskengine.measures.results import TradeResults
from riskengine.measures.sums import Sums
from riskengine.measures.totals import LARGEST_AMOUNT
from riskengine.pricers import value_cells
from riskengine.pricers.engine import Engine
from riskengine.pricers.records import FAULTS, Status
from riskengine.pricers.request import Request
from riskengine.products.base import Column
from riskengine.products.trades import Trades
from riskengine.settings import Job


@dataclass(frozen=True)
class Scope:
    """What a run asks of every trade."""

    job: Job
    scenarios: Scenarios = field(default_factory=Scenarios)
    parts: Mapping[str, pa.Table] = field(default_factory=dict)  # that a second pass reads


@dataclass(frozen=True)
class Need:
    """A valuation that a measure will make. The kernels to compile and the plan's costs follow."""

    request: Request
    rows: Array | None = None  # of the measured trades, if it is not for all
    times: float = 1  # roughly how often it is made
    kernels: tuple[Kernel, ...] = ()  # of the measure's own, that go with it


@dataclass
class Figures:
    """What measuring some trades gives. Whatever belongs to a failed trade is meaningless."""

    numbers: Columns = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)  # these three are by place
    notes: dict[int, str] = field(default_factory=dict)
    methods: dict[int, str] = field(default_factory=dict)  # where not the one that was chosen
    # Faults that cost a trade only its place in some tables, under a name for those.
    left_out: dict[str, dict[int, str]] = field(default_factory=dict)
    parts: dict[str, pa.Table] = field(default_factory=dict)  # stored for `add_up`
    settled: Trades | None = None  # the trades, as later measures should have them


@dataclass(frozen=True)
class Merged:
    """The tables are made side by side, while any second pass over the trades runs. A large one
    may be an iterator of pieces, and those of one maker are read in their order."""

    tables: Sequence[Callable[[], dict[str, pa.Table]]] = ()
    second_pass: "Measure | None" = None


class Measure:
    key: str  # its name in --measures
    fails_trades: ClassVar[bool] = False  # otherwise a fault only leaves a trade out of it
    kernels: ClassVar[tuple[Kernel, ...]] = ()  # its own, beyond the pricers'
    requires: ClassVar[tuple[str, ...]] = ()  # keys of earlier measures whose numbers it reads

    @property
    def names(self) -> tuple[str, ...]:
        """That ask for it in --measures."""
        return (self.key,)

    @property
    def columns(self) -> Sequence[Column]:
        raise NotImplementedError

    @property
    def later_columns(self) -> Sequence[Column]:
        """Those that its second pass may add."""
        return ()

    @property
    def reads_parts(self) -> tuple[str, ...]:
        """As a second pass: those of its shard's first pass that it wants, if they were made."""
        return ()

    def is_wanted(self, job: Job) -> bool:
        return any(name in job.measures for name in self.names)

    def tables(self, job: Job) -> Mapping[str, str]:
        """The files that `merge` makes, each with the columns that readers count on."""
        return {}

    def needs(self, trades: Trades, scope: Scope) -> Iterator[Need]:
        raise NotImplementedError

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        """`known` holds earlier measures' numbers. A measure that steers its own valuations, or
        cannot hold them all, replaces this in place of `collect`."""
        prices, status = [], np.zeros(len(trades), np.int32)
        for need in self.needs(trades, scope):
            valuation = value_cells(engine, need.request)
            rows = slice(None) if need.rows is None else need.rows
            worst = engine.backend.download(valuation.status).max(axis=1)
            status[rows] = np.maximum(status[rows], worst)
            cells = engine.backend.download(valuation.price)
            prices.append(np.where(worst[:, None] == 0, cells, np.nan))
        return Figures(self.collect(trades, prices, known, scope), faults_of(status))

    def collect(self, trades: Trades, prices: list[Array], known: Columns, scope: Scope) -> Columns:
        """Its columns, from each need's prices by trade and scenario."""
        raise NotImplementedError

    def has_second_pass(self, scope: Scope) -> bool:
        """Whether `merge` will ask for one."""
        return False

    def add_up(self, results: TradeResults, scope: Scope) -> Sums:
        """What `merge` needs of one chunk. Additive columns reach totals.parquet without this."""
        return {}

    def merge(self, sums: Sums, scope: Scope) -> Merged:
        """From its own sums, added over all the chunks."""
        return Merged()


def faults_of(status: Array, prefix: str = "") -> dict[int, str]:
    return {row: prefix + FAULTS[Status(status[row])] for row in np.flatnonzero(status).tolist()}


def overflows(*amounts: Array) -> Array:
    """A status for amounts that exact totals cannot hold."""
    fits = np.logical_and.reduce([np.abs(amount) < LARGEST_AMOUNT for amount in amounts])
    return np.where(fits, 0, Status.NOT_FINITE)
