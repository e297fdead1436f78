"""Adds products, models and measures from outside the package."""

from typing import TypeAlias

from riskengine.measures import MEASURES
from riskengine.measures.base import Measure
from riskengine.models import MODELS
from riskengine.models.base import Model
from riskengine.products import PRODUCTS
from riskengine.products.base import Product

Extension: TypeAlias = Product | Model | Measure


def register(extension: Extension) -> None:
    """Its class must be importable by workers, to which it travels with each task."""
    if isinstance(extension, Product):
        PRODUCTS.register(extension)
    elif isinstance(extension, Model):
        MODELS.register(extension)
    elif isinstance(extension, Measure):
        MEASURES.register(extension)
    else:
        raise TypeError(f"{extension!r} is not an instance of a Product, Model or Measure")


def registered() -> tuple[Extension, ...]:
    return (*PRODUCTS.added, *MODELS.added, *MEASURES.added)
