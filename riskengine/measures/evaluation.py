"""Takes trades through their measures, and says beforehand what that will take."""

from collections.abc import Iterable, Sequence

import numpy as np

from riskengine.backends.source import Kernel
from riskengine.columns import Array, Columns
from riskengine.measures import measures_of
from riskengine.measures.base import Figures, Measure, Scope
from riskengine.pricers import PRICERS
from riskengine.pricers.engine import Engine
from riskengine.products.trades import Trades


def evaluate(
    engine: Engine, trades: Trades, scope: Scope, measures: Sequence[Measure] | None = None
) -> Figures:
    """By default, the job's measures. A trade that fails one is left out of the rest."""
    size, total, known = len(trades), Figures(), Columns()
    places = np.arange(size)
    for measure in measures_of(scope.job) if measures is None else measures:
        if not len(trades):
            break
        found = measure.compute(engine, trades, known, scope)
        if undeclared := found.numbers.keys() - {column.name for column in measure.columns}:
            raise TypeError(f"The measure {measure.key} does not declare {sorted(undeclared)}")
        known, trades = known | found.numbers, found.settled or trades
        total.parts |= found.parts
        for name in ("faults", "notes", "methods"):
            getattr(total, name).update(
                {int(places[n]): v for n, v in getattr(found, name).items()}
            )
        if found.faults:
            kept = np.delete(np.arange(len(trades)), list(found.faults))
            trades, places = trades.take(kept), places[kept]
            known = {name: column[kept] for name, column in known.items()}
    for name, column in known.items():
        total.numbers[name] = np.full(size, np.nan)
        total.numbers[name][places] = column
    return total


def kernels_of(groups: Iterable[Trades], scope: Scope, device: str) -> set[Kernel]:
    """What `evaluate` will launch."""
    found: set[Kernel] = set()
    for trades, measure in ((g, m) for g in groups for m in measures_of(scope.job)):
        for need in measure.needs(trades, scope):
            pricer = PRICERS[need.request.trades.method]
            found |= {*pricer.kernels(need.request, scope.job, device == "gpu"), *measure.kernels}
    return found


def cost_of(trades: Trades, scope: Scope) -> Array:
    """Rough seconds on one core."""
    cost = np.zeros(len(trades))
    for measure in measures_of(scope.job):
        for need in (need for need in measure.needs(trades, scope) if need.times):
            seconds = PRICERS[need.request.trades.method].cost(need.request, scope.job)
            cost[slice(None) if need.rows is None else need.rows] += need.times * seconds
    return cost
