"""Greeks: from a grid's nodes where there are any, and otherwise by bumps with common draws."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, Columns, chunks_of, groups_of, lists_of
from riskengine.measures import legs
from riskengine.measures.base import Figures, Measure, Merged, Need, Scope, faults_of, overflows
from riskengine.measures.bumps import (
    bump_scenarios,
    bumps_of,
    differences,
    gamma_bumps,
    reads_nodes,
    scenarios_for,
)
from riskengine.measures.results import TradeResults
from riskengine.measures.sums import Sums
from riskengine.measures.vega_buckets import (
    add_up_vega,
    steps_through_time,
    vega_by_tenor,
    vega_table,
)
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
_BY_LEG = ("cash_delta", "cash_gamma", "vega_1pt")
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
# How many times over each one's own scenarios are simulated again, roughly.
_USUAL_REPEATS = {"delta": 1, "gamma": 3, "vega": 0.2, "rho": 0.2, "theta": 4}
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

    def improve(self, rows: Array, part: "_Slopes", greek: str) -> None:
        self.status[rows] = np.maximum(self.status[rows], part.status)
        self.paths[rows] = np.maximum(self.paths[rows], part.paths)
        self.errors[greek][rows] = part.errors[greek]
        for name in (greek, "day_change") if greek == "theta" else (greek,):
            self.values[name][rows] = part.values[name]


def _gamma_bump(trades: Trades) -> float:
    """Zero if gamma takes the same bump as delta."""
    return PRICERS[trades.method].bump_sizes(trades).gamma or 0


def bump_and_value(engine: Engine, trades: Trades, only: str | None = None) -> _Slopes:
    """The trades are alike in whether they read nodes."""
    pricer, download = PRICERS[trades.method], engine.backend.download
    by_nodes = bool(reads_nodes(trades, engine.numerics).all())
    wide = _gamma_bump(trades) if only == "gamma" else 0
    bumps = gamma_bumps(trades, wide) if wide else bumps_of(trades)
    scenarios = scenarios_for(trades, only) if only else bump_scenarios(trades, by_nodes)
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
            found.assign(rows[among], bump_and_value(engine, group))
    return found


def _wanted_error(
    trades: Trades, price: Array, greek: str, values: Array, numerics: Numerics
) -> Array:
    spot, (relative, absolute, power) = trades.underliers.spot, _GREEK_ERRORS[greek]
    slack = numerics.target_error / DEFAULT_TARGET_ERROR * trades.product.tuning.greek_slack
    wanted = slack * (relative * np.abs(values) + absolute * np.maximum(spot, price) / spot**power)
    discrete = (trades.observations.count > 0) & (greek == "theta")
    return np.asarray(wanted * np.where(discrete, _DISCRETE_THETA_SLACK, 1))


def _converge(engine: Engine, trades: Trades, price: Array, greek: str, found: _Slopes) -> Array:
    """Gives one Greek paths enough, in its own few scenarios. Returns how many."""
    numerics, paths = engine.numerics, np.array(trades.choices.paths)
    cap = min(numerics.max_paths, trades.product.tuning.most_greek_paths)
    while PRICERS[trades.method].runs_paths and not numerics.paths:
        wanted = _wanted_error(trades, price, greek, found.values[greek], numerics)
        excess = found.errors[greek] / wanted
        if not len(rows := np.flatnonzero((excess > 1) & (2 * paths <= cap))):
            break
        doublings = np.minimum(np.ceil(2 * np.log2(excess[rows])), np.log2(cap / paths[rows]))
        paths[rows] <<= np.clip(doublings, 1, 4).astype(np.int64)
        longer = trades.take(rows).with_choices(paths=paths[rows])
        found.improve(rows, bump_and_value(engine, longer, greek), greek)
    return paths


def _slopes(engine: Engine, trades: Trades, price: Array) -> tuple[_Slopes, Array]:
    """And the paths that vega or rho took, which their buckets will need."""
    found = bump_and_value(engine, trades)
    if _gamma_bump(trades):
        found.improve(np.arange(len(trades)), bump_and_value(engine, trades, "gamma"), "gamma")
    paths = {greek: _converge(engine, trades, price, greek, found) for greek in MAIN_GREEKS}
    return found, np.maximum(paths["vega"], paths["rho"])


def _by_leg(engine: Engine, trades: Trades, found: _Slopes) -> dict[str, pa.Table]:
    """The legs' deltas and vegas are made to add up to the trade's, which had more paths."""
    paths = np.minimum(found.paths, 4 * trades.choices.paths)
    own, status = legs.greeks_by_leg(engine, trades.with_choices(paths=paths))
    found.status = np.maximum(found.status, status)
    for name, unit in {"delta": trades.underliers.spot, "vega": 1}.items():
        gap, sizes = found.values[name] * unit - own[name].sum(axis=1), np.abs(own[name]) + 1e-300
        own[name] = own[name] + gap[:, None] * (sizes / sizes.sum(axis=1, keepdims=True))
    amounts = own["delta"], own["gamma"] / 100, own["vega"] / 100
    sized = (amount * trades.positions.size[:, None] for amount in amounts)
    return legs.parts_by_leg(trades, dict(zip(_BY_LEG, sized, strict=True)))


class Greeks(Measure):
    key = "greeks"
    columns = (
        *(Column(name, zero_when_expired=True) for name in _UNIT_GREEKS),
        *(
            Column(name, additive=True, zero_when_expired=True, by_leg=name in _BY_LEG)
            for name in _POSITION_GREEKS
        ),
        *(Column(f"{name}_std_error") for name in MAIN_GREEKS),
        *(Column(name, whole=True) for name in ("greek_paths", "bucket_paths")),
    )

    def tables(self, job: Job) -> Mapping[str, str]:
        return {"vega_buckets": "level name bucket vega_1pt"}

    def needs(self, trades: Trades, scope: Scope) -> Iterator[Need]:
        for group, rows in greek_groups(trades, scope.job):
            scenarios = bump_scenarios(group, bool(reads_nodes(group, scope.job).all()))
            yield Need(Request(group, shock_table(*scenarios.values())), rows)
            for greek, times in _USUAL_REPEATS.items() if PRICERS[group.method].runs_paths else ():
                own = shock_table(*scenarios_for(group, greek).values())
                yield Need(Request(group, own), rows, times)
            if legs.has_several_legs(group):
                yield Need(legs.greeks_request(group), rows)
            if steps_through_time(group):
                bent = group.with_market(flat=np.zeros(len(group), bool))
                yield Need(Request.of_width(bent, 4), rows)

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        found, by_tenor = _Slopes.empty(len(trades)), []
        bucket_paths = np.zeros(len(trades), np.int64)
        for group, rows in greek_groups(trades, engine.numerics):
            weight = 16 * (BATCHES // 4 if PRICERS[group.method].simulates else 1)
            for chunk in chunks_of(np.full(len(group), weight), _CELLS_AT_ONCE):
                price = known["price"][rows[chunk]]
                part, bucket_paths[rows[chunk]] = _slopes(engine, group.take(chunk), price)
                found.assign(rows[chunk], part)
            if steps_through_time(group):
                group = group.with_choices(paths=bucket_paths[rows])
                vega, status = vega_by_tenor(engine, group, found.values["vega"][rows])
                found.status[rows] = np.maximum(found.status[rows], status)
                amounts = lists_of(vega / 100 * group.positions.size[:, None])
                by_tenor.append(pa.table({"row": group.positions.row, "vega_1pt": amounts}))
        unit, spot = found.values, trades.underliers.spot
        parts = {"vega": pa.concat_tables(by_tenor)} if by_tenor else {}
        if legs.has_several_legs(trades):
            parts |= _by_leg(engine, trades, found)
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
        paths = {"greek_paths": found.paths, "bucket_paths": bucket_paths}
        status = np.maximum(found.status, overflows(*position.values()))
        return Figures(
            unit | position | errors | {n: own.astype(float) for n, own in paths.items()},
            faults_of(status, "when bumped "),
            parts=parts,
        )

    def add_up(self, results: TradeResults, scope: Scope) -> Sums:
        return {"vega": add_up_vega(results)}

    def merge(self, sums: Sums, scope: Scope) -> Merged:
        return Merged((lambda: {"vega_buckets": vega_table(sums["vega"])},))
