"""Delta-gamma-vega P&L, to set beside full revaluation."""

import numpy as np
import pyarrow.compute as pc

from riskengine.columns import Array, chunks_of
from riskengine.market.scenarios import Scenarios
from riskengine.measures.buckets import TENORS, tenor_weights
from riskengine.measures.results import Grouping, TradeResults
from riskengine.measures.totals import exact_totals, from_limbs, limb_totals


def approximate_pnl(
    trades: TradeResults, grouping: Grouping, scenarios: Scenarios, left_out: Array
) -> Array | None:
    """By group and scenario, from the Greeks of each underlying within each group. Vega takes the
    move of volatility at the trade's expiry."""
    numbers, rows = trades.numbers, trades.rows
    if "cash_delta" not in numbers or "vol" not in numbers:
        return None
    currencies, underlyings = (trades.numbering[n] for n in ("currency", "underlying"))
    currency = pc.index_in(rows["currency"], currencies).fill_null(0).to_numpy()
    underlying = pc.index_in(rows["underlying"], underlyings).to_numpy()
    shape = len(grouping.names), len(underlyings), len(currencies)
    cells, codes = np.unique(
        np.ravel_multi_index((grouping.codes, underlying, currency), shape), return_inverse=True
    )
    groups, *owners = np.unravel_index(cells, shape)

    def summed(amounts: Array) -> Array:
        return exact_totals(np.where(left_out, 0, np.nan_to_num(amounts)), codes, len(cells))[
            :, None
        ]

    weights = {0.0: np.ones(len(rows))}
    if scenarios.bend({"vol", "vol_ratio"}, *owners).any():
        hats = tenor_weights(np.nan_to_num(numbers["years"])).T
        weights = dict(zip(TENORS.values(), hats, strict=True))
    delta, gamma, value = (summed(numbers[n]) for n in ("cash_delta", "cash_gamma", "value"))
    vegas = {
        (name, years): 100 * summed(numbers["vega_1pt"] * share * scale)
        for years, share in weights.items()
        for name, scale in (("vol", 1), ("vol_ratio", numbers["vol"]))
    }
    limbs = np.zeros((shape[0], len(scenarios), 3), np.int64)
    for chunk in chunks_of(np.full(len(cells), len(scenarios)), 1 << 18):
        own = owners[0][chunk], owners[1][chunk]
        spot, fx = (scenarios.moves_at(name, 0, *own) for name in ("spot", "fx"))
        local = spot * (delta[chunk] + 50 * gamma[chunk] * spot)
        for (name, years), vega in vegas.items():
            local += vega[chunk] * scenarios.moves_at(name, years, *own)
        present, places = np.unique(groups[chunk], return_inverse=True)
        limbs[present] += limb_totals(local * (1 + fx) + value[chunk] * fx, places, len(present))
    return from_limbs(limbs)
