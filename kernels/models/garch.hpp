// GARCH(1,1), stepping once per observation.
#pragma once
#include "core/market.hpp"
#include "records/GarchParameters"

namespace re {

template <class Real> struct Garch {
    using V = Lanes<Real>;
    static constexpr int FACTORS = 1;
    static constexpr bool LOGNORMAL = false;

    struct Constants {
        Real first_variance, omega, alpha, beta;
    };
    struct Step {
        Real drift, share;
    };  // the share of the step that has not elapsed

    static INLINE Status prepare(const Market& market, double first_step, Constants& constants) {
        const double variance = market.quoted_variance(market.years) / market.years * first_step;
        const auto& garch = market.parameters<GarchParameters>();
        constants = {Real(variance), Real(garch.omega), Real(garch.alpha), Real(garch.beta)};
        return market.check();
    }
    static INLINE void prepare_step(const Market& market, double start, double end, Step& step) {
        const double left = market.remaining(end) - market.remaining(start);
        step = {Real(LOG2E * market.log_growth(end)), Real(end > start ? left / (end - start) : 0)};
    }

    V noise, variance;

    INLINE void start(const Constants& constants) {
        noise = 0;
        variance = constants.first_variance;
    }
    INLINE V advance(const Constants& constants, const Step& step, const V (&z)[FACTORS]) {
        const V realised = variance * step.share;
        noise = fma(fma(sqrt(realised), z[0], realised * Real(-0.5)), V(Real(LOG2E)), noise);
        const V persistence = fma(z[0] * z[0], V(constants.alpha), V(constants.beta));
        variance = fma(variance, persistence, V(constants.omega));
        return realised * Real(LOG2E * LOG2E);
    }
};

}  // namespace re
