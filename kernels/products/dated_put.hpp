// When a simulated holder takes a put that has a date and no trigger.
//
// A lattice in log parity values the bond with its dated puts and a rough call, a day at a time,
// and so finds the parity below which each put is taken. A small error there hardly matters.
#pragma once
#include "methods/grid/stencil.hpp"
#include "products/bond.hpp"

namespace re {

// `on(day)` gives the Date of a clause convertible. Values are in today's money.
template <class Terms, class Dates>
INLINE void find_put_levels(const Terms& terms, const Market& market, int first_call, Dates on) {
    using V = Lanes<float>;
    constexpr int M = 8, SIZE = LANES * M;
    const auto time = [&](int day) LAMBDA { return market.years * day / terms.days; };
    const double variance = market.variance(market.years);
    const double reach = min(4.0, 0.3 + 4 * sqrt(variance) + abs(market.log_growth(market.years)));
    const double spacing = 2 * reach / SIZE;
    // About where the count of closes is complete.
    const double delay = 0.8 * sqrt(variance * terms.call_days / terms.days);
    const float called =
        terms.call_trigger > 0 ? float(100 * terms.call_trigger * exp(delay)) : 1e30f;

    V parity[M], cash[M], shares[M];
    UNROLL for (int i = 0; i < M; ++i) {
        parity[i] = exp(convert<float>(lane_index() * M + (i - SIZE / 2)) * float(spacing)) * 100.f;
        cash[i] = shares[i] = 0;
    }
    const int first_put = min(terms.days, int(market.schedule(terms.puts)[0].time / time(1)));
    ROLLED for (int day = terms.days; day >= max(1, first_put); --day) {
        auto& date = on(day);
        const float paid = date.coupons_paid, owed = date.call_cash;
        const float risky = date.cash_discount, riskless = date.share_discount;
        const float ending = day == terms.days ? 0 : day >= first_call ? called : 1e30f;
        UNROLL for (int i = 0; i < M; ++i) {
            const V converts =
                clamp(log(parity[i] * (1 / owed)) * float(1 / spacing) + 0.5f, V(0), V(1));
            shares[i] = select(parity[i] >= ending, converts * parity[i] * riskless, shares[i]);
            cash[i] = select(parity[i] >= ending, (1 - converts) * (owed * risky) + paid, cash[i]);
        }
        if (date.dated_put_cash > 0 && day < terms.days) {
            const float put = date.dated_put_cash;
            V kept[M], gaps = 0;  // in that day's money, as the holder weighs it
            UNROLL for (int i = 0; i < M; ++i)
                kept[i] = (cash[i] - paid) * (1 / risky) + shares[i] * (1 / riskless);
            // Each gap between nodes counts by the share of it in which the put is better.
            const V beyond = from_higher_lane(kept[0], 1);
            UNROLL for (int i = 0; i < M; ++i) {
                const V rise = (i + 1 < M ? kept[(i + 1) % M] : beyond) - kept[i];
                gaps += clamp((put - kept[i]) * reciprocal(max(rise, V(1e-6f))), V(0), V(1));
                cash[i] = select(kept[i] < put, V(paid + put * risky), cash[i]);
                shares[i] = select(kept[i] < put, V(0), shares[i]);
            }
            const double below = sum_lanes(gaps);
            const double level = below > 0 ? 100 * exp((below - SIZE / 2) * spacing) : 0;
            once_per_warp([&]() LAMBDA { date.dated_put_below = level; });
        }

        const double start = time(day - 1), end = time(day);
        const double step = positive_part(market.variance(end) - market.variance(start));
        const Schedule dividends = market.dividends();
        double drift = market.log_growth(end) - market.log_growth(start) - 0.5 * step;
        const int last = dividends.count_through(end);
        for (int i = dividends.count_through(start); i < last; ++i)  // at a parity of 80
            drift -= min(
                0.5, market.dividend_scale() * dividends[i].value * 1.25 / terms.conversion_price);
        const Stencil stencil(spacing, drift, step);
        stencil.apply(cash);
        stencil.apply(shares);
    }
}

}  // namespace re
