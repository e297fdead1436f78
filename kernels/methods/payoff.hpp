// What Monte Carlo asks of a payoff. Payoffs stream: start, observe each date, settle.
// Levels are relative to the cell's spot.
#pragma once
#include "core/cells.hpp"
#include "core/normal.hpp"
#include "records/PathPlan"
#include "records/Event"
#include "records/Scaling"
#include "rng/philox.hpp"

namespace re {

// The value of waiting is a polynomial in three figures that the payoff chooses.
constexpr int RULE_STATES = 3, RULE_TERMS = 10;
template <class V> INLINE void rule_terms(const V (&state)[RULE_STATES], V (&terms)[RULE_TERMS]) {
    const V &x = state[0], &y = state[1], &z = state[2];
    const V all[RULE_TERMS] = {V(1), x, x * x, y, y * y, x * y, x * x * x, z, y * y * y, y * z};
    UNROLL for (int k = 0; k < RULE_TERMS; ++k) terms[k] = all[k];
}
template <class T, class V> INLINE V continuation(const T* rule, const V (&state)[RULE_STATES]) {
    V terms[RULE_TERMS], sum = 0;
    rule_terms(state, terms);
    UNROLL for (int k = 0; k < RULE_TERMS; ++k) sum = fma(terms[k], V(rule[k]), sum);
    return sum;
}

// The dates a path steps through. Date 0 is today. Regular ones are evenly spaced, all observed,
// and have no dividends.
struct Timeline {
    const Event* events;
    int steps;
    double years;
    const double* rules = nullptr;  // of exercise: RULE_TERMS for each date, once they are fitted

    INLINE double time(int date) const {
        return date == 0 ? 0 : events ? events[date - 1].time : years * date / steps;
    }
    INLINE bool observed(int date) const {
        return date > 0 && (!events || events[date - 1].observed);
    }
};

// A path arriving at a date.
template <class Real> struct Arrival {
    Lanes<Real> log2_level, previous_log2_level, variance;  // the variance of the move between them
    int date;
    bool last;
    const Stream& stream;
    Lanes<Real>* memory;  // the payoff's MEMORY values
    Lanes<Real> draw = 0;  // the standard normal that made the move
    const Lanes<Real>* log2_legs = nullptr;  // of several underlyings
    float* recording = nullptr;              // of these paths, while a rule is fitted

    INLINE void record(const Lanes<Real>& gain, const Lanes<Real> (&state)[RULE_STATES]) const {
        float* own = recording + date * (1 + RULE_STATES) * LANES;
        store_lanes(own, convert<float>(gain));
        UNROLL for (int k = 0; k < RULE_STATES; ++k)
            store_lanes(own + (1 + k) * LANES, convert<float>(state[k]));
    }
};

// The control is a second payoff, of known mean, that the estimator may use to cancel noise.
template <class Real> struct Settlement {
    Lanes<Real> amount, control;
};

// A payoff that the adjoint takes also has by_observation() and by_last_level(): a settled path's
// slopes by the log of one level.
struct PathPayoff {
    static constexpr int MEMORY = 0;            // values that need a run-time index
    static constexpr int OBSERVATIONS = 0;      // if their number is fixed when compiling
    static constexpr int OUTPUTS = 1;           // if more, has output(n), read after settling
    static constexpr bool STOPS_EARLY = false;  // has running()
    static constexpr bool REPLAYS = false;      // has foresee(), which takes the path's last level
    static constexpr bool CONDITIONS = false;   // has condition(), which changes the draws
    static constexpr bool GUIDED = false;       // has prepare_guide(), which reads every Date
    struct Date {};

    template <class Terms>
    static INLINE void prepare_date(const Terms&, const Market&, const Timeline&, int, Date&) {}
};

// What the stock's distribution lets a payoff assume.
struct Distribution {
    bool lognormal;     // Black-Scholes without cash dividends: formulas hold
    bool known_mean;    // no cash dividends: the stock's mean is its forward
    bool heavy_tailed;  // a call's variance may be infinite, so it should go through parity
};

// price = offset + unit * mean(amount). `size` bounds the mean of |amount| and of |control|
// roughly, and so places the fixed point of the sums.
INLINE Scaling scaling(double unit, double size, double offset = 0) {
    return {unit, size, offset, 0, false};
}
INLINE Scaling with_control(Scaling scaling, double mean) {
    scaling.control_mean = mean;
    scaling.has_control = true;
    return scaling;
}

}  // namespace re
