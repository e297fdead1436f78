"""The scenarios that Greeks are differences of, and those differences."""

from collections import defaultdict

import numpy as np

from riskengine.columns import DAYS_PER_YEAR, Array, Columns, starts_of
from riskengine.market.factors import Kind
from riskengine.market.records import BUMPS
from riskengine.pricers import PRICERS
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

_DIVIDEND_BUMP = 0.01
_READ_BY = {
    "delta": ("spot_1", "spot_2"),
    "gamma": ("spot_1", "spot_2"),
    "vega": ("vol_1", "vol_2"),
    "rho": ("rate_up", "rate_down"),
    "theta": ("instant", "day"),
}


def _decays_by_gamma(trades: Trades) -> bool:
    """Whether the diffusion's part of theta comes from gamma, and not from ageing."""
    return PRICERS[trades.method].simulates and trades.product.tuning.simulated_theta_from_gamma


def reads_nodes(trades: Trades, numerics: Numerics) -> Array:
    """A grid's nodes give delta and gamma only if volatilities stay put when the spot moves, and
    the nodes are of the spot itself."""
    follows = trades.model.reads_whole_surface or numerics.smile == "sticky_moneyness"
    market = trades.underliers
    has_nodes = PRICERS[trades.method].has_nodes and not trades.product.tuning.greeks_by_bumps
    return np.asarray(has_nodes & ~(market.skewed & follows) & (market.delivery == 0))


def bump_scenarios(trades: Trades, by_nodes: bool) -> dict[str, dict[str, float]]:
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
    if not by_nodes:
        for bump in (1, 2):
            scenarios[f"spot_{bump}"] = {"spot_bump": bump}
            for vol in (1, 2):
                scenarios[f"spot_{bump}_vol_{vol}"] = {"spot_bump": bump, "vol_bump": vol}
    if (
        trades.underliers.has_dividends.any()
        or trades.underliers.dividends_to_delivery.counts.any()
    ):
        scenarios["dividends"] = {"dividends": _DIVIDEND_BUMP}
    if Kind.CREDIT in trades.product.needs:
        scenarios["spread"] = {"spread": 1e-4}
    return scenarios


def scenarios_for(trades: Trades, greek: str) -> dict[str, dict[str, float]]:
    """The few that one simulated Greek reads."""
    by_gamma = greek == "theta" and _decays_by_gamma(trades)
    every = bump_scenarios(trades, by_nodes=False)
    return {name: every[name] for name in ("base", *_READ_BY[greek], *_READ_BY["gamma"] * by_gamma)}


def _shared(trades: Trades, sizes: Array) -> Array:
    """Powers of two, where trades with the same bumps share their tables."""
    return np.exp2(np.floor(np.log2(sizes))) if trades.model.reads_whole_surface else sizes


def _with_spot_bumps(trades: Trades, sizes: Array, bumps: Array) -> Array:
    spot = trades.underliers.spot
    below, above = trades.product.spot_limits(trades)
    near_below, near_above = spot * (1 - sizes) <= below, spot * (1 + sizes) >= above
    bumps["spot_1"] = np.where(near_above, -sizes, sizes)
    bumps["spot_2"] = np.select([near_above, near_below], [-2 * sizes, 2 * sizes], -sizes)
    return bumps


def gamma_bumps(trades: Trades, size: float) -> Array:
    """They stop short of a kink, unless the usual bump already straddles it."""
    market = trades.underliers
    fraction, exponent = np.frexp(size * np.clip(market.deviation, 1e-2, 1))
    wide = np.ldexp(np.round(4 * fraction) / 4, exponent)  # few sizes, so that tables are shared
    room = np.abs(trades.product.spot_kinks(trades) / market.spot - 1)
    clear = room > np.abs((usual := bumps_of(trades))["spot_1"])
    return _with_spot_bumps(trades, np.where(clear, np.minimum(wide, room), wide), usual)


def bumps_of(trades: Trades) -> Array:
    """Two moves of spot and of vol for each trade: opposite if there is room, else one-sided."""
    sizes, market = PRICERS[trades.method].bump_sizes(trades), trades.underliers
    spot = _shared(trades, sizes.spot * np.clip(market.deviation, 1e-2, 1))
    bumps = _with_spot_bumps(trades, spot, np.zeros(len(trades), BUMPS.dtype))

    bumps["vol_1"] = vol = _shared(trades, sizes.vol * np.maximum(1e-2, market.typical_vol))
    lowest = market.typical_vol
    if market.parameters:
        lowest = trades.model.lowest_vol(market.parameters, lowest)
    bumps["vol_2"] = np.where(lowest < 4 * vol, 2 * vol, -vol)

    first_date = market.years / np.maximum(1, trades.observations.count)
    for schedule in (trades.observations.dates, market.dividends):
        listed = schedule.counts > 0
        firsts = schedule.times[starts_of(schedule.counts)[listed]]
        first_date[listed] = np.minimum(first_date[listed], firsts)
    longest = np.inf if _decays_by_gamma(trades) else first_date / 4
    bumps["time"] = _shared(
        trades, np.maximum(np.minimum(sizes.time * market.years, longest), 1e-12)
    )
    return bumps


def parabola(base: Array, first: Array, second: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """The slope and curvature at 0 through values at 0, a and b."""
    to_first, to_second = (first - base) / a, (second - base) / b
    curvature = 2 * (to_first - to_second) / (a - b)
    return to_first - 0.5 * a * curvature, curvature


def differences(trades: Trades, bumps: Array, at: Columns, nodes: dict[str, Columns]) -> Columns:
    """Values have a row for each trade, and a column for each independent estimate. A scenario that
    is left out counts as the base."""
    pricer, market = PRICERS[trades.method], trades.underliers
    spot, time = market.spot[:, None], bumps["time"][:, None]
    vols = [bumps[f"vol_{n}"][:, None] for n in (1, 2)]
    rate, base = pricer.bump_sizes(trades).rate, at["base"]
    at = defaultdict(lambda: base, at)
    if nodes:
        gamma, deltas = (
            nodes["gamma"]["base"],
            [nodes["delta"][n] for n in ("base", "vol_1", "vol_2")],
        )
    else:
        spots = [spot * (1 + bumps[f"spot_{n}"][:, None]) - spot for n in (1, 2)]
        delta, gamma = parabola(base, at["spot_1"], at["spot_2"], *spots)
        bumped = (
            parabola(at[v], at[f"spot_1_{v}"], at[f"spot_2_{v}"], *spots)
            for v in ("vol_1", "vol_2")
        )
        deltas = [delta, *(slope for slope, _ in bumped)]
    if pricer.piecewise_linear:  # so the rest is rounding
        deltas, gamma = [delta.round(8) for delta in deltas], np.zeros_like(gamma)
    if trades.product.tuning.linear:
        gamma = np.zeros_like(gamma)
    decay = (
        0.5 * (market.typical_vol[:, None] * spot) ** 2 * gamma if _decays_by_gamma(trades) else 0
    )
    return {
        "delta": deltas[0],
        "gamma": gamma,
        "vega": parabola(base, at["vol_1"], at["vol_2"], *vols)[0],
        "rho": (at["rate_up"] - at["rate_down"]) / (2 * rate),
        "theta": (at["instant"] - base) / time - decay,
        "vanna": parabola(*deltas, *vols)[0],
        "dividend_rho": (at["carry"] - base) / rate,
        "dividend_change": at["dividends"] - base,
        "spread_slope": (at["spread"] - base) / 1e-4,
        "day_change": at["day"] - base - decay / DAYS_PER_YEAR,
    }
