"""Takes trades through their measures, and says beforehand what that will take."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from riskengine.backends.source import Kernel
from riskengine.columns import Array, Columns
from riskengine.measures import measures_of
from riskengine.measures.base import Figures, Measure, Scope, faults_of, overflows
from riskengine.measures.results import LEFT_OUT, TOTALS
from riskengine.pricers import PRICERS
from riskengine.pricers.engine import Engine
from riskengine.pricers.local_variance import local_kernels, table_seconds
from riskengine.products.trades import Trades


def _moved(texts: dict[int, str], places: Array) -> dict[int, str]:
    return {int(places[n]): text for n, text in texts.items()}


def _overflowing(measure: Measure, found: Figures) -> dict[int, str]:
    """The trades with an amount that totals cannot hold."""
    totalled = [
        np.where(np.isnan(amounts) & column.may_be_blank, 0, amounts)
        for column in measure.columns
        if column.additive and (amounts := found.numbers.get(column.name)) is not None
    ]
    return faults_of(overflows(*totalled)) if totalled else {}


def _without_failing(measure: Measure, found: Figures) -> Figures:
    if not found.faults:
        return found
    faulty = list(found.faults)
    numbers = {
        name: column + 0.0 for name, column in found.numbers.items() if column.dtype != object
    }
    for column in numbers.values():
        column[faulty] = np.nan
    what = TOTALS if any(column.additive for column in measure.columns) else measure.key
    reasons = {n: f"{LEFT_OUT} {measure.key}, since {why}" for n, why in found.faults.items()}
    return replace(found, numbers=numbers, faults={}, left_out=found.left_out | {what: reasons})


def evaluate(
    engine: Engine, trades: Trades, scope: Scope, measures: Sequence[Measure] | None = None
) -> Figures:
    """By default, the job's measures. A trade that has no price is left out of the rest."""
    size, total, known = len(trades), Figures(), Columns()
    places = np.arange(size)
    for measure in measures_of(scope.job) if measures is None else measures:
        if not len(trades):
            break
        found = measure.compute(engine, trades, known, scope)
        if undeclared := found.numbers.keys() - {column.name for column in measure.columns}:
            raise TypeError(f"The measure {measure.key} does not declare {sorted(undeclared)}")
        found.faults = _overflowing(measure, found) | found.faults
        if not measure.fails_trades:
            found = _without_failing(measure, found)
        known, trades = known | found.numbers, found.settled or trades
        total.parts |= found.parts
        total.faults |= _moved(found.faults, places)
        total.methods |= _moved(found.methods, places)
        for what, own in found.left_out.items():
            if own:
                total.left_out.setdefault(what, {}).update(_moved(own, places))
        for said in (found.notes, *found.left_out.values()):
            for place, text in _moved(said, places).items():
                total.notes[place] = "; ".join(filter(None, (total.notes.get(place), text)))
        if found.faults:
            kept = np.delete(np.arange(len(trades)), list(found.faults))
            trades, places = trades.take(kept), places[kept]
            known = {name: column[kept] for name, column in known.items()}
    for name, column in known.items():
        total.numbers[name] = np.full(size, None if column.dtype == object else np.nan)
        total.numbers[name][places] = column
    return total


def kernels_of(groups: Iterable[Trades], scope: Scope, device: str) -> set[Kernel]:
    """What `evaluate` will launch."""
    found: set[Kernel] = set()
    for trades, measure in ((g, m) for g in groups for m in measures_of(scope.job)):
        for need in measure.needs(trades, scope):
            pricer = PRICERS[need.request.trades.method]
            found |= pricer.kernels(need.request, scope.job, device == "gpu")
            found |= {*local_kernels(need.request), *measure.kernels, *need.kernels}
    return found


def cost_of(trades: Trades, scope: Scope) -> Array:
    """Rough seconds on one core."""
    cost = np.zeros(len(trades))
    for measure in measures_of(scope.job):
        for need in (need for need in measure.needs(trades, scope) if need.times):
            seconds = PRICERS[need.request.trades.method].cost(need.request, scope.job)
            seconds = seconds + table_seconds(need.request)
            cost[slice(None) if need.rows is None else need.rows] += need.times * seconds
    return cost
