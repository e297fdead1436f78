"""What a smile is fitted to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskengine.columns import Array


@dataclass(frozen=True)
class Slice:
    """One expiry's quotes, as the range of total variance that each strike allows."""

    years: float
    forward: float
    strikes: Array
    low: Array
    middle: Array  # of the range of prices, which in the wings is above that of variances
    high: Array

    @cached_property
    def moneyness(self) -> Array:
        return np.asarray(np.log(self.strikes / self.forward))

    @cached_property
    def deviation(self) -> float:
        nearest = np.argsort(np.abs(self.moneyness))[:3]
        return float(np.median(np.sqrt(self.low[nearest]) + np.sqrt(self.high[nearest])) / 2)

    @cached_property
    def places(self) -> Array:
        return self.moneyness / self.deviation
