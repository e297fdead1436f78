// Where a grid's time steps fall, between one contract date and the next.
#pragma once
#include "core/market.hpp"

namespace re {

// Steps are laid out on this clock. It is plain time, unless there is a horizon beyond which
// events matter less and less: then it is log(horizon + time), so steps crowd towards today.
struct Clock {
    double horizon;

    INLINE double between(double earlier, double later) const {
        return horizon > 0 ? log((horizon + later) / (horizon + earlier)) : later - earlier;
    }
    // How many years back from `time` this much of the clock reaches.
    INLINE double years_back(double time, double ticks) const {
        return horizon > 0 ? (horizon + time) * (1 - exp(-ticks)) : ticks;
    }
};

// The last knot before `time` at which the forward rate jumps by more than `least`, or zero.
static OUTLINE double forward_jump_before(const Schedule knots, double time, double least) {
    const auto forward_until = [&](int i) LAMBDA {
        if (i == 0 || i == knots.count) return knots[max(i - 1, 0)].value;
        const Point &left = knots[i - 1], &right = knots[i];
        return (right.value * right.time - left.value * left.time) / (right.time - left.time);
    };
    for (int i = knots.count_before(time) - 1; i >= 0; --i)
        if (abs(forward_until(i + 1) - forward_until(i)) > least) return knots[i].time;
    return 0;
}

// A holder may wait for the very moment at which the rate or the yield jumps, so a step must end
// there. Missing it by `step` years costs up to a quarter of jump * step, for a unit of strike.
INLINE double rate_jump_before(const Market& market, double time, double step) {
    const auto last_of = [&](const Curve& curve) LAMBDA {
        if (!curve.knots.count) return 0.0;
        const Schedule knots{market.cells.knots + curve.knots.start, curve.knots.count};
        return forward_jump_before(knots, time, 5e-5 / step);
    };
    return max(last_of(market.base.rate), last_of(market.base.carry));
}

}  // namespace re
