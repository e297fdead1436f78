"""An earlier day's market, as the trades of a later day would see it if no quote had changed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riskengine.columns import SAME_DATE, Array, Columns, Ragged
from riskengine.market.pools import Pools
from riskengine.market.underliers import Curves, Slices, Underliers

_DIVIDENDS = ("dividends", "dividends_to_delivery")


def ex_dividend(market: Underliers, elapsed: float) -> Underliers:
    """Its spot has dropped by the dividends so far. Times are still from the earlier day."""
    spot, left = market.spot, Columns()
    for name in _DIVIDENDS:
        cash: Ragged = getattr(market, name)
        gone = cash.times < elapsed + SAME_DATE
        spot, left[name] = spot - cash.total(cash.values * gone), cash.keep(~gone)
    return replace(market, spot=np.maximum(spot, 1e-10 * market.spot), **left)


@dataclass(frozen=True)
class Ageing:
    earlier: Pools
    later: Pools
    elapsed: float

    @cached_property
    def pools(self) -> Pools:
        """The later day's, the earlier day's as they were, and the same on their dates."""
        return self.later.followed_by(self.earlier).followed_by(self.earlier.after(self.elapsed))

    def _slices(self, pool: str, old: Slices, new: Slices | None) -> Slices:
        before, after = (getattr(own, pool)["time"] for own in (self.earlier, self.later))
        dated = np.full(len(old.start), self.elapsed > 0)
        if new is not None:  # a table by tenor ends as far ahead on both days
            gap = before[old.start + old.count - 1] - after[new.start + new.count - 1]
            dated &= (new.count == 0) | (np.abs(gap) > SAME_DATE)
        passed = np.append(0, np.cumsum(before <= self.elapsed + SAME_DATE))
        gone = passed[old.start + old.count] - passed[old.start]
        gone = dated * np.clip(gone, 0, np.maximum(0, old.count - 1))
        return Slices(old.start + len(after) + dated * len(before) + gone, old.count - gone)

    def seen_later(self, old: Underliers, new: Underliers | None = None) -> Underliers:
        """In `pools`. Every quote keeps its date, except in the tables that `new` shows to be
        quoted by tenor."""
        smiles = self._slices("smiles", old.smiles, new.smiles if new else None)
        changed: Columns = {"smiles": smiles}
        for name, own in vars(old := ex_dividend(old, self.elapsed)).items():
            if isinstance(own, Curves):
                knots = self._slices("knots", own.knots, getattr(new, name).knots if new else None)
                changed[name] = Curves(own.flat, knots)
            elif name in _DIVIDENDS:
                changed[name] = replace(own, times=own.times - self.elapsed)
        return replace(old, **changed)


def with_dividends_of(new: Underliers, old: Underliers) -> Underliers:
    """Its yield, borrow and cash dividends."""
    cash: Columns = {}
    for name, last in zip(_DIVIDENDS, (new.years, new.horizon), strict=True):
        own = getattr(old, name)
        within = own.times < own.each(last) + SAME_DATE
        cash[name] = replace(own, times=np.minimum(own.times, own.each(last))).keep(within)
    return replace(new, carry=old.carry, flat=new.flat & old.flat, **cash)


def differ_in_dividends(one: Underliers, other: Underliers) -> Array:
    """Or may do."""
    differs = (one.carry.flat != other.carry.flat) | (one.carry.knots.count > 0)
    differs |= other.carry.knots.count > 0
    for name in _DIVIDENDS:
        a, b = getattr(one, name), getattr(other, name)
        differs |= (unequal := a.counts != b.counts)
        a, b = a[~unequal], b[~unequal]
        differs[~unequal] |= a.any((np.abs(a.times - b.times) > SAME_DATE) | (a.values != b.values))
    return np.asarray(differs)
