"""Adds products, models and measures from outside the package."""

from typing import TypeAlias

from riskengine.measures import MEASURES
from riskengine.measures.base import Measure
from riskengine.measures.outputs import ProductOutputs
from riskengine.measures.results import FIXED_COLUMNS
from riskengine.models import MODELS
from riskengine.models.base import Model
from riskengine.products import PRODUCTS
from riskengine.products.base import Product

Extension: TypeAlias = Product | Model | Measure


def _claimed(by: Measure) -> set[str]:
    return {*by.names, *(column.name for column in (*by.columns, *by.later_columns))}


def _check_names(names: set[str], owner: str) -> None:
    """`owner` is the key of the measure that will have them."""
    if taken := names & FIXED_COLUMNS:
        raise ValueError(f"Every run's results have {sorted(taken)}; choose other names.")
    for other in MEASURES.values():
        if other.key != owner and (taken := _claimed(other) & names):
            raise ValueError(f"The measure '{other.key}' has {sorted(taken)}; choose other names.")


def register(extension: Extension) -> None:
    """Its class must be importable by workers, to which it travels with each task."""
    if isinstance(extension, Product):
        _check_names({column.name for column in extension.results}, ProductOutputs.key)
        PRODUCTS.register(extension)
    elif isinstance(extension, Model):
        MODELS.register(extension)
    elif isinstance(extension, Measure):
        _check_names(_claimed(extension), extension.key)
        if unknown := set(extension.requires) - MEASURES.keys():
            raise ValueError(f"Register {sorted(unknown)} first: '{extension.key}' requires them.")
        MEASURES.register(extension)
    else:
        raise TypeError(f"{extension!r} is not an instance of a Product, Model or Measure")


def registered() -> tuple[Extension, ...]:
    return (*PRODUCTS.added, *MODELS.added, *MEASURES.added)
