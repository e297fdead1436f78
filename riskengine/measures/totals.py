"""Sums that do not depend on their order: three integer limbs, as in kernels/core/totals.hpp."""

import math

import numpy as np

from riskengine.columns import Array

LIMB_VALUES = (2.0**24, 2.0**-8, 2.0**-40)
LARGEST_AMOUNT = 2.0**55


def limb_totals(amounts: Array, groups: Array, count: int) -> Array:
    """Each group's sum of the rows of `amounts`, with the limbs on a new last axis."""
    totals, width = np.zeros((3, count, *amounts.shape[1:]), np.int64), math.prod(amounts.shape[1:])
    # NumPy adds at places in one dimension faster than in two.
    places = (
        groups if width == 1 else (groups[:, None] * np.int64(width) + np.arange(width)).ravel()
    )
    rest = amounts.ravel() / LIMB_VALUES[0]
    for limb in totals:
        whole = np.rint(rest)
        np.add.at(limb.reshape(-1), places, whole.astype(np.int64))
        rest -= whole
        rest *= 2.0**32
    return np.moveaxis(totals, 0, -1)


def from_limbs(limbs: Array) -> Array:
    high, middle, low = (limbs[..., i].copy() for i in range(3))
    # Carrying first means that limbs which cancel do so exactly.
    for upper, lower in ((middle, low), (high, middle)):
        carry = (lower + (1 << 31)) >> 32
        upper += carry
        lower -= carry << 32
    return np.asarray(high * LIMB_VALUES[0] + (middle * LIMB_VALUES[1] + low * LIMB_VALUES[2]))
