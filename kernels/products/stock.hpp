// A share.
#pragma once
#include "core/cells.hpp"
#include "records/StockTerms"

namespace re {

struct Stock {
    using Terms = StockTerms;
    static INLINE double intrinsic(const Terms&, const Market& market) { return market.spot; }
    static INLINE double at_default(const Terms&, const Market&) { return 0; }
};

}  // namespace re
