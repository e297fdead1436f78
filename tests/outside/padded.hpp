// Black-Scholes with more variance than the market shows.
#include "models/black_scholes.hpp"
#include "records/PaddedParameters"

namespace re {

template <class Real> struct Padded : BlackScholes<Real> {
    using Step = typename BlackScholes<Real>::Step;
    static constexpr bool LOGNORMAL = false;  // the market's formulas do not hold

    static INLINE void prepare_step(const Market& market, double start, double end, Step& step) {
        const double extra = square(market.parameters<PaddedParameters>().vol);
        const auto variance = [&](double time) LAMBDA {
            return market.variance(time) + extra * market.remaining(time);
        };
        step.drift = Real(LOG2E * (market.log_growth(end) - 0.5 * variance(end)));
        step.deviation = Real(LOG2E * sqrt(variance(end) - variance(start)));
    }
};

}  // namespace re
