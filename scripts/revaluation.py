"""Run a portfolio under both --revaluation modes, and print how far apart their P&Ls are.

python scripts/revaluation.py book.parquet market=market history=history.csv date=2025-12-31
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import riskengine


def by_trade(run: riskengine.Run, column: str) -> pd.DataFrame:
    rows = run.pnl.query("level == 'book'")
    return rows.pivot(index="name", columns="scenario", values=column).loc[run.trades.trade_id]


def var_and_es(pnl: pd.DataFrame) -> np.ndarray:
    """At 99% and 97.5%, for each row."""
    losses, count = -np.sort(pnl.to_numpy()), pnl.shape[1]
    weights = np.clip(count / 40 - np.arange(count), 0, 1)
    return np.column_stack([losses[:, -(-count // 100) - 1], losses @ weights / weights.sum()])


def main(path: str, *settings: str) -> None:
    book, options = pd.read_parquet(path), dict(setting.split("=") for setting in settings)
    apart = book.assign(book=book.trade_id)  # so that each trade has a P&L of its own
    with tempfile.TemporaryDirectory() as scratch:
        runs = [
            riskengine.run_job(
                apart, Path(scratch, way), measures="var", revaluation=way, **options
            )
            for way in ("auto", "direct")
        ]
        trades, noise = runs[0].trades.set_index("trade_id"), by_trade(runs[1], "std_error")
        auto, direct = (by_trade(run, "pnl") for run in runs)
    size = (trades.value / trades.price).abs().fillna(trades.quantity.abs())
    scale = np.fmax(trades.spot, trades.price)
    promise = size * np.where(trades["product"] == "convertible", 0.05, 5e-5 * scale)
    gaps = (auto - direct).abs()
    trades["gap over promise"] = gaps.max(axis=1) / promise
    trades["with 3 errors of P&L"] = (gaps / (3 * noise).add(promise, axis=0)).max(axis=1)
    trades["with the price's error"] = gaps.max(axis=1) / (promise + size * trades.std_error)
    groups = trades[trades.method != "analytic"].groupby(["product", "method"])
    table = groups[trades.columns[-3:]].max().assign(trades=groups.size())
    table["interpolated"] = groups.interpolation_error.count()
    print(table.assign(valuations=groups.exact_valuations.median()).round(2).to_string())
    for level, names in (("total", 0 * book.index), ("any book", book.book)):
        read, exact = (var_and_es(pnl.groupby(np.array(names)).sum()) for pnl in (auto, direct))
        var, es = np.abs(read / exact - 1).max(axis=0)
        print(f"{level}: VaR within {var:.3%}, ES within {es:.3%}")
    print("kernel seconds:", *(f"{run.summary['kernel_seconds']:.1f}" for run in runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
