"""Valuations in which the legs of a trade move apart."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, Columns
from riskengine.measures.bumps import bumps_of, parabola
from riskengine.pricers import value_cells
from riskengine.pricers.engine import Engine
from riskengine.pricers.request import Request, shock_table
from riskengine.products.trades import Trades

# The moves of some legs by their numbers, and under None, of the trade's own market.
Moves: TypeAlias = Mapping[int | None, Mapping[str, float]]
_CORRELATION_BUMP = 0.02


def has_several_legs(trades: Trades) -> bool:
    return len(trades.legs) > 1


def request_for(trades: Trades, scenarios: Sequence[Moves]) -> Request:
    """The base market comes first."""
    owners = (None, *range(len(trades.legs)))
    table = np.vstack([shock_table({}, *(one.get(n, {}) for one in scenarios)) for n in owners])
    rows = np.broadcast_to(np.arange(1, len(owners)), (len(trades), len(trades.legs)))
    return Request(trades, table, leg_rows=rows, bumps=bumps_of(trades))


def changes(engine: Engine, request: Request) -> tuple[Array, Array]:
    """From the base, by trade and scenario, and each trade's status."""
    valuation, download = value_cells(engine, request), engine.backend.download
    status = download(valuation.status).max(axis=1)
    prices = np.where(status[:, None] == 0, download(valuation.price), 0)
    return prices[:, 1:] - prices[:, :1], status


def parts_by_leg(trades: Trades, amounts: Columns) -> dict[str, pa.Table]:
    """Of columns that are totalled under each leg's underlying. Amounts are by trade and leg."""
    rows = trades.positions.row.repeat(len(trades.legs))
    owners = {"row": rows, "underlying": trades.leg_underlyings.ravel()}
    return {
        f"legs_{name}": pa.table(owners | {"amount": own.ravel()}) for name, own in amounts.items()
    }


def greeks_request(trades: Trades) -> Request:
    picks = [{f"{kind}_bump": n} for kind in ("spot", "vol") for n in (1, 2)]
    return request_for(trades, [{leg: pick} for leg in range(len(trades.legs)) for pick in picks])


def greeks_by_leg(engine: Engine, trades: Trades) -> tuple[Columns, Array]:
    """Slopes by a relative move of each spot, and by each volatility, for one unit."""
    moved, status = changes(engine, request := greeks_request(trades))
    assert request.bumps is not None
    at = moved.reshape(len(trades), -1, 4).transpose(2, 0, 1)
    spots, vols = (
        [request.bumps[f"{kind}_{n}"][:, None] for n in (1, 2)] for kind in ("spot", "vol")
    )
    delta, gamma = parabola(0 * at[0], at[0], at[1], *spots)
    return {
        "delta": delta,
        "gamma": gamma,
        "vega": parabola(0 * at[0], at[2], at[3], *vols)[0],
    }, status


def pairs_of(trades: Trades) -> list[tuple[int, int]]:
    """In the order of their correlations."""
    return [(high, low) for high in range(len(trades.legs)) for low in range(high)]


def pairs_request(trades: Trades) -> Request:
    scenarios: list[Moves] = []
    for number, (high, low) in enumerate(pairs_of(trades), 1):
        corners = itertools.product((1, 2), repeat=2)
        scenarios += [{high: {"spot_bump": a}, low: {"spot_bump": b}} for a, b in corners]
        scenarios += [
            {None: {"pair": number, "correlation": s * _CORRELATION_BUMP}} for s in (1, -1)
        ]
    return request_for(trades, scenarios)


def slopes_by_pair(engine: Engine, trades: Trades) -> tuple[Array, Array, Array]:
    """The cross gammas by relative moves, the slopes by correlation, and each trade's status."""
    moved, status = changes(engine, request := pairs_request(trades))
    assert request.bumps is not None
    at = moved.reshape(len(trades), -1, 6).transpose(2, 0, 1)
    span = (request.bumps["spot_1"] - request.bumps["spot_2"])[:, None]
    given = trades.underliers.correlations.values.reshape(len(trades), -1)
    room = np.minimum(1, given + _CORRELATION_BUMP) - np.maximum(-1, given - _CORRELATION_BUMP)
    return (at[0] - at[1] - at[2] + at[3]) / span**2, (at[4] - at[5]) / room, status
