"""Gives each trade the method that it asks for, or the fastest that can price it."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from riskengine.columns import Array, compact, groups_of
from riskengine.pricers import PRICERS
from riskengine.pricers.montecarlo import first_paths
from riskengine.pricers.shared_samples import can_share_samples
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

METHODS = ("auto", "analytic", "collocation", "lattice", "pde", "mc")
AUTO, _NONE = 0, -1
_NAMES = list(PRICERS)
# Conditioning triples the work of a step, which pays only where there are few.
_MOST_CONDITIONED_STEPS = 12
_STAND_IN_PATHS = 4  # times the first, where no base price has settled their number

Refusals: TypeAlias = list[tuple[Array, str]]


def _obstacles(trades: Trades, method: str, numerics: Numerics) -> Refusals:
    product = trades.product
    if method in product.methods:
        listed = PRICERS[method].obstacles(trades, numerics) + product.obstacles(trades, method)
    else:
        listed = [(True, f"cannot price this product, which takes {' or '.join(product.methods)}")]
    return [(np.broadcast_to(where, len(trades)), reason) for where, reason in listed]


def can_price(trades: Trades, method: str, numerics: Numerics) -> Array:
    blocked = [where for where, _ in _obstacles(trades, method, numerics)]
    return np.asarray(~np.logical_or.reduce([np.zeros(len(trades), bool), *blocked]))


def _as_asked(trades: Trades, method: str, numerics: Numerics) -> tuple[Array, Refusals]:
    chosen = np.where(can_price(trades, method, numerics), _NAMES.index(method), _NONE)
    obstacles = _obstacles(trades, method, numerics)
    return chosen, [(where, f"method {method} {why}; use method auto") for where, why in obstacles]


def _fastest(trades: Trades, numerics: Numerics) -> tuple[Array, Refusals]:
    """The last resort explains a refusal."""
    methods = trades.product.methods
    able = [can_price(trades, method, numerics) for method in methods]
    chosen = np.select(able, [_NAMES.index(method) for method in methods], _NONE)
    return chosen, [
        (where, f"no method fits: {method} {why}")
        for method in reversed(methods)
        for where, why in _obstacles(trades, method, numerics)
    ]


def choose_methods(
    trades: Trades, requested: Array | int, numerics: Numerics
) -> tuple[list[Trades], Refusals]:
    """Splits trades by method. `requested` indexes METHODS. Also returns who is refused, and why:
    a trade's first reason is the one to give."""
    requested, live = np.broadcast_to(requested, len(trades)), trades.underliers.years > 0
    chosen, refusals = np.full(len(trades), _NAMES.index("intrinsic")), Refusals()
    for code, method in enumerate(METHODS):
        if (asking := live & (requested == code)).any():
            found, reasons = (
                _fastest(trades, numerics) if code == AUTO else _as_asked(trades, method, numerics)
            )
            chosen[asking] = found[asking]
            refusals += [(asking & (found == _NONE) & where, why) for where, why in reasons]
    if numerics.shared_samples:
        sharing = (chosen == _NAMES.index("mc")) & can_share_samples(trades)
        chosen[sharing] = _NAMES.index("shared_samples")

    few = trades.observations.count <= _MOST_CONDITIONED_STEPS
    pays = few if numerics.conditioning == "auto" else numerics.conditioning == "on"
    conditioned = compact(trades.product.can_condition(trades) & pays)
    trades = trades.with_choices(automatic=compact(requested == AUTO), conditioned=conditioned)
    groups = [
        (trades if len(rows) == len(trades) else trades.take(rows)).priced_by(_NAMES[code])
        for code, rows in groups_of(chosen)
        if code != _NONE
    ]
    return groups, refusals


def refitted(trades: Trades, numerics: Numerics) -> Iterator[tuple[Trades, Array]]:
    """Trades whose market has changed shape, with their places: under their own method where it
    still fits, and otherwise under the fastest that does. One that none fits is left out."""
    pricer = PRICERS[trades.method]
    if pricer.piecewise_linear or (fits := can_price(trades, pricer.public_name, numerics)).all():
        yield trades, np.arange(len(trades))
        return
    if fits.any():
        yield trades.take(fits), np.flatnonzero(fits)
    others = trades.take(~fits).with_choices(paths=_STAND_IN_PATHS * first_paths(numerics))
    for group in choose_methods(others, AUTO, numerics)[0]:
        yield group, np.flatnonzero(np.isin(trades.positions.row, group.positions.row))
