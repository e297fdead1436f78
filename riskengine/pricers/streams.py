"""Keys of the random streams, and the tables of the Sobol generator."""

import functools
import hashlib
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from riskengine.backends.records import U32, Record
from riskengine.columns import Array
from riskengine.errors import InputError
from riskengine.pricers.sobol_numbers import JOE_KUO

KEY = Record("Key", low=U32, high=U32)


def stream_keys(seed: int, names: Sequence[str]) -> Array:
    """A 64-bit Philox key for each distinct name, which depends on that name and the seed alone."""
    digests = (hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=8).digest() for name in names)
    keys = np.frombuffer(b"".join(digests), "<u8")
    check_distinct(keys, seed)
    return keys


def check_distinct(keys: Array, seed: int) -> None:
    if len(np.unique(keys)) < len(keys):
        raise InputError(f"Two random streams share a key under --seed {seed}; choose another.")


def sobol_directions() -> Array:
    """32 direction numbers for each dimension, with their bits reversed."""
    table = [[1] * 32]
    for polynomial, *numbers in JOE_KUO:
        degree = len(numbers)
        while len(numbers) < 32:
            following = numbers[-degree]
            for lag in range(1, degree + 1):
                following ^= (polynomial >> (degree - lag) & 1) * numbers[-lag] << lag
            numbers.append(following)
        table.append(numbers)
    return np.array(
        [[int(f"{m:0{bit + 1}b}"[::-1], 2) for bit, m in enumerate(row)] for row in table],
        np.uint32,
    )


def _quantile_spline() -> Array:
    """Each piece's cubic, through four Chebyshev points; see kernels/rng/quantile.hpp."""
    places = (1 - np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2
    octave, eighth = np.divmod(np.arange(33 * 8), 8)
    tails = 2.0 ** (octave - 33) * (1 + (eighth + places[:, None]) / 8)
    quantiles = np.vectorize(NormalDist().inv_cdf)(tails)
    return np.asarray(np.polynomial.polynomial.polyfit(places, quantiles, 3).T, np.float32)


@functools.cache
def sobol_tables() -> Array:
    """The kernels' SobolTables."""
    return np.concatenate([sobol_directions().ravel(), _quantile_spline().ravel().view(np.uint32)])
