// Exact lognormal steps, with the term structures of rates and variance.
//
// A model's state is the random part of log2(S / spot). The known part comes whole from each step's
// table entry, so that single precision does not pile up rounding from a small drift.
#pragma once
#include "core/market.hpp"

namespace re {

template <class Real> struct BlackScholes {
    using V = Lanes<Real>;
    static constexpr int FACTORS = 1;
    static constexpr bool LOGNORMAL = true;

    struct Constants {};
    struct alignas(2 * sizeof(Real)) Step {
        Real drift, deviation;
    };

    static INLINE Status prepare(const Market& market, double, Constants&) {
        return market.check();
    }
    static INLINE void prepare_step(const Market& market, double start, double end, Step& step) {
        const double variance = market.variance(end);
        step.drift = Real(LOG2E * (market.log_growth(end) - 0.5 * variance));
        step.deviation = Real(LOG2E * sqrt(positive_part(variance - market.variance(start))));
    }

    V noise;

    INLINE void start(const Constants&) { noise = 0; }
    // Returns the variance of this step's change in log2 S.
    INLINE V advance(const Constants&, const Step& step, const V (&z)[FACTORS]) {
        noise = fma(z[0], V(step.deviation), noise);
        return square(step.deviation);
    }
};

}  // namespace re
