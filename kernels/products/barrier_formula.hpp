// Continuous barriers in a flat market, by the method of images (Reiner and Rubinstein, 1991).
#pragma once
#include "products/terminal.hpp"

namespace re {

// Works in x = log(S_T / spot), which is normal. `side` is +1 for a barrier above the spot.
class Reflection {
public:
    INLINE Reflection(const FlatMarket& market, double side, double barrier)
        : market(market),
          side(side),
          distance(log(barrier / market.spot)),
          deviation(sqrt(market.variance)),
          mean(market.drift_time - 0.5 * market.variance) {}

    // The undiscounted mean of the payoff over the paths that never hit.
    INLINE double if_never_hit(const Terminal<double>& payoff) const {
        if (certain()) return side * (mean - distance) < 0 ? payoff.at(market.spot * exp(mean)) : 0;
        const double strike = payoff.strike > 0 ? log(payoff.strike / market.spot) : -FAR;
        const double low = max(payoff.sign > 0 ? strike : -FAR, side < 0 ? distance : -FAR);
        const double high = min(payoff.sign < 0 ? strike : FAR, side > 0 ? distance : FAR);
        if (low >= high) return 0;
        const auto from = [&](double start, double weight) {
            const double centre = start + mean;
            return payoff.cash * band(weight, centre, low, high) +
                   payoff.shares * market.spot *
                       band(weight + start + market.drift_time, centre + market.variance, low,
                            high);
        };
        return from(0, 0) - from(2 * distance, 2 * distance * mean / market.variance);
    }

    // Today's value of one unit paid at the hit.
    INLINE double paid_at_hit() const {
        if (certain())
            return side * (mean - distance) < 0 ? 0 : exp(-market.rate_time * distance / mean);
        const double gap = abs(distance) / deviation, pull = side * mean / deviation;
        const double speed2 = pull * pull + 2 * market.rate_time;
        if (speed2 >= 0) {
            const double speed = sqrt(speed2);
            // pull - speed, without the cancellation that a small volatility brings
            const double lag = pull > 0 ? -2 * market.rate_time / (pull + speed) : pull - speed;
            return weighted_cdf(gap * lag, speed - gap) +
                   weighted_cdf(gap * (pull + speed), -speed - gap);
        }
        // Negative rates can make the root complex. Expand the discount in moments of the hitting
        // time.
        if (gap > 8) return 0;
        double moment = normal_cdf(-gap), coefficient = 1, sum = moment;
        for (int n = 1; n < 24; ++n) {
            moment = gap * (normal_density(gap) - gap * moment) / (2 * n - 1);
            coefficient *= -0.5 * speed2 / n;
            sum += coefficient * moment;
        }
        return 2 * exp(gap * pull) * sum;
    }

private:
    static constexpr double FAR = 1e50;
    const FlatMarket& market;
    double side, distance, deviation, mean;

    INLINE bool certain() const { return deviation < 1e-7; }

    // exp(weight) P(low < X < high) for X normal about `centre`, from whichever tails are small.
    INLINE double band(double weight, double centre, double low, double high) const {
        const double a = (low - centre) / deviation, b = (high - centre) / deviation;
        return a > 0 ? weighted_cdf(weight, -a) - weighted_cdf(weight, -b)
                     : weighted_cdf(weight, b) - weighted_cdf(weight, a);
    }
};

}  // namespace re
