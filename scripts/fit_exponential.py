"""Print the constants of kernels/methods/grid/exponential.hpp.

They make the polynomial in 1 / (1 + SHARE z) that is nearest to exp(-z) for all z >= 0, among those
that vanish at infinity, have the exponential's first three derivatives at zero, and leave a
discrete barrier where it is. By Siegmund's integral for a random walk's overshoot, an error e(z)
would move one by a multiple of the integral of e(z) / (1 - exp(-z)) z^(-3/2).
"""

from math import comb, factorial

import numpy as np
from scipy.optimize import linprog

SOLVES, ORDER, SHARE = 6, 3, 0.28

if __name__ == "__main__":
    z, powers = np.geomspace(1e-2, 1e9, 8000), range(1, SOLVES + 1)
    terms, ones = (1 + SHARE * z[:, None]) ** -np.array(powers, float), np.ones((len(z), 1))
    slopes = [[comb(k + j - 1, j) * SHARE**j for k in powers] for j in range(ORDER + 1)]
    shift = z**-0.5 / -np.expm1(-z) / len(z)  # for even steps in log z
    best = linprog(
        [0] * SOLVES + [1],
        np.block([[terms, -ones], [-terms, -ones]]),
        np.concatenate([np.exp(-z), -np.exp(-z)]),
        [[*row, 0] for row in (*slopes, shift @ terms)],
        [*(1 / factorial(j) for j in range(ORDER + 1)), shift @ np.exp(-z)],
        bounds=(None, None),
    )
    *weights, error = best.x.tolist()
    print(f"SHARE {SHARE}, WEIGHTS {weights}, largest error {error:.1e}")
