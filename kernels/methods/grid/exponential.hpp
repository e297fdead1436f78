// Long steps for a value that nothing constrains between its dates.
//
// A step applies exp(L), where L is the equation's operator integrated over it. That is replaced by
// a polynomial in R = 1 / (1 - SHARE L), so one factorisation serves all its solves. It is of third
// order, and right to 3e-3 at every frequency, so a jump needs no damped or graded steps.
#pragma once
#include "methods/grid/one_factor.hpp"

namespace re {

// The system of solve_tridiagonal, factorised for one right-hand side after another.
template <int M> class Factorisation {
    static constexpr int ROUNDS = 5;
    // x[i] = y[i] + upper[i] x[i+1] + reach[i] (the previous lane's last x), where
    // y[i] = pivot[i] rhs[i] + lower[i] y[i-1].
    Wide pivot[M], reach[M], joint_pivot;
    struct Round {
        Wide own, left, right;
    } rounds[ROUNDS];
    int needed = 0;  // of those, before the coupling is below rounding

public:
    Wide lower[M], upper[M];  // to be filled first

    INLINE void factorise() {
        Wide last_upper = 0, product = 1;
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
            pivot[i] = reciprocal(fma(lower[i], 1 - last_upper, 1 + upper[i]));
            lower[i] *= pivot[i];
            last_upper = upper[i] *= pivot[i];
            reach[i] = product *= lower[i];
        }
        Wide from_previous = 0, from_own = 1;  // this lane's first x, by the last ones around it
        UNROLL_ON_GPU for (int i = M - 2; i >= 0; --i) {
            from_previous = fma(upper[i], from_previous, reach[i]);
            from_own *= upper[i];
        }
        joint_pivot = reciprocal(fma(-last_upper, from_higher_lane(from_previous, 1), Wide(1)));
        Wide left = product * joint_pivot,
             right = last_upper * from_higher_lane(from_own, 1) * joint_pivot;
        UNROLL for (int round = 0; round < ROUNDS; ++round) {
            if (!any(abs(left) + abs(right) > 1e-15)) break;
            const int distance = 1 << round;
            const Wide own =
                reciprocal(fma(-left, from_lower_lane(right, distance),
                               fma(-right, from_higher_lane(left, distance), Wide(1))));
            rounds[round] = {own, left * own, right * own};
            needed = round + 1;
            left *= own * from_lower_lane(left, distance);
            right *= own * from_higher_lane(right, distance);
        }
    }

    // Replaces x by the solution for the right-hand side x + weight * source.
    INLINE void solve(Wide (&x)[M], double weight, const Wide (&source)[M]) const {
        Wide last = 0, first = 0;
        UNROLL_ON_GPU for (int i = 0; i < M; ++i)
            x[i] = last = fma(lower[i], last, fma(source[i], Wide(weight), x[i]) * pivot[i]);
        UNROLL_ON_GPU for (int i = M - 2; i >= 0; --i) first = fma(upper[i], first, x[i]);
        last = fma(upper[M - 1], from_higher_lane(first, 1), last) * joint_pivot;
        UNROLL for (int round = 0; round < ROUNDS; ++round) {
            if (round == needed) break;
            const Round& by = rounds[round];
            last = fma(by.left, from_lower_lane(last, 1 << round),
                       fma(by.right, from_higher_lane(last, 1 << round), by.own * last));
        }
        const Wide previous = from_lower_lane(last, 1);
        x[M - 1] = last;
        UNROLL_ON_GPU for (int i = M - 2; i >= 0; --i)
            x[i] = last = fma(upper[i], last, fma(reach[i], previous, x[i]));
    }
};

template <int M, bool LOCAL_VOL> struct Exponential : OneFactor<M, LOCAL_VOL> {
    using OneFactor<M, LOCAL_VOL>::OneFactor;
    static constexpr int DAMPED_STEPS = 0, SOLVES = 6;
    static constexpr bool REPEATS = true;
    static constexpr double SHARE = 0.28;

    static INLINE double progress(double share) { return share; }
    INLINE int steps_for(double share, bool ends_today) const {
        return max(this->plan.least_steps * (ends_today ? 3 : 1),
                   ceiling(this->plan.steps * share - 1e-9));
    }
    // A step is exact only while the equation keeps its shape, as it does within a slice.
    INLINE double date_before(double time) const {
        return LOCAL_VOL ? LocalVariance(this->market, time, time).last->start : 0;
    }

    INLINE double steady_since(double time) const {
        return max(this->market.growth_steady_since(time),
                   LOCAL_VOL ? date_before(time) : this->market.variance_steady_since(time));
    }

    // Takes the same step for as long as `again` says so.
    template <class Again>
    INLINE void step_back(const Axis<M>& axis, const TimeStep& step, Wide (&values)[M],
                          Again again) {
        // Of R, its square and so on, from scripts/fit_exponential.py.
        static constexpr double WEIGHTS[SOLVES] = {-0.13344793776128341, 2.003196783904266,
                                            -9.576752850323528, 17.994536816995364,
                                            -12.175791101259302, 2.8882582884444625};
        Factorisation<M> system;
        this->weights(axis, step, SHARE, system.lower, system.upper);
        system.factorise();
        do {
            Wide sum[M];
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) sum[i] = 0;
            ROLLED for (int j = SOLVES - 1; j >= 0; --j) system.solve(sum, WEIGHTS[j], values);
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) values[i] = sum[i];
        } while (again());
    }
};

}  // namespace re
