"""Where in time each trade's vega lies, and the table of it."""

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, matrix_of
from riskengine.market.factors import Kind
from riskengine.measures.buckets import TENORS, bucket_slopes, tenor_weights, touched_tenors
from riskengine.measures.results import TradeResults, tiled
from riskengine.measures.sums import levels_in, sums_of
from riskengine.measures.totals import from_limbs
from riskengine.pricers import PRICERS
from riskengine.pricers.engine import Engine
from riskengine.products.trades import Trades


def steps_through_time(trades: Trades) -> bool:
    """Otherwise only the variance to expiry counts."""
    return PRICERS[trades.method].takes_steps and trades.model.reads_vol and len(trades.legs) < 2


def vega_by_tenor(engine: Engine, trades: Trades, vega: Array) -> tuple[Array, Array]:
    """And each trade's status. The last tenor takes the rest, so that they add up."""
    touched = touched_tenors(trades, engine.pools, Kind.VOL)
    last = np.arange(len(trades)), len(TENORS) - 1 - touched[:, ::-1].argmax(axis=1)
    touched[last] = False
    bent = trades.with_market(flat=np.zeros(len(trades), bool))
    slopes, status = bucket_slopes(engine, bent, Kind.VOL, touched[:, :, None], central=False)
    slopes[(*last, 0)] = vega - slopes.sum(axis=(1, 2))
    return slopes[:, :, 0], status


def add_up_vega(results: TradeResults) -> pa.Table:
    """A trade with no part of its own is shared between the two tenors around its expiry."""
    years = np.nan_to_num(results.numbers.get("years", np.zeros(len(results.rows))))
    whole = results.numbers["vega_1pt"]
    vega = tenor_weights(years) * whole[:, None]
    for part in results.parts("vega"):
        vega[part["row"].to_numpy()] = matrix_of(part["vega_1pt"])
    vega[np.isnan(whole)] = 0
    sums = results.limbs(results.risk_groupings, vega.T)
    for tenor, weights in enumerate(tenor_weights(years).T if results.has_legs else ()):
        sums[results.by_underlying.rank][:, tenor] += results.moved_to_legs("vega_1pt", weights)
    levels = zip(results.risk_groupings, sums, strict=True)
    return pa.concat_tables(sums_of(grouping.keys(), limbs) for grouping, limbs in levels)


def vega_table(sums: pa.Table) -> pa.Table:
    tables = []
    for groups, limbs in levels_in(sums):
        vega = from_limbs(limbs.reshape(-1, 3))
        columns = {"bucket": tiled(TENORS, len(groups.names)), "vega_1pt": vega}
        tables.append(pa.table(groups.labels(len(TENORS)) | columns))
    return pa.concat_tables(tables)
