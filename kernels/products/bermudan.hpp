// A call or put that may be exercised on its observation dates and at expiry.
#pragma once
#include "products/terminal.hpp"
#include "records/BermudanTerms"

namespace re {

struct Bermudan : TerminalProduct<Bermudan, BermudanTerms> {
    static INLINE Terminal<double> payoff(const Terms& terms) {
        return vanilla_payoff(terms.sign, terms.strike);
    }

    struct Rules : ExpiryRules {
        INLINE Observations dates() const {
            return market.observations(terms.observations, terms.dates);
        }
        INLINE double date_before(double time) const { return dates().date_before(time); }

        template <int M>
        INLINE void at_date(double time, const Axis<M>& axis, Wide (&fields)[1][M]) const {
            if (time == market.years || !dates().falls_on(time)) return;
            const double weight = terms.sign * market.discount(time);
            Wide gain[M];
            UNROLL_ON_GPU for (int i = 0; i < M; ++i)
                gain[i] = (axis.stock(i) - terms.strike) * weight - fields[0][i];
            axis.where_positive(
                gain, [&](int i, const Wide&, const Wide& mean) LAMBDA { fields[0][i] += mean; });
        }
    };
};

}  // namespace re
