// Solves a tridiagonal system spread over a warp: Thomas's elimination within each lane, then
// parallel cyclic reduction on the 32 rows that join the lanes.
#pragma once
#include "methods/grid/axis.hpp"

namespace re {

// Row i is diagonal_of(i) x[i] - lower[i] x[i-1] - upper[i] x[i+1] = rhs[i]. The first lower and
// the last upper must be zero. Each right-hand side becomes its solution; the coefficients are
// lost.
template <int M, int SIDES, class Diagonal>
INLINE void solve_tridiagonal(Wide (&lower)[M], Diagonal diagonal_of, Wide (&upper)[M],
                              Wide (&rhs)[SIDES][M]) {
    // Afterwards x[i] = rhs[i] + upper[i] x[i+1] + lower[i] (the previous lane's last x).
    UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
        const int before = max(i - 1, 0);
        const Wide diagonal = diagonal_of(i);
        const Wide pivot = reciprocal(i ? fma(-lower[i], upper[before], diagonal) : diagonal);
        UNROLL for (int s = 0; s < SIDES; ++s)
            rhs[s][i] = (i ? fma(lower[i], rhs[s][before], rhs[s][i]) : rhs[s][i]) * pivot;
        upper[i] *= pivot;
        lower[i] = (i ? lower[i] * lower[before] : lower[i]) * pivot;
    }

    // This lane's first x, in terms of the previous lane's last and its own last.
    Wide from_previous = lower[M - 2], from_own = upper[M - 2], joint[SIDES];
    UNROLL for (int s = 0; s < SIDES; ++s) joint[s] = rhs[s][M - 2];
    UNROLL_ON_GPU for (int i = M - 3; i >= 0; --i) {
        from_previous = fma(upper[i], from_previous, lower[i]);
        from_own *= upper[i];
        UNROLL for (int s = 0; s < SIDES; ++s) joint[s] = fma(upper[i], joint[s], rhs[s][i]);
    }

    // last = joint + left (last of a lower lane) + right (last of a higher lane)
    const Wide link = upper[M - 1];
    Wide pivot = reciprocal(fma(-link, from_higher_lane(from_previous, 1), Wide(1)));
    Wide left = lower[M - 1] * pivot, right = link * from_higher_lane(from_own, 1) * pivot;
    UNROLL for (int s = 0; s < SIDES; ++s)
        joint[s] = fma(link, from_higher_lane(joint[s], 1), rhs[s][M - 1]) * pivot;
    UNROLL for (int round = 0; round < 5; ++round) {
        const int distance = 1 << round;
        // The coupling falls off geometrically with distance, and is soon below rounding.
        if (round > 1 && !any(abs(left) + abs(right) > 1e-15)) break;
        pivot = reciprocal(fma(-left, from_lower_lane(right, distance),
                               fma(-right, from_higher_lane(left, distance), Wide(1))));
        UNROLL for (int s = 0; s < SIDES; ++s)
            joint[s] = fma(left, from_lower_lane(joint[s], distance),
                           fma(right, from_higher_lane(joint[s], distance), joint[s])) *
                       pivot;
        left *= from_lower_lane(left, distance) * pivot;
        right *= from_higher_lane(right, distance) * pivot;
    }

    UNROLL for (int s = 0; s < SIDES; ++s) {
        const Wide previous = from_lower_lane(joint[s], 1);
        rhs[s][M - 1] = joint[s];
        UNROLL_ON_GPU for (int i = M - 2; i >= 0; --i)
            rhs[s][i] = fma(upper[i], rhs[s][i + 1], fma(lower[i], previous, rhs[s][i]));
    }
}

// Row i is x[i] + lower[i] (x[i] - x[i-1]) + upper[i] (x[i] - x[i+1]) = rhs[i].
template <int M, int SIDES>
INLINE void solve_tridiagonal(Wide (&lower)[M], Wide (&upper)[M], Wide (&rhs)[SIDES][M]) {
    solve_tridiagonal(lower, [&](int i) LAMBDA { return 1 + lower[i] + upper[i]; }, upper, rhs);
}

// The same along a surface's other axis, where weights_of(j, lower, upper) serves every node of
// row j. So Thomas's algorithm runs on whole rows.
template <int ROWS, int M, class Weights>
INLINE void solve_across_rows(Wide (&rhs)[ROWS][1][M], Weights weights_of) {
    double carried[ROWS];
    ROLLED for (int j = 0; j < ROWS; ++j) {
        const int before = max(j - 1, 0);
        double lower, upper;
        weights_of(j, lower, upper);
        const double pivot = 1 / (1 + lower + upper - (j ? lower * carried[before] : 0));
        carried[j] = upper * pivot;
        UNROLL_ON_GPU for (int i = 0; i < M; ++i)
            rhs[j][0][i] = fma(rhs[before][0][i], Wide(lower), rhs[j][0][i]) * pivot;
    }
    ROLLED for (int j = ROWS - 2; j >= 0; --j)
        UNROLL_ON_GPU for (int i = 0; i < M; ++i)
            rhs[j][0][i] = fma(rhs[j + 1][0][i], Wide(carried[j]), rhs[j][0][i]);
}

}  // namespace re
