"""Write kernels/core/normal_fits.hpp: Chebyshev fits behind the normal CDF and its inverse."""

import textwrap
from pathlib import Path

import mpmath as mp

mp.mp.dps = 50
HEADER = """\
// Written by scripts/fit_normal_polynomials.py. Each fit takes t in [-1, 1].
#pragma once
#include "core/math.hpp"

namespace re {
"""
TAIL_SCALE = 4
EDGE = mp.mpf("1e-9")  # both functions are 0/0 at one end
QUANTILE_RANGE = mp.mpf("4.75")


def scaled_tail(t):
    x = TAIL_SCALE * (1 + t) / (1 - t)
    return mp.ncdf(-x) * mp.exp(x * x / 2) * (x + TAIL_SCALE)


def scaled_quantile(t):
    centred = mp.sqrt(1 - mp.exp(-(((t + 1) * QUANTILE_RANGE / 2) ** 2)))
    return mp.sqrt(2) * mp.erfinv(centred) / centred


def fit(name, function, terms, meaning):
    coefficients = mp.chebyfit(function, [-1 + EDGE, 1 - EDGE], terms)
    points = mp.linspace(-0.999, 0.999, 400)
    error = max(abs(mp.polyval(coefficients, t) / function(t) - 1) for t in points)
    numbers = ", ".join(repr(float(c)) for c in reversed(coefficients))
    indent = " " * 8
    body = textwrap.fill(numbers, 98, initial_indent=indent, subsequent_indent=indent)
    return (
        f"\n// {meaning}\n// Relative error {float(error):.1e}.\n"
        f"template <class V> INLINE V {name}(const V& t) {{\n"
        f"    return polynomial(t,\n{body});\n}}\n"
    )


if __name__ == "__main__":
    tail = "(x + 4) exp(x^2 / 2) P(Z > x), with t = (x - 4) / (x + 4)."
    quantile = "The quantile of p over 2p - 1, with t = sqrt(-log(4p(1 - p))) / 2.375 - 1."
    fits = [
        fit("scaled_tail_single", scaled_tail, 10, tail),
        fit("scaled_tail_double", scaled_tail, 23, tail),
        fit("scaled_quantile", scaled_quantile, 19, quantile),
    ]
    target = Path(__file__).parents[1] / "kernels/core/normal_fits.hpp"
    target.write_text(HEADER + "".join(fits) + "\n}  // namespace re\n")
