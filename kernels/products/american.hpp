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
