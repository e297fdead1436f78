"""What every benchmark shares: trades made as `run` makes them, timing, and a row of results."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from riskengine.backends.base import Backend
from riskengine.columns import Array
from riskengine.inputs.tables import table_from_arrow
from riskengine.pricers import value_cells
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades
from riskengine.resolve.columns import portfolio_headings
from riskengine.resolve.preparation import prepare
from riskengine.settings import Job

# Results a second from each multiprocessor at 1.98 GHz, for compute capability 9.0.
_HOPPER_RATES = {"special": 16 * 1.98e9, "fp32": 128 * 1.98e9, "fp64": 64 * 1.98e9}


@dataclass
class Row:
    workload: str
    speed: float
    unit: str
    error: float | None = None
    baseline: str | None = None
    baseline_speed: float | None = None
    ceiling_share: float | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        """How many times faster than the baseline. Units of "s" or "ms" are times."""
        if self.baseline_speed is None:
            return None
        ratio = self.speed / self.baseline_speed
        return 1 / ratio if self.unit.startswith("ms") or self.unit == "s" else ratio


@dataclass
class Bench:
    backend: Backend
    quick: bool = False

    def size(self, gpu: int, cpu: int, least: int = 1) -> int:
        full = gpu if self.backend.on_gpu else cpu
        return max(least, full // 64) if self.quick else full

    def book(
        self, columns: Mapping[str, Any], count: int = 1, **options: Any
    ) -> tuple[Engine, Trades]:
        arrays = {name: np.array(np.broadcast_to(value, count)) for name, value in columns.items()}
        table = pa.table({"trade_id": np.arange(count), **arrays})
        job = Job(**options)
        portfolio = prepare(job, table_from_arrow("bench", table, portfolio_headings())).portfolio
        portfolio.rows.refuse_faults()
        (trades,) = portfolio.groups
        return Engine(self.backend, job, portfolio.pools), trades.with_choices(paths=job.paths or 0)

    def seconds(self, work: Callable[[], object], wall: bool = False) -> float:
        """The median kernel time, or wall time, after one run to warm up."""
        times = []
        for repeat in range(2 if self.quick else 6):
            started = time.perf_counter()
            work()
            kernels = self.backend.take_kernel_seconds()
            times.append(time.perf_counter() - started if wall else kernels)
            if repeat and sum(times[1:]) > 1.5:
                break
        return statistics.median(times[1:])

    def price(
        self, engine: Engine, trades: Trades, shocks: Array | None = None, wall: bool = False
    ) -> tuple[Array, float]:
        """The base prices, and the time of all the kernels that it takes to get every cell."""
        request = Request(trades) if shocks is None else Request(trades, shocks)
        latest: list[Valuation] = []

        def work() -> None:
            latest[:] = [value_cells(engine, request)]

        seconds = self.seconds(work, wall)
        return self.backend.download(latest[0].price)[:, 0], seconds

    def share_of(self, unit: str, operations_a_second: float) -> float | None:
        """Of a unit's peak, where that is known."""
        gpu = getattr(self.backend, "gpu", None)
        if gpu is None or gpu.architecture != "90":
            return None
        return float(operations_a_second / (_HOPPER_RATES[unit] * gpu.multiprocessors))
