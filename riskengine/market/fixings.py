"""Past closes, which season Asians, lookbacks, barriers and convertibles."""

from dataclasses import dataclass

import numpy as np

from riskengine.columns import Array, Ragged, positions_within

_DAYS = 1 << 20  # more than any date is from 1970


@dataclass(frozen=True)
class Fixings:
    """Sorted by underlying, then day. Underlyings are numbered, and -1 has no fixings."""

    keys: Array
    closes: Array

    @classmethod
    def from_rows(cls, underlyings: Array, days: Array, closes: Array) -> "Fixings":
        keys = cls._key(underlyings, days)
        order = np.argsort(keys)
        return cls(keys[order], closes[order])

    @staticmethod
    def _key(underlyings: Array, days: Array) -> Array:
        return np.asarray(underlyings.astype(np.int64) * _DAYS + days.astype(np.int64) + _DAYS // 2)

    def on(self, underlyings: Array, days: Array) -> Array:
        """NaN where there is none."""
        wanted = self._key(underlyings, days)
        place = np.searchsorted(self.keys, wanted)
        found = np.append(self.keys, -1)[place] == wanted
        return np.where(found & (underlyings >= 0), np.append(self.closes, np.nan)[place], np.nan)

    def between(self, underlyings: Array, first_days: Array, last_days: Array) -> Ragged:
        """Each trade's (day, close) pairs, both ends included."""
        starts = np.searchsorted(self.keys, self._key(underlyings, first_days))
        ends = np.searchsorted(self.keys, self._key(underlyings, last_days), side="right")
        counts = np.maximum(0, ends - starts).astype(np.int32)
        entries = np.repeat(starts, counts) + positions_within(counts)
        days = self.keys[entries] % _DAYS - _DAYS // 2
        return Ragged(counts, days.astype(float), self.closes[entries])
