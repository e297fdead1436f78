"""Greeks: from a grid's nodes where there are any, and otherwise by bumps with common draws."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, Columns, chunks_of, groups_of, lists_of
from riskengine.measures.base import Figures, Measure, Merged, Need, Scope, faults_of, overflows
from riskengine.measures.bumps import (
    GAMMA_SCENARIOS,
    bump_scenarios,
    bumps_of,
    differences,
    gamma_bumps,
    gammas,
    reads_nodes,
)
from riskengine.measures.results import TradeResults
from riskengine.measures.vega_buckets import steps_through_time, vega_by_tenor, vega_table
from riskengine.pricers import PRICERS
from riskengine.pricers.choice import can_price
from riskengine.pricers.engine import Engine
from riskengine.pricers.montecarlo import standard_errors
from riskengine.pricers.records import BATCHES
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
_SIMULATED_ROUNDS = 3  # how much more the doublings cost, roughly
_CELLS_AT_ONCE = 1 << 20


def greek_groups(trades: Trades, numerics: Numerics) -> Iterator[tuple[Trades, Array]]:
    """The trades under the method that gives their Greeks, with their rows."""
    steadier, switches = trades.product.tuning.greeks_method, np.zeros(len(trades), bool)
    if steadier and PRICERS[trades.method].simulates:
        switches = trades.choices.automatic & can_price(trades, steadier, numerics)
    for switched, rows in groups_of(switches):
        group = trades.take(rows).priced_by(steadier if steadier and switched else trades.method)
        group = group.with_choices(conditioned=numerics.conditioning != "off")
        for _, alike in groups_of(reads_nodes(group, numerics)):
            yield group.take(alike), rows[alike]


@dataclass
class _Slopes:
    values: Columns
    errors: Columns
    status: Array
    paths: Array

    @classmethod
    def empty(cls, size: int) -> "_Slopes":
        values, errors = ({n: np.zeros(size) for n in own} for own in (_DIFFERENCES, MAIN_GREEKS))
        return cls(values, errors, np.zeros(size, np.int32), np.zeros(size, np.int64))

    def assign(self, rows: Array, part: "_Slopes") -> None:
        self.status[rows], self.paths[rows] = part.status, part.paths
        for own, other in ((self.values, part.values), (self.errors, part.errors)):
            for name, column in own.items():
                column[rows] = other[name]


def _bump_and_value(engine: Engine, trades: Trades) -> _Slopes:
    """The trades are alike in whether they read nodes."""
    pricer, download = PRICERS[trades.method], engine.backend.download
    by_nodes = bool(reads_nodes(trades, engine.numerics).all())
    bumps, scenarios = bumps_of(trades), bump_scenarios(trades, by_nodes)
    request = Request(trades, shock_table(*scenarios.values()), bumps=bumps, detail=True)
    valuation, found = pricer.value_cells(engine, request), _Slopes.empty(len(trades))
    found.status, found.paths[:] = download(valuation.status).max(axis=1), trades.choices.paths

    def by_scenario(array: object) -> Columns:
        cells = download(array).reshape(len(trades), len(scenarios), -1)
        cells[found.status != 0] = 0
        return {name: cells[:, column] for column, name in enumerate(scenarios)}

    nodes = {n: by_scenario(getattr(valuation, n)) for n in ("delta", "gamma") if by_nodes}
    prices = by_scenario(valuation.batches if pricer.simulates else valuation.price)
    for name, estimates in differences(trades, bumps, prices, nodes).items():
        found.values[name] = np.ascontiguousarray(estimates).mean(axis=1)
        if pricer.simulates and name in MAIN_GREEKS:
            found.errors[name] = standard_errors(estimates)
    if pricer.fallback and valuation.handed_over is not None and valuation.handed_over.any():
        rows = np.flatnonzero(valuation.handed_over)
        passed = trades.take(rows).priced_by(pricer.fallback.name)
        for group, among in greek_groups(passed, engine.numerics):
            found.assign(rows[among], _bump_and_value(engine, group))
    return found


def _gamma_alone(engine: Engine, trades: Trades) -> _Slopes:
    pricer, download = PRICERS[trades.method], engine.backend.download
    bumps, found = gamma_bumps(trades, _gamma_bump(trades)), _Slopes.empty(len(trades))
    request = Request(trades, shock_table(*GAMMA_SCENARIOS), bumps=bumps, detail=True)
    valuation = pricer.value_cells(engine, request)
    found.status, found.paths[:] = download(valuation.status).max(axis=1), trades.choices.paths
    batches = np.where(found.status[:, None, None] == 0, download(valuation.batches), 0)
    estimates = gammas(trades, bumps, batches)
    found.values["gamma"], found.errors["gamma"] = (
        estimates.mean(axis=1),
        standard_errors(estimates),
    )
    return found


def _gamma_bump(trades: Trades) -> float:
    """Zero if gamma comes with the other Greeks."""
    return PRICERS[trades.method].bump_sizes(trades).gamma or 0


def _excess_error(
    trades: Trades, price: Array, found: _Slopes, names: Sequence[str], numerics: Numerics
) -> Array:
    """The largest ratio of a Greek's standard error to what is wanted of it."""
    spot, ratios = trades.underliers.spot, []
    scale = np.maximum(spot, price)
    slack = numerics.target_error / DEFAULT_TARGET_ERROR * trades.product.tuning.greek_slack
    for name in names:
        relative, absolute, power = _GREEK_ERRORS[name]
        wanted = slack * (relative * np.abs(found.values[name]) + absolute * scale / spot**power)
        if name == "theta":
            wanted = wanted * np.where(trades.observations.count > 0, _DISCRETE_THETA_SLACK, 1)
        ratios.append(found.errors[name] / wanted)
    return np.asarray(np.max(ratios, axis=0))


def _converged(
    engine: Engine,
    trades: Trades,
    price: Array,
    estimate: Callable[[Engine, Trades], _Slopes],
    names: Sequence[str],
) -> _Slopes:
    """With paths enough for these Greeks."""
    found, numerics = estimate(engine, trades), engine.numerics
    if not PRICERS[trades.method].runs_paths or numerics.paths:
        return found
    cap = min(numerics.max_paths, trades.product.tuning.most_greek_paths)
    paths = np.array(trades.choices.paths)
    while True:
        excess = _excess_error(trades, price, found, names, numerics)
        if not len(rows := np.flatnonzero((excess > 1) & (2 * paths <= cap))):
            return found
        doublings = np.minimum(np.ceil(2 * np.log2(excess[rows])), np.log2(cap / paths[rows]))
        paths[rows] <<= np.clip(doublings, 1, 4).astype(np.int64)
        longer = trades.take(rows).with_choices(paths=paths[rows])
        found.assign(rows, estimate(engine, longer))


def _slopes(engine: Engine, trades: Trades, price: Array) -> tuple[_Slopes, Array]:
    """And the paths that vega took. A simulated gamma needs the most, and only three scenarios."""
    apart = ["gamma"] if _gamma_bump(trades) else []
    together = [name for name in MAIN_GREEKS if name not in apart]
    found = _converged(engine, trades, price, _bump_and_value, together)
    vega_paths = found.paths
    if apart:
        own = _converged(engine, trades, price, _gamma_alone, apart)
        found.values["gamma"], found.errors["gamma"] = own.values["gamma"], own.errors["gamma"]
        found.status = np.maximum(found.status, own.status)
        found.paths = np.maximum(found.paths, own.paths)
    return found, vega_paths


class Greeks(Measure):
    key = "greeks"
    columns = (
        *(Column(name, zero_when_expired=True) for name in _UNIT_GREEKS),
        *(Column(name, additive=True, zero_when_expired=True) for name in _POSITION_GREEKS),
        *(Column(f"{name}_std_error") for name in MAIN_GREEKS),
        Column("greek_paths", whole=True),
    )

    def tables(self, job: Job) -> Mapping[str, str]:
        return {"vega_buckets": "level name bucket vega_1pt"}

    def needs(self, trades: Trades, scope: Scope) -> Iterator[Need]:
        for group, rows in greek_groups(trades, scope.job):
            scenarios = bump_scenarios(group, bool(reads_nodes(group, scope.job).all()))
            times = _SIMULATED_ROUNDS if PRICERS[group.method].simulates else 1
            yield Need(Request(group, shock_table(*scenarios.values())), rows, times)
            if _gamma_bump(group):
                yield Need(Request(group, shock_table(*GAMMA_SCENARIOS)), rows, 2 * times)
            if steps_through_time(group):
                bent = group.with_market(flat=np.zeros(len(group), bool))
                yield Need(Request.of_width(bent, 4), rows, times)

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        found, by_tenor = _Slopes.empty(len(trades)), []
        for group, rows in greek_groups(trades, engine.numerics):
            weight = 16 * (BATCHES // 4 if PRICERS[group.method].simulates else 1)
            vega_paths = np.zeros(len(group), np.int64)
            for chunk in chunks_of(np.full(len(group), weight), _CELLS_AT_ONCE):
                price = known["price"][rows[chunk]]
                part, vega_paths[chunk] = _slopes(engine, group.take(chunk), price)
                found.assign(rows[chunk], part)
            if steps_through_time(group):
                group = group.with_choices(paths=vega_paths)
                vega, status = vega_by_tenor(engine, group, found.values["vega"][rows])
                found.status[rows] = np.maximum(found.status[rows], status)
                amounts = lists_of(vega / 100 * group.positions.size[:, None])
                by_tenor.append(pa.table({"row": group.positions.row, "vega_1pt": amounts}))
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
        return Figures(
            unit | position | errors | {"greek_paths": found.paths.astype(float)},
            faults_of(status, "when bumped "),
            parts={"vega": pa.concat_tables(by_tenor)} if by_tenor else {},
        )

    def merge(self, results: TradeResults, scope: Scope) -> Merged:
        return Merged((lambda: {"vega_buckets": vega_table(results)},))
