// A call or put on 100 times the average, worst or best performance. With observations, it may be
// exercised on them, under a rule from methods/exercise_rule.hpp.
#pragma once
#include "products/performances.hpp"
#include "records/BasketTerms"

namespace re {

struct Basket {
    using Terms = BasketTerms;
    enum Kind { AVERAGE, WORST, BEST };

    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        double level = terms.kind == WORST ? UNBOUNDED : 0;
        for (int leg = 0; leg < market.cells.leg_count; ++leg) {
            const double own = performance_today(terms, market, leg);
            level = terms.kind == AVERAGE ? level + own * market.schedule(terms.weights)[leg].value
                    : terms.kind == WORST ? min(level, own)
                                          : max(level, own);
        }
        return positive_part(terms.sign * (100 * level - terms.strike));
    }

    struct OnTwoStocks {
        using Wide = Lanes<double>;
        const Terms& terms;
        const Observations dates;
        const Schedule levels, weights;

        INLINE OnTwoStocks(const Terms& terms, const Market& market)
            : terms(terms),
              dates(market.observations(terms.observations, terms.dates)),
              levels(market.schedule(terms.initial_levels)),
              weights(market.schedule(terms.weights)) {}

        INLINE Wide payoff(const Wide& first, const Wide& second) const {
            const Wide a = first * (100 / levels[0].value), b = second * (100 / levels[1].value);
            const Wide level = terms.kind == AVERAGE ? a * weights[0].value + b * weights[1].value
                               : terms.kind == WORST ? min(a, b)
                                                     : max(a, b);
            return positive_part((level - terms.strike) * terms.sign);
        }
    };

    // The control is the mean of the legs over their forwards, when the option ends.
    template <class Real, int N, bool EARLY, bool FOR_FITTING = false> struct Option : PathPayoff {
        using V = Lanes<Real>;
        using Recorder = Option<Real, N, EARLY, true>;
        static constexpr bool RECORDS = FOR_FITTING;

        struct Constants {
            Performances<Real, N> performances;
            Real weights[N], sign, strike;
            int kind;
        };
        struct Date {
            Real discount, per_growth[N], rule[EARLY ? RULE_TERMS : 1];
        };

        static INLINE Scaling prepare(const Terms& terms, const Market& market, const Timeline&,
                                      const Distribution& stock, Constants& c) {
            c.performances.prepare(terms, market);
            c.sign = Real(terms.sign);
            c.strike = Real(terms.strike / 100);
            c.kind = terms.kind;
            double size = 1 + terms.strike / 100;
            for (int leg = 0; leg < N; ++leg) {
                c.weights[leg] = Real(market.schedule(terms.weights)[leg].value);
                size += 2 * performance_today(terms, market, leg);
            }
            return stock.known_mean ? with_control(scaling(100, size), 1) : scaling(100, size);
        }
        static INLINE void prepare_date(const Terms&, const Market& market,
                                        const Timeline& timeline, int n, Date& date) {
            const double time = timeline.time(n);
            date.discount = Real(market.discount(time));
            if (!timeline.observed(n)) return;
            ROLLED for (int leg = 0; leg < N; ++leg)
                date.per_growth[leg] = Real(1 / market.leg(leg).growth(time));
            if (EARLY && timeline.rules)
                for (int k = 0; k < RULE_TERMS; ++k)
                    date.rule[k] = Real(timeline.rules[n * RULE_TERMS + k]);
        }

        V amount, control;
        Mask held;

        INLINE void start(const Constants&, const Date&, const Arrival<Real>&) {
            amount = control = 0;
            held = true;
        }
        INLINE void observe(const Constants& c, const Date& date, const Arrival<Real>& path) {
            // The three best or worst, or else the average and how far the extremes lie from it.
            const Real side = c.kind == WORST ? -1 : 1;
            V first = Real(-1e30), second = first, third = first, last = -first, average = 0,
              forwards = 0;
            UNROLL for (int leg = 0; leg < N; ++leg) {
                const V growth = exp2(path.log2_legs[leg]);
                const V own = growth * (exp2(c.performances.log2_today[leg]) * side);
                third = max(third, min(second, own));
                second = max(second, min(first, own));
                first = max(first, own);
                last = min(last, own);
                average = fma(own, V(c.weights[leg]), average);
                forwards = fma(growth, V(date.per_growth[leg] * c.weights[leg]), forwards);
            }
            const V level = c.kind == AVERAGE ? average : first * side;
            const V gain = (level - c.strike) * (c.sign * date.discount);
            Mask ends = held;
            if constexpr (EARLY) {
                const V state[RULE_STATES] = {
                    level - c.strike,
                    c.kind == AVERAGE ? first - average : N > 1 ? first - second : V(0),
                    N < 3 ? V(0) : c.kind == AVERAGE ? average - last : first - third};
                if constexpr (RECORDS) path.record(gain, state);
                if (!path.last)
                    ends = held & (gain > V(0)) & (gain > continuation(date.rule, state));
            }
            amount = select(ends, positive_part(gain), amount);
            control = select(ends, forwards, control);
            held = held & !ends;
        }
        INLINE Settlement<Real> settle(const Constants&, const Date&, const V&) const {
            return {amount, control};
        }
    };
    template <int N> struct Of {
        template <class Real> using AtExpiry = Option<Real, N, false>;
        template <class Real> using Early = Option<Real, N, true>;
    };
};

}  // namespace re
