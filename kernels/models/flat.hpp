// Black-Scholes in a flat market, on evenly spaced dates. Every step is alike, so there is no table
// of steps, and log2(S / spot) follows from the date and the sum of the draws.
#pragma once
#include "core/market.hpp"

namespace re {

template <class Real> struct Flat {
    using V = Lanes<Real>;
    static constexpr int FACTORS = 1;
    static constexpr bool LOGNORMAL = true;

    struct Step {};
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
};

}  // namespace re
