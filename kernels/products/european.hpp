// A call or put, exercised at expiry.
#pragma once
#include "products/terminal.hpp"
#include "records/EuropeanTerms"

namespace re {

struct European : TerminalProduct<European, EuropeanTerms> {
    static INLINE Terminal<double> payoff(const Terms& terms) {
        return vanilla_payoff(terms.sign, terms.strike);
    }
};

}  // namespace re
