// When a simulated holder takes a put that has a date and no trigger.
#pragma once
#include "core/normal.hpp"
#include "products/bond.hpp"

namespace re {

// A value whose cash is discounted at the issuer's rate, and whose shares are not.
struct Parts {
    double cash, shares;

    INLINE double total() const { return cash + shares; }
};

// Keeping the bond from `time` until `end`, without its clauses. Values are as at `time`.
struct Keeping {
    double cash_discount, share_discount, coupons, growth, variance, dividends = 0;

    template <class Terms>
    INLINE Keeping(const Terms& terms, const Market& market, double time, double end)
        : cash_discount(market.risky_discount(end) / market.risky_discount(time)),
          share_discount(market.discount(end) / market.discount(time)),
          coupons(risky_coupons(terms, market, time, end) / market.risky_discount(time)),
          growth(market.growth(end) / market.growth(time)),
          variance(positive_part(market.variance(end) - market.variance(time))) {
        const Schedule paid = market.dividends();
        for (int i = paid.count_through(time), last = paid.count_through(end); i < last; ++i)
            dividends += market.dividend_scale() * paid[i].value * parity_per_share(terms) *
                         market.growth(end) / market.growth(paid[i].time);
    }

    INLINE double forward(double parity) const { return max(1e-30, parity * growth - dividends); }

    // Where `end` is maturity. Converting then gives up the last coupon.
    SHARED_CODE Parts to_maturity(double parity, double redemption, double last_coupon) const {
        const double cash = redemption + last_coupon;
        const Moneyness d(forward(parity), cash, variance);
        return {coupons + cash_discount * (cash * normal_cdf(-d.lower) - last_coupon),
                share_discount * forward(parity) * normal_cdf(d.upper)};
    }

    // Where `then` gives the value at `end`, by parity.
    template <class Then> INLINE double to_date(double parity, Then then) const {
        constexpr double STEP = 0.25;
        double sum = 0;
        ROLLED for (double z = -5; z <= 5; z += STEP) {
            const Parts parts = then(forward(parity) * exp(z * sqrt(variance) - 0.5 * variance));
            sum += normal_density(z) * (cash_discount * parts.cash + share_discount * parts.shares);
        }
        return coupons + STEP * sum;
    }
};

// The parity below which put number `n` beats keeping the bond, with the next put if there is one.
// An error in this level costs only its square.
template <class Terms>
OUTLINE double parity_worth_putting(const Terms& terms, const Market& market, int n) {
    const Schedule puts = market.schedule(terms.puts);
    const auto cash_of = [&](const Point& put) LAMBDA {
        return put.value + accrued_at(terms, market, put.time);
    };
    const Point &put = puts[n], &next = puts[min(n + 1, puts.count - 1)];
    const Keeping until_next(terms, market, put.time, next.time);
    const Keeping after(terms, market, next.time, market.years);
    const double last_coupon = market.schedule(terms.coupons).amount_on(market.years);
    const double offered = cash_of(put), offered_next = n + 1 < puts.count ? cash_of(next) : 0;
    const auto at_next = [&](double parity) LAMBDA {
        const Parts kept = after.to_maturity(parity, terms.redemption, last_coupon);
        return kept.total() < offered_next ? Parts{offered_next, 0} : kept;
    };
    double low = 0, high = offered;
    ROLLED for (int halving = 0; halving < 30; ++halving) {
        const double parity = 0.5 * (low + high);
        const double kept =
            offered_next ? until_next.to_date(parity, at_next) : at_next(parity).total();
        (kept < offered ? low : high) = parity;
    }
    return low;
}

}  // namespace re
