// Pays the stock to a power at expiry.
#include "methods/payoff.hpp"
#include "records/PowerTerms"

namespace re {

struct Power {
    using Terms = PowerTerms;
    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        return exp(terms.exponent * log(market.spot));
    }

    template <class Real> struct Payoff : PathPayoff {
        struct Constants {
            Real exponent;
        };
        static INLINE Scaling prepare(const Terms& terms, const Market& market, const Timeline&,
                                      const Distribution&, Constants& constants) {
            constants = {Real(terms.exponent)};
            return scaling(market.discount(market.years) * intrinsic(terms, market), 4);
        }
        INLINE void start(const Constants&, const Date&, const Arrival<Real>&) {}
        INLINE void observe(const Constants&, const Date&, const Arrival<Real>&) {}
        INLINE Settlement<Real> settle(const Constants& constants, const Date&,
                                       const Lanes<Real>& log2_level) const {
            return {exp2(log2_level * constants.exponent), 0};
        }
    };
};

}  // namespace re
