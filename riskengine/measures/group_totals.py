"""The table of totals: every additive column, by group."""

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, matrix_of
from riskengine.measures.results import FAILED, STATUSES, TOTALS, Grouping, TradeResults
from riskengine.measures.totals import exact_totals
from riskengine.pricers.montecarlo import standard_errors
from riskengine.pricers.records import BATCHES


def _errors(grouping: Grouping, rows: Array, noise: Array) -> Array:
    """From batch totals: trades that share draws do not have independent errors."""
    noisy, codes = np.unique(grouping.codes[rows], return_inverse=True)
    errors = np.zeros(len(grouping.names))
    errors[noisy] = standard_errors(exact_totals(noise, codes, len(noisy)))
    return errors


def group_totals(results: TradeResults) -> pa.Table:
    parts, tables = list(results.parts("noise")), []
    rows = np.concatenate([np.empty(0, int), *(part["row"].to_numpy() for part in parts)])
    noise = np.vstack([np.empty((0, BATCHES)), *(matrix_of(part["noise"]) for part in parts)])
    noise[results.status[rows] == FAILED] = 0
    additive = [c.name for c in results.columns if c.additive and c.name in results.numbers]
    left_out = results.left_out_of()
    for grouping in results.groupings:
        counts = {name: grouping.count(results.status == n) for n, name in enumerate(STATUSES)}
        sums = {name: grouping.sum(results.numbers[name]) for name in additive}
        state = {"trades": sum(counts.values()), **counts}
        state["complete"] = results.complete(grouping, TOTALS)
        state["left_out"] = grouping.count(left_out)
        first = {"value": sums.pop("value"), "std_error": _errors(grouping, rows, noise)}
        tables.append(pa.table(grouping.labels() | state | first | sums))
    return pa.concat_tables(tables)
