"""A made-up mixed book, with the market, history and stress file to go with it."""

import datetime
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from riskengine.columns import DAY
from riskengine.errors import InputError

DATE = datetime.date(2026, 6, 30)
MIX = {
    **{"stock": 0.06, "european": 0.36, "american": 0.40, "digital": 0.05, "asian": 0.05},
    **{"barrier": 0.05, "lookback": 0.02, "convertible": 0.01},
}
_BOOKS = {
    **dict.fromkeys(("stock",), "hedges"),
    **{"european": "index", "american": "listed", "convertible": "convertibles"},
    **dict.fromkeys(("digital", "asian", "barrier", "lookback"), "exotics"),
}
_EXPIRIES = (0.1, 0.5, 1.0, 2.0)
_MARKET_SHARE = 0.6  # of each stock's moves
_SECTORS = ("energy", "financials", "health", "industrials", "technology")
_JOB = """\
portfolio = "{portfolio}"
market = "market"
history = "history.csv"
stress = "stress.csv"
date = {date}
measures = ["price", "greeks", "stress", "var"]
window = {window}
ladder = true
group_by = ["sector"]
"""
_DEMO_WINDOW = 100
# Their vega by bucket under local volatility would take the demo past a minute on two cores.
_DEMO_FLAT = ("asian", "autocallable", "digital", "lookback")
# Each for a hundred trades.
_DEMO_LIMITS = (
    ("total", "", "var", 75_000),
    ("total", "", "worst_stress", 600_000),
    ("total", "", "vega_1pt", 10_000),
    ("book", "*", "var", 60_000),
    ("underlying", "*", "jump_to_default", 2_500_000),
)


def _underlyings(count: int, generator: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "underlying": [f"SYN{number:03}" for number in range(count)],
            "spot": generator.lognormal(4.3, 0.6, count).round(2),
            "currency": "USD",
            "dividend_yield": generator.uniform(0, 0.03, count).round(4),
            "vol": generator.uniform(0.18, 0.45, count).round(3),
            "sector": generator.choice(_SECTORS, count),
        }
    )


def _portfolio(count: int, names: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    product = pd.Series(generator.choice(list(MIX), count, p=list(MIX.values())))
    product.iloc[: len(MIX)] = list(MIX)[:count]
    owner = names.iloc[generator.integers(len(names), size=count)].reset_index(drop=True)
    bond, barrier = product == "convertible", product == "barrier"
    clauses = bond & (bond.cumsum() % 4 == 0)
    option = ~bond & (product != "stock")
    days = np.where(bond, 182 * generator.integers(1, 3, count), generator.integers(14, 550, count))
    days = np.where(product.isin(["asian", "barrier", "lookback"]), 14 + days // 4, days)
    down = generator.random(count) < 0.6

    def only(where: pd.Series, values: object) -> pd.Series:
        return pd.Series(values, index=product.index).where(where)

    first, second = (f"{np.datetime64(DATE) + days * DAY}:1.5" for days in (182, 364))
    coupons = {182: first, 364: f"{first};{second}"}
    distance = np.where(down, -1, 1) * generator.uniform(0.1, 0.3, count)
    return pd.DataFrame(
        {
            "trade_id": "T" + product.index.astype(str).str.zfill(len(str(count))),
            "book": product.map(_BOOKS),
            "product": product,
            "underlying": owner["underlying"],
            "quantity": generator.choice([-1, 1], count, p=[0.45, 0.55])
            * generator.integers(1, 60, count),
            "multiplier": np.where(bond, 10, 100),
            "expiry": only(product != "stock", (np.datetime64(DATE) + days * DAY).astype(str)),
            "option_type": only(option, generator.choice(["call", "put"], count)),
            "strike": only(
                option & (product != "lookback"),
                (owner["spot"] * generator.lognormal(0, 0.1, count)).round(1),
            ),
            "observations": only(product.isin(["asian", "barrier", "lookback"]), days // 7).astype(
                "Int64"
            ),
            "running_min": only(product == "lookback", (0.95 * owner["spot"]).round(2)),
            "running_max": only(product == "lookback", (1.05 * owner["spot"]).round(2)),
            "payoff": only(product == "digital", "cash"),
            "cash": only(product == "digital", 10.0),
            "barrier_type": only(
                barrier,
                np.char.add(np.where(down, "down_", "up_"), generator.choice(["in", "out"], count)),
            ),
            "barrier": only(barrier, (owner["spot"] * np.exp(distance)).round(1)),
            "conversion_price": only(
                bond, (owner["spot"] * generator.uniform(0.9, 1.3, count)).round(2)
            ),
            "coupons": only(bond, pd.Series(days).map(coupons)),
            "call_trigger": only(bond, 1.3),
            "calls": only(bond & ~clauses, f"{np.datetime64(DATE) + 91 * DAY}:102"),
            "put_trigger": only(clauses, 0.7),
            "reset_trigger": only(clauses, 0.85),
            "reset_probability": only(clauses, 0.1),
            "sector": owner["sector"],
        }
    )


def _marks(portfolio: pd.DataFrame, names: pd.DataFrame) -> pd.Series:
    """A rounded corner between parity and a bond floor, which is within a few points of fair."""
    spots = portfolio["underlying"].map(names.set_index("underlying")["spot"])
    parity, floor = 100 * spots / portfolio["conversion_price"], 97
    return ((parity + floor) / 2 + np.hypot((parity - floor) / 2, 8)).round(2)


def _notes(count: int, names: pd.DataFrame) -> pd.DataFrame:
    """Autocallables that were sold on the worse of two stocks."""
    first, second = (names.iloc[np.arange(n, n + count) % len(names)] for n in (0, 1))
    listed = {
        name: first[own].astype(str).to_numpy() + ";" + second[own].astype(str).to_numpy()
        for name, own in {"underlying": "underlying", "initial_levels": "spot"}.items()
    }
    return pd.DataFrame(listed).assign(
        trade_id=[f"N{number}" for number in range(count)],
        **{"book": "notes", "product": "autocallable", "quantity": -1000, "sector": "notes"},
        **{"expiry": str(DATE.replace(year=DATE.year + 1)), "observations": 4},
        **{"period_coupon": 0.025, "coupon_barrier": 0.7, "autocall_barrier": 1, "knock_in": 0.6},
    )


def _market(names: pd.DataFrame, generator: np.random.Generator) -> dict[str, pd.DataFrame]:
    """Smiles that flatten with expiry, a rising curve, and cash dividends for every third name."""
    places = pd.MultiIndex.from_product([_EXPIRIES, np.arange(-8, 6) / 2], names=["years", "place"])
    quotes = names.merge(places.to_frame(index=False), how="cross")
    level = quotes["vol"] * (1 + 0.05 * np.log1p(quotes["years"]))
    strikes = quotes["spot"] * np.exp(quotes["place"] * level * np.sqrt(quotes["years"]))
    tilt = 0.35 * quotes["place"] - 0.5  # in Gatheral and Jacquier's surface SVI
    smile = level * np.sqrt(0.375 - 0.25 * tilt + 0.5 * np.sqrt(tilt**2 + 0.75))
    spreads = generator.uniform(0.01, 0.04, len(names)).round(4)
    pays_cash = np.arange(len(names)) % 3 == 2
    ex_dates = pd.DataFrame({"ex_date": np.datetime64(DATE) + np.arange(50, 550, 182) * DAY})
    paid = names[pays_cash].merge(ex_dates, how="cross")
    return {
        "spots": names[["underlying", "spot", "currency"]].assign(
            dividend_yield=names["dividend_yield"].where(~pays_cash, 0)
        ),
        "curves": pd.DataFrame(
            {"currency": "USD", "years": [0.02, 0.25, 1, 3], "rate": [0.036, 0.037, 0.04, 0.042]}
        ),
        "vols": quotes[["underlying", "years"]].assign(strike=strikes.round(2), vol=smile.round(5)),
        "credit": names[["underlying"]].assign(years=3.0, spread=spreads),
        "dividends": paid[["underlying", "ex_date"]].assign(
            amount=(paid["spot"] * paid["dividend_yield"] / 2).round(2) + 0.01
        ),
    }


def _history(names: pd.DataFrame, days: int, generator: np.random.Generator) -> pd.DataFrame:
    shocks = generator.standard_t(5, (days, len(names) + 1)) * np.sqrt(3 / 5)
    returns = (
        (_MARKET_SHARE * shocks[:, :1] + 0.8 * shocks[:, 1:])
        * names["vol"].to_numpy()
        / np.sqrt(252)
    )
    walks = {
        "*:vol": 0.2
        * np.exp(np.cumsum(-0.025 * shocks[:, 0] + 0.015 * generator.standard_normal(days))),
        "USD:rate": 0.04 + np.cumsum(4e-4 * generator.standard_normal(days)),
        "*:credit": 0.02 * np.exp(np.cumsum(-0.005 * shocks[:, 0])),
    }
    closes = names["spot"].to_numpy() * np.exp(returns.cumsum(axis=0) - returns.sum(axis=0))
    dates = pd.bdate_range(end=DATE, periods=days, name="date")
    return pd.DataFrame(closes, dates, list(names["underlying"])).assign(**walks).round(6)


def write_sample(
    folder: Path,
    trades: int,
    seed: int = 0,
    file_format: str = "csv",
    window: int = 500,
    notes: int = 0,
    for_demo: bool = False,
) -> Path:
    """Returns the job file that runs it all. The notes are among the trades."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder; choose another.")
    generator = np.random.default_rng(seed)
    names = _underlyings(int(np.clip(trades // 25, 3, 500)), generator)
    try:
        (folder / "market").mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    portfolio = _portfolio(trades - notes, names, generator)
    if notes:
        portfolio = pd.concat([portfolio, _notes(notes, names)])
        pairs = pd.DataFrame(combinations(names["underlying"], 2), columns=["first", "second"])
        pairs.assign(correlation=_MARKET_SHARE**2).to_csv(
            folder / "market/correlations.csv", index=False
        )
    if for_demo:
        portfolio["model"] = portfolio["product"].map(dict.fromkeys(_DEMO_FLAT, "black_scholes"))
        portfolio["market_price"] = _marks(portfolio, names)
    book = folder / f"portfolio.{file_format}"
    {"csv": portfolio.to_csv, "parquet": portfolio.to_parquet}[file_format](book, index=False)
    for name, table in _market(names, generator).items():
        table.to_csv(folder / f"market/{name}.csv", index=False)
    _history(names, window + 1, generator).to_csv(folder / "history.csv")
    (folder / "stress.csv").write_text(
        "scenario,underlying,spot,vol,rate,credit_spread\n"
        "crash,*,-0.25,0.2,-0.01,0.03\nrally,*,0.12,-0.04,0.005,-0.005\nrates up,*,0,0,0.02,0\n"
    )
    (folder / "job.toml").write_text(_JOB.format(portfolio=book.name, date=DATE, window=window))
    return folder / "job.toml"


def write_demo(folder: Path, trades: int, seed: int) -> Path:
    """The sample, with something for each part of the report: marks, sensitivities and limits."""
    notes = min(3, trades // 20)
    job = write_sample(folder, trades, seed, window=_DEMO_WINDOW, notes=notes, for_demo=True)
    limits = pd.DataFrame(_DEMO_LIMITS, columns=["level", "name", "measure", "limit"])
    limits["limit"] *= round(np.sqrt(trades / 100), 1)
    limits.to_csv(folder / "limits.csv", index=False)
    text = job.read_text().replace('"greeks", ', '"greeks", "sensitivities", ')
    job.write_text(text + 'limits = "limits.csv"\n')
    return job
