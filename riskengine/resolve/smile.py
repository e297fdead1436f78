"""Decides which trades are priced on the whole surface."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from riskengine.columns import Array
from riskengine.inputs.rows import Rows
from riskengine.models import LOCAL_VOL
from riskengine.pricers.choice import METHODS, choose_methods
from riskengine.products.trades import Trades
from riskengine.resolve.underliers import MarketResolver
from riskengine.settings import Numerics

_IGNORES_SKEW = "it is priced under black_scholes, which ignores the skew, since"


def on_repaired_surfaces(
    trades: Trades, rows: Rows, listings: Array, resolver: MarketResolver
) -> Trades:
    """For rows that name a model of the whole surface."""
    market, faults = resolver.without_arbitrage(trades.underliers, listings)
    for fault in set(faults) - {""}:
        remedy = f"its surface has {fault}, beyond repair; mend the quotes, or use black_scholes"
        rows.reject(faults == fault, "underlying", remedy)
    return replace(trades, underliers=market)


def by_smile(
    trades: Trades,
    listings: Array,
    methods: Array,
    resolver: MarketResolver,
    numerics: Numerics,
    notes: dict[int, str],
) -> Iterator[tuple[Trades, Array]]:
    """Splits Black-Scholes trades whose model was left open into those that stay so and those that
    take local volatility, with their places. Adds to `notes` why any has to ignore its skew."""
    moved = np.zeros(len(trades), bool)
    if trades.product.on_the_smile and len(wanted := np.flatnonzero(trades.underliers.skewed)):
        local = trades.take(wanted)
        market, faults = resolver.without_arbitrage(local.underliers, listings[wanted])
        local, sound = replace(local, model=LOCAL_VOL, underliers=market), faults == ""
        rows, asked = local.positions.row, methods[wanted]
        served = np.ones(len(local), bool)
        for refused, _ in choose_methods(local, asked, numerics)[1]:
            served &= ~refused
        for n in np.flatnonzero(~served).tolist():
            notes[int(rows[n])] = f"{_IGNORES_SKEW} method {METHODS[asked[n]]} has no local_vol"
        for n in np.flatnonzero(~sound).tolist():
            notes[int(rows[n])] = f"{_IGNORES_SKEW} its surface is beyond repair: {faults[n]}"
        moved[wanted[sound & served]] = True
        if moved.any():
            yield local.take(sound & served), np.flatnonzero(moved)
    if not moved.all():
        yield trades.take(~moved) if moved.any() else trades, np.flatnonzero(~moved)
