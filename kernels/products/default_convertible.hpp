// The jump-to-default convertible (Ayache, Forsyth and Vetzal, 2003), with a hazard that rises as
// the stock falls.
#pragma once
#include "methods/grid/jumps.hpp"
#include "products/dated_convertible.hpp"
#include "records/DefaultConvertibleTerms"

namespace re {

template <bool ENDINGS> struct DefaultModel : Bond<DefaultConvertibleTerms> {
    enum Output { PRICE, FLOOR, HAZARD_SCALE };
    static constexpr double MOST_HAZARD = 10;

    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        if (ENDINGS) return 0;
        const int output = market.shock.output;
        return output == PRICE ? value_at_maturity(terms, market)
               : output == FLOOR ? terms.redemption
                                 : 1;
    }

    struct Rules : DatedRules<Terms, 1, ENDINGS> {
        static constexpr bool DEFAULTS = true;
        double per_spread;  // 1 / (1 - recovery)

        // The integral of the hazard that the credit curve implies.
        INLINE double implied(double time) const {
            return -this->market.log_survival(time) * per_spread;
        }
        // The axis follows a survivor's usual drift, which is all of it if the hazard is flat.
        INLINE double extra_growth(double time) const {
            return exp(this->terms.default_drop * implied(time));
        }
        // Otherwise the drift may stop, or carry a fallen stock back to where the hazard is usual.
        INLINE AxisShape shape() const {
            const Market& market = this->market;
            AxisShape shape;
            if (this->terms.credit_elasticity == 0) return shape;
            const double spread = market.base.spread.flat + market.base.spread_shift;
            const double drift = this->terms.default_drop * abs(spread) * per_spread * market.years;
            shape.room_below = drift;
            shape.room_above = drift + positive_part(log(this->terms.hazard_spot / market.spot));
            shape.reads_low_stock = true;
            return shape;
        }

        INLINE Jumps jumps(double earlier, double later) const {
            const Terms& terms = this->terms;
            const Market& market = this->market;
            const double middle = 0.5 * (earlier + later), before = implied(earlier);
            const double usual = implied(later) - before, discount = market.discount(middle);
            const double left = this->convertible_at(middle) ? 1 - terms.default_drop : 0;
            return {terms.hazard_scale * usual,
                    MOST_HAZARD * (market.remaining(later) - market.remaining(earlier)),
                    terms.hazard_spot,
                    terms.credit_elasticity,
                    terms.default_drop,
                    terms.default_drop * usual,
                    exp(market.log_growth(middle) + terms.default_drop * (before + 0.5 * usual)),
                    {left * parity_per_share(terms) * discount, 100 * terms.recovery * discount}};
        }

        template <class Axis, class Fields>
        INLINE void at_date(double time, const Axis& axis, Fields& fields) const {
            apply_date(*this, time, axis, fields);
        }
        template <class Fields>
        INLINE double decay(double earlier, double later, Fields& fields) const {
            this->age(later - earlier, fields);
            return 0;
        }
    };

    // The scale at which the chance of surviving to maturity is the credit curve's. The log of the
    // mean hazard is nearly linear in the log of the scale, so secants find it in a few marches.
    struct ScaleSearch {
        double wanted, guess = 0, last_guess = 0, last_gap = 0;
        int tries = 0;

        INLINE bool accepts(double survival) {
            const double gap = log(max(1e-300, -log(max(1e-300, survival))) / wanted);
            if (abs(gap * wanted) < 1e-7) return true;
            const double slope =
                tries++ && guess != last_guess ? (gap - last_gap) / (guess - last_guess) : 1;
            last_guess = guess;
            last_gap = gap;
            // Any lower, and a worthless stock's hazard would come off its cap.
            guess = max(-50.0, guess - clamp(gap / clamp(slope, 0.02, 2.0), -3.0, 3.0));
            return false;
        }
    };

    // The floor is the same bond without its options, and survival is one that pays 1 or nothing.
    template <class Solve>
    static INLINE Value by_grid(const Terms& given, const Market& market, Solve solve) {
        const int output = ENDINGS ? PRICE : market.shock.output;
        const double per_spread = 1 / (1 - given.recovery);
        Terms terms = given;
        if (output != PRICE) {
            terms.calls = terms.puts = terms.counted_days = {};
            terms.conversion_start = UNBOUNDED;
        }
        ScaleSearch search = {-market.log_survival(market.years) * per_spread};
        if (output == HAZARD_SCALE) {
            const bool flat =
                !terms.credit_elasticity && search.wanted < MOST_HAZARD * market.years;
            if (flat || search.wanted < 1e-7) return 1;
            terms.coupons = {};
            terms.recovery = 0;
            terms.redemption = 1 / market.discount(market.years);
        }
        CountedCalls counted;
        ROLLED while (search.tries < 40) {
            if (output == HAZARD_SCALE) terms.hazard_scale = exp(search.guess);
            const Value value = solve_dated(Rules{{{}, terms, market, counted}, per_spread}, solve);
            if (output != HAZARD_SCALE || value.status) return value;
            if (search.accepts(value.price)) return terms.hazard_scale;
        }
        return NO_HAZARD;
    }
};

struct DefaultConvertible : DefaultModel<false> {};
struct DefaultConvertibleEndings : DefaultModel<true> {};

}  // namespace re
