"""The table of totals: every additive column, by group."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, matrix_of
from riskengine.measures.long_sums import Cursor
from riskengine.measures.results import FAILED, PRICED, STATUSES, TOTALS, Grouping, TradeResults
from riskengine.measures.sums import Sums, integers_in, levels_in, sums_of
from riskengine.measures.totals import from_limbs, limb_totals
from riskengine.pricers.montecarlo import standard_errors
from riskengine.pricers.records import BATCHES
from riskengine.products.base import Column

DEFAULT, DEFAULT_UNKNOWN = "jump_to_default", "default_unknown"
_COUNTS = (*STATUSES, "incomplete", "left_out", DEFAULT_UNKNOWN)


def additive_among(columns: list[Column], present: Collection[str]) -> list[str]:
    return [column.name for column in columns if column.additive and column.name in present]


def _noise_sums(grouping: Grouping, rows: Array, noise: Array) -> pa.Table:
    """By batch: trades that share draws do not have independent errors."""
    noisy, codes = np.unique(grouping.codes[rows], return_inverse=True)
    return sums_of(grouping.keys(noisy), limb_totals(noise, codes, len(noisy)))


def add_up_totals(results: TradeResults) -> Sums:
    parts = list(results.parts("noise"))
    rows = np.concatenate([np.empty(0, int), *(part["row"].to_numpy() for part in parts)])
    noise = np.vstack([np.empty((0, BATCHES)), *(matrix_of(part["noise"]) for part in parts)])
    noise[results.status[rows] == FAILED] = 0
    statuses = [results.status == code for code in range(len(STATUSES))]
    unknown = (results.status == PRICED) & np.isnan(results.numbers[DEFAULT])
    lacking = results.missing_from(TOTALS), results.left_out_of(), unknown
    names = additive_among(results.columns, results.numbers)
    sums = results.limbs(results.groupings, (results.numbers[name] for name in names))
    for column in results.columns if results.has_legs else ():
        if column.by_leg and column.name in names:
            moved = results.moved_to_legs(column.name, np.ones(len(results.rows)))
            sums[results.by_underlying.rank][:, names.index(column.name)] += moved
    return {
        "totals": pa.concat_tables(
            sums_of(
                by.keys(),
                *map(by.count, statuses),
                *(results.count_touching(by, own) for own in lacking),
                limbs,
            )
            for by, limbs in zip(results.groupings, sums, strict=True)
        ),
        "noise": pa.concat_tables(_noise_sums(by, rows, noise) for by in results.groupings),
    }


def group_totals(sums: Sums, additive: list[str]) -> pa.Table:
    tables, noises = [], Cursor([sums["noise"]])
    for groups, integers in levels_in(sums["totals"]):
        counts = dict(zip(_COUNTS, integers.T, strict=False))
        limbs = integers[:, len(_COUNTS) :].reshape(len(integers), len(additive), 3)
        amounts = dict(zip(additive, from_limbs(limbs).T, strict=True))
        (noise, noisy), errors = noises.part_for(groups), np.zeros(len(integers))
        errors[noisy] = standard_errors(from_limbs(integers_in(noise).reshape(-1, BATCHES, 3)))
        state = {name: counts[name] for name in STATUSES}
        state = {"trades": sum(state.values()), **state, "complete": counts["incomplete"] == 0}
        state["left_out"] = counts["left_out"]
        amounts[DEFAULT_UNKNOWN] = counts[DEFAULT_UNKNOWN]
        first = {"value": amounts.pop("value"), "std_error": errors}
        tables.append(pa.table(groups.labels() | state | first | amounts))
    found = pa.concat_tables(tables)
    return found if found[DEFAULT_UNKNOWN][0].as_py() else found.drop_columns(DEFAULT_UNKNOWN)
