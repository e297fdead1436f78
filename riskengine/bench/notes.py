"""Benchmarks of trades on several stocks, and their baselines."""

import functools
import importlib.util
import itertools
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskengine.bench import baselines
from riskengine.bench.harness import Bench, Row
from riskengine.bench.simulations import plain_speed
from riskengine.measures.greeks import bump_and_value
from riskengine.measures.legs import greeks_by_leg, slopes_by_pair

_STOCKS, _DATES, _YEARS, _RATE, _VOL, _CORRELATION = 3, 36, 3.0, 0.03, 0.25, 0.5
_COUPON, _COUPON_BARRIER, _KNOCK_IN = 0.007, 0.7, 0.6
_NOTE = {
    **{"underlying": "A;B;C", "years": _YEARS, "observations": _DATES, "rate": _RATE, "vol": _VOL},
    **{"period_coupon": _COUPON, "coupon_barrier": _COUPON_BARRIER, "knock_in": _KNOCK_IN},
}
_SCRIPT = """\
def note(period_coupon, coupon_barrier, knock_in):
    owed = 0
    for now in observations:
        worst = min(now.performances)
        owed += 100 * period_coupon
        if worst >= coupon_barrier:
            pay(owed)
            owed = 0
        if worst >= 1:
            pay(100)
            return
    pay(100 * worst if worst < knock_in else 100)
"""
_BEST_OF = {
    **{"product": "basket", "basket_type": "best", "underlying": "A;B;C;D;E", "rate": 0.05},
    **{"option_type": "call", "strike": 100.0, "years": 1.0, "observations": 252},
    **{"dividend_yield": 0.1, "model": "heston", "heston_v0": 0.04, "heston_kappa": 2.0},
    **{"heston_theta": 0.04, "heston_xi": 0.4, "heston_rho": -0.6},
}
_STEP = _YEARS / _DATES
_DRIFT, _DEVIATION = (_RATE - _VOL**2 / 2) * _STEP, _VOL * _STEP**0.5
_MIXING = np.linalg.cholesky(_CORRELATION + (1 - _CORRELATION) * np.eye(_STOCKS)).astype("f4")


def _one_date(xp: Any, state: tuple[Any, ...], draws: Any) -> tuple[Any, ...]:
    """The state is each stock's level, and each path's takings, coupons owed and weight: its
    discount while it lives. Draws are by stock and path."""
    *levels, paid, owed, weight = state
    for stock, row in enumerate((_DEVIATION * _MIXING).tolist()):
        levels[stock] = levels[stock] + sum((row[n] * draws[n] for n in range(stock + 1)), _DRIFT)
    worst, owed = xp.exp(functools.reduce(xp.minimum, levels)), owed + _COUPON
    earns, ends = ((worst >= barrier).astype("f4") for barrier in (_COUPON_BARRIER, 1))
    weight = weight * math.exp(-_RATE * _STEP)
    return *levels, paid + weight * (earns * owed + ends), owed * (1 - earns), weight * (1 - ends)


def _note_in_arrays(xp: Any, draws: Any, fold: Callable[..., Any] = functools.reduce) -> Any:
    """The mean payoff of draws by date, stock and path."""
    zeros = xp.zeros(draws.shape[-1], "f4")
    today = (*[zeros] * (_STOCKS + 2), zeros + 1)
    *levels, paid, _, weight = fold(functools.partial(_one_date, xp), draws, today)
    worst = xp.exp(functools.reduce(xp.minimum, levels))
    return 100 * xp.mean(paid + weight * xp.where(worst < _KNOCK_IN, worst, 1))


def _in_jax(bench: Bench, shape: tuple[int, ...]) -> tuple[float, float]:
    """Four dates are fused at a time."""
    import jax

    def fold(step: Callable[..., Any], draws: Any, state: Any) -> Any:
        return jax.lax.scan(lambda *own: (step(*own), None), state, draws, unroll=4)[0]

    price = jax.jit(lambda key: _note_in_arrays(jax.numpy, jax.random.normal(key, shape), fold))
    key, prices = jax.random.key(1), []
    seconds = bench.seconds(lambda: prices.append(float(price(key))), True)
    return prices[-1], shape[-1] / seconds


def _rivals(bench: Bench) -> dict[str, tuple[float, float]]:
    """The price and the paths a second of each."""
    found, prices = {}, []
    shape = (_DATES, _STOCKS, bench.size(1 << 22, 1 << 16))
    if bench.backend.on_gpu:
        note = _DRIFT, _DEVIATION, np.exp(-_RATE * _STEP), _COUPON, _COUPON_BARRIER, _KNOCK_IN
        found["cuRAND Philox"] = baselines.curand_note(bench, [*note, *_MIXING.ravel()], _DATES)
    else:
        draw = np.random.default_rng(1).standard_normal
        seconds = bench.seconds(lambda: prices.append(_note_in_arrays(np, draw(shape, "f4"))), True)
        found["NumPy float32"] = float(prices[-1]), shape[-1] / seconds
    if importlib.util.find_spec("jax"):
        found["JAX jit"] = _in_jax(bench, shape)
    return found


def _best_of(bench: Bench, market: Path) -> Row:
    paths = bench.size(25_600, 25_600, 1024)
    engine, trades = bench.book(_BEST_OF, market=market, paths=paths, rng="philox", steps=252)

    def work() -> None:
        bump_and_value(engine, trades)
        greeks_by_leg(engine, trades)
        slopes_by_pair(engine, trades)

    name = f"Bermudan best-of, 5 Heston stocks, {paths:,} paths, 252 dates, all Greeks"
    return Row(name, 1e3 * bench.seconds(work), "ms")


def notes(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        (market := Path(name, "market")).mkdir()
        pd.DataFrame({"underlying": [*"ABCDE"], "spot": 100}).to_csv(
            market / "spots.csv", index=False
        )
        pairs = pd.DataFrame(itertools.combinations("ABCDE", 2), columns=["first", "second"])
        pairs.assign(correlation=_CORRELATION).to_csv(market / "correlations.csv", index=False)
        (script := Path(name, "payoffs.py")).write_text(_SCRIPT)
        paths, rivals = bench.size(1 << 26, 1 << 20), _rivals(bench)
        for way, terms in {
            "built in": {"product": "autocallable", "autocall_barrier": "1"},
            "as a script": {"product": "script", "script": "note"},
        }.items():
            own, speed = plain_speed(
                bench, _NOTE | terms, "philox", paths, market=market, payoffs=script
            )
            for rival, (price, paths_a_second) in rivals.items():
                label = f"Autocallable, {_STOCKS} stocks, {_DATES} dates, {way}"
                theirs = paths_a_second * _DATES * _STOCKS
                yield Row(label, speed * _STOCKS, "asset-steps/s", abs(own - price), rival, theirs)
        yield _best_of(bench, market)
