// A future, which is settled each day and so is not discounted, and a forward, which is.
#pragma once
#include "core/cells.hpp"
#include "records/ForwardTerms"

namespace re {

template <bool DISCOUNTED> struct Delivery {
    using Terms = ForwardTerms;
    enum Output { PRICE, CONTRACT_PRICE };

    static INLINE double gain(const Terms& terms, const Market& market, double forward) {
        if (market.shock.output == CONTRACT_PRICE)
            return terms.at_market ? forward : terms.contract_price;
        return (forward - terms.contract_price) * (DISCOUNTED ? market.discount(market.years) : 1);
    }
    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        return gain(terms, market, market.spot);
    }
    static INLINE double at_default(const Terms& terms, const Market& market) {
        return gain(terms, market, 0);
    }
    static INLINE double formula(const Terms& terms, const Market& market) {
        return gain(terms, market, market.forward_after_dividends());
    }
};

struct Future : Delivery<false> {};
struct Forward : Delivery<true> {};

}  // namespace re
