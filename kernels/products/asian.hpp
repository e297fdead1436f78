// An option on the arithmetic or geometric mean of the stock, against a strike or the last price.
#pragma once
#include "methods/payoff.hpp"
#include "records/AsianTerms"

namespace re {

// The geometric mean G of the future observations is lognormal under Black-Scholes.
struct GeometricMean {
    double log_mean = 0, variance = 0, covariance = 0;  // of log(G / spot); the last with log S_T

    // Observations come in time order, and their weights add to one.
    INLINE void add(const Market& market, double time, double weight) {
        const double total = market.variance(time);
        log_mean += weight * (market.log_growth(time) - 0.5 * total);
        variance += weight * (weight * total + 2 * covariance);
        covariance += weight * total;
    }

    // The mean of max(sign (scale G^power - other), 0), where `other` is S_T or else the strike.
    INLINE double option(const Market& market, double sign, double scale, double power,
                         bool floating, double strike) const {
        const double own = power * power * variance,
                     forward = scale * exp(power * log_mean + 0.5 * own);
        if (!floating) return black(sign, forward, strike, own);
        return black(sign, forward, market.growth(market.years),
                     own + market.variance(market.years) - 2 * power * covariance);
    }
};

struct Asian {
    using Terms = AsianTerms;

    // In units of the spot, the option pays max(sign (mean - other), 0), where the whole mean is
    // past + share * (future mean), or past * (future mean)^share if geometric.
    struct Shape {
        double sign, share, past, strike;

        INLINE Shape(const Terms& terms, const Market& market)
            : sign(terms.floating ? -terms.sign : terms.sign),
              share(1 - terms.past_share),
              strike(terms.floating ? 0 : terms.strike / market.spot) {
            const double average = terms.past_share > 0 ? terms.past_average / market.spot : 1;
            past = terms.geometric ? exp2(terms.past_share * log2(average))
                                   : terms.past_share * average;
        }
    };

    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        const Shape shape(terms, market);
        const double mean = terms.geometric ? shape.past : shape.past + shape.share;
        return market.spot *
               positive_part(shape.sign * (mean - (terms.floating ? 1 : shape.strike)));
    }

    static INLINE double at_default(const Terms& terms, const Market& market) {
        const bool wiped_out = terms.geometric && terms.past_share < 1;
        const double mean = wiped_out ? 0 : terms.past_share * terms.past_average;
        return market.discount(market.years) *
               positive_part(terms.sign * (terms.floating ? -mean : mean - terms.strike));
    }

    // Geometric means only; continuous ones only in a flat market.
    static INLINE double formula(const Terms& terms, const Market& market) {
        const Observations dates = market.observations(terms.observations, terms.dates);
        GeometricMean mean;
        for (int i = 0; i < dates.count; ++i) mean.add(market, dates.time(i), 1.0 / dates.count);
        if (terms.continuous) {
            const FlatMarket flat(market);
            mean = {0.5 * flat.drift_time - 0.25 * flat.variance, flat.variance / 3,
                    flat.variance / 2};
        }
        const Shape shape(terms, market);
        return market.discount(market.years) * market.spot *
               mean.option(market, shape.sign, shape.past, shape.share, terms.floating,
                           shape.strike);
    }

    // Continuous averaging is the trapezoid rule over the time that is left.
    static INLINE double weight(const Terms& terms, const Market& market, const Timeline& timeline,
                                int date) {
        if (!terms.continuous) return timeline.observed(date) ? 1.0 / terms.observations : 0;
        const double left = market.remaining(market.years);
        if (left == 0) return date == timeline.steps;
        return 0.5 *
               (market.remaining(timeline.time(min(date + 1, timeline.steps))) -
                market.remaining(timeline.time(max(date - 1, 0)))) /
               left;
    }

    // The control is the same option on the geometric mean, or else the arithmetic mean itself.
    template <class Real, bool WEIGHTED> struct Averaging : PathPayoff {
        using V = Lanes<Real>;
        struct Date {
            Real weight;
        };
        struct Constants {
            Real sign, share, past, strike, last_weight, equal_weight, control_scale,
                control_strike;
            bool geometric, geometric_control;
        };

        static INLINE void prepare_date(const Terms& terms, const Market& market,
                                        const Timeline& timeline, int date, Date& entry) {
            if (WEIGHTED) entry.weight = Real(weight(terms, market, timeline, date));
        }

        static INLINE Scaling prepare(const Terms& terms, const Market& market,
                                      const Timeline& timeline, const Distribution& stock,
                                      Constants& constants) {
            Shape shape(terms, market);
            GeometricMean geometric;
            double mean = 0;
            for (int date = 0; date <= timeline.steps; ++date) {
                const double share = weight(terms, market, timeline, date),
                             time = timeline.time(date);
                if (share == 0) continue;
                if (stock.lognormal)
                    geometric.add(market, time, share);
                else
                    mean += share * market.growth(time);
            }
            const double growth = market.growth(market.years),
                         unit = market.discount(market.years) * market.spot;
            Scaling result = scaling(unit, 1 + growth + shape.past + shape.strike);
            if (stock.heavy_tailed && stock.known_mean && !terms.geometric && !terms.floating &&
                shape.sign > 0) {
                result.offset = unit * (shape.past + shape.share * mean - shape.strike);
                shape.sign = -1;
            }
            // A seasoned floating option has no geometric formula, so its control scales G up
            // instead.
            const double control_scale = terms.floating ? shape.past + shape.share : shape.share;
            const double control_strike = terms.floating ? 0 : shape.strike - shape.past;
            constants = {Real(shape.sign),     Real(shape.share),
                         Real(shape.past),     Real(shape.strike),
                         Real(terms.floating), Real(WEIGHTED ? 1 : 1.0 / timeline.steps),
                         Real(control_scale),  Real(control_strike),
                         terms.geometric != 0, stock.lognormal};
            if (terms.geometric || !stock.known_mean || stock.heavy_tailed) return result;
            if (!stock.lognormal) return with_control(result, mean);
            return with_control(result, geometric.option(market, shape.sign, control_scale, 1,
                                                         terms.floating, control_strike));
        }

        V sum, log2_sum;

        INLINE void start(const Constants&, const Date& today, const Arrival<Real>&) {
            sum = WEIGHTED ? today.weight : 0;
            log2_sum = 0;
        }
        INLINE void observe(const Constants&, const Date& date, const Arrival<Real>& path) {
            const V stock = exp2(path.log2_level);
            sum = WEIGHTED ? fma(stock, V(date.weight), sum) : sum + stock;
            log2_sum = WEIGHTED ? fma(path.log2_level, V(date.weight), log2_sum)
                                : log2_sum + path.log2_level;
        }
        INLINE V geometric_part(const Constants& c) const {
            return exp2(log2_sum * c.equal_weight * (c.geometric ? c.share : 1));
        }
        INLINE V mean(const Constants& c) const {
            return c.geometric ? geometric_part(c) * c.past
                               : fma(sum * c.equal_weight, V(c.share), V(c.past));
        }
        INLINE Settlement<Real> settle(const Constants& c, const Date&, const V& log2_level) const {
            const V last = exp2(log2_level) * c.last_weight;
            const V control = positive_part(
                (geometric_part(c) * c.control_scale - last - c.control_strike) * c.sign);
            return {positive_part((mean(c) - last - c.strike) * c.sign),
                    c.geometric_control ? control : sum * c.equal_weight};
        }

        INLINE Settlement<Real> by_observation(const Constants& c, const Date& date,
                                               const V& log2_level, const V& paid) const {
            const V stock = exp2(log2_level), weight = WEIGHTED ? date.weight : c.equal_weight;
            const V slope = (c.geometric ? mean(c) : stock) * weight * (c.share * c.sign);
            return {select(paid > V(0), slope, V(0)), stock * weight};
        }
        INLINE Settlement<Real> by_last_level(const Constants& c, const V& log2_level,
                                              const V& paid) const {
            return {select(paid > V(0), exp2(log2_level) * (-c.last_weight * c.sign), V(0)), 0};
        }
    };
    template <class Real> using Payoff = Averaging<Real, false>;
    template <class Real> using WeightedPayoff = Averaging<Real, true>;
};

}  // namespace re
