"""How long QuantLib would take over the desk book on one core, extrapolated from a sample.

Each sampled trade is valued once, under our model and to our promised accuracy, and that time
counts for each scenario and bump. The shortcuts favour QuantLib. Its local volatility is tabulated
for free. Exotics are sampled from the stocks that pay no cash, which its paths cannot take.
Barriers need only a simulation's accuracy. Lookbacks and convertibles, for which it has no such
model, cost it nothing. Its paths are antithetic, since it gives no error for Sobol's.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import QuantLib as ql

from riskengine.bench.book import DATE
from riskengine.columns import DAYS_PER_YEAR
from riskengine.products.base import Tuning
from riskengine.settings import DEFAULT_TARGET_ERROR

_VALUATIONS = 1 + 4 + 500  # the price, bumps for vega, rho and theta, and the scenarios
_FEWEST_NODES, _MOST_DOUBLINGS, _TIMED_PATHS = 25, 6, 500
_TODAY, _DAY_COUNT = ql.DateParser.parseISO(DATE), ql.Actual365Fixed()


def _date(years: float) -> Any:
    return _TODAY + round(years * DAYS_PER_YEAR)


def _timed(option: Any, engine: Any) -> tuple[float, float]:
    option.setPricingEngine(engine)
    started = time.perf_counter()
    return option.NPV(), time.perf_counter() - started


@dataclass
class _Stock:
    spot: float
    borrow: float
    curve: pd.DataFrame
    vols: pd.DataFrame
    dividends: pd.DataFrame

    def _smiles(self) -> tuple[list[Any], tuple[pd.DataFrame, ...]]:
        years, smiles = zip(*self.vols.groupby("years"), strict=True)
        return list(map(_date, years)), smiles

    def _spot_and_curves(self) -> tuple[Any, Any, Any]:
        discounts = [1, *np.exp(-self.curve["rate"] * self.curve["years"])]
        rates = ql.DiscountCurve([_TODAY, *map(_date, self.curve["years"])], discounts, _DAY_COUNT)
        carry = ql.FlatForward(_TODAY, self.borrow, _DAY_COUNT)
        spot = ql.QuoteHandle(ql.SimpleQuote(self.spot))
        return spot, ql.YieldTermStructureHandle(carry), ql.YieldTermStructureHandle(rates)

    def at_strike(self, strike: float) -> Any:
        dates, smiles = self._smiles()
        vols = [np.interp(strike, own["strike"], own["vol"] ** 2) ** 0.5 for own in smiles]
        implied = ql.BlackVarianceCurve(_TODAY, dates, vols, _DAY_COUNT, False)
        handle = ql.BlackVolTermStructureHandle(implied)
        return ql.GeneralizedBlackScholesProcess(*self._spot_and_curves(), handle)

    def on_the_smile(self, years: float) -> Any:
        """Dupire's formula on a bicubic surface is far too slow to call at each step."""
        from scipy.interpolate import CubicSpline

        (dates, smiles), (spot, carry, rates) = self._smiles(), self._spot_and_curves()
        strikes = self.spot * np.exp(np.sinh(np.linspace(-3, 3, 61)) / 5)
        quotes = [
            CubicSpline(own["strike"], own["vol"])(strikes.clip(*own["strike"].iloc[[0, -1]]))
            for own in smiles
        ]
        rows = strikes.tolist(), ql.Matrix(np.transpose(quotes).tolist())
        surface = ql.BlackVarianceSurface(_TODAY, ql.NullCalendar(), dates, *rows, _DAY_COUNT)
        surface.setInterpolation("bicubic")
        surface.enableExtrapolation()
        implied = ql.BlackVolTermStructureHandle(surface)
        dupire = ql.NoExceptLocalVolSurface(implied, rates, carry, spot, self.vols["vol"].median())
        times = (years * np.linspace(0.02, 1.01, 48) ** 2).tolist()
        vols = ql.Matrix([[dupire.localVol(t, k, True) for t in times] for k in strikes])
        table = ql.FixedLocalVolSurface(_TODAY, times, strikes.tolist(), vols, _DAY_COUNT)
        table.enableExtrapolation()
        local = ql.LocalVolTermStructureHandle(table)
        return ql.GeneralizedBlackScholesProcess(spot, carry, rates, implied, local)


def _side(trade: Any) -> Any:
    return ql.Option.Call if trade.option_type == "call" else ql.Option.Put


def _on_a_grid(trade: Any, stock: _Stock) -> tuple[float, float]:
    """The coarsest that is within the promise of one twice as fine."""
    expiry, local = _date(trade.years), trade.product == "digital"
    payoff = ql.PlainVanillaPayoff(_side(trade), trade.strike)
    if local:
        payoff = ql.CashOrNothingPayoff(_side(trade), trade.strike, trade.cash)
    early = trade.product == "american"
    exercise = ql.AmericanExercise(_TODAY, expiry) if early else ql.EuropeanExercise(expiry)
    option = ql.VanillaOption(payoff, exercise)
    process = stock.on_the_smile(trade.years) if local else stock.at_strike(trade.strike)
    dates = map(ql.DateParser.parseISO, stock.dividends["ex_date"])
    due = zip(stock.dividends["amount"], dates, strict=True)
    paid = [ql.FixedDividend(amount, date) for amount, date in due if date <= expiry]
    if not (paid or early or local):
        return _timed(option, ql.AnalyticEuropeanEngine(process))

    def with_nodes(nodes: int) -> tuple[float, float]:
        scheme = 2 * local, ql.FdmSchemeDesc.Douglas(), local
        return _timed(option, ql.FdBlackScholesVanillaEngine(process, paid, nodes, nodes, *scheme))

    coarse = with_nodes(_FEWEST_NODES)
    for doublings in count(1):
        fine = with_nodes(_FEWEST_NODES << doublings)
        if abs(fine[0] - coarse[0]) <= Tuning.accuracy * stock.spot or doublings == _MOST_DOUBLINGS:
            break
        coarse = fine
    return coarse


def _by_paths(trade: Any, stock: _Stock) -> tuple[float, float]:
    """A few are timed, and that is scaled to the target error."""
    payoff, dates = ql.PlainVanillaPayoff(_side(trade), trade.strike), int(trade.observations)
    terms = payoff, ql.EuropeanExercise(_date(trade.years))
    paths = {"antitheticVariate": True, "requiredSamples": _TIMED_PATHS, "seed": 1}
    process = stock.on_the_smile(trade.years), "pseudorandom"
    if trade.product == "asian":
        fixings = [_date(trade.years * (n + 1) / dates) for n in range(dates)]
        option = ql.DiscreteAveragingAsianOption(ql.Average.Arithmetic, 0, 0, fixings, *terms)
        engine = ql.MCDiscreteArithmeticAPEngine(*process, **paths)
    else:
        kind = getattr(ql.Barrier, trade.barrier_type.title().replace("_", ""))
        option = ql.BarrierOption(kind, trade.barrier, 0, *terms)
        engine = ql.MCBarrierEngine(*process, timeSteps=dates, isBiased=True, **paths)
    price, seconds = _timed(option, engine)
    excess = option.errorEstimate() / (DEFAULT_TARGET_ERROR * stock.spot)
    return price, seconds * max(1, excess**2)


_PRICERS: dict[str, Callable[[Any, _Stock], tuple[float, float]]] = {
    **dict.fromkeys(("european", "american", "digital"), _on_a_grid),
    **dict.fromkeys(("asian", "barrier"), _by_paths),
}


def sampled(folder: Path, each: int) -> pd.DataFrame:
    """Up to `each` trades of each product, with QuantLib's `price`, and the `seconds` of the whole
    job on the trades that each one stands for."""
    ql.Settings.instance().evaluationDate = _TODAY
    book, found = pd.read_parquet(folder / "book.parquet"), []
    spots, curves, vols, dividends = (
        pd.read_csv(folder / f"market/{name}.csv")
        for name in ("spots", "curves", "vols", "dividends")
    )
    for product, pricer in _PRICERS.items():
        held = book[book["product"] == product]
        plain = product in ("european", "american")
        sample = held[plain | ~held["underlying"].isin(dividends["underlying"])].head(each)
        for trade in sample.merge(spots, on="underlying").itertuples():
            own = (table[table["underlying"] == trade.underlying] for table in (vols, dividends))
            curve = curves[curves["currency"] == trade.currency]
            price, seconds = pricer(trade, _Stock(trade.spot, trade.borrow, curve, *own))
            seconds *= _VALUATIONS * len(held) / len(sample)
            found.append((trade.trade_id, product, price, seconds))
    return pd.DataFrame(found, columns=["trade_id", "product", "price", "seconds"])
