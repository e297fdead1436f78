// A unit of currency, paid at expiry.
#pragma once
#include "core/cells.hpp"
#include "records/DatedCashTerms"

namespace re {

struct DatedCash {
    using Terms = DatedCashTerms;

    static INLINE double formula(const Terms&, const Market& market) {
        return market.discount(market.years);
    }
    static INLINE double intrinsic(const Terms&, const Market&) { return 1; }
    static INLINE double at_default(const Terms& terms, const Market& market) {
        return formula(terms, market);
    }
};

}  // namespace re
