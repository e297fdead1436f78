// A call or put that may be exercised at any time, today included.
#pragma once
#include "products/terminal.hpp"
#include "records/AmericanTerms"

namespace re {

struct American : TerminalProduct<American, AmericanTerms> {
    static constexpr bool EXERCISES_EARLY = true;

    static INLINE Terminal<double> payoff(const Terms& terms) {
        return vanilla_payoff(terms.sign, terms.strike);
    }

    // Under negative rates the holder waits, until a knot of the curve or expiry.
    static INLINE double at_default(const Terms& terms, const Market& market) {
        const Slice& knots = market.base.rate.knots;
        double best = max(1.0, market.discount(market.years));
        for (int i = 0; i < knots.count; ++i)
            best = max(
                best, market.discount(min(market.years, market.cells.knots[knots.start + i].time)));
        return payoff(terms).at(0.0) * best;
    }

    struct Rules : ExpiryRules {
        static constexpr bool EXERCISES = true;

        INLINE Linear exercise(double time) const {
            const double weight = terms.sign * market.discount(time);
            return {weight, -weight * terms.strike};
        }
    };

    template <class Solve>
    static INLINE Value by_grid(const Terms& terms, const Market& market, Solve solve) {
        Value value = TerminalProduct::by_grid(terms, market, solve);
        value.price = max(intrinsic(terms, market), value.price);
        return value;
    }
};

}  // namespace re
