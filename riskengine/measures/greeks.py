"""Greeks: from a grid's nodes where there are any, and otherwise by bumps with common draws."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, Columns, chunks_of, groups_of
from riskengine.measures.base import Figures, Measure, Merged, Need, Scope, faults_of, overflows
from riskengine.measures.bumps import bump_scenarios, bumps_of, differences
from riskengine.measures.results import TradeResults, tiled
from riskengine.pricers import PRICERS
from riskengine.pricers.choice import can_price
from riskengine.pricers.engine import Engine
from riskengine.pricers.montecarlo import standard_errors
from riskengine.pricers.records import BATCHES, Status
from riskengine.pricers.request import Request, shock_table
from riskengine.products.base import Column
from riskengine.products.trades import Trades
from riskengine.settings import DEFAULT_TARGET_ERROR, Job, Numerics

MAIN_GREEKS = ("delta", "gamma", "vega", "rho", "theta")
_UNIT_GREEKS = (*MAIN_GREEKS, "vanna", "dividend_rho")
_POSITION_GREEKS = (
    *("cash_delta", "cash_gamma", "vega_1pt", "rho_1bp", "cs01", "theta_1d"),
    *("cash_vanna", "dividend_rho_1bp", "dividend_1pct"),
)
_DIFFERENCES = (*_UNIT_GREEKS, "dividend_change", "spread_slope", "day_change")
VEGA_TENORS = {"1m": 1 / 12, "3m": 0.25, "6m": 0.5, "1y": 1, "2y": 2, "5y": 5, "10y": 10}
# The standard error that a simulated Greek is run down to, at the default target: a share of the
# Greek, plus a share of max(spot, price) over spot to this power.
_GREEK_ERRORS = {
    "delta": (0.005, 1e-3, 1),
    "gamma": (0.015, 1e-2, 2),
    "vega": (0.005, 1e-3, 0),
    "rho": (0.005, 1e-3, 0),
    "theta": (0.01, 5e-4, 0),
}
_DISCRETE_THETA_SLACK = 20  # since theta between two observations is noisy
_SIMULATED_ROUNDS = 4  # how much more the doublings cost, roughly
_CELLS_AT_ONCE = 1 << 20


def _groups(trades: Trades, numerics: Numerics) -> Iterator[tuple[Trades, Array]]:
    """The trades under the method that gives their Greeks, with their rows."""
    steadier, switches = trades.product.tuning.greeks_method, np.zeros(len(trades), bool)
    if steadier and PRICERS[trades.method].simulates:
        switches = trades.choices.automatic & can_price(trades, steadier, numerics)
    for switched, rows in groups_of(switches):
        group = trades.take(rows).priced_by(steadier if steadier and switched else trades.method)
        yield group.with_choices(conditioned=numerics.conditioning != "off"), rows


@dataclass
class _Slopes:
    values: Columns
    errors: Columns
    status: Array

    @classmethod
    def empty(cls, size: int) -> "_Slopes":
        values, errors = ({n: np.zeros(size) for n in own} for own in (_DIFFERENCES, MAIN_GREEKS))
        return cls(values, errors, np.zeros(size, np.int32))

    def assign(self, rows: Array, part: "_Slopes") -> None:
        self.status[rows] = part.status
        for own, other in ((self.values, part.values), (self.errors, part.errors)):
            for name, column in own.items():
                column[rows] = other[name]


def _bump_and_value(engine: Engine, trades: Trades, vol_only_rises: bool = False) -> _Slopes:
    pricer, download = PRICERS[trades.method], engine.backend.download
    bumps, scenarios = bumps_of(trades, vol_only_rises), bump_scenarios(trades)
    request = Request(trades, shock_table(*scenarios.values()), bumps=bumps, detail=True)
    valuation, found = pricer.value(engine, request), _Slopes.empty(len(trades))
    found.status = download(valuation.status).max(axis=1)

    def by_scenario(array: object) -> Columns:
        cells = download(array).reshape(len(trades), len(scenarios), -1)
        cells[found.status != 0] = 0
        return {name: cells[:, column] for column, name in enumerate(scenarios)}

    nodes = {n: by_scenario(getattr(valuation, n)) for n in ("delta", "gamma") if pricer.has_nodes}
    prices = by_scenario(valuation.batches if pricer.simulates else valuation.price)
    for name, estimates in differences(trades, bumps, prices, nodes).items():
        found.values[name] = np.ascontiguousarray(estimates).mean(axis=1)
        if pricer.simulates and name in MAIN_GREEKS:
            found.errors[name] = standard_errors(estimates)
    # Where a surface has almost no forward variance, a bump down would take it below zero.
    if len(rows := np.flatnonzero(found.status == Status.FALLING_VARIANCE)) and not vol_only_rises:
        found.assign(rows, _bump_and_value(engine, trades.take(rows), vol_only_rises=True))
    if pricer.fallback and valuation.handed_over is not None and valuation.handed_over.any():
        passed = trades.take(rows := np.flatnonzero(valuation.handed_over))
        found.assign(
            rows, _bump_and_value(engine, passed.priced_by(pricer.fallback.name), vol_only_rises)
        )
    return found


def _excess_error(trades: Trades, price: Array, found: _Slopes, numerics: Numerics) -> Array:
    """The largest ratio of a Greek's standard error to what is wanted of it."""
    spot, ratios = trades.underliers.spot, []
    scale = np.maximum(spot, price)
    slack = numerics.target_error / DEFAULT_TARGET_ERROR * trades.product.tuning.greek_slack
    for name, (relative, absolute, power) in _GREEK_ERRORS.items():
        wanted = slack * (relative * np.abs(found.values[name]) + absolute * scale / spot**power)
        if name == "theta":
            wanted = wanted * np.where(trades.observations.count > 0, _DISCRETE_THETA_SLACK, 1)
        ratios.append(found.errors[name] / wanted)
    return np.asarray(np.max(ratios, axis=0))


def _converged(engine: Engine, trades: Trades, price: Array) -> _Slopes:
    found, numerics = _bump_and_value(engine, trades), engine.numerics
    if not PRICERS[trades.method].runs_paths or numerics.paths:
        return found
    cap = min(numerics.max_paths, trades.product.tuning.most_greek_paths)
    paths = np.array(trades.choices.paths)
    while True:
        excess = _excess_error(trades, price, found, numerics)
        if not len(rows := np.flatnonzero((excess > 1) & (2 * paths <= cap))):
            return found
        doublings = np.minimum(np.ceil(2 * np.log2(excess[rows])), np.log2(cap / paths[rows]))
        paths[rows] <<= np.clip(doublings, 1, 4).astype(np.int64)
        longer = trades.take(rows).with_choices(paths=paths[rows])
        found.assign(rows, _bump_and_value(engine, longer))


class Greeks(Measure):
    key = "greeks"
    columns = (
        *(Column(name, zero_when_expired=True) for name in _UNIT_GREEKS),
        *(Column(name, additive=True, zero_when_expired=True) for name in _POSITION_GREEKS),
        *(Column(f"{name}_std_error") for name in MAIN_GREEKS),
    )

    def tables(self, job: Job) -> Mapping[str, str]:
        return {"vega_buckets": "level name bucket vega_1pt"}

    def needs(self, trades: Trades, scope: Scope) -> Iterator[Need]:
        for group, rows in _groups(trades, scope.job):
            request = Request(group, shock_table(*bump_scenarios(group).values()))
            yield Need(request, rows, _SIMULATED_ROUNDS if PRICERS[group.method].simulates else 1)

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        found = _Slopes.empty(len(trades))
        for group, rows in _groups(trades, engine.numerics):
            weight = 16 * (BATCHES // 4 if PRICERS[group.method].simulates else 1)
            for chunk in chunks_of(np.full(len(group), weight), _CELLS_AT_ONCE):
                price = known["price"][rows[chunk]]
                found.assign(rows[chunk], _converged(engine, group.take(chunk), price))
        unit, spot = found.values, trades.underliers.spot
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
        position = {name: amount * trades.positions.size + 0.0 for name, amount in position.items()}
        errors = {f"{name}_std_error": error for name, error in found.errors.items()}
        status = np.maximum(found.status, overflows(*position.values()))
        return Figures(unit | position | errors, faults_of(status, "when bumped for Greeks, "))

    def merge(self, results: TradeResults, scope: Scope) -> Merged:
        return Merged((lambda: {"vega_buckets": _vega_buckets(results)},))


def _vega_buckets(results: TradeResults) -> pa.Table:
    """Each trade's vega is shared between the two tenors around its expiry, linearly in time."""
    tenors, groupings = list(VEGA_TENORS.values()), results.risk_groupings
    years = np.nan_to_num(results.numbers.get("years", np.zeros(len(results.rows))))
    sums: list[list[Array]] = [[] for _ in groupings]
    for hat in np.eye(len(tenors)):
        vega = results.numbers["vega_1pt"] * np.interp(years, tenors, hat)
        for found, grouping in zip(sums, groupings, strict=True):
            found.append(grouping.sum(vega))
    tables = []
    for found, grouping in zip(sums, groupings, strict=True):
        buckets = tiled(VEGA_TENORS, len(grouping.names))
        columns = {"bucket": buckets, "vega_1pt": np.column_stack(found).ravel()}
        tables.append(pa.table(grouping.labels(len(tenors)) | columns))
    return pa.concat_tables(tables)
