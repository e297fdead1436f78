"""The standard book: a made-up desk on 500 stocks, with two years of history."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

DATE = "2025-12-31"
STANDARD_MIX = {
    **{"european": 0.4, "american": 0.35, "paying american": 0.1, "stock": 0.028},
    **{"asian": 0.04, "barrier": 0.04, "digital": 0.02, "lookback": 0.02},
    **{"tf convertible": 0.001, "clause convertible": 0.001},
}
_STOCKS, _DAYS = 500, 501


def _listing(times: np.ndarray, amount: float) -> str:
    return ";".join(f"{time:.6f}:{amount:.4g}" for time in times)


def _stocks(draw: np.random.Generator) -> pd.DataFrame:
    spots = np.round(np.exp(draw.normal(4.2, 0.8, _STOCKS)), 2)
    quarters = draw.uniform(0.01, 0.25, (_STOCKS, 1)) + np.arange(8) / 4
    return pd.DataFrame(
        {
            "underlying": [f"S{number}" for number in range(_STOCKS)],
            "spot": spots,
            "vol": draw.uniform(0.15, 0.55, _STOCKS),
            "dividend_yield": draw.uniform(0, 0.04, _STOCKS),
            "dividends": list(map(_listing, quarters, spots / 150)),
        }
    )


def _options(kind: str, stocks: pd.DataFrame, draw: np.random.Generator) -> pd.DataFrame:
    count = len(stocks)
    days, log_strike = draw.integers(7, 731, count), draw.normal(0, 0.12, count)
    trades = stocks.assign(
        years=days / 365,
        option_type=draw.choice(["call", "put"], count),
        vol=stocks["vol"] * (1 - 0.4 * log_strike) * draw.uniform(0.95, 1.05, count),
    )
    if kind != "lookback":
        trades["strike"] = stocks["spot"] * np.exp(log_strike)
    if kind in ("asian", "barrier", "lookback"):
        trades["observations"] = days // 7 if kind == "asian" else days * 252 // 365
    if kind == "barrier":
        side = draw.choice([-1, 1], count, p=[0.6, 0.4])
        ends = draw.choice(["_in", "_out"], count)
        trades["barrier_type"] = np.char.add(np.where(side < 0, "down", "up"), ends)
        trades["barrier"] = stocks["spot"] * np.exp(side * draw.uniform(0.05, 0.3, count))
    return trades.assign(payoff="cash", cash=10.0) if kind == "digital" else trades


def _bonds(kind: str, stocks: pd.DataFrame, draw: np.random.Generator) -> pd.DataFrame:
    quarters = draw.integers(4, 24, len(stocks))
    trades = stocks.assign(
        years=quarters / 4,
        coupons=[_listing(np.arange(2 - last % 2, last + 1, 2) / 4, 1) for last in quarters],
        accrual_start=-(quarters % 2) / 4,
        conversion_price=stocks["spot"] * draw.uniform(0.85, 1.5, len(stocks)),
        credit_spread=draw.uniform(0.005, 0.05, len(stocks)),
        call_trigger=1.3,
    )
    if kind.startswith("tf"):
        return trades.assign(calls=[_listing(np.arange(2, last) / 4, 100) for last in quarters])
    puts = {"put_trigger": 0.7, "put_start": quarters / 4 - 2, "put_reset_probability": 0.6}
    return trades.assign(**puts, reset_trigger=0.85, reset_probability=0.1)


def drawn_book(
    count: int, mix: Mapping[str, float]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """With its stocks and their history."""
    draw, parts = np.random.default_rng(0), []
    stocks = _stocks(draw)
    for kind, size in zip(mix, draw.multinomial(count, list(mix.values())), strict=True):
        held = stocks.sample(size, replace=True, random_state=draw, ignore_index=True)
        held = held.drop(columns="dividend_yield" if kind.startswith("paying") else "dividends")
        if size and kind != "stock":
            held = (_bonds if kind.endswith("convertible") else _options)(kind, held, draw)
            held["rate"] = 0.03 + 0.002 * held["years"]
        parts.append(held.assign(product=kind.split()[-1]))
    book = pd.concat(parts).sample(frac=1, random_state=draw, ignore_index=True)
    book["trade_id"] = "T" + book.index.astype(str)
    book["book"] = pd.Categorical.from_codes(
        draw.integers(40, size=count), [f"B{n}" for n in range(40)]
    )
    book["quantity"] = draw.integers(1, 200, count) * draw.choice([-1, 1], count)

    spots = 0.008 * draw.standard_t(4, (_DAYS, 1)) + 0.01 * draw.standard_t(5, (_DAYS, _STOCKS))
    moves = np.hstack([spots, draw.normal(-1.5 * spots, 0.02)])
    names = [*stocks["underlying"], *(stocks["underlying"] + ":vol")]
    dates = pd.bdate_range(end=DATE, periods=_DAYS, name="date")
    return book, stocks, pd.DataFrame(np.exp(moves.cumsum(axis=0)), dates, names)


def write_book(folder: Path, count: int, mix: Mapping[str, float] = STANDARD_MIX) -> None:
    """Writes book.parquet and history.csv."""
    book, _, history = drawn_book(count, mix)
    book.to_parquet(folder / "book.parquet", index=False)
    history.to_csv(folder / "history.csv")
