// What the two convertible models share. Amounts are per 100 of face.
#pragma once
#include "core/cells.hpp"
#include "records/BondQuestion"

namespace re {

constexpr double TIE = 1e-9;  // relative differences under this are ties

template <class Terms> INLINE double parity_per_share(const Terms& terms) {
    return 100 / terms.conversion_price;
}

template <class Terms> INLINE double value_at_maturity(const Terms& terms, const Market& market) {
    if (terms.question == BOND_FLOOR) return terms.redemption;
    return terms.question == PRICE ? max(terms.redemption, parity_per_share(terms) * market.spot)
                                   : 0;
}

}  // namespace re
