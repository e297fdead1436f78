"""Prices random trades by each method, and prints errors against QuantLib over max(spot, price).

python scripts/accuracy.py [TRADES]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
import QuantLib as ql

import riskengine

TODAY, BASIS = ql.Date(2, 1, 2026), ql.Actual365Fixed()
ql.Settings.instance().evaluationDate = TODAY
BARRIERS = {
    **{"down_in": ql.Barrier.DownIn, "down_out": ql.Barrier.DownOut},
    **{"up_in": ql.Barrier.UpIn, "up_out": ql.Barrier.UpOut},
}


def random_trades(count: int) -> pd.DataFrame:
    draw = np.random.default_rng(7)
    uniform = partial(draw.uniform, size=count)
    kinds, distance = draw.choice(list(BARRIERS), count), uniform(0.02, 0.4)
    columns = {
        "trade_id": np.arange(count),
        "option_type": draw.choice(["call", "put"], count),
        **{"spot": 100.0, "strike": uniform(70, 130), "days": 12 * draw.integers(2, 92, count)},
        **{
            "vol": uniform(0.1, 0.7),
            "rate": uniform(-0.01, 0.08),
            "dividend_yield": uniform(0, 0.05),
        },
        "barrier_type": kinds,
        "barrier": 100 * np.exp(np.where(np.char.startswith(kinds, "up"), distance, -distance)),
        **{"cash_dividend": uniform(0.2, 2), "first_ex_day": draw.integers(1, 91, count)},
        **{"heston_v0": uniform(0.01, 0.2), "heston_theta": uniform(0.01, 0.2)},
        **{
            "heston_kappa": uniform(0.5, 4),
            "heston_xi": uniform(0.2, 1),
            "heston_rho": uniform(-0.9, 0),
        },
    }
    trades = pd.DataFrame(columns).assign(years=lambda frame: frame.days / 365)
    trades["dividends"] = [
        ";".join(f"{day / 365!r}:{t.cash_dividend!r}" for day in ex_days(t))
        for t in trades.itertuples()
    ]
    return trades


def ex_days(trade) -> range:
    return range(trade.first_ex_day, trade.days, 91)


def monthly(trade) -> list:
    return [TODAY + trade.days // 12 * n for n in range(1, 13)]


def market(trade) -> tuple:
    curves = (ql.FlatForward(TODAY, rate, BASIS) for rate in (trade.dividend_yield, trade.rate))
    return ql.makeQuoteHandle(trade.spot), *map(ql.YieldTermStructureHandle, curves)


def lognormal(trade):
    vol = ql.BlackConstantVol(TODAY, ql.NullCalendar(), trade.vol, BASIS)
    return ql.BlackScholesMertonProcess(*market(trade), ql.BlackVolTermStructureHandle(vol))


def payoff(trade):
    return ql.PlainVanillaPayoff(
        ql.Option.Call if trade.option_type == "call" else ql.Option.Put, trade.strike
    )


def at_expiry(trade):
    return ql.EuropeanExercise(TODAY + trade.days)


def any_time(trade):
    return ql.AmericanExercise(TODAY, TODAY + trade.days)


def worth(option, engine) -> float:
    option.setPricingEngine(engine)
    return option.NPV()


def on_grids(trade, exercise, paying: bool) -> float:
    """Extrapolated in the number of time steps, in which early exercise is of first order."""
    days = ex_days(trade) if paying else []
    cash = ql.DividendVector([TODAY + day for day in days], [trade.cash_dividend] * len(days))
    option = ql.VanillaOption(payoff(trade), exercise)
    coarse, fine = (
        worth(option, ql.FdBlackScholesVanillaEngine(lognormal(trade), cash, steps, 2000))
        for steps in (1000, 2000)
    )
    return 2 * fine - coarse if isinstance(exercise, ql.AmericanExercise) else fine


def american(trade) -> float:
    if trade.rate <= 0:  # outside the range of QuantLib's collocation
        return on_grids(trade, any_time(trade), paying=False)
    engine = ql.QdFpAmericanEngine(lognormal(trade), ql.QdFpAmericanEngine.highPrecisionScheme())
    return worth(ql.VanillaOption(payoff(trade), any_time(trade)), engine)


def barrier(trade) -> float:
    option = ql.BarrierOption(
        BARRIERS[trade.barrier_type], trade.barrier, 0, payoff(trade), at_expiry(trade)
    )
    return worth(option, ql.AnalyticBarrierEngine(lognormal(trade)))


def geometric(trade) -> float:
    option = ql.DiscreteAveragingAsianOption(
        ql.Average.Geometric, 1, 0, monthly(trade), payoff(trade), at_expiry(trade)
    )
    return worth(option, ql.AnalyticDiscreteGeometricAveragePriceAsianEngine(lognormal(trade)))


def heston(trade) -> float:
    parameters = (
        getattr(trade, f"heston_{name}") for name in ("v0", "kappa", "theta", "xi", "rho")
    )
    model = ql.HestonModel(ql.HestonProcess(*market(trade)[::-1], *parameters))
    return worth(
        ql.VanillaOption(payoff(trade), at_expiry(trade)),
        ql.AnalyticHestonEngine(model, 1e-10, 100_000),
    )


def paying(exercise):
    return lambda trade: on_grids(trade, exercise(trade), paying=True)


def bermudan(trade) -> float:
    return on_grids(trade, ql.BermudanExercise(monthly(trade)), paying=False)


AMERICAN, EUROPEAN = {"product": "american"}, {"product": "european"}
GEOMETRIC = {"product": "asian", "average": "geometric", "observations": 12}
# Each case's columns beyond the common ones, its fixed terms, its methods, and its reference.
CASES = {
    "American": ("", AMERICAN, "auto pde lattice", american),
    "American, cash dividends": ("^dividends", AMERICAN, "pde", paying(any_time)),
    "European, cash dividends": ("^dividends", EUROPEAN, "pde mc", paying(at_expiry)),
    "Bermudan, 12 dates": ("", {"product": "bermudan", "observations": 12}, "pde", bermudan),
    "Continuous barrier": ("^barrier", {"product": "barrier"}, "analytic pde mc", barrier),
    "Geometric Asian": ("", GEOMETRIC, "analytic mc", geometric),
    "Heston European": ("^heston", EUROPEAN | {"model": "heston"}, "analytic pde mc", heston),
}


def main(count: int) -> None:
    trades = random_trades(count)
    common = ["trade_id", "option_type", "spot", "strike", "years", "vol", "rate", "dividend_yield"]
    print("| Trades | Method | RMS error | Largest | Largest beyond 4 standard errors |")
    print("|---|---|---|---|---|")
    for name, (extra, terms, methods, reference) in CASES.items():
        book = trades[common].join(trades.filter(regex=extra or "^$")).assign(**terms)
        expected = np.array([reference(trade) for trade in trades.itertuples()])
        for method in methods.split():
            found = riskengine.price(
                book, method=method, control_variates="off" if "Asian" in name else "auto"
            )
            assert (found.status == "priced").all(), found.message.dropna().iloc[0]
            scale = np.maximum(100, expected)
            errors = np.abs(found.price - expected) / scale
            beyond = (
                f"{max(0, (errors - 4 * found.std_error / scale).max()):.1g}"
                if method == "mc"
                else ""
            )
            rms = np.sqrt((errors**2).mean())
            print(f"| {name} | {method} | {rms:.1g} | {errors.max():.2g} | {beyond} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 300)
