// A bond's accrued interest, under its day count.
#pragma once
#include "core/market.hpp"
#include "records/DayCount"

namespace re {

struct CivilDate {
    int month, day;  // months run on from year to year

    // Years start in March here, so that a leap day comes last and month lengths repeat in fives.
    INLINE explicit CivilDate(int days_since_1970) {
        int left = days_since_1970 + 719468;
        const int centuries = (4 * left + 3) / 146097;
        left -= 146097 * centuries / 4;
        const int years = (4 * left + 3) / 1461;
        left -= 1461 * years / 4;
        const int months = (5 * left + 2) / 153;
        month = 12 * (100 * centuries + years) + months;
        day = left - (153 * months + 2) / 5 + 1;
    }
};

// As if every month had 30 days.
static OUTLINE int days_in_thirties(int today, double start, double end, bool european) {
    const CivilDate from(ceiling(today + 365 * start - 0.5)), to(ceiling(today + 365 * end - 0.5));
    const int last = european || from.day >= 30 ? min(to.day, 30) : to.day;
    return 30 * (to.month - from.month) + last - min(from.day, 30);
}

template <class Terms>
SHARED_CODE double accrued_at(const Terms& terms, const Market& market, double time) {
    const Schedule coupons = market.schedule(terms.coupons);
    const int next = coupons.count_through(time);
    if (next == coupons.count) return 0;
    const double start = next ? coupons[next - 1].time : terms.accrual_start;
    const Point& coupon = coupons[next];
    if (terms.day_count < THIRTY_360)
        return coupon.value * positive_part(time - start) / (coupon.time - start);
    const auto days_until = [&](double end) LAMBDA {
        return days_in_thirties(terms.valuation_day, start, end, terms.day_count == THIRTY_E_360);
    };
    return coupon.value * days_until(time) / max(1, days_until(coupon.time));
}

}  // namespace re
