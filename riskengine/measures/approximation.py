"""Delta-gamma-vega P&L, to set beside full revaluation.

It is of the Greeks of each underlying within each group. Vega takes the move of volatility at the
trade's expiry.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, chunks_of, places_in
from riskengine.market.scenarios import Scenarios
from riskengine.measures.buckets import TENORS, tenor_weights
from riskengine.measures.results import Grouping, TradeResults
from riskengine.measures.sums import Groups, integers_in, sums_of
from riskengine.measures.totals import from_limbs, limb_totals

_BY_LEG = ("cash_delta", "cash_gamma", "vega_1pt")


def _vega_moves(scenarios: Scenarios) -> list[tuple[str, float]]:
    """Each with the expiry at which it is read."""
    tenors = TENORS.values() if scenarios.move_vols_by_tenor else (0.0,)
    return [(name, years) for years in tenors for name in ("vol", "vol_ratio")]


def add_up_exposures(trades: TradeResults, scenarios: Scenarios, left_out: Array) -> pa.Table:
    numbers, rows = trades.numbers, trades.rows
    currencies, underlyings = (trades.numbering[n] for n in ("currency", "underlying"))
    currency = pc.index_in(rows["currency"], currencies).fill_null(0).to_numpy()
    underlying = pc.index_in(rows["underlying"], underlyings).to_numpy()
    everyone = np.arange(len(rows))
    numbers = {name: numbers[name] for name in (*_BY_LEG, "value", "years", "vol")}
    if trades.has_legs:  # which become entries of their own, after the rows
        owners, names, _ = trades.by_leg(_BY_LEG[0])
        everyone, underlying = (
            np.append(everyone, owners),
            np.append(underlying, places_in(names, underlyings)),
        )
        for name, own in numbers.items():
            legs = trades.by_leg(name)[2] if name in _BY_LEG else own[owners] * (name != "value")
            numbers[name] = np.append(
                np.where(np.isin(np.arange(len(own)), owners) & (name in _BY_LEG), 0, own), legs
            )
    shares = [np.ones(len(everyone))]
    if scenarios.move_vols_by_tenor:
        shares = list(tenor_weights(np.nan_to_num(numbers["years"])).T)
    amounts = [numbers[name] for name in ("cash_delta", "cash_gamma", "value")]
    amounts += [
        numbers["vega_1pt"] * own * scale for own in shares for scale in (1, numbers["vol"])
    ]
    amounts = [np.where(left_out[everyone], 0, np.nan_to_num(own)) for own in amounts]

    def by_holding(grouping: Grouping) -> pa.Table:
        shape = len(grouping.names), len(underlyings), len(currencies)
        places = np.ravel_multi_index(
            (grouping.codes[everyone], underlying, currency[everyone]), shape
        )
        cells, codes = np.unique(places, return_inverse=True)
        groups, *owners = np.unravel_index(cells, shape)
        keys = grouping.keys(groups) | {"underlying": owners[0], "currency": owners[1]}
        return sums_of(keys, *(limb_totals(own, codes, len(cells)) for own in amounts))

    return pa.concat_tables(map(by_holding, trades.risk_groupings))


def approximate_pnl(exposures: pa.Table, groups: Groups, scenarios: Scenarios) -> Array:
    """By group and scenario."""
    cells, group_of = groups.part_of(exposures)
    owners = cells["underlying"].to_numpy(), cells["currency"].to_numpy()
    amounts = from_limbs(integers_in(cells).reshape(len(cells), -1, 3))
    delta, gamma, value, *vegas = amounts.T[:, :, None]
    limbs = np.zeros((len(groups.names), len(scenarios), 3), np.int64)
    for chunk in chunks_of(np.full(len(cells), len(scenarios)), 1 << 16):
        own = owners[0][chunk], owners[1][chunk]
        spot, fx = (scenarios.moves_at(name, 0, *own) for name in ("spot", "fx"))
        local = spot * (delta[chunk] + 50 * gamma[chunk] * spot)
        for (name, years), vega in zip(_vega_moves(scenarios), vegas, strict=True):
            if name in scenarios.factors:
                local += 100 * vega[chunk] * scenarios.moves_at(name, years, *own)
        present, places = np.unique(group_of[chunk], return_inverse=True)
        limbs[present] += limb_totals(local * (1 + fx) + value[chunk] * fx, places, len(present))
    return from_limbs(limbs)
