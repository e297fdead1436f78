"""Everything that a job asks about a group of trades."""

from dataclasses import dataclass, field

import numpy as np

from riskengine.backends.source import Kernel
from riskengine.columns import Array
from riskengine.market.scenarios import Scenarios
from riskengine.measures.bonds import BOND_MEASURES, bond_measures, bond_questions
from riskengine.measures.greeks import MAIN_GREEKS, bump_scenarios, greek_groups, greeks_of
from riskengine.measures.implied import implied_groups, implied_vols
from riskengine.measures.prices import base_prices
from riskengine.measures.profit import TOTALS, GroupProfit, group_profit
from riskengine.measures.totals import LARGEST_AMOUNT
from riskengine.pricers import PRICERS, kernels_for
from riskengine.pricers.engine import FAULTS, Engine, Status
from riskengine.pricers.montecarlo import standard_errors
from riskengine.products.base import Trades
from riskengine.settings import Numerics

POSITION_GREEKS = (
    *("cash_delta", "cash_gamma", "vega_1pt", "rho_1bp", "cs01", "theta_1d"),
    *("cash_vanna", "dividend_rho_1bp", "dividend_1pct"),
)
# In the order of trades.parquet.
NUMBER_COLUMNS = (
    *("price", "std_error", "value", "paths", "spot", "vol", "years", "implied_vol"),
    *(*MAIN_GREEKS, "vanna", "dividend_rho", *POSITION_GREEKS),
    *(f"{name}_std_error" for name in MAIN_GREEKS),
    *BOND_MEASURES,
)
_NO_IMPLIED_VOL = (
    "vol is blank, and no volatility up to 500% gives its market_price, which breaks a price "
    "bound; check the price, or give a vol"
)


@dataclass
class Appraisal:
    """Results by trade. Whatever belongs to a failed trade is meaningless."""

    size: int
    numbers: dict[str, Array] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    capped: Array = field(default_factory=lambda: np.empty(0, int))
    handed_over: Array = field(default_factory=lambda: np.empty(0, int))
    noise: Array | None = None  # each batch's value less their mean
    profit: GroupProfit | None = None

    def record(self, trades: Trades, columns: dict[str, Array]) -> None:
        for name, column in columns.items():
            self.numbers.setdefault(name, np.full(self.size, np.nan))[trades["place"]] = column

    def survivors(self, trades: Trades, faults: dict[int, str]) -> Trades:
        if not faults:
            return trades
        self.faults |= {int(trades["place"][row]): fault for row, fault in faults.items()}
        return trades.take(np.delete(np.arange(len(trades)), list(faults)))


def _status_faults(status: Array, prefix: str = "") -> dict[int, str]:
    return {row: prefix + FAULTS[Status(status[row])] for row in np.flatnonzero(status).tolist()}


def _too_large(*amounts: Array) -> Array:
    fits = np.logical_and.reduce([np.abs(amount) < LARGEST_AMOUNT for amount in amounts])
    return np.where(fits, 0, Status.NOT_FINITE)


def with_implied_vols(trades: Trades, implied: Array) -> Trades:
    """Gives the implied volatility to trades that have no other."""
    if "vol" not in trades.columns:
        return trades
    blank = np.isnan(trades["vol"])
    return trades.with_columns(
        {n: np.where(blank, implied, trades[n]) for n in ("vol", "typical_vol")}
    )


def _add_prices(engine: Engine, trades: Trades, found: Appraisal) -> Trades:
    estimates, passed = base_prices(engine, trades)
    price = np.where(estimates.status == 0, estimates.price, 0)
    found.capped, found.handed_over = trades["place"][estimates.capped], trades["place"][passed]
    errors = np.zeros(len(trades))
    if PRICERS[trades.method].simulates:
        batches = np.where(estimates.status[:, None] == 0, estimates.batches, 0)
        errors = standard_errors(batches)
        found.noise = np.zeros((found.size, batches.shape[1]))
        found.noise[trades["place"]] = (batches - price[:, None]) * trades["size"][:, None]
    value = price * trades["size"] + 0.0  # no negative zero
    market = {
        "spot": trades["spot"],
        "vol": trades.get("typical_vol", np.nan),
        "years": trades["years"],
    }
    found.record(
        trades,
        {"price": price, "std_error": errors, "value": value, "paths": estimates.paths} | market,
    )
    trades = trades.with_columns({"price": price, "paths": estimates.paths})
    return found.survivors(trades, _status_faults(np.maximum(estimates.status, _too_large(value))))


def _add_greeks(engine: Engine, trades: Trades, found: Appraisal) -> Trades:
    greeks = greeks_of(engine, trades)
    unit, size, spot = greeks.values, trades["size"], trades["spot"]
    position = {
        "cash_delta": unit["delta"] * spot,
        "cash_gamma": unit["gamma"] * spot**2 / 100,
        "vega_1pt": unit["vega"] / 100,
        "rho_1bp": unit["rho"] / 1e4,
        "cs01": unit.pop("spread_slope") / 1e4,
        "theta_1d": unit.pop("day_change"),
        "cash_vanna": unit["vanna"] * spot / 100,
        "dividend_rho_1bp": unit["dividend_rho"] / 1e4,
        "dividend_1pct": unit.pop("dividend_change"),
    }
    position = {name: amount * size + 0.0 for name, amount in position.items()}
    found.record(trades, unit | position | {f"{n}_std_error": e for n, e in greeks.errors.items()})
    status = np.maximum(greeks.status, _too_large(*position.values()))
    return found.survivors(trades, _status_faults(status, "when bumped for Greeks, "))


def appraise(engine: Engine, trades: Trades, with_greeks: bool, scenarios: Scenarios) -> Appraisal:
    found = Appraisal(len(trades))
    trades = trades.with_columns({"place": np.arange(len(trades))})
    if "market_price" in trades.columns:
        implied = implied_vols(engine, trades)
        found.record(trades, {"implied_vol": implied})
        trades = with_implied_vols(trades, implied)
        unpriceable = np.flatnonzero(np.isnan(trades.get("vol"))).tolist()
        trades = found.survivors(trades, dict.fromkeys(unpriceable, _NO_IMPLIED_VOL))
    if len(trades):
        trades = _add_prices(engine, trades, found)
    if len(trades):
        found.record(trades, bond_measures(engine, trades, with_greeks))
    if len(trades) and with_greeks:
        trades = _add_greeks(engine, trades, found)
    if len(trades) and len(scenarios):
        found.profit, faults = group_profit(engine, trades, scenarios)
        found.survivors(trades, faults)
    return found


def required_kernels(
    trades: Trades, numerics: Numerics, on_gpu: bool, with_greeks: bool, scenarios: int
) -> set[Kernel]:
    """What `appraise` will launch."""
    launches = [(trades, 1), *((group, 1) for group in implied_groups(trades, numerics))]
    launches += [(asked, 1) for _, asked in bond_questions(trades, with_greeks)]
    if with_greeks:
        launches += [
            (group, len(bump_scenarios(group))) for group, _ in greek_groups(trades, numerics)
        ]
    if scenarios:
        # The worst few are priced again, for each trade's share of expected shortfall.
        launches += [(trades, 1 + scenarios), (trades, 1 + min(scenarios, 2))]
    kernels = {k for group, width in launches for k in kernels_for(group, numerics, on_gpu, width)}
    return kernels | ({TOTALS} if scenarios else set())


def cost_of(trades: Trades, numerics: Numerics, with_greeks: bool, scenarios: int) -> Array:
    """Rough seconds on one core."""
    pricer = PRICERS[trades.method]
    searches = 10 * ~np.isnan(trades.get("market_price", np.nan))
    cost = pricer.cost(trades, numerics, 1) * (1.0 + searches)
    if scenarios:
        cost += pricer.cost(trades, numerics, 1 + scenarios)
    for group, rows in greek_groups(trades, numerics) if with_greeks else ():
        pricer = PRICERS[group.method]
        cost[rows] += pricer.cost(group, numerics, 12) * (4 if pricer.simulates else 1)
    return np.asarray(cost)
