// What the convertible models share. Amounts are per 100 of face.
#pragma once
#include "core/cells.hpp"
#include "products/accrual.hpp"

namespace re {

constexpr double TIE = 1e-9;  // relative differences under this are ties

template <class Terms> INLINE double parity_per_share(const Terms& terms) {
    return 100 / terms.conversion_price;
}

template <class Terms> INLINE double value_at_maturity(const Terms& terms, const Market& market) {
    return max(terms.redemption, parity_per_share(terms) * market.spot);
}

// Today's value, at the issuer's rate, of the coupons in (after, until].
template <class Terms>
SHARED_CODE double risky_coupons(const Terms& terms, const Market& market, double after,
                                 double until) {
    const Schedule coupons = market.schedule(terms.coupons);
    double sum = 0;
    for (int i = coupons.count_through(after), end = coupons.count_through(until); i < end; ++i)
        sum += coupons[i].value * market.risky_discount(coupons[i].time);
    return sum;
}

// A model replaces what it sees differently.
template <class BondTerms> struct Bond {
    using Terms = BondTerms;

    static INLINE double at_default(const Terms& terms, const Market&) {
        return 100 * terms.recovery;
    }
    static INLINE double accrued(const Terms& terms, const Market& market) {
        return accrued_at(terms, market, 0);
    }
    static INLINE double floor(const Terms& terms, const Market& market) {
        return risky_coupons(terms, market, 0, market.years) +
               terms.redemption * market.risky_discount(market.years);
    }
};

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

// How a bond ends: two chances, and the mean time that is left. Only clauses have resets.
enum EndingFigure { CALL_CHANCE, PUT_CHANCE, LIFE, RESET_CHANCE };

}  // namespace re
