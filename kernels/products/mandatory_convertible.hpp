// A bond that must convert at maturity: 100, less puts at the lower price, plus calls at the upper
// one, and coupons. Each option takes the volatility at its own strike.
#pragma once
#include "products/bond.hpp"
#include "products/terminal.hpp"
#include "records/MandatoryConvertibleTerms"

namespace re {

struct MandatoryConvertible : Bond<MandatoryConvertibleTerms> {
    static INLINE Terminal<double> option(const Terms& terms, int sign) {
        const double strike = sign < 0 ? terms.mandatory_price : terms.conversion_price;
        return {double(sign), strike, 100 / strike, -100};
    }

    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        return 100 + option(terms, -1).at(market.spot) + option(terms, 1).at(market.spot);
    }

    // `value_of` takes an option and its market.
    template <class Method>
    static INLINE Value replicate(const Terms& terms, const Market& market, Method value_of) {
        Value total = floor(terms, market) + 100 * market.discount(market.years);
        ROLLED for (int sign = -1; sign <= 1; sign += 2) {
            const Terminal<double> payoff = option(terms, sign);
            const Market own = market.at_strike(payoff.strike);
            if (const Status status = own.check()) return status;
            const Value part = value_of(payoff, own);
            if (part.status) return part;
            total = {total.price + part.price, total.delta + part.delta, total.gamma + part.gamma};
        }
        return total;
    }

    static INLINE Value formula(const Terms& terms, const Market& market) {
        return replicate(terms, market, [](const Terminal<double>& payoff, const Market& own) {
            return own.discount(own.years) *
                   payoff.mean(own.forward(own.years), own.variance(own.years));
        });
    }

    struct Rules : GridRules {
        const Terminal<double>& payoff;
        double discount, dividend_cap;

        INLINE double dividend(double cash) const { return min(cash, dividend_cap); }
        template <class Axis, class Fields>
        INLINE void at_expiry(const Axis& axis, Fields& fields) const {
            payoff.fill(axis, discount, fields[0]);
        }
    };

    template <class Solve>
    static INLINE Value by_grid(const Terms& terms, const Market& market, Solve solve) {
        return replicate(
            terms, market, [&](const Terminal<double>& payoff, const Market& own) LAMBDA {
                return solve(Rules{{}, payoff, own.discount(own.years), terms.dividend_cap}, &own);
            });
    }
};

}  // namespace re
