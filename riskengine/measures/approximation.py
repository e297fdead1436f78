"""Delta-gamma-vega P&L, to set beside full revaluation.

It is of the Greeks of each underlying within each group. Vega takes the move of volatility at the
trade's expiry. No Greek describes a default, so an issuer that defaults moves by its jump to
default.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, Columns, chunks_of, places_in
from riskengine.market.scenarios import Scenarios
from riskengine.measures.buckets import TENORS, tenor_weights
from riskengine.measures.group_totals import DEFAULT
from riskengine.measures.long_sums import Cursor
from riskengine.measures.results import Grouping, TradeResults
from riskengine.measures.sums import Groups, integers_in, sums_of
from riskengine.measures.totals import from_limbs, limb_totals

_GREEKS, _OF_QUOTE = ("cash_delta", "cash_gamma", "vega_1pt"), ("years", "vol")


def _vega_moves(scenarios: Scenarios) -> list[tuple[str, float]]:
    """Each with the expiry at which it is read."""
    tenors = TENORS.values() if scenarios.move_vols_by_tenor else (0.0,)
    return [(name, years) for years in tenors for name in ("vol", "vol_ratio")]


def _entries(trades: TradeResults) -> tuple[Array, Array, Columns]:
    """The row, underlying and figures of each trade. A leg's follow, as entries of their own."""
    underlyings, rows = trades.numbering["underlying"], np.arange(len(trades.rows))
    stocks = pc.index_in(trades.rows["underlying"], underlyings).to_numpy()
    numbers = {name: trades.numbers[name] for name in (*_GREEKS, DEFAULT, "value", *_OF_QUOTE)}
    for split in (_GREEKS, (DEFAULT,)) if trades.has_legs else ():
        owners, names, _ = trades.by_leg(split[0])
        rows, stocks = np.append(rows, owners), np.append(stocks, places_in(names, underlyings))
        for name, own in numbers.items():
            legs = trades.by_leg(name)[2] if name in split else own[owners] * (name in _OF_QUOTE)
            numbers[name] = np.append(own, legs)
            numbers[name][owners] *= name not in split
    return rows, stocks, numbers


def add_up_exposures(
    trades: TradeResults, groupings: Sequence[Grouping], scenarios: Scenarios, left_out: Array
) -> pa.Table:
    currencies, underlyings = (trades.numbering[n] for n in ("currency", "underlying"))
    currency = pc.index_in(trades.rows["currency"], currencies).fill_null(0).to_numpy()
    everyone, underlying, numbers = _entries(trades)
    shares = [np.ones(len(everyone))]
    if scenarios.move_vols_by_tenor:
        shares = list(tenor_weights(np.nan_to_num(numbers["years"])).T)
    amounts = [numbers[name] for name in ("cash_delta", "cash_gamma", "value", DEFAULT)]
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

    return pa.concat_tables(map(by_holding, groupings))


def approximate_pnl(exposures: Cursor, groups: Groups, scenarios: Scenarios) -> Array:
    """By group and scenario."""
    cells, group_of = exposures.part_for(groups)
    owners = cells["underlying"].to_numpy(), cells["currency"].to_numpy()
    amounts = from_limbs(integers_in(cells).reshape(len(cells), -1, 3))
    delta, gamma, value, jump, *vegas = amounts.T[:, :, None]
    limbs = np.zeros((len(groups.names), len(scenarios), 3), np.int64)
    for chunk in chunks_of(np.full(len(cells), len(scenarios)), 1 << 16):
        own = owners[0][chunk], owners[1][chunk]
        spot, fx = (scenarios.moves_at(name, 0, *own) for name in ("spot", "fx"))
        local = spot * (delta[chunk] + 50 * gamma[chunk] * spot)
        for (name, years), vega in zip(_vega_moves(scenarios), vegas, strict=True):
            if name in scenarios.factors:
                local += 100 * vega[chunk] * scenarios.moves_at(name, years, *own)
        if "defaulted" in scenarios.factors:
            local = np.where(scenarios.moves_at("defaulted", 0, *own) > 0, jump[chunk], local)
        present, places = np.unique(group_of[chunk], return_inverse=True)
        limbs[present] += limb_totals(local * (1 + fx) + value[chunk] * fx, places, len(present))
    return from_limbs(limbs)
