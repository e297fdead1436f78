"""Benchmarks of the methods for early exercise."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from riskengine.bench import baselines
from riskengine.bench.harness import Bench, Row
from riskengine.columns import DAYS_PER_YEAR
from riskengine.pricers.lattice import lattice_kernel
from riskengine.pricers.request import Request, shock_table


def _puts(count: int) -> dict[str, Any]:
    generator = np.random.default_rng(1)
    return {
        **{"product": "american", "option_type": "put", "spot": 100.0},
        "strike": 100 * np.exp(generator.normal(0, 0.12, count)),
        "years": generator.integers(7, 731, count) / DAYS_PER_YEAR,
        "rate": generator.uniform(0.01, 0.06, count),
        "dividend_yield": generator.uniform(0, 0.04, count),
        "vol": generator.uniform(0.15, 0.55, count),
    }


def _against_quantlib(
    bench: Bench,
    row: Row,
    prices: Any,
    puts: dict[str, Any],
    engines: tuple[str, str],
    name: str,
    count: int,
) -> Row:
    """The error is the root mean square against QuantLib at high accuracy."""
    if baselines.has_quantlib():
        count = min(len(prices), 2 if bench.quick else count)
        theirs, row.baseline_speed = baselines.quantlib_puts(puts, engines[0], count)
        exact, _ = baselines.quantlib_puts(puts, engines[1], count)
        row.baseline, row.error = (
            f"QuantLib {name}, one core",
            float(np.sqrt(np.mean((prices[:count] - exact) ** 2))),
        )
        row.details["baseline_error"] = float(np.sqrt(np.mean((theirs - exact) ** 2)))
    return row


def americans(bench: Bench) -> Iterator[Row]:
    scenarios = 16
    shocks = shock_table(*({"spot": 0.01 * n, "vol_ratio": 0.01 * n} for n in range(scenarios)))
    puts = _puts(count := bench.size(1 << 18, 1 << 11))
    prices, seconds = bench.price(*bench.book(puts, count), shocks)
    row = Row("American, collocation", count * scenarios / seconds, "options/s")
    yield _against_quantlib(bench, row, prices, puts, ("fast", "precise"), "QdFp fast", 400)

    quarterly = ";".join(f"{day / DAYS_PER_YEAR!r}:0.67" for day in range(45, 731, 91))
    puts = _puts(count := bench.size(1 << 14, 1 << 7)) | {
        "dividend_yield": 0.0,
        "dividends": quarterly,
    }
    prices, seconds = bench.price(*bench.book(puts, count, method="pde"), shocks)
    row = Row("American with cash dividends, PDE", count * scenarios / seconds, "options/s")
    yield _against_quantlib(bench, row, prices, puts, ("fd", "fd_fine"), "FD 200 x 400", 16)

    steps = 1023 if bench.backend.on_gpu else 1000
    puts = _puts(count := bench.size(1 << 17, 1 << 10))
    prices, seconds = bench.price(*bench.book(puts, count, method="lattice", steps=steps))
    row = Row(f"American, CRR of {steps:,} steps, FP64", count / seconds, "options/s")
    if bench.backend.on_gpu:
        theirs, row.baseline_speed = baselines.shared_memory_crr(bench, puts, steps)
        row.baseline, row.error = (
            "a block per option in shared memory",
            float(np.abs(prices - theirs).max()),
        )
        row.ceiling_share = bench.share_of("fp64", row.speed * 4 * steps**2 / 2)
        yield row
    else:
        yield _against_quantlib(bench, row, prices, puts, ("crr", "precise"), "CRR", 40)


def _walk_details(
    bench: Bench, trades: Any, walk: str, steps: int, seconds: float
) -> dict[str, Any]:
    """Traffic and idle lanes are counted from the launch geometry; occupancy is the driver's limit
    for the kernel, or the share of the device that the widest launch can fill if that is less."""
    levels = np.arange(2, steps)
    if walk in ("serial", "wavefront"):
        lanes, traffic = (
            (levels + 1 if walk == "serial" else (levels // 32 + 1) * 32),
            24.0 * (levels + 1).sum(),
        )
    else:
        lanes = np.where(levels > 1023, (levels // 128 + 1) * 256, (levels // 32 + 1) * 32)
        traffic = 24.0 * (levels[levels > 1023] + 1).sum() / 128
    details = {"walk": walk, "steps": steps, "gigabytes_a_second": traffic / seconds / 1e9}
    details["idle_lane_share"] = float(1 - (levels + 1).sum() / lanes.sum())
    if walk in ("wavefront", "tiled", "hybrid") and bench.backend.on_gpu:
        import cupy

        entry = "wavefront" if walk == "wavefront" else "tile" if steps > 1023 else "top"
        function = bench.backend.function(lattice_kernel(Request(trades)), entry)  # type: ignore[attr-defined]
        fitting = (
            4
            * cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
                function.kernel.ptr, 128, 0
            )
            / 64
        )
        warps = {"wavefront": steps // 32 + 1, "tile": steps // 128 + 1, "top": 1}[entry]
        details["occupancy"] = min(fitting, warps / bench.backend.resident_warps)
    return details


def lattices(bench: Bench) -> Iterator[Row]:
    """One tree, in wall time. The error is against the first walk."""
    gpu = bench.backend.on_gpu
    put = _puts(1) | {
        "strike": 100.0,
        "years": 1.0,
        "rate": 0.05,
        "dividend_yield": 0.0,
        "vol": 0.3,
    }
    walks = ("wavefront", "tiled", "hybrid", "threads", "serial") if gpu else ("serial", "threads")
    for steps in (
        (300, 2000) if bench.quick else (1000, 10_000, 100_000) if gpu else (1000, 10_000, 30_000)
    ):
        first: tuple[float, float] | None = None
        for walk in walks:
            engine, trades = bench.book(put, method="lattice", steps=steps, lattice=walk)
            (price,), seconds = bench.price(engine, trades, wall=True)
            first = first or (price, 1000 * seconds)
            details = _walk_details(bench, trades, walk, steps, seconds)
            yield Row(
                f"One tree of {steps:,} steps, {walk}",
                1000 * seconds,
                "ms",
                abs(price - first[0]),
                walks[0],
                first[1],
                details=details,
            )
