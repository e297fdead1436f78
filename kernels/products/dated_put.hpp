// When a simulated holder takes a put that has a date and no trigger.
#pragma once
#include "core/normal.hpp"
#include "products/bond.hpp"

namespace re {

// Keeping the bond from `time` until `end`, and then taking the better of `cash` and the shares.
struct Keeping {
    double coupons, cash, growth, dividends, variance, share_discount, cash_discount;

    template <class Terms>
    INLINE Keeping(const Terms& terms, const Market& market, double time, double end, double cash)
        : coupons(risky_coupons(terms, market, time, end)),
          cash(cash),
          growth(market.growth(end) / market.growth(time)),
          dividends(0),
          variance(market.variance(end) - market.variance(time)),
          share_discount(market.discount(end) / market.discount(time)),
          cash_discount(market.risky_discount(end) / market.risky_discount(time)) {
        coupons /= market.risky_discount(time);
        const Schedule paid = market.dividends();
        for (int i = paid.count_through(time), last = paid.count_through(end); i < last; ++i)
            dividends += market.dividend_scale() * paid[i].value * parity_per_share(terms) *
                         market.growth(end) / market.growth(paid[i].time);
    }

    INLINE double worth(double parity) const {
        const double forward = max(1e-30, parity * growth - dividends);
        const Moneyness d(forward, cash, variance);
        return coupons + share_discount * forward * normal_cdf(d.upper) +
               cash_discount * cash * normal_cdf(-d.lower);
    }
};

// The parity below which put number `n` beats keeping the bond until the next put or maturity.
// Keeping is valued without the clauses. An error in this level costs only its square.
template <class Terms>
OUTLINE double parity_worth_putting(const Terms& terms, const Market& market, int n) {
    const Schedule puts = market.schedule(terms.puts);
    const auto cash_of = [&](const Point& put) LAMBDA {
        return put.value + accrued_at(terms, market, put.time);
    };
    const double time = puts[n].time, offered = cash_of(puts[n]);
    const double last_coupon = market.schedule(terms.coupons).amount_on(market.years);
    Keeping to_maturity(terms, market, time, market.years, terms.redemption + last_coupon);
    to_maturity.coupons -= last_coupon * to_maturity.cash_discount;
    const Keeping to_next = n + 1 < puts.count
                                ? Keeping(terms, market, time, puts[n + 1].time, cash_of(puts[n + 1]))
                                : to_maturity;
    double low = 0, high = offered;
    ROLLED for (int halving = 0; halving < 40; ++halving) {
        const double parity = 0.5 * (low + high);
        (max(to_maturity.worth(parity), to_next.worth(parity)) < offered ? low : high) = parity;
    }
    return low;
}

}  // namespace re
