"""The kinds of risk factor, and the key of a history's series."""

import math
import re
from dataclasses import dataclass
from enum import Enum

_YEARS_IN = {"d": 1 / 365, "w": 7 / 365, "m": 1 / 12, "y": 1.0}
_COUNT = r"\d+(?:[.,]\d+)?"


def tenor_years(text: str) -> float:
    """Of 10d, 2w, 3m, 1.5y or a plain number of years. NaN for anything else."""
    found = re.fullmatch(rf"({_COUNT})\s*([dwmy]?)", text.strip().lower())
    return float(found[1].replace(",", ".")) * _YEARS_IN[found[2] or "y"] if found else math.nan


class Kind(Enum):
    SPOT = "spot"
    VOL = "vol"
    RATE = "rate"
    CREDIT = "credit"
    FX = "fx"

    @property
    def of_a_currency(self) -> bool:
        """Otherwise it is of an underlying."""
        return self in (Kind.RATE, Kind.FX)

    @property
    def moves_by_difference(self) -> bool:
        """In a history. The others move by ratio."""
        return self in (Kind.RATE, Kind.CREDIT)

    @property
    def move(self) -> str:
        """The field of a scenario that a history's move fills."""
        return {Kind.VOL: "vol_ratio", Kind.CREDIT: "spread"}.get(self, self.value)


@dataclass(frozen=True)
class RiskFactor:
    """Written as ALFA, ALFA:vol, USD:rate or USD:rate:2y. A name of "*" stands for any other. With
    no tenor or strike, it is the whole curve or surface."""

    kind: Kind
    name: str
    tenor: str | None = None
    strike: float | None = None

    @classmethod
    def parse(cls, text: str) -> "RiskFactor":
        kinds = "|".join(kind.value for kind in Kind if kind is not Kind.SPOT)
        found = re.fullmatch(
            rf"(.*?)\s*:\s*({kinds})(?:\s*:\s*({_COUNT}\s*[dwmy])(?::(\d+\.?\d*))?)?", text, re.I
        )
        if found is None:
            return cls(Kind.SPOT, text)
        kind = Kind(found[2].lower())
        name = found[1].upper() if kind.of_a_currency else found[1]
        return cls(kind, name, found[3] and found[3].lower(), float(found[4]) if found[4] else None)

    @property
    def years(self) -> float:
        return tenor_years(self.tenor or "")

    def __str__(self) -> str:
        strike = None if self.strike is None else f"{self.strike:g}"
        place = () if self.kind is Kind.SPOT else (self.kind.value, self.tenor, strike)
        return ":".join([self.name, *filter(None, place)])
