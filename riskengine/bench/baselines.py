"""What the engine is compared with. Nothing here uses the engine's kernels."""

import functools
import importlib.util
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from riskengine.backends.cuda import CudaBackend
from riskengine.bench.harness import Bench
from riskengine.columns import Array

_BLOCK = 256
_OPTION = np.dtype(
    [(name, "f4") for name in ("spot", "strike", "barrier", "drift", "deviation")]
    + [("steps", "i4"), ("paths_per_thread", "i4")]
)


@functools.cache
def _cuda_module() -> Any:
    import cupy

    source = Path(__file__).with_suffix(".cu").read_text()
    return cupy.RawModule(code=source, options=("--std=c++17", "--use_fast_math"))


def _cuda_seconds(bench: Bench, name: str, blocks: int, *arguments: Any) -> float:
    backend, function = bench.backend, _cuda_module().get_function(name)
    assert isinstance(backend, CudaBackend)
    return bench.seconds(lambda: backend.timed(lambda: function((blocks,), (_BLOCK,), arguments)))


def curand_paths(
    bench: Bench, kernel: str, terms: Mapping[str, Any], paths: int
) -> tuple[float, float, float]:
    """The price, the standard deviation of one path's payoff, and path-steps a second."""
    steps, years, rate, vol = (terms[name] for name in ("observations", "years", "rate", "vol"))
    garch = [
        np.float32(terms[f"garch_{n}"]) for n in ("omega", "alpha", "beta") if f"garch_{n}" in terms
    ]
    drift, deviation = rate * years / steps, vol * np.sqrt(years / steps)
    if not garch:
        drift, deviation = (drift - deviation**2 / 2) / np.log(2), deviation / np.log(2)
    blocks = max(1, min(bench.backend.resident_warps // 2, paths // _BLOCK))
    each = round(paths / (blocks * _BLOCK))
    option = (
        terms["spot"],
        terms.get("strike", 0),
        terms.get("barrier", 0),
        drift,
        deviation,
        steps,
        each,
    )
    means = bench.backend.xp.empty(blocks * _BLOCK, np.float32)
    seconds = _cuda_seconds(bench, kernel, blocks, np.array([option], _OPTION), means, *garch)
    discounted = means.get().astype(float) * np.exp(-rate * years)
    return discounted.mean(), discounted.std() * np.sqrt(each), len(means) * each * steps / seconds


def curand_note(bench: Bench, terms: list[float], dates: int) -> tuple[float, float]:
    """The price and paths a second. `terms` are the floats of a Note in baselines.cu."""
    blocks, each = bench.backend.resident_warps // 2, bench.size(64, 0)
    note = np.array([(terms, dates, each)], f"{len(terms)}f4,i4,i4")
    means = bench.backend.xp.empty(blocks * _BLOCK, np.float32)
    seconds = _cuda_seconds(bench, "worst_of_note", blocks, note, means)
    return float(means.get().astype(float).mean()), len(means) * each / seconds


def array_asian(bench: Bench, terms: Mapping[str, Any], paths: int) -> tuple[float, float, float]:
    """As `curand_paths`, in float32 arrays of NumPy or CuPy that are updated in place."""
    xp, steps = bench.backend.xp, terms["observations"]
    deviation = terms["vol"] * np.sqrt(terms["years"] / steps)
    drift = np.float32(terms["rate"] * terms["years"] / steps - deviation**2 / 2)
    generator, payoffs = xp.random.default_rng(1), []

    def work() -> None:
        level, total = xp.zeros(paths, np.float32), xp.zeros(paths, np.float32)
        for _ in range(steps):
            move = generator.standard_normal(paths, dtype=np.float32)
            move *= np.float32(deviation)
            move += drift
            level += move
            total += xp.exp(level, out=move)
        payoffs.append(
            bench.backend.download(xp.maximum(total * terms["spot"] / steps - terms["strike"], 0))
        )

    seconds = bench.seconds(work, wall=True)
    discounted = payoffs[-1].astype(float) * np.exp(-terms["rate"] * terms["years"])
    return discounted.mean(), discounted.std(), paths * steps / seconds


def numpy_ziggurat(bench: Bench) -> float:
    """Draws a second from NumPy's ziggurat on a Mersenne Twister, on one core."""
    generator, buffer = np.random.Generator(np.random.MT19937(1)), np.empty(1 << 20, np.float32)
    return len(buffer) / bench.seconds(
        lambda: generator.standard_normal(out=buffer, dtype=np.float32), wall=True
    )


def rejection_sampler(bench: Bench, name: str) -> tuple[float, dict[str, float]]:
    """Draws a second of "polar" or "ziggurat", with its variance and its trips round the loop."""
    base, area = 3.442619855899, 9.91256303526217e-3  # Marsaglia and Tsang's, for 128 layers
    edges = [area * np.exp(base**2 / 2), base]
    while len(edges) < 128:
        edges.append(np.sqrt(-2 * np.log(area / edges[-1] + np.exp(-(edges[-1] ** 2) / 2))))
    table = bench.backend.upload(np.array([*edges, 0], np.float32))
    blocks, draws = bench.size(4096, 0), 2048
    output = bench.backend.xp.empty((blocks * _BLOCK, 4), np.float32)
    seconds = _cuda_seconds(bench, f"{name}_timed", blocks, np.int32(draws), output, table)
    _cuda_seconds(bench, f"{name}_counted", blocks, np.int32(draws), output, table)
    _, variance, own, warp = (output.get().astype(float).mean(axis=0) / draws).tolist()
    return len(output) * draws / seconds, {
        "variance": variance,
        "trips_a_thread": own,
        "trips_a_warp": warp,
    }


def shared_memory_crr(bench: Bench, puts: Mapping[str, Any], steps: int) -> tuple[Array, float]:
    names = ("spot", "strike", "years", "rate", "dividend_yield", "vol")
    options = bench.backend.upload(
        np.column_stack(np.broadcast_arrays(*(puts[name] for name in names)))
    )
    prices = bench.backend.xp.empty(len(options))
    seconds = _cuda_seconds(
        bench, "crr_in_shared_memory", len(options), options, np.int32(steps), prices
    )
    return prices.get(), len(options) / seconds


def stored_history_convertible(
    bench: Bench, terms: Mapping[str, Any], precision: str
) -> tuple[float, float]:
    """The price, and milliseconds for 100,000 paths."""
    last, rate = int(252 * terms["years"] + 0.5), terms["rate"]
    step, day = terms["years"] / last, np.arange(last + 1)
    times, amounts = np.array([pair.split(":") for pair in terms["coupons"].split(";")], float).T
    due = np.floor(np.append(terms["accrual_start"], times) / step + 0.5).astype(int)
    cash_discount = np.exp(-(rate + terms["credit_spread"]) * step * day)
    following = np.minimum(np.searchsorted(due, day, side="right"), len(due) - 1)
    paid = np.append(0, np.cumsum(amounts * cash_discount[due[1:]]))
    accrued = (
        amounts[following - 1] * (day - due[following - 1]) / (due[following] - due[following - 1])
    )
    floor = (
        paid[-1] - paid[following - 1] + terms["redemption"] * cash_discount[-1]
    ) / cash_discount
    days = np.column_stack(
        [
            accrued,
            floor,
            paid[following - 1],
            np.exp(-rate * step * day),
            cash_discount,
            due[following],
        ]
    )
    deviation = terms["vol"] * np.sqrt(step)
    bond = (
        *(terms["spot"], terms["conversion_price"], rate * step - deviation**2 / 2, deviation),
        *(
            terms["redemption"] + amounts[-1],
            terms["put_reset_probability"],
            terms["reset_probability"],
        ),
        *(last, int(terms["put_start"] / step + 0.5)),
    )
    xp, blocks = bench.backend.xp, bench.size(2048, 0)
    history = xp.empty((last, blocks * _BLOCK), np.float64 if precision == "double" else np.float32)
    values, record = xp.empty(blocks * _BLOCK), np.array([bond], "f8,f8,f8,f8,f8,f8,f8,i4,i4")
    seconds = _cuda_seconds(
        bench, f"convertible_{precision}", blocks, record, xp.asarray(days), history, values
    )
    return float(values.mean()), seconds * 1e8 / len(values)


def has_quantlib() -> bool:
    return importlib.util.find_spec("QuantLib") is not None


def quantlib_puts(puts: Mapping[str, Any], engine: str, count: int) -> tuple[Array, float]:
    """The first American puts' prices, and options a second. Years must be whole days."""
    import QuantLib as ql

    today = ql.Settings.instance().evaluationDate = ql.Date(1, 1, 2026)
    days, options = ql.Actual365Fixed(), []
    for row in range(count):
        put = {name: column[row] if np.ndim(column) else column for name, column in puts.items()}
        curves = (
            ql.YieldTermStructureHandle(ql.FlatForward(today, put[n], days))
            for n in ("dividend_yield", "rate")
        )
        vol = ql.BlackVolTermStructureHandle(
            ql.BlackConstantVol(today, ql.NullCalendar(), put["vol"], days)
        )
        process = ql.BlackScholesMertonProcess(
            ql.QuoteHandle(ql.SimpleQuote(put["spot"])), *curves, vol
        )
        exercise = ql.AmericanExercise(today, today + round(365 * put["years"]))
        option = ql.VanillaOption(ql.PlainVanillaPayoff(ql.Option.Put, put["strike"]), exercise)
        if engine == "crr":
            option.setPricingEngine(ql.BinomialVanillaEngine(process, "crr", 1000))
        elif engine.startswith("fd"):
            pairs = [[float(x) for x in pair.split(":")] for pair in put["dividends"].split(";")]
            due = [(today + round(365 * t), cash) for t, cash in pairs if t <= put["years"]]
            dividends = ql.DividendVector([date for date, _ in due], [cash for _, cash in due])
            grid = (200, 400) if engine == "fd" else (3000, 1500)
            option.setPricingEngine(ql.FdBlackScholesVanillaEngine(process, dividends, *grid))
        else:
            scheme = (
                ql.QdFpAmericanEngine.fastScheme()
                if engine == "fast"
                else ql.QdFpAmericanEngine.highPrecisionScheme()
            )
            option.setPricingEngine(ql.QdFpAmericanEngine(process, scheme))
        options.append(option)
    started = time.perf_counter()
    prices = [option.NPV() for option in options]
    return np.array(prices), count / (time.perf_counter() - started)
