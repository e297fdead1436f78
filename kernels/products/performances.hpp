// What products on several underlyings share. A leg's performance is its price over its initial
// level.
#pragma once
#include "methods/payoff.hpp"

namespace re {

template <class Terms>
INLINE double performance_today(const Terms& terms, const Market& market, int leg) {
    const Market own(market.cells, market.leg_index(leg), market.scenario);
    return own.spot / market.schedule(terms.initial_levels)[leg].value;
}

template <class Real, int N> struct Performances {
    using V = Lanes<Real>;
    Real log2_today[N];

    template <class Terms> INLINE void prepare(const Terms& terms, const Market& market) {
        ROLLED for (int leg = 0; leg < N; ++leg)
            log2_today[leg] = Real(log2(performance_today(terms, market, leg)));
    }
    INLINE V of(const Arrival<Real>& path, int leg) const {
        return exp2(path.log2_legs[leg] + log2_today[leg]);
    }
    INLINE V log2_worst(const Arrival<Real>& path) const {
        V worst = path.log2_legs[0] + log2_today[0];
        UNROLL for (int leg = 1; leg < N; ++leg) worst =
            min(worst, path.log2_legs[leg] + log2_today[leg]);
        return worst;
    }
};

// A condition is spread over this share of the level when prices are to be differenced. It is a
// fifth of a typical move since the last observation, so what it adds to the price is negligible.
INLINE double smoothing_width(const Market& market, double gap) {
    return clamp(0.2 * market.base.vol * sqrt(gap), 0.002, 0.03);
}
INLINE double since_observation(const Timeline& timeline, int date) {
    int before = date - 1;
    while (before > 0 && !timeline.observed(before)) --before;
    return timeline.time(date) - timeline.time(max(before, 0));
}

}  // namespace re
