"""The extra shares into which a called holder may convert."""

from dataclasses import dataclass

from riskengine.columns import Array


@dataclass(frozen=True)
class MakeWhole:
    times: Array
    prices: Array
    shares: Array  # for 1,000 of face, by time and stock price
