"""Greeks: from a grid's nodes where there are any, and otherwise by bumps with common draws."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from riskengine.columns import DAYS_PER_YEAR, Array, chunks_of, groups_of, starts_of
from riskengine.pricers import PRICERS, can_price, handed_over
from riskengine.pricers.base import Pricer, deviation_to_expiry, has_dividends
from riskengine.pricers.engine import BATCHES, Engine, Status, shock_table
from riskengine.pricers.montecarlo import standard_errors
from riskengine.products.base import Trades
from riskengine.settings import DEFAULT_TARGET_ERROR, Numerics

MAIN_GREEKS = ("delta", "gamma", "vega", "rho", "theta")
# Per unit. The last three become position figures.
UNIT_GREEKS = (
    *MAIN_GREEKS,
    "vanna",
    "dividend_rho",
    "dividend_change",
    "spread_slope",
    "day_change",
)
# The standard error that a simulated Greek is run down to, at the default target: a share of the
# Greek, plus a share of max(spot, price) over spot to this power.
_GREEK_ERRORS = {
    "delta": (0.005, 1e-3, 1),
    "gamma": (0.015, 1e-2, 2),
    "vega": (0.005, 1e-3, 0),
    "rho": (0.005, 1e-3, 0),
    "theta": (0.01, 5e-4, 0),
}
# Theta between two observations is noisy, and clauses make every Greek so: they get more room.
_DISCRETE_THETA_SLACK, _CLAUSE_SLACK = 20, 8
MOST_GREEK_PATHS = 2**21
_MOST_CLAUSE_PATHS = 2**17
_DIVIDEND_BUMP = 0.01
_CELLS_AT_ONCE = 1 << 20


def greek_groups(trades: Trades, numerics: Numerics) -> Iterator[tuple[Trades, Array]]:
    """The trades under the method that gives their Greeks, with their rows.

    A grid's nodes give a simulated barrier far steadier Greeks than paths can, so `auto` uses them.
    """
    gridded = np.zeros(len(trades), bool)
    if trades.method == "mc" and trades.product.preferred_method(trades).astype(bool).any():
        gridded = trades["automatic"] & can_price(trades, "pde", numerics)
    for use_grid, rows in groups_of(gridded):
        group = trades.take(rows).priced_by("pde" if use_grid else trades.method)
        if group.method == "mc":
            conditioned = numerics.conditioning != "off"
            group = group.with_columns({"ages": True, "conditioned": conditioned})
        yield group, rows


def _decays_by_gamma(trades: Trades) -> bool:
    """Ageing a daily simulation by a day moves it less than its own noise, so the diffusion's part
    of theta comes from gamma instead."""
    return trades.method == "mc" and trades.product.has_credit


def bump_scenarios(trades: Trades) -> dict[str, dict[str, float]]:
    pricer = PRICERS[trades.method]
    rate, keeps = pricer.bump_sizes(trades).rate, _decays_by_gamma(trades)
    scenarios: dict[str, dict[str, float]] = {
        "base": {},
        "vol_1": {"vol_bump": 1},
        "vol_2": {"vol_bump": 2},
        "rate_up": {"rate": rate},
        "rate_down": {"rate": -rate},
        "carry": {"carry": rate},
        "instant": {"time_bump": 1, "keeps_variance": keeps},
        "day": {"elapsed": 1 / DAYS_PER_YEAR, "keeps_variance": keeps},
    }
    if not pricer.has_nodes:
        for bump in (1, 2):
            scenarios[f"spot_{bump}"] = {"spot_bump": bump}
            for vol in (1, 2):
                scenarios[f"spot_{bump}_vol_{vol}"] = {"spot_bump": bump, "vol_bump": vol}
    if has_dividends(trades).any():
        scenarios["dividends"] = {"dividends": _DIVIDEND_BUMP}
    if trades.product.has_credit:
        scenarios["spread"] = {"spread": 1e-4}
    return scenarios


def _with_bumps(trades: Trades, pricer: Pricer) -> Trades:
    """Two moves of spot and of vol for each trade: opposite if there is room, else one-sided."""
    sizes, years = pricer.bump_sizes(trades), trades["years"]
    spot = sizes.spot * np.clip(deviation_to_expiry(trades), 1e-2, 1)
    below, above = trades.product.spot_limits(trades)
    near_below, near_above = (
        trades["spot"] * (1 - spot) <= below,
        trades["spot"] * (1 + spot) >= above,
    )
    lowest = trades.get("typical_vol")
    vol = sizes.vol * np.maximum(1e-2, lowest)
    if trades.model == "heston":
        lowest = np.sqrt(np.minimum(trades["heston.v0"], trades["heston.theta"]))

    first_date = years / np.maximum(1, trades.get("observations"))
    for schedule in map(trades.schedule, ("dates", "dividends")):
        listed = schedule.counts > 0
        first_date[listed] = np.minimum(
            first_date[listed], schedule.times[starts_of(schedule.counts)[listed]]
        )
    time = np.minimum(sizes.time * years, np.inf if _decays_by_gamma(trades) else first_date / 4)
    return trades.with_columns(
        {
            "bumps.spot_1": np.where(near_above, -spot, spot),
            "bumps.spot_2": np.select([near_above, near_below], [-2 * spot, 2 * spot], -spot),
            "bumps.vol_1": vol,
            "bumps.vol_2": np.where(
                (lowest < 4 * vol) | trades.get("vol_only_rises", False), 2 * vol, -vol
            ),
            "bumps.time": np.maximum(time, 1e-12),
        }
    )


def _parabola(base: Array, first: Array, second: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """The slope and curvature at 0 through values at 0, a and b."""
    to_first, to_second = (first - base) / a, (second - base) / b
    curvature = 2 * (to_first - to_second) / (a - b)
    return to_first - 0.5 * a * curvature, curvature


def _differences(
    trades: Trades, at: dict[str, Array], nodes: dict[str, dict[str, Array]]
) -> dict[str, Array]:
    """Values have a row for each trade, and a column for each independent estimate."""
    spot, time = trades["spot"][:, None], trades["bumps.time"][:, None]
    vols = [trades[f"bumps.vol_{n}"][:, None] for n in (1, 2)]
    rate, base = PRICERS[trades.method].bump_sizes(trades).rate, at["base"]
    if nodes:
        gamma, deltas = (
            nodes["gamma"]["base"],
            [nodes["delta"][n] for n in ("base", "vol_1", "vol_2")],
        )
    else:
        spots = [spot * (1 + trades[f"bumps.spot_{n}"][:, None]) - spot for n in (1, 2)]
        delta, gamma = _parabola(base, at["spot_1"], at["spot_2"], *spots)
        bumped = (
            _parabola(at[v], at[f"spot_1_{v}"], at[f"spot_2_{v}"], *spots)
            for v in ("vol_1", "vol_2")
        )
        deltas = [delta, *(slope for slope, _ in bumped)]
    if trades.method == "intrinsic":  # piecewise linear, so the rest is rounding
        deltas, gamma = [delta.round(8) for delta in deltas], np.zeros_like(gamma)
    decay = (
        0.5 * (trades["typical_vol"][:, None] * spot) ** 2 * gamma
        if _decays_by_gamma(trades)
        else 0
    )
    return {
        "delta": deltas[0],
        "gamma": gamma,
        "vega": _parabola(base, at["vol_1"], at["vol_2"], *vols)[0],
        "rho": (at["rate_up"] - at["rate_down"]) / (2 * rate),
        "theta": (at["instant"] - base) / time - decay,
        "vanna": _parabola(*deltas, *vols)[0],
        "dividend_rho": (at["carry"] - base) / rate,
        "dividend_change": at.get("dividends", base) - base,
        "spread_slope": (at.get("spread", base) - base) / 1e-4,
        "day_change": at["day"] - base - decay / DAYS_PER_YEAR,
    }


@dataclass
class Greeks:
    values: dict[str, Array]
    errors: dict[str, Array]
    status: Array

    @classmethod
    def empty(cls, size: int) -> "Greeks":
        values, errors = (
            {name: np.zeros(size) for name in names} for names in (UNIT_GREEKS, MAIN_GREEKS)
        )
        return cls(values, errors, np.zeros(size, np.int32))

    def assign(self, rows: Array, part: "Greeks") -> None:
        self.status[rows] = part.status
        for own, other in ((self.values, part.values), (self.errors, part.errors)):
            for name, column in own.items():
                column[rows] = other[name]


def _bump_and_value(engine: Engine, trades: Trades) -> Greeks:
    pricer, download = PRICERS[trades.method], engine.backend.download
    trades, scenarios = _with_bumps(trades, pricer), bump_scenarios(trades)
    valuation = pricer.value(engine, trades, shock_table(*scenarios.values()), detail=True)
    found = Greeks.empty(len(trades))
    found.status = download(valuation.status).max(axis=1)

    def by_scenario(array: object) -> dict[str, Array]:
        cells = download(array).reshape(len(trades), len(scenarios), -1)
        cells[found.status != 0] = 0
        return {name: cells[:, column] for column, name in enumerate(scenarios)}

    nodes = {n: by_scenario(getattr(valuation, n)) for n in ("delta", "gamma") if pricer.has_nodes}
    prices = by_scenario(valuation.batches if pricer.simulates else valuation.price)
    for name, estimates in _differences(trades, prices, nodes).items():
        found.values[name] = np.ascontiguousarray(estimates).mean(axis=1)
        if pricer.simulates and name in MAIN_GREEKS:
            found.errors[name] = standard_errors(estimates)
    # Where a surface has almost no forward variance, a bump down would take it below zero.
    crossed = (found.status == Status.FALLING_VARIANCE) & ~trades.get("vol_only_rises", False)
    if len(rows := np.flatnonzero(crossed)):
        upwards = trades.take(rows).with_columns({"vol_only_rises": True})
        found.assign(rows, _bump_and_value(engine, upwards))
    # Differences across two methods would be noise, so the PDE takes all of such a trade's cells.
    if len(rows := np.flatnonzero(handed_over(engine, trades, valuation))):
        found.assign(rows, _bump_and_value(engine, trades.take(rows).priced_by("pde")))
    return found


def _excess_error(trades: Trades, found: Greeks, numerics: Numerics) -> Array:
    """The largest ratio of a Greek's standard error to what is wanted of it."""
    scale, ratios = np.maximum(trades["spot"], trades["price"]), []
    slack = (
        numerics.target_error
        / DEFAULT_TARGET_ERROR
        * (_CLAUSE_SLACK if trades.product.has_credit else 1)
    )
    for name, (relative, absolute, power) in _GREEK_ERRORS.items():
        wanted = slack * (
            relative * np.abs(found.values[name]) + absolute * scale / trades["spot"] ** power
        )
        if name == "theta":
            wanted = wanted * np.where(trades.get("observations") > 0, _DISCRETE_THETA_SLACK, 1)
        ratios.append(found.errors[name] / wanted)
    return np.asarray(np.max(ratios, axis=0))


def _converged(engine: Engine, trades: Trades) -> Greeks:
    found, numerics = _bump_and_value(engine, trades), engine.numerics
    if trades.method != "mc" or numerics.paths:
        return found
    cap = min(
        numerics.max_paths, _MOST_CLAUSE_PATHS if trades.product.has_credit else MOST_GREEK_PATHS
    )
    paths = np.array(trades["paths"])
    while len(
        rows := np.flatnonzero(
            ((excess := _excess_error(trades, found, numerics)) > 1) & (2 * paths <= cap)
        )
    ):
        doublings = np.minimum(np.ceil(2 * np.log2(excess[rows])), np.log2(cap / paths[rows]))
        paths[rows] <<= np.clip(doublings, 1, 4).astype(np.int64)
        found.assign(
            rows, _bump_and_value(engine, trades.take(rows).with_columns({"paths": paths[rows]}))
        )
    return found


def greeks_of(engine: Engine, trades: Trades) -> Greeks:
    """The trades need their settled `price` and `paths`."""
    found = Greeks.empty(len(trades))
    for group, rows in greek_groups(trades, engine.numerics):
        weight = 16 * (BATCHES // 4 if PRICERS[group.method].simulates else 1)
        for chunk in chunks_of(np.full(len(group), weight), _CELLS_AT_ONCE):
            found.assign(rows[chunk], _converged(engine, group.take(chunk)))
    return found
