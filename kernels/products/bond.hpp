// What the two convertible models share. Amounts are per 100 of face.
#pragma once
#include "core/cells.hpp"

namespace re {

constexpr double TIE = 1e-9;  // relative differences under this are ties

template <class Terms> INLINE double parity_per_share(const Terms& terms) {
    return 100 / terms.conversion_price;
}

template <class Terms> INLINE double value_at_maturity(const Terms& terms, const Market& market) {
    return max(terms.redemption, parity_per_share(terms) * market.spot);
}

// The outputs of the bond without its options.
template <class Convertible> struct StraightBond {
    using Terms = typename Convertible::Terms;
    enum Output { FLOOR, ACCRUED };

    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        return market.shock.output == FLOOR ? terms.redemption : 0;
    }
    static INLINE double formula(const Terms& terms, const Market& market) {
        return market.shock.output == FLOOR ? Convertible::floor(terms, market)
                                            : Convertible::accrued(terms, market);
    }
};

enum Chance { CALL_CHANCE, PUT_CHANCE, RESET_CHANCE };

}  // namespace re
