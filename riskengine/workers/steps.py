"""The steps that validate and plan a chunk, and where they keep what passes between them."""

import functools
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from riskengine.columns import repeated
from riskengine.files import published
from riskengine.models import MODELS
from riskengine.models.base import Model
from riskengine.products import PRODUCTS
from riskengine.products.base import Product
from riskengine.workers.tasks import HostTask


class Store:
    """In memory, for a portfolio of one chunk."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def put(self, name: str, value: Any) -> None:
        self._values[name] = value

    def shared(self, name: str) -> Any:
        """What every chunk reads."""
        return self._values[name]

    def take(self, name: str) -> Any:
        """What one step hands to the next."""
        return self._values.pop(name)


def _registered(kind: str, key: str) -> Product | Model:
    return PRODUCTS[key] if kind == "product" else MODELS[key]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Product | Model):  # they are compared by identity
            return _registered, ("product" if isinstance(value, Product) else "model", value.key)
        if isinstance(value, np.ndarray) and value.strides == (0,) and len(value) > 1:
            return repeated, (value[:1].copy(), len(value))
        return NotImplemented


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


@functools.lru_cache(maxsize=1)
def _load_once(path: Path, written: int) -> Any:
    return _load(path)


class FolderStore(Store):
    def __init__(self, path: Path) -> None:
        self.path = path

    def put(self, name: str, value: Any) -> None:
        with published(self.path / name) as draft, draft.open("wb") as file:
            _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)

    def shared(self, name: str) -> Any:
        return _load_once(self.path / name, (self.path / name).stat().st_mtime_ns)

    def take(self, name: str) -> Any:
        """It stays, since the step may have to run again."""
        return _load(self.path / name)


@dataclass(frozen=True)
class Step(HostTask):
    """Stores function(store, number, *arguments) under its own name."""

    kind: str
    number: int
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.number:05}"

    @property
    def label(self) -> str:
        return self.kind.partition("-")[0]

    def compute(self) -> dict[str, pa.Table]:
        store = FolderStore(self.folder)
        store.put(self.name, self.function(store, self.number, *self.arguments))
        return {}
