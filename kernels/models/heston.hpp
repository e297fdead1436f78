// Heston's model: its shocked parameters, and Andersen's quadratic-exponential steps (2008), which
// keep the variance right when the Feller condition fails.
#pragma once
#include "core/market.hpp"
#include "core/normal.hpp"
#include "records/HestonParameters"

namespace re {

// (1 - exp(-x)) / x
INLINE double mean_decay(double x) {
    return abs(x) < 1e-3 ? polynomial(x, 1, -1. / 2, 1. / 6, -1. / 24, 1. / 120)
                         : (1 - exp(-x)) / x;
}

// Volatility shocks move sqrt(v0) and sqrt(theta) together.
struct ShockedHeston : HestonParameters {
    Status status;

    INLINE explicit ShockedHeston(const Market& market)
        : HestonParameters(market.parameters<HestonParameters>()) {
        const double today = market.shocked_vol(sqrt(v0)),
                     eventual = market.shocked_vol(sqrt(theta));
        status = today < 0 || eventual < 0 ? NEGATIVE_VOL : PRICED;
        v0 = square(today);
        theta = square(eventual);
    }
    INLINE double mean_total_variance(double time) const {
        return time * (theta + (v0 - theta) * mean_decay(kappa * time));
    }
};

template <class Real> struct Heston {
    using V = Lanes<Real>;
    static constexpr int FACTORS = 2;
    static constexpr bool LOGNORMAL = false;

    struct Constants {
        Real v0, xi, uncorrelated;
    };
    struct Affine {
        Real constant, slope;
        INLINE V operator()(const V& v) const { return fma(v, V(slope), V(constant)); }
    };
    struct Step {
        Real drift, half_length, leverage;
        Affine mean, spread, integral;  // of the next variance; `spread` is its variance over xi^2
    };

    static INLINE Status prepare(const Market& market, double, Constants& constants) {
        const ShockedHeston heston(market);
        constants = {Real(heston.v0), Real(heston.xi), Real(1 - square(heston.rho))};
        return heston.status;
    }
    static INLINE void prepare_step(const Market& market, double start, double end, Step& step) {
        const ShockedHeston heston(market);
        const double length = market.remaining(end) - market.remaining(start);
        const double reach = length * mean_decay(heston.kappa * length);
        const double reverted = heston.kappa * reach;
        step.drift = Real(LOG2E * market.log_growth(end));
        step.half_length = Real(0.5 * length);
        step.leverage = Real(heston.rho * (1 + 0.5 * heston.kappa * length));
        step.mean = {Real(heston.theta * reverted), Real(1 - reverted)};
        step.spread = {Real(0.5 * heston.theta * reverted * reach), Real((1 - reverted) * reach)};
        step.integral = {Real(heston.theta * (length - reach)), Real(reach)};
    }

    V noise, variance;

    INLINE void start(const Constants& constants) {
        noise = 0;
        variance = constants.v0;
    }

    // Works with the variance's surprise over xi, which stays accurate as xi goes to zero.
    INLINE V advance(const Constants& constants, const Step& step, const V (&z)[FACTORS]) {
        const V mean = max(V(Real(1e-15)), step.mean(variance));
        const V relative = sqrt(step.spread(variance)) * reciprocal(mean);
        const V psi = square(relative * constants.xi), mild = min(V(Real(1.5)), psi);

        const V width = relative * reciprocal(sqrt(2 - mild + sqrt(4 - 2 * mild)));
        const V c = width * constants.xi;
        V surprise = mean * width * fma(c, z[1] * z[1] - 1, 2 * z[1]) * reciprocal(1 + c * c);
        if (const Mask wild = psi > Real(1.5); any(wild)) {
            const V positive = 2 * reciprocal(psi + 1);  // the chance of not landing on zero
            const V tail = max(V(Real(1e-30)), normal_cdf(-z[1]));
            const V next = positive_part(log(positive * reciprocal(tail))) * reciprocal(positive);
            surprise = select(wild, mean * (next - 1) * reciprocal(constants.xi), surprise);
        }

        const V jump = surprise * constants.xi;
        const V integral = positive_part(fma(jump, V(step.half_length), step.integral(variance)));
        variance = positive_part(mean + jump);
        const V move = fma(sqrt(integral * constants.uncorrelated), z[0],
                           fma(surprise, V(step.leverage), integral * Real(-0.5)));
        noise = fma(move, V(Real(LOG2E)), noise);
        return integral * Real(LOG2E * LOG2E);
    }
};

}  // namespace re
