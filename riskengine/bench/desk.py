"""The desk book: the standard book's terms, on made-up skews, curves and cash dividends."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from riskengine.bench.book import DATE, STANDARD_MIX, drawn_book
from riskengine.columns import DAYS_PER_YEAR

_EXPIRY_DAYS = np.array([30, 61, 91, 182, 274, 365, 548, 730, 1095, 1826, 2557])
_CURVE_DAYS = np.array([30, 91, 182, 365, 730, 1095, 1826, 2557, 3652])
_SHORT_AND_LONG_RATES = {"USD": (0.035, 0.044), "EUR": (0.019, 0.032)}
_ROWS_MARKET = ["spot", "vol", "rate", "dividend_yield", "dividends", "credit_spread"]


def _surfaces(stocks: pd.DataFrame, draw: np.random.Generator) -> pd.DataFrame:
    """Surface SVI (Gatheral and Jacquier, 2014), quoted from 4 deviations below to 3 above."""
    shapes = {"level": (0.15, 0.5), "front": (0.8, 1.35), "rho": (-0.7, -0.3), "eta": (0.5, 0.9)}
    own = stocks.assign(**{name: draw.uniform(*ends, len(stocks)) for name, ends in shapes.items()})
    nodes = [_EXPIRY_DAYS / DAYS_PER_YEAR, np.arange(-8, 7) / 2]
    grid = pd.MultiIndex.from_product(nodes, names=["years", "place"]).to_frame(index=False)
    at = own.merge(grid, how="cross")
    fading = -np.expm1(-2 * at["years"]) / 2
    money = at["level"] ** 2 * (at["years"] + (at["front"] ** 2 - 1) * fading)
    tilt = at["eta"] * at["place"] / np.sqrt(1 + money)
    shape = 1 + at["rho"] * tilt + np.sqrt(tilt**2 + 2 * at["rho"] * tilt + 1)
    return at[["underlying", "years"]].assign(
        strike=(at["spot"] * np.exp(at["place"] * np.sqrt(money) + 0.015 * at["years"])).round(4),
        vol=np.sqrt(money * shape / 2 / at["years"]).round(6),
    )


def _market(stocks: pd.DataFrame, draw: np.random.Generator) -> dict[str, pd.DataFrame]:
    count, years = len(stocks), _CURVE_DAYS / DAYS_PER_YEAR
    paid = stocks.assign(
        first=draw.integers(3, 91, count), amount=stocks["spot"] * draw.uniform(0.002, 0.008, count)
    )[draw.random(count) < 0.6].merge(pd.DataFrame({"quarter": range(28)}), how="cross")
    paid["ex_date"] = pd.Timestamp(DATE) + pd.to_timedelta(
        paid["first"] + 91 * paid["quarter"], "D"
    )
    credit = stocks.assign(spread=draw.uniform(0.005, 0.05, count))
    credit = credit.merge(pd.DataFrame({"years": [1, 3, 5, 7]}), how="cross")
    credit["spread"] *= (credit["years"] / 5) ** 0.2
    curves = (
        pd.DataFrame({"currency": name, "years": years, "rate": far + (near - far) / 1.15**years})
        for name, (near, far) in _SHORT_AND_LONG_RATES.items()
    )
    return {
        "spots": stocks.assign(
            currency=draw.choice(["USD", "EUR"], count, p=[0.7, 0.3]),
            borrow=draw.uniform(0.001, 0.01, count),
        ),
        "curves": pd.concat(curves),
        "vols": _surfaces(stocks, draw),
        "dividends": paid[["underlying", "ex_date", "amount"]],
        "credit": credit[["underlying", "years", "spread"]],
        "fx": pd.DataFrame({"currency": ["USD", "EUR"], "rate": [1, 1.17]}),
    }


def write_desk(folder: Path, count: int, mix: Mapping[str, float] = STANDARD_MIX) -> dict[str, str]:
    """Writes book.parquet, history.csv and a market. Returns the options that read the last."""
    book, stocks, history = drawn_book(count, mix)
    draw = np.random.default_rng(1)
    book.drop(columns=_ROWS_MARKET, errors="ignore").to_parquet(folder / "book.parquet")
    (folder / "market").mkdir()
    for name, table in _market(stocks[["underlying", "spot"]], draw).items():
        table.to_csv(folder / f"market/{name}.csv", index=False)
    walks = draw.normal(0, [5e-4, 4e-4, 5e-3], (len(history), 3)).cumsum(axis=0)
    history[["USD:rate", "EUR:rate", "EUR:fx"]] = walks + np.array([0.035, 0.02, 1.17])
    history.to_csv(folder / "history.csv")
    return {"market": str(folder / "market"), "currency": "USD"}
