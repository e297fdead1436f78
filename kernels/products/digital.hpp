// Pays cash, or one share, if it ends in the money.
#pragma once
#include "products/terminal.hpp"
#include "records/DigitalTerms"

namespace re {

struct Digital : TerminalProduct<Digital, DigitalTerms> {
    static INLINE Terminal<double> payoff(const Terms& terms) {
        return {terms.sign, terms.strike, terms.shares, terms.cash};
    }
};

}  // namespace re
