// One share's total return, against floating interest on the strike. Dividends and the floating
// rate pass through, so only borrow and the spread depend on the time that is left.
#pragma once
#include "core/cells.hpp"
#include "records/EquitySwapTerms"

namespace re {

struct EquitySwap {
    using Terms = EquitySwapTerms;

    // Interest so far is at the unshocked curve's shortest rate.
    static INLINE double owed(const Terms& terms, const Market& market) {
        const Curve& curve = market.base.rate;
        const double rate =
            curve.knots.count ? market.cells.knots[curve.knots.start].value : curve.flat;
        const double run = terms.age + min(market.shock.elapsed, market.years);
        return terms.strike * exp(rate * run + terms.funding_spread * (terms.age + market.years));
    }
    static INLINE double formula(const Terms& terms, const Market& market) {
        return market.forward(market.years) * market.discount(market.years) - owed(terms, market);
    }
    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        return market.spot - owed(terms, market);
    }
    static INLINE double at_default(const Terms& terms, const Market& market) {
        return -owed(terms, market);
    }
};

}  // namespace re
