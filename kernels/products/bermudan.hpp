// A call or put that may be exercised on its observation dates and at expiry.
#pragma once
#include "products/terminal.hpp"
#include "records/BermudanTerms"

namespace re {

struct Bermudan : TerminalProduct<Bermudan, BermudanTerms> {
    static INLINE Terminal<double> payoff(const Terms& terms) {
        return vanilla_payoff(terms.sign, terms.strike);
    }

    static INLINE double at_default(const Terms& terms, const Market& market) {
        const Observations dates = market.observations(terms.observations, terms.dates);
        double best = market.discount(market.years);
        for (int i = 0; i < dates.count; ++i) best = max(best, market.discount(dates.time(i)));
        return payoff(terms).at(0.0) * best;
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
