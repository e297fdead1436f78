"""Decides which trades are priced on the whole surface."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from riskengine.columns import Array
from riskengine.inputs.rows import Rows
from riskengine.models import LOCAL_VOL
from riskengine.pricers.choice import METHODS, choose_methods
from riskengine.products.trades import Trades
from riskengine.resolve.labels import listings_of
from riskengine.resolve.underliers import MarketResolver
from riskengine.settings import Numerics

_IGNORES_SKEW = "it is priced under black_scholes, which ignores the skew, since"


def _repaired(trades: Trades, listings: Array, resolver: MarketResolver) -> tuple[Trades, Array]:
    """And each trade's fault, if a surface is beyond repair."""
    market, faults = resolver.without_arbitrage(trades.underliers, listings)
    legs = {}
    for number, leg in trades.legs.items():
        own = listings_of(resolver.labels.take(np.array(leg.underlying)), resolver.market)
        mended, fault = resolver.without_arbitrage(leg.underliers, own)
        legs[number], faults = replace(leg, underliers=mended), np.where(fault == "", faults, fault)
    return replace(trades, underliers=market, legs=legs), faults


def on_repaired_surfaces(
    trades: Trades, rows: Rows, listings: Array, resolver: MarketResolver
) -> Trades:
    """For rows that name a model of the whole surface."""
    trades, faults = _repaired(trades, listings, resolver)
    for fault in set(faults) - {""}:
        remedy = f"its surface has {fault}, beyond repair; mend the quotes, or use black_scholes"
        rows.reject(faults == fault, "underlying", remedy)
    return trades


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
        local, faults = _repaired(trades.take(wanted), listings[wanted], resolver)
        local, sound = replace(local, model=LOCAL_VOL), faults == ""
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
