"""Adds products, models and measures from outside the package."""

from typing import TypeAlias

from riskengine.measures import MEASURES
from riskengine.measures.base import Measure
from riskengine.models import MODELS
from riskengine.models.base import Model
from riskengine.products import PRODUCTS
from riskengine.products.base import Product

Extension: TypeAlias = Product | Model | Measure


def _check_names(measure: Measure) -> None:
    def claimed(by: Measure) -> set[str]:
        return {*by.names, *(column.name for column in (*by.columns, *by.later_columns))}

    for other in MEASURES.values():
        if other.key != measure.key and (taken := claimed(other) & claimed(measure)):
            raise ValueError(f"The measure '{other.key}' has {sorted(taken)}; choose other names.")


def register(extension: Extension) -> None:
    """Its class must be importable by workers, to which it travels with each task."""
    if isinstance(extension, Product):
        PRODUCTS.register(extension)
    elif isinstance(extension, Model):
        MODELS.register(extension)
    elif isinstance(extension, Measure):
        _check_names(extension)
        MEASURES.register(extension)
    else:
        raise TypeError(f"{extension!r} is not an instance of a Product, Model or Measure")


def registered() -> tuple[Extension, ...]:
    return (*PRODUCTS.added, *MODELS.added, *MEASURES.added)
