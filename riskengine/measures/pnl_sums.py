"""Adds up a chunk's P&L by group and scenario from its shards', a band of groups at a time."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, starts_of, unpacked
from riskengine.market.scenarios import Scenarios
from riskengine.measures.approximation import add_up_exposures
from riskengine.measures.long_sums import LongSums
from riskengine.measures.results import Grouping, Part, TradeResults
from riskengine.measures.revaluation import NOISE_ESTIMATES
from riskengine.measures.sums import Sums, sums_of
from riskengine.settings import Job

_INTEGERS_A_BAND = 1 << 23


def _shares(part: Part, groupings: Sequence[Grouping]) -> tuple[Array, Array]:
    """The part's rows, each with a group that it adds to, numbered through all the levels. One that
    a rerun carried over may have other levels too."""
    keys, rows, groups = part.read(["level", "member"]), [], []
    for grouping, start in zip(
        groupings, starts_of(np.array([len(by.names) for by in groupings])), strict=True
    ):
        level = "book" if grouping.level == "total" else grouping.level
        rows.append(own := np.flatnonzero(pc.equal(keys["level"], level).to_numpy()))
        groups.append(start + grouping.codes[keys["member"].to_numpy()[own]])
    return np.concatenate(rows), np.concatenate(groups)


def _bands(parts: Sequence[Part], groupings: Sequence[Grouping], width: int) -> Iterator[pa.Table]:
    """For the groups that have any."""
    keys = pa.concat_tables(pa.table(grouping.keys()) for grouping in groupings)
    shares = [_shares(part, groupings) for part in parts]
    present = np.unique(np.concatenate([np.empty(0, int), *(groups for _, groups in shares)]))
    size = max(1, _INTEGERS_A_BAND // width)
    for band in np.split(present, range(size, len(present), size)):
        sums = np.zeros((len(band), width), np.int64)
        for part, (rows, groups) in zip(parts, shares, strict=True):
            if (inside := np.isin(groups, band)).any():
                amounts = unpacked(part.rows_at(rows[inside], ["limbs"])["limbs"])
                for place, own in zip(np.searchsorted(band, groups[inside]), amounts, strict=True):
                    sums[place] += own
        yield sums_of(dict(zip(keys.column_names, keys.take(band).columns, strict=True)), sums)


def add_up_pnl(trades: TradeResults, kind: str, scenarios: Scenarios, job: Job) -> Sums:
    groupings = [by for by in trades.risk_groupings if by.level not in job.totals_only]
    missing = trades.missing_from(kind)
    sums = {"missing": pa.concat_tables(sums_of(by.keys(), by.count(missing)) for by in groupings)}
    for name, each in {"pnl": 3, "noise": NOISE_ESTIMATES}.items():
        parts = trades.stored(f"{name}_{kind}")
        sums[name] = LongSums(partial(_bands, parts, groupings, each * len(scenarios)))
    if {"cash_delta", "vol"} <= trades.numbers.keys():
        sums["exposures"] = add_up_exposures(trades, groupings, scenarios, trades.left_out_of(kind))
    return {f"{name}_{kind}": table for name, table in sums.items()}
