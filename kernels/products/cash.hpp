// A unit of currency.
#pragma once
#include "core/cells.hpp"
#include "records/CashTerms"

namespace re {

struct Cash {
    using Terms = CashTerms;
    static INLINE double intrinsic(const Terms&, const Market&) { return 1; }
    static INLINE double at_default(const Terms&, const Market&) { return 1; }
};

}  // namespace re
