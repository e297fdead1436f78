"""The pricing methods, and the choice among them."""

from collections.abc import Iterator

import numpy as np

from riskengine.backends.source import Kernel
from riskengine.columns import Array, groups_of
from riskengine.pricers.analytic import Analytic, Intrinsic
from riskengine.pricers.base import Pricer
from riskengine.pricers.collocation import Collocation
from riskengine.pricers.engine import Engine, Status, Valuation
from riskengine.pricers.lattice import Lattice
from riskengine.pricers.montecarlo import MonteCarlo
from riskengine.pricers.pde import Pde
from riskengine.pricers.shared_samples import SharedSamples, can_share_samples
from riskengine.products.base import Obstacles, Trades
from riskengine.settings import Numerics

METHODS = ("auto", "analytic", "collocation", "lattice", "pde", "mc")
PDE = Pde()
PRICERS: dict[str, Pricer] = {
    pricer.name: pricer
    for pricer in (
        Intrinsic(),
        Analytic(),
        Collocation(),
        Lattice(),
        PDE,
        MonteCarlo(),
        SharedSamples(),
    )
}
_PUBLIC_NAMES = {"intrinsic": "analytic", "shared_samples": "mc"}


def public_name(method: str) -> str:
    return _PUBLIC_NAMES.get(method, method)


def _obstacles(trades: Trades, method: str, numerics: Numerics) -> Iterator[tuple[Array, str]]:
    product = trades.product
    listed: Obstacles = [
        (True, f"cannot price this product, which takes {' or '.join(product.methods)}")
    ]
    if method in product.methods:
        listed = PRICERS[method].obstacles(trades, numerics) + product.obstacles(trades, method)
    for where, reason in listed:
        yield np.broadcast_to(where, len(trades)), reason


def can_price(trades: Trades, method: str, numerics: Numerics) -> Array:
    blocked = [where for where, _ in _obstacles(trades, method, numerics)]
    return np.asarray(~np.logical_or.reduce([np.zeros(len(trades), bool), *blocked]))


def choose_methods(
    trades: Trades, requested: Array, numerics: Numerics
) -> tuple[list[Trades], list[tuple[Array, str]]]:
    """Splits trades by method. `requested` indexes METHODS. Also returns who is refused, and
    why."""
    names, refusals = list(PRICERS), []
    chosen = np.where(trades["years"] > 0, -1, names.index("intrinsic"))
    automatic, preferred = requested == 0, trades.product.preferred_method(trades)
    for method in METHODS[1:]:
        forced = (requested == METHODS.index(method)) & (chosen < 0)
        if forced.any():
            for where, reason in _obstacles(trades, method, numerics):
                refusals.append((forced & where, f"method {method} {reason}; use method auto"))
                forced = forced & ~where
            chosen[forced] = names.index(method)
    possible = {method: can_price(trades, method, numerics) for method in trades.product.methods}
    for only_preferred in (True, False):
        for method, able in possible.items():
            wanted = preferred == method if only_preferred else True
            chosen[automatic & (chosen < 0) & able & wanted] = names.index(method)
    for method in reversed(trades.product.methods):
        for where, reason in _obstacles(trades, method, numerics):
            refusals.append(
                (automatic & (chosen < 0) & where, f"no method fits: {method} {reason}")
            )
    if numerics.shared_samples:
        chosen[(chosen == names.index("mc")) & can_share_samples(trades)] = names.index(
            "shared_samples"
        )

    # Conditioning triples the work of a step, which pays only where there are few.
    pays = (numerics.conditioning == "auto") & (trades.get("observations") <= 12)
    conditioned = trades.product.can_condition(trades) & (pays | (numerics.conditioning == "on"))
    trades = trades.with_columns({"automatic": automatic, "conditioned": conditioned})
    groups = [
        (trades if len(rows) == len(trades) else trades.take(rows)).priced_by(names[code])
        for code, rows in groups_of(chosen)
        if code >= 0
    ]
    return groups, refusals


def kernels_for(trades: Trades, numerics: Numerics, on_gpu: bool, scenarios: int) -> set[Kernel]:
    kernels = PRICERS[trades.method].kernels(trades, numerics, on_gpu, scenarios)
    if trades.method == "collocation":
        kernels |= PDE.kernels(trades, numerics, on_gpu, scenarios)
    return kernels


def handed_over(engine: Engine, trades: Trades, valuation: Valuation) -> Array:
    """The trades with a cell that collocation has passed on, if they left the method open."""
    if trades.method != "collocation":
        return np.zeros(len(trades), bool)
    passed = engine.backend.download((valuation.status == int(Status.HAND_OVER)).any(axis=1))
    return np.asarray(passed & trades["automatic"])


def value_cells(engine: Engine, trades: Trades, shocks: Array) -> Valuation:
    """Every trade's price in every scenario, by its own method."""
    valuation = PRICERS[trades.method].value(engine, trades, shocks)
    if len(rows := np.flatnonzero(handed_over(engine, trades, valuation))):
        on_device = engine.backend.upload(rows)
        part = Valuation(valuation.price[on_device], valuation.status[on_device])
        PDE.fill(engine, trades.take(rows), shocks, part, only_handed_over=True)
        valuation.assign(on_device, part)
    return valuation
