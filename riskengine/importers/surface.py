"""From a chain of quotes to a market: rates, forwards and a surface that reprice them."""

import datetime
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from riskengine.backends import open_backend
from riskengine.columns import DAYS_PER_YEAR, MORNING_YEARS, Array
from riskengine.errors import InputError
from riskengine.importers.chains import TERMS, Chain
from riskengine.importers.parity import SMALLEST_HALF_SPREAD, Pairs, fit_rates
from riskengine.importers.slices import Slice
from riskengine.importers.spots import below_exercise, discount, dividends_value, settle_spot
from riskengine.importers.svi import fit_smiles
from riskengine.inputs.tables import table_from_arrow
from riskengine.market.black import implied_variance, intrinsic, out_of_the_money
from riskengine.market.curves import Curve
from riskengine.market.snapshot import MarketSnapshot, Underlying
from riskengine.market.surfaces import Smile, Surface
from riskengine.measures.base import Scope
from riskengine.measures.evaluation import evaluate
from riskengine.notices import warn
from riskengine.pricers.engine import Engine
from riskengine.resolve.columns import portfolio_headings
from riskengine.resolve.preparation import resolve_portfolio
from riskengine.settings import Job

_ROUNDS = 6  # of taking the value of early exercise out of American quotes
_RATE_MATTERS_YEARS = 0.1
_HIGHEST_VOL = 5
_OUT_OF_BOUNDS = "outside the price bounds"


@dataclass(frozen=True)
class FittedChain:
    name: str
    entry: Underlying
    rates: Curve
    slices: list[Slice]
    quotes: pd.DataFrame  # the live two-sided ones, with our price and delta
    arbitrage: list[str]


def _drop_junk(chain: Chain, spot: float | None, date: datetime.date) -> None:
    days = (pd.to_datetime(chain.quotes["expiry"]) - pd.Timestamp(date)).dt.days
    early = MORNING_YEARS * (chain.quotes["expiry_time"] == "am")
    chain.quotes = chain.quotes.assign(years=days / DAYS_PER_YEAR - early)
    chain.drop(chain.quotes["years"] <= 0, "expired")
    chain.drop(~((chain.quotes["bid"] > 0) & (chain.quotes["ask"] > 0)), "not two-sided")
    chain.drop(chain.quotes["bid"] > chain.quotes["ask"], "crossed")
    quotes = chain.quotes
    calls = quotes["option_type"] == "call"
    too_high = quotes["bid"] > 1.5 * np.where(calls, spot or np.inf, quotes["strike"])
    chain.drop(too_high | (quotes["strike"] == 0), _OUT_OF_BOUNDS)
    _require_quotes(chain, date)


def _require_quotes(chain: Chain, date: datetime.date) -> None:
    if chain.quotes.empty:
        raise InputError(f"No quote is live and two-sided on {date}: {dict(chain.dropped)}.")


def _rates(chain: Chain, given: Curve | None) -> Curve:
    if given is not None:
        return given
    european = (chain.quotes["product"] == "european").all()
    expiries = [Pairs.of(years, quotes) for years, quotes in chain.quotes.groupby("years")]
    # Early exercise bends parity by just what interest would, so American quotes imply no rate.
    if european and (fitted := fit_rates(expiries)):
        return fitted
    if chain.quotes["years"].max() > _RATE_MATTERS_YEARS:
        raise InputError(
            f"These {'quotes' if european else 'American quotes'} do not imply an interest rate. "
            "Give --rate, or first import Treasury yields into the same folder."
        )
    warn("These quotes are too short to imply a rate, so it is 0; --rate gives another.")
    return Curve.flat(0)


def _forwards(quotes: pd.DataFrame, rates: Curve, entry: Underlying) -> dict[float, float]:
    """By expiry, from parity. A chain of calls alone, or of puts, has only the spot to go by."""
    expiries = [Pairs.of(years, own) for years, own in quotes.groupby("years")]
    if paired := [pairs for pairs in expiries if len(pairs.strikes)]:
        return {pairs.years: pairs.forward(discount(rates, pairs.years)) for pairs in paired}
    return {
        years: (entry.spot - dividends_value(entry, rates, years)) / discount(rates, years)
        for years in (pairs.years for pairs in expiries)
    }


def _slice(years: float, quotes: pd.DataFrame, forward: float, factor: float) -> Slice | None:
    """A strike's call and put narrow each other's range; if they disagree, the one that is out of
    the money is trusted. `factor` discounts from the expiry."""
    if forward <= 0:
        return None
    strikes = quotes["strike"].to_numpy()
    moneyness = np.log(strikes / forward)
    inside = intrinsic(moneyness, (quotes["option_type"] == "call").to_numpy())
    widening = np.maximum(0, SMALLEST_HALF_SPREAD - (quotes["ask"] - quotes["bid"]) / 2)
    low, high = (
        implied_variance(moneyness, prices.to_numpy() / (factor * forward) - inside)
        for prices in (quotes["bid"] - widening, quotes["ask"] + widening)
    )
    ranges = pd.DataFrame({"strike": strikes, "low": low, "high": high, "inside": inside})
    both = ranges.groupby("strike").agg({"low": "max", "high": "min"})
    trusted = ranges.sort_values("inside").groupby("strike")[["low", "high"]].first()
    # A sliver of overlap says more about the forward's error than about volatility.
    agree = both["high"] - both["low"] > 0.3 * (trusted["high"] - trusted["low"])
    ranges = both.where(agree, trusted, axis=0)
    ranges = ranges[(ranges["low"] > 1e-12) & (ranges["high"] < _HIGHEST_VOL**2 * years)]
    if not len(ranges):
        return None
    strikes, low, high = (a.to_numpy() for a in (ranges.index, ranges["low"], ranges["high"]))
    moneyness = np.log(strikes / forward)
    middles = (out_of_the_money(moneyness, low) + out_of_the_money(moneyness, high)) / 2
    return Slice(years, forward, strikes, low, implied_variance(moneyness, middles), high)


def _reprice(
    quotes: pd.DataFrame, market: MarketSnapshot, date: datetime.date, with_greeks: bool
) -> tuple[Array, Array]:
    """Prices and deltas, as `run` gives them; NaN where it would fail."""
    trades = pa.table(quotes[list(TERMS)].assign(trade_id=np.arange(len(quotes))))
    job = Job(date=date, measures=("greeks",) if with_greeks else ("price",))
    portfolio = resolve_portfolio(
        table_from_arrow("quotes", trades, portfolio_headings()), market, job
    )
    engine, found = (
        Engine(open_backend("cpu"), job, portfolio.pools),
        np.full((2, len(quotes)), np.nan),
    )
    for group in portfolio.groups:
        result = evaluate(engine, group, Scope(job))
        for place, name in enumerate(("price", "delta")):
            found[place, group.positions.row] = result.numbers.get(name, np.nan)
        found[:, group.positions.row[list(result.faults)]] = np.nan
    return found[0], found[1]


def _black_prices(
    quotes: pd.DataFrame, slices: list[Slice], smiles: list[Smile], rates: Curve
) -> Array:
    prices = np.full(len(quotes), np.nan)
    for one, smile in zip(slices, smiles, strict=True):
        own = (quotes["years"] == one.years).to_numpy()
        strikes, calls = (
            quotes["strike"].to_numpy()[own],
            (quotes["option_type"] == "call").to_numpy()[own],
        )
        moneyness = np.log(strikes / one.forward)
        worth = out_of_the_money(moneyness, smile.variance(strikes)) + intrinsic(moneyness, calls)
        prices[own] = worth * one.forward * np.exp(-rates.integral(np.array(one.years)))
    return prices


def fit_chain(
    chain: Chain,
    spot: float | None,
    date: datetime.date,
    known: MarketSnapshot,
    rates: Curve | None,
) -> FittedChain:
    """`spot` and `rates` are the user's, if any, and `known` may hold the underlying's cash
    dividends. Whatever the engine adds to Black's formula, for early exercise or those dividends,
    is taken out of the quotes and the fit repeated."""
    _drop_junk(chain, spot or chain.spot, date)
    name, rates = chain.quotes["underlying"][0], _rates(chain, rates)
    dividends = known.underlyings.get(name, Underlying()).dividends
    entry = Underlying(currency=chain.currency, dividends=dividends)
    entry.spot = settle_spot(chain.quotes, rates, entry, spot, chain.spot)
    chain.drop(below_exercise(chain.quotes, entry.spot), _OUT_OF_BOUNDS)
    _require_quotes(chain, date)
    quotes = chain.quotes
    if not quotes.duplicated(["years", "strike"]).any():
        warn(
            f"No strike of {name} has both a call and a put, so its forwards assume no borrow, and "
            "no dividends but those in the folder's dividends table."
        )
    market = MarketSnapshot({name: entry}, {chain.currency: rates})
    premium, half_spreads = (
        np.zeros(len(quotes)),
        np.maximum(0.005, quotes["ask"] - quotes["bid"]) / 2,
    )
    for _ in range(_ROUNDS):
        stripped = quotes.assign(bid=quotes["bid"] - premium, ask=quotes["ask"] - premium)
        slices = [
            one
            for years, forward in _forwards(stripped, rates, entry).items()
            for own in [stripped[stripped["years"] == years]]
            if (one := _slice(years, own, forward, discount(rates, years)))
        ]
        if not slices:
            raise InputError("No quote implies a volatility; check --spot, --rate and --date.")
        smiles = list(fit_smiles(slices))
        entry.forwards = np.array([s.years for s in slices]), np.array([s.forward for s in slices])
        entry.surface = Surface(tuple(smiles))
        prices, _ = _reprice(quotes, market, date, with_greeks=False)
        earlier, premium = (
            premium,
            np.nan_to_num(prices - _black_prices(quotes, slices, smiles, rates)),
        )
        if np.quantile(np.abs(premium - earlier) / half_spreads, 0.95) < 0.1:
            break
    prices, deltas = _reprice(quotes, market, date, with_greeks=True)
    within = (prices >= quotes["bid"]) & (prices <= quotes["ask"])
    repriced = quotes.assign(fitted_price=prices, fitted_delta=deltas, within_spread=within)
    faults = [fault for _, fault in market.arbitrage(entry, chain.currency)]
    return FittedChain(name, entry, rates, slices, repriced, faults)
