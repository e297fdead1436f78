// A note on the worst performance, which pays coupons above one barrier and ends above another.
#pragma once
#include "products/performances.hpp"
#include "records/AutocallableTerms"

namespace re {

// With LIFE, it pays the years until it ends.
template <bool LIFE> struct AutocallableModel {
    using Terms = AutocallableTerms;
    static constexpr double TIE = 1e-6;  // a level this near a barrier is on it

    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        if (terms.ended) return 0;
        if (LIFE) return market.shock.output == 1;
        double worst = UNBOUNDED;
        for (int leg = 0; leg < market.cells.leg_count; ++leg)
            worst = min(worst, performance_today(terms, market, leg) * (1 + 1e-12));
        const double coupons = (worst >= terms.coupon_barrier) * (1 + terms.missed_coupons);
        const bool whole = worst >= market.schedule(terms.autocalls)[0].value ||
                           (!terms.knocked_in && worst >= terms.knock_in_barrier);
        return 100 * (terms.period_coupon * coupons + (whole ? 1 : min(1.0, worst)));
    }

    // With SMOOTH, each condition holds in part near its barrier, and a path carries weights.
    template <class Real, int N, bool SMOOTH> struct Note : PathPayoff {
        using V = Lanes<Real>;
        using Guided = Note<Real, N, true>;
        static constexpr bool STOPS_EARLY = true;

        struct Constants {
            Performances<Real, N> performances;
            Real coupon, coupon_level, knock_in_level, memory, missed, lowest,
                alive;  // levels are log2
            bool daily;
        };
        struct alignas(ON_GPU ? 16 : 8) Date {
            Real discount, autocall_level, per_width;
            int pays;
            Real years;
        };

        static INLINE Real level_of(double barrier) {
            return Real(log2(max(barrier, 1e-60)) - TIE);
        }
        static INLINE Scaling prepare(const Terms& terms, const Market& market, const Timeline&,
                                      const Distribution&, Constants& c) {
            c.performances.prepare(terms, market);
            c.coupon = Real(terms.period_coupon);
            c.coupon_level = level_of(terms.coupon_barrier);
            c.knock_in_level = level_of(terms.knock_in_barrier);
            c.memory = Real(terms.memory);
            c.missed = Real(terms.missed_coupons);
            c.lowest = terms.knocked_in ? -1000 : 1000;
            c.alive = !terms.ended;
            c.daily = terms.daily;
            return scaling(LIFE ? 1 : 100, 4);
        }
        // For LIFE, the shock's output may name a date, counted from 1, whose chance is wanted.
        static INLINE void prepare_date(const Terms& terms, const Market& market,
                                        const Timeline& timeline, int n, Date& date) {
            const Schedule dates = market.schedule(terms.autocalls);
            const double time = timeline.time(n);
            const int number = dates.count_before(time), wanted = market.shock.output;
            const bool pays = timeline.observed(n) && dates.count_through(time) > number;
            const double gap = time - (number ? dates[number - 1].time : 0);
            date = {Real(market.discount(time)), level_of(pays ? dates[number].value : 0),
                    Real(LN2 / smoothing_width(market, gap)), pays,
                    Real(wanted ? number + 1 == wanted : market.remaining(time))};
        }

        V alive, missed, lowest, paid;

        INLINE Mask running() const { return alive > V(0); }
        INLINE void start(const Constants& c, const Date&, const Arrival<Real>&) {
            alive = c.alive;
            missed = c.missed;
            lowest = c.lowest;
            paid = 0;
        }
        SHARED_CODE void observe(const Constants& c, const Date date, const Arrival<Real>& path) {
            const V worst = c.performances.log2_worst(path);
            if (c.daily) lowest = min(lowest, worst);
            if (!date.pays) return;
            const auto reaches = [&](const V& level, Real barrier) LAMBDA {
                if (!SMOOTH) return select(level >= barrier, V(1), V(0));
                return clamp(fma(level - barrier, V(date.per_width), V(Real(0.5))), V(0), V(1));
            };
            const V earns = reaches(worst, c.coupon_level),
                    ends = reaches(worst, date.autocall_level);
            V cash = fma(earns * c.coupon, 1 + missed, ends);
            missed = (1 - earns) * (missed + c.memory);
            if (__builtin_expect(path.last, false)) {
                const V loss =
                    (1 - reaches(min(lowest, worst), c.knock_in_level)) * positive_part(1 - exp2(worst));
                cash = fma(1 - ends, 1 - loss, cash);
            }
            if (LIFE)
                paid = fma(alive * (path.last ? V(1) : ends), V(date.years), paid);
            else
                paid = fma(alive * cash, V(date.discount), paid);
            alive *= 1 - ends;
        }
        INLINE Settlement<Real> settle(const Constants&, const Date&, const V&) const {
            return {paid, 0};
        }
    };
    template <int N> struct Of {
        template <class Real> using Payoff = Note<Real, N, false>;
    };
};

struct Autocallable : AutocallableModel<false> {};
struct AutocallableLife : AutocallableModel<true> {};

}  // namespace re
