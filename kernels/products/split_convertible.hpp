// The Tsiveriotis-Fernandes convertible: what it pays in shares is discounted at the riskless rate,
// and what it pays in cash at the issuer's.
#pragma once
#include "products/dated_convertible.hpp"
#include "records/SplitConvertibleTerms"

namespace re {

template <bool ENDINGS> struct SplitModel : Bond<SplitConvertibleTerms> {
    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        return ENDINGS ? 0 : value_at_maturity(terms, market);
    }

    struct Rules : DatedRules<Terms, 2, ENDINGS> {
        template <class Axis, class Fields>
        INLINE void at_date(double time, const Axis& axis, Fields& fields) const {
            apply_date(*this, time, axis, fields);
        }

        // Both parts are held discounted at the riskless rate, so the cash part pays its spread
        // here.
        template <int FIELDS, int M>
        INLINE double decay(double earlier, double later, Wide (&fields)[FIELDS][M]) const {
            const Market& market = this->market;
            const double survival = exp(market.log_survival(later) - market.log_survival(earlier));
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) fields[Rules::CASH][i] *= survival;
            this->age(later - earlier, fields);
            return 1 - survival;
        }
    };

    template <class Solve>
    static INLINE Value by_grid(const Terms& terms, const Market& market, Solve solve) {
        CountedCalls counted;
        return solve_dated(Rules{{{}, terms, market, counted}}, solve);
    }
};

struct SplitConvertible : SplitModel<false> {};
struct SplitConvertibleEndings : SplitModel<true> {};

}  // namespace re
