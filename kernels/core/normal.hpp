// The standard normal distribution, and Black's formula.
#pragma once
#include "core/normal_fits.hpp"

namespace re {

template <class V> INLINE V normal_density(const V& x) {
    return exp2(x * x * Scalar<V>(-0.5 * LOG2E)) * Scalar<V>(INVERSE_ROOT_2PI);
}

// exp(x^2 / 2) P(Z > x), for x >= 0.
template <class V> INLINE V scaled_tail(const V& x) {
    const V inverse = reciprocal(x + 4), t = fma(inverse, V(-8), V(1));
    if constexpr (same_type<Scalar<V>, float>)
        return scaled_tail_single(t) * inverse;
    else
        return scaled_tail_double(t) * inverse;
}

// P(Z > |x|), with full relative accuracy.
template <class V> SHARED_CODE V smaller_tail(const V& x) {
    const V size = min(V(40), abs(x));
    return exp2(size * size * Scalar<V>(-0.5 * LOG2E)) * scaled_tail(size);
}

template <class V> INLINE V normal_cdf(const V& x) {
    const V tail = smaller_tail(x);
    return select(x < V(0), tail, V(1) - tail);
}

// exp(weight) P(Z < x), where either factor alone may leave the range of a double.
SHARED_CODE double weighted_cdf(double weight, double x) {
    if (x >= 0) return exp(weight) * normal_cdf(x);
    return x < -1e100 ? 0 : exp(weight - 0.5 * x * x) * scaled_tail(-x);
}

// The z with P(Z < z) = below and P(Z > z) = above. Taking both keeps the two tails equally
// accurate. Finite for any input: it saturates at about 6.5.
template <class V> INLINE V normal_quantile(const V& below, const V& above) {
    using T = Scalar<V>;
    const V depth = sqrt(abs(log2(max(V(T(1.6e-10)), below * above * T(4)))) * T(LN2));
    V z = (below - above) * scaled_quantile(fma(depth, V(T(1 / 2.375)), V(-1)));
    if constexpr (same_type<T, double>) {  // one Halley step reaches double precision
        const V tail = max(V(4e-11), min(below, above));
        const V excess = (smaller_tail(z) - tail) / normal_density(z), size = abs(z);
        const V refined = size + excess / fma(size * excess, V(-0.5), V(1));
        z = select(below < above, -refined, refined);
    }
    return z;
}

// A deviation this small makes every option worth its forward payoff, without dividing by zero.
constexpr double LEAST_DEVIATION = 1e-12;

// A lognormal variable against a strike, which may be zero or negative.
struct Moneyness {
    double upper, lower;  // Black's d1 and d2

    INLINE Moneyness(double forward, double strike, double variance) {
        const double deviation = max(LEAST_DEVIATION, sqrt(positive_part(variance)));
        upper = strike > 0 ? log(forward / strike) / deviation + 0.5 * deviation : UNBOUNDED;
        lower = upper - deviation;
    }
};

// The mean of max(sign (X - strike), 0) for a lognormal X.
SHARED_CODE double black(double sign, double forward, double strike, double variance) {
    const Moneyness d(forward, strike, variance);
    return positive_part(
        sign * (forward * normal_cdf(sign * d.upper) - strike * normal_cdf(sign * d.lower)));
}

}  // namespace re
