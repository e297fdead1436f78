"""Fits Heston's parameters to a surface. A Jacobian is one launch: every quote under every bump."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import scipy

from riskengine.backends.base import Backend
from riskengine.columns import Array
from riskengine.errors import InputError, suggestion
from riskengine.inputs.tables import table_from_arrow
from riskengine.market.black import implied_variance, out_of_the_money
from riskengine.market.snapshot import MarketSnapshot
from riskengine.pricers import prices_of
from riskengine.pricers.engine import Engine
from riskengine.pricers.request import Request
from riskengine.resolve.columns import portfolio_headings
from riskengine.resolve.preparation import resolve_portfolio
from riskengine.settings import Job

NAMES = ("v0", "kappa", "theta", "xi", "rho")
_BOUNDS = ([1e-4, 0.01, 1e-4, 0.01, -0.999], [9, 50, 9, 8, 0.999])
_STARTS = ((1.5, 0.6, -0.6), (5, 1.5, -0.7), (0.5, 0.3, 0.0))  # kappa, xi and rho
_SHORTEST_YEARS = 14 / 365  # a diffusion cannot make the smiles of the last days
_MOST_STRIKES, _DEVIATIONS, _BUMP = 11, 2, 1e-5


@dataclass(frozen=True)
class Calibration:
    parameters: dict[str, float]  # under their portfolio columns' names
    quotes: int
    rms_vol_error: float
    largest_vol_error: float

    def as_row(self, underlying: str) -> dict[str, str | float]:
        errors = {name: own for name, own in vars(self).items() if name.endswith("_error")}
        labels: dict[str, str | float] = {"underlying": underlying, "model": "heston"}
        return labels | self.parameters | errors | {"quotes": self.quotes}


def _targets(market: MarketSnapshot, name: str) -> tuple[Array, Array, Array]:
    """Times, log moneyness and total variances, within two deviations of each forward."""
    entry = market.underlyings.get(name)
    if entry is None or entry.surface is None:
        having = [other for other, one in market.underlyings.items() if one.surface]
        raise InputError(f"The market has no surface of {name}{suggestion(name, having)}.")
    if np.isnan(entry.spot) or market.curve_for(entry.currency) is None:
        raise InputError(f"The market needs {name}'s spot, and a curve in its currency.")
    smiles, targets = entry.surface.smiles, []
    shortest = _SHORTEST_YEARS if smiles[-1].time > _SHORTEST_YEARS else 0
    for smile, forward in zip(smiles, market.forwards(entry, entry.currency), strict=True):
        moneyness, variance = np.log(smile.strikes / forward), smile.vols**2 * smile.time
        near = np.flatnonzero(np.abs(moneyness) < _DEVIATIONS * np.sqrt(smile.variance(forward)))
        if smile.time >= shortest and len(near):
            wanted = np.linspace(moneyness[near[0]], moneyness[near[-1]], _MOST_STRIKES)
            near = np.unique(near[np.abs(moneyness[near] - wanted[:, None]).argmin(axis=1)])
            targets += [(smile.time, moneyness[n], variance[n]) for n in near]
    if len(targets) < len(NAMES):
        raise InputError(
            f"{name}'s surface has too few quotes near the money to fit five parameters."
        )
    times, moneyness, variance = np.transpose(targets)
    return times, moneyness, variance


def calibrate(market: MarketSnapshot, name: str, backend: Backend) -> Calibration:
    times, moneyness, variance = _targets(market, name)
    columns = {  # on a forward of 1 with no rates, as Black's formula has it
        "trade_id": np.arange(len(times)),
        "option_type": np.where(moneyness < 0, "put", "call"),
        **{"strike": np.exp(moneyness), "years": times},
    }
    shared = {"product": "european", "model": "heston", "spot": 1, "rate": 0}
    shared |= {f"heston_{parameter}": 0.5 for parameter in NAMES}
    table = pa.table(columns | {key: pa.repeat(value, len(times)) for key, value in shared.items()})
    job = Job()
    portfolio = resolve_portfolio(
        table_from_arrow(name, table, portfolio_headings()), MarketSnapshot(), job
    )
    portfolio.rows.refuse_faults()
    (trades,), engine = portfolio.groups, Engine(backend, job)

    def prices(sets: Array) -> Array:
        batch = trades.take(np.tile(np.arange(len(times)), len(sets)))
        tried = dict(zip(NAMES, np.repeat(sets, len(times), axis=0).T, strict=True))
        found = prices_of(engine, Request(batch.with_market(parameters=tried)))
        return np.nan_to_num(found).reshape(len(sets), -1)  # a failure fits badly

    wanted, vols = out_of_the_money(moneyness, variance), np.sqrt(variance / times)
    vegas = (out_of_the_money(moneyness, (vols + 1e-4) ** 2 * times) - wanted) / 1e-4

    def misfits(parameters: Array) -> Array:
        return np.asarray((prices(parameters[None])[0] - wanted) / vegas)

    def slopes(parameters: Array) -> Array:
        base, *bumped = prices(parameters + _BUMP * np.eye(6, 5, -1))
        return np.asarray(((np.array(bumped) - base) / _BUMP / vegas).T)

    level = float(np.clip(np.median(vols) ** 2, 1e-3, 8))
    fits = (
        scipy.optimize.least_squares(
            misfits, [level, kappa, level, xi, rho], slopes, _BOUNDS, x_scale="jac", max_nfev=100
        )
        for kappa, xi, rho in _STARTS
    )
    best = min(fits, key=lambda fit: fit.cost).x
    errors = np.sqrt(implied_variance(moneyness, prices(best[None])[0]) / times) - vols
    return Calibration(
        {f"heston_{parameter}": float(value) for parameter, value in zip(NAMES, best, strict=True)},
        len(times),
        float(np.sqrt(np.mean(errors**2))),
        float(np.abs(errors).max()),
    )


def calibrations(
    market: MarketSnapshot, underlying: str | None, backend: Backend
) -> Iterator[tuple[str, Calibration]]:
    """By default, of each underlying that has a surface."""
    names = [underlying] if underlying else [n for n, e in market.underlyings.items() if e.surface]
    if not names:
        raise InputError("The market has no vols table to fit.")
    return ((name, calibrate(market, name, backend)) for name in names)
