"""The registry of measures. Each sees the numbers of those before it."""

from riskengine.errors import InputError, suggestion
from riskengine.measures.base import Measure
from riskengine.measures.default import JumpToDefault
from riskengine.measures.greeks import Greeks
from riskengine.measures.outputs import ProductOutputs
from riskengine.measures.pnl import ScenarioPnl
from riskengine.measures.prices import Price
from riskengine.measures.sensitivities import Sensitivities
from riskengine.products.base import Column
from riskengine.registry import Registry
from riskengine.settings import Job

MEASURES: Registry[Measure] = Registry(
    "measure", Price(), Greeks(), Sensitivities(), ProductOutputs(), JumpToDefault(), ScenarioPnl()
)


def measures_of(job: Job) -> list[Measure]:
    wanted: set[str] = set()
    for measure in reversed(MEASURES.values()):
        if measure.key in wanted or measure.is_wanted(job):
            wanted |= {measure.key, *measure.requires}
    return [measure for measure in MEASURES.values() if measure.key in wanted]


def check_measures(job: Job) -> None:
    names = [name for measure in MEASURES.values() for name in measure.names]
    for name in job.measures:
        if name not in names:
            hint = suggestion(name, names)
            raise InputError(f"measures is {name!r}: it must be one of {', '.join(names)}{hint}.")


def result_columns() -> list[Column]:
    """In the order of trades.parquet."""
    return [c for measure in MEASURES.values() for c in (*measure.columns, *measure.later_columns)]
