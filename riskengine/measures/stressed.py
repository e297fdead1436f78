"""Finds the year of a history that is worst for a book."""

import numpy as np

from riskengine.columns import Array, chunks_of
from riskengine.measures.tail import expected_shortfall, value_at_risk
from riskengine.settings import WORST_YEAR, Job

YEAR_OF_MOVES = 250


def scenarios_read(job: Job, kind: str, total: Array) -> slice:
    """Those that the results hold, given the total's P&L in all that were valued. The worst year
    has the largest ES. Many windows share a tail, so VaR breaks a tie, and then the later date."""
    if kind != "stressed" or job.stressed_window != WORST_YEAR:
        return slice(0, len(total))
    years = np.lib.stride_tricks.sliding_window_view(total, YEAR_OF_MOVES)
    var, es = np.empty((2, len(years)))
    for some in chunks_of(np.ones(len(years)), 4096):
        var[some] = value_at_risk(years[some], job.var_confidence[0])
        es[some] = expected_shortfall(years[some], job.es_confidence[0])
    first = int(np.lexsort((var, es))[-1])
    return slice(first, first + YEAR_OF_MOVES)
