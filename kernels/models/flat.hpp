// Black-Scholes in a flat market, on evenly spaced dates. Every step is alike, so there is no table
// of steps: log2(S / spot) adds up its moves, or follows from the date and the sum of draws.
#pragma once
#include "core/market.hpp"

namespace re {

template <class Real> struct Flat {
    using V = Lanes<Real>;
    static constexpr int FACTORS = 1;
    static constexpr bool LOGNORMAL = true;

    struct Step {
        static constexpr Real drift = Real(-0.0);  // adding it is no operation at all
    };
    struct Constants {
        Real drift, deviation;  // of one step

        INLINE V log2_level(const V& date, const V& walk) const {
            return fma(walk, V(deviation), date * drift);
        }
    };

    static INLINE Status prepare(const Market& market, double step, Constants& constants) {
        const double variance = market.variance(step);
        constants = {Real(LOG2E * (market.log_growth(step) - 0.5 * variance)),
                     Real(LOG2E * sqrt(variance))};
        return market.check();
    }

    V noise;

    INLINE void start(const Constants&) { noise = 0; }
    INLINE V advance(const Constants& constants, const Step&, const V (&z)[FACTORS]) {
        noise += fma(z[0], V(constants.deviation), V(constants.drift));
        return square(constants.deviation);
    }
};

}  // namespace re
