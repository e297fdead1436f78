// Options on the highest or lowest price, and the sum of a path's excesses over its last price.
// The spot, shocked or not, always counts as an observation.
#pragma once
#include "methods/payoff.hpp"
#include "records/LookbackTerms"

namespace re {

struct Lookback {
    using Terms = LookbackTerms;

    // In units of the spot, the option pays side * (extreme - other), where `other` is S_T or else
    // the strike, and the extreme starts from `record`. A fixed strike is folded into the record.
    struct Shape {
        double side, record, strike;

        INLINE Shape(const Terms& terms, const Market& market)
            : side(terms.floating ? -terms.sign : terms.sign),
              strike(terms.floating ? 0 : terms.strike / market.spot) {
            const double past = (side > 0 ? terms.running_max : terms.running_min) / market.spot;
            record = side * max(side * past, side);
            if (!terms.floating) record = side * max(side * record, side * strike);
        }
    };

    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        if (terms.summed) return 0;
        const Shape shape(terms, market);
        return market.spot * shape.side * (shape.record - (terms.floating ? 1 : shape.strike));
    }

    static INLINE double at_default(const Terms& terms, const Market& market) {
        if (terms.summed) return 0;
        const double fixed = terms.sign > 0 ? terms.running_max - terms.strike : terms.strike;
        const double floating = terms.sign > 0 ? 0 : terms.running_max;
        return market.discount(market.years) * positive_part(terms.floating ? floating : fixed);
    }

    static INLINE double formula(const Terms& terms, const Market& market) {
        const double unit = market.discount(market.years) * market.spot;
        if (terms.summed) return unit * forward_starts(terms, market);
        const Shape shape(terms, market);
        const double other = terms.floating ? market.growth(market.years) : shape.strike;
        return unit * positive_part(shape.side * (shape.record - other) +
                                    beyond_record(shape, FlatMarket(market)));
    }

    // Each term of the sum is an option that starts at the money on its observation date.
    static INLINE double forward_starts(const Terms& terms, const Market& market) {
        const Observations dates = market.observations(terms.observations, terms.dates);
        const double last = market.growth(market.years), variance = market.variance(market.years);
        double sum = 0;
        for (int i = -1; i < dates.count; ++i) {
            const double time = i < 0 ? 0 : dates.time(i);
            sum += black(terms.sign, last, market.growth(time), variance - market.variance(time));
        }
        return sum;
    }

    // How far, on average, a continuous extreme passes the record (Conze and Viswanathan, 1991).
    static INLINE double beyond_record(const Shape& shape, const FlatMarket& market) {
        const double side = shape.side, growth = exp(market.drift_time),
                     deviation = sqrt(market.variance);
        const double at_expiry = black(side, growth, shape.record, market.variance);
        if (deviation < 1e-7 || shape.record <= 0) return at_expiry;
        const double log_record = log(shape.record),
                     power = 2 * market.drift_time / market.variance;
        const double d = (market.drift_time - log_record) / deviation + 0.5 * deviation;
        if (abs(power) * deviation > 1e-4)
            return at_expiry +
                   side *
                       (growth * normal_cdf(side * d) -
                        weighted_cdf(power * log_record, side * (d - power * deviation))) /
                       power;
        // As r - q goes to zero that is 0 / 0. Write it as an integral over the power, by midpoint.
        const double half = 0.5 * power * deviation, centre = d - half;
        const double weight = exp(power * (0.5 * log_record + 0.25 * market.variance));
        return at_expiry + deviation * weight *
                               (normal_density(centre) + side * centre * normal_cdf(side * centre));
    }

    // The control is the vanilla struck at the record.
    template <class Real, bool CONTINUOUS> struct Extreme : PathPayoff {
        using V = Lanes<Real>;
        struct Constants {
            Real side, log2_record, record, strike, last_weight;
        };

        static INLINE Scaling prepare(const Terms& terms, const Market& market, const Timeline&,
                                      const Distribution& stock, Constants& constants) {
            const Shape shape(terms, market);
            const double growth = market.growth(market.years);
            constants = {Real(shape.side), Real(shape.side * log2(max(1e-30, shape.record))),
                         Real(shape.record), Real(shape.strike), Real(terms.floating)};
            const Scaling result = scaling(market.discount(market.years) * market.spot,
                                           1 + growth + shape.record + shape.strike);
            if (!stock.lognormal) return result;
            return with_control(
                result, black(terms.sign, growth, shape.record, market.variance(market.years)));
        }

        V extreme;  // of side * log2 level

        INLINE void start(const Constants& c, const Date&, const Arrival<Real>&) {
            extreme = c.log2_record;
        }
        INLINE void observe(const Constants& c, const Date&, const Arrival<Real>& path) {
            V reached = path.log2_level * c.side;
            if constexpr (CONTINUOUS) {  // draws the extreme of the Brownian bridge between the
                                         // dates
                const V before = path.previous_log2_level * c.side;
                const V rarity =
                    abs(log(path.stream.template uniform<Real>(EXTREMUM, u32(path.date))));
                reached = (reached + before +
                           sqrt(square(reached - before) + 2 * path.variance * rarity)) *
                          Real(0.5);
            }
            extreme = max(extreme, reached);
        }
        INLINE Settlement<Real> settle(const Constants& c, const Date&, const V& log2_level) const {
            const V last = exp2(log2_level), other = fma(last, V(c.last_weight), V(c.strike));
            const Real sign = c.last_weight ? -c.side : c.side;
            return {positive_part((exp2(extreme * c.side) - other) * c.side),
                    positive_part((last - c.record) * sign)};
        }

        INLINE Settlement<Real> by_observation(const Constants& c, const Date&, const V& log2_level,
                                               const V& paid) const {
            static_assert(!CONTINUOUS, "a bridge's extreme depends on the step's variance too");
            const Mask counts = (log2_level * c.side == extreme) & (paid > V(0));
            return {select(counts, exp2(log2_level) * c.side, V(0)), 0};
        }
        INLINE Settlement<Real> by_last_level(const Constants& c, const V& log2_level,
                                              const V& paid) const {
            return {select(paid > V(0), exp2(log2_level) * (-c.last_weight * c.side), V(0)), 0};
        }
    };
    template <class Real> using Payoff = Extreme<Real, false>;
    template <class Real> using ContinuousPayoff = Extreme<Real, true>;

    // Needs the last price first, so each path is drawn twice rather than stored.
    template <class Real> struct SumPayoff : PathPayoff {
        using V = Lanes<Real>;
        static constexpr bool REPLAYS = true;
        struct Constants {
            Real sign;
        };

        static INLINE Scaling prepare(const Terms& terms, const Market& market, const Timeline&,
                                      const Distribution& stock, Constants& constants) {
            const double growth = market.growth(market.years);
            constants = {Real(terms.sign)};
            const Scaling result = scaling(market.discount(market.years) * market.spot,
                                           (1 + growth) * (terms.observations + 1));
            return stock.known_mean && !stock.heavy_tailed ? with_control(result, growth) : result;
        }

        V last, sum;

        INLINE void foresee(const V& log2_level) { last = exp2(log2_level); }
        INLINE void start(const Constants& c, const Date&, const Arrival<Real>&) {
            sum = positive_part((last - 1) * c.sign);
        }
        INLINE void observe(const Constants& c, const Date&, const Arrival<Real>& path) {
            sum += positive_part((last - exp2(path.log2_level)) * c.sign);
        }
        INLINE Settlement<Real> settle(const Constants&, const Date&, const V&) const {
            return {sum, last};
        }
    };

    // With few observations, storing them is cheaper than drawing the path again.
    template <int COUNT> struct Stored {
        template <class Real> struct Payoff : SumPayoff<Real> {
            using V = Lanes<Real>;
            using Constants = typename SumPayoff<Real>::Constants;
            using Date = PathPayoff::Date;
            static constexpr bool REPLAYS = false;
            static constexpr int OBSERVATIONS = COUNT;

            V closes[COUNT + 1];  // the newest first; a shift keeps them in registers

            INLINE void start(const Constants&, const Date&, const Arrival<Real>&) {
                UNROLL for (V& close : closes) close = 1;
            }
            INLINE void observe(const Constants&, const Date&, const Arrival<Real>& path) {
                UNROLL for (int i = COUNT; i > 0; --i) closes[i] = closes[i - 1];
                closes[0] = exp2(path.log2_level);
            }
            INLINE Settlement<Real> settle(const Constants& c, const Date&,
                                           const V& log2_level) const {
                const V last = exp2(log2_level), signed_last = last * c.sign;
                V sum = 0;
                UNROLL for (const V& close : closes)
                    sum += positive_part(fma(close, V(-c.sign), signed_last));
                return {sum, last};
            }
        };
    };
};

}  // namespace re
