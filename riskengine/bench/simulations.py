"""Benchmarks of the generators and of Monte Carlo. Errors are against the baseline's price, unless
a row says otherwise."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from riskengine.bench import baselines
from riskengine.bench.harness import Bench, Row
from riskengine.pricers import PRICERS
from riskengine.pricers.draws import Draws
from riskengine.pricers.montecarlo import rounded_paths, standard_errors
from riskengine.pricers.request import Request, shock_table
from riskengine.pricers.timelines import events_of, stepping

GENERATORS = ("philox", "tausworthe", "wallace", "sobol")
# Every path is drawn and counted, with nothing to reduce the variance.
_PLAIN = {"method": "mc", "antithetic": "off", "control_variates": "off", "conditioning": "off"}
_CALL = {
    "option_type": "call",
    "spot": 100.0,
    "strike": 100.0,
    "years": 1.0,
    "rate": 0.05,
    "vol": 0.2,
}
ASIAN = _CALL | {"product": "asian", "observations": 256}
BARRIER = _CALL | {
    "product": "barrier",
    "barrier_type": "down_in",
    "barrier": 95.0,
    "observations": 365,
}
LOOKBACK = _CALL | {
    **{"product": "lookback", "option_type": "put", "strike_type": "sum", "model": "garch"},
    **{"garch_omega": 1e-5, "garch_alpha": 0.08, "garch_beta": 0.86},
}
CONVERTIBLE = {
    **{"product": "convertible", "years": 3.375342, "spot": 14.83, "vol": 0.4172, "rate": 0.025662},
    **{
        "credit_spread": 0.07634,
        "conversion_price": 17.72,
        "redemption": 109.5,
        "call_trigger": 1.3,
    },
    **{
        "coupons": "0.372603:1.2;1.375342:1.8;2.375342:2.2;3.375342:2.5",
        "accrual_start": -0.627397,
    },
    **{"put_start": 1.375342, "put_trigger": 0.7, "put_reset_probability": 0.6},
    **{"reset_trigger": 0.85, "reset_probability": 0.1},
}


def plain_speed(
    bench: Bench,
    terms: Mapping[str, Any],
    generator: str,
    paths: int,
    count: int = 1,
    scenarios: int = 1,
    **options: Any,
) -> tuple[float, float]:
    """The mean price, and steps a second over all trades and scenarios."""
    paths = rounded_paths(paths)
    engine, trades = bench.book(terms, count, paths=paths, **_PLAIN | options)
    engine.numerics = engine.numerics.model_copy(update={"rng": generator})
    shocks = shock_table(*({"spot": 0.01 * n, "vol_ratio": 0.01 * n} for n in range(scenarios)))
    prices, seconds = bench.price(engine, trades, shocks)
    first = trades.take(slice(1))
    (steps,), _ = events_of(bench.backend, first, stepping(first, engine.numerics))
    return prices.mean(), count * scenarios * paths * int(steps) / seconds


def generators(bench: Bench) -> Iterator[Row]:
    draws, paths, steps = Draws(bench.backend, key=1), bench.size(1 << 22, 1 << 14, 32), 2048
    numpy_speed = baselines.numpy_ziggurat(bench)
    for name in GENERATORS:
        speed = (
            paths * steps / bench.seconds(partial(draws.normals, name, steps, paths, summed=True))
        )
        yield Row(
            f"Normal draws, {name}",
            speed,
            "draws/s",
            None,
            "NumPy ziggurat, MT19937, one core",
            numpy_speed,
        )
    for name in ("ziggurat", "polar") if bench.backend.on_gpu else ():
        speed, details = baselines.rejection_sampler(bench, name)
        yield Row(
            f"Normal draws, {name} on XORWOW",
            speed,
            "draws/s",
            abs(details["variance"] - 1),
            details=details,
        )

    from scipy.special import ndtri

    words = np.random.default_rng(1).integers(2**32, size=paths, dtype=np.uint32)
    tails = words >> np.arange(paths, dtype=np.uint32) % 32
    for kind, name in (("float", "polynomial"), ("spline", "spline")):
        error = np.abs(draws.quantiles(tails, kind) - ndtri((tails + 0.5) / 2**32)).max()
        speed = paths * 512 / bench.seconds(partial(draws.quantiles, words, kind, 512))
        yield Row(f"Inverse normal, {name}", speed, "draws/s", float(error))


def asian(bench: Bench) -> Iterator[Row]:
    paths, gpu = bench.size(1 << 26, 1 << 18), bench.backend.on_gpu
    price, _, array_speed = baselines.array_asian(bench, ASIAN, bench.size(1 << 22, 1 << 14))
    rivals = dict.fromkeys((*GENERATORS, "constant"), ("NumPy float32", array_speed))
    if gpu:
        yield Row("Asian, CuPy arrays", array_speed, "path-steps/s")
        price, _, philox = baselines.curand_paths(bench, "asian_philox", ASIAN, paths)
        xorwow = baselines.curand_paths(bench, "asian_xorwow", ASIAN, paths)[2]
        rivals = dict.fromkeys(rivals, ("cuRAND XORWOW", xorwow)) | {
            "philox": ("cuRAND Philox", philox)
        }
    for name, rival in rivals.items():
        own, speed = plain_speed(bench, ASIAN, name, paths)
        error = None if name == "constant" else abs(own - price)
        share = bench.share_of("special", speed * (1 if name in ("wallace", "constant") else 3))
        yield Row(f"Asian, 256 steps, {name}", speed, "path-steps/s", error, *rival, share)
    own, speed = plain_speed(bench, ASIAN, "philox", paths // 8, scenarios=16)
    share = bench.share_of("special", speed * (1 + 2 / 16))
    yield Row(
        "Asian, 16 scenarios, philox",
        speed,
        "scenario-steps/s",
        abs(own - price),
        *rivals["philox"],
        share,
    )
    count = bench.size(100_000, 256)
    for layout in ("spread", "thread"):
        own, speed = plain_speed(bench, ASIAN, "philox", 1024, count, layout=layout)
        yield Row(
            f"Asian, {count:,} trades of 1,024 paths, {layout}",
            speed,
            "path-steps/s",
            abs(own - price),
            *rivals["philox"],
        )


def convergence(bench: Bench) -> Iterator[Row]:
    """Time to a standard error of 1e-5 of spot, pilot and tables included, for each of enough
    trades to fill the device. Plain paths' time is scaled from their speed and variance."""
    target, gpu, count = 1e-5 * 100, bench.backend.on_gpu, bench.size(64, 1)
    if gpu:
        rival, (_, spread, speed) = (
            "plain cuRAND Philox",
            baselines.curand_paths(bench, "asian_philox", ASIAN, bench.size(1 << 26, 0)),
        )
    else:
        _, speed = plain_speed(bench, ASIAN, "philox", bench.size(0, 1 << 18))
        rival, spread = "plain Philox paths", baselines.array_asian(bench, ASIAN, 1 << 13)[1]
    plain_ms = 1000 * (spread / target) ** 2 * 256 / speed
    for name in GENERATORS:
        curve = []
        for paths in 1024 * 2 ** np.arange(3 if bench.quick else 10):
            engine, trades = bench.book(ASIAN, count, rng=name, paths=int(paths))
            batches = bench.backend.download(
                PRICERS["mc"].value(engine, Request(trades, detail=True)).batches
            )
            error = float(np.sqrt((standard_errors(batches) ** 2).mean()))
            curve.append((1000 * bench.price(engine, trades)[1] / count, error))
        ms, error = next((point for point in curve if point[1] <= target), curve[-1])
        alone = bench.book(ASIAN, rng=name, paths=1024 << curve.index((ms, error)))
        details = {
            "curve": curve,
            "generator": name,
            "ms_for_one_trade_alone": 1000 * bench.price(*alone)[1],
        }
        reached = ms * max(1, (error / target) ** 2)
        yield Row(
            f"Asian to an error of 1e-5, {name}",
            reached,
            "ms",
            error,
            rival,
            plain_ms,
            details=details,
        )


def exotics(bench: Bench) -> Iterator[Row]:
    cases = [("Barrier, 365 steps", "down_and_in", BARRIER, bench.size(5_000_000, 1 << 17))]
    for steps in (8, 252):
        terms = LOOKBACK | {"observations": steps}
        cases.append(
            (
                f"GARCH sum lookback, {steps} steps",
                f"sum_lookback_{steps}",
                terms,
                bench.size(1 << 32, 1 << 25) // steps,
            )
        )
    for label, kernel, terms, paths in cases:
        price, rival = None, None
        if bench.backend.on_gpu:
            price, _, rival = baselines.curand_paths(bench, kernel, terms, paths)
        for name in ("philox", "tausworthe", "wallace", "constant"):
            own, speed = plain_speed(bench, terms, name, paths)
            error = None if price is None or name == "constant" else abs(own - price)
            yield Row(
                f"{label}, {name}",
                speed,
                "path-steps/s",
                error,
                "cuRAND Philox" if rival else None,
                rival,
            )


def local_vol(bench: Bench) -> Iterator[Row]:
    """The error is against Black-Scholes paths, which a flat surface must reproduce."""
    paths, terms = bench.size(1 << 23, 1 << 16), BARRIER | {"observations": 256}
    flat, _ = plain_speed(bench, terms, "philox", paths, scenarios=8)
    own, speed = plain_speed(bench, terms | {"model": "local_vol"}, "philox", paths, scenarios=8)
    label = "Barrier under local volatility, 256 dates, 8 scenarios, philox"
    yield Row(label, speed, "scenario-steps/s", abs(own - flat))


def europeans(bench: Bench) -> Iterator[Row]:
    """The error is the L1 norm against Black-Scholes, over the L1 norm of the prices."""
    from scipy.special import ndtr

    count, generator = bench.size(1 << 17, 256, 8), np.random.default_rng(1)
    spot, strike, years = (
        generator.uniform(*limits, count) for limits in ((5, 50), (10, 25), (1, 5))
    )
    terms = _CALL | {
        "product": "european",
        "spot": spot,
        "strike": strike,
        "years": years,
        "rate": 0.06,
        "vol": 0.1,
    }
    deviation, paid = 0.1 * np.sqrt(years), strike * np.exp(-0.06 * years)
    upper = np.log(spot / paid) / deviation + deviation / 2
    exact = spot * ndtr(upper) - paid * ndtr(upper - deviation)
    for precision in ("mixed", "double"):
        options = {"method": "mc", "shared_samples": True, "paths": 262_144, "precision": precision}
        prices, seconds = bench.price(*bench.book(terms, count, **options))
        paying = 262_144 * ndtr(upper - deviation).sum()  # the other samples are skipped
        unit, each = ("special", 1) if precision == "mixed" else ("fp64", 18)
        share = bench.share_of(unit, each * paying / seconds)
        error = np.abs(prices - exact).sum() / exact.sum()
        yield Row(
            f"European, 262,144 shared samples, {precision}",
            count / seconds,
            "options/s",
            error,
            ceiling_share=share,
        )


def convertible(bench: Bench) -> Iterator[Row]:
    unit, price, rival = "ms per 100,000 paths", None, None
    if bench.backend.on_gpu:
        price, rival = baselines.stored_history_convertible(bench, CONVERTIBLE, "double")
        mixed_price, mixed = baselines.stored_history_convertible(bench, CONVERTIBLE, "mixed")
        yield Row(
            "Convertible baseline, mixed, stored history",
            mixed,
            unit,
            abs(mixed_price - price),
            "FP64, stored history",
            rival,
        )
    for name in ("philox", "tausworthe", "sobol"):
        own, speed = plain_speed(
            bench, CONVERTIBLE, name, bench.size(102_400, 16_384), bench.size(64, 2)
        )
        error = None if price is None else abs(own - price)
        yield Row(
            f"Clause convertible, 851 days, {name}",
            851e8 / speed,
            unit,
            error,
            "FP64, stored history" if rival else None,
            rival,
        )
