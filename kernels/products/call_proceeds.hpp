// What a called holder gets, in today's money: the better of cash and shares, with any make-whole,
// chosen when any notice has run out.
#pragma once
#include "core/normal.hpp"
#include "methods/grid/axis.hpp"
#include "products/bond.hpp"

namespace re {

// A table of extra shares by date and stock price, on one date.
class MakeWhole {
    const Point *earlier, *later;  // rows of (stock price, shares for 100 of face)
    int prices = 0;
    double weight = 0;

    INLINE double shares(int k) const {
        return earlier[k].value + weight * (later[k].value - earlier[k].value);
    }

public:
    SHARED_CODE MakeWhole(const Schedule dates, const Schedule table, double time)
        : earlier(table.points), later(table.points) {
        if (!dates.count) return;
        const int next = dates.count_before(time);
        const int first = max(next - 1, 0), second = min(next, dates.count - 1);
        prices = table.count / dates.count;
        earlier += first * prices;
        later += second * prices;
        if (first < second)
            weight = (time - dates[first].time) / (dates[second].time - dates[first].time);
    }

    template <int M> INLINE void add(const Axis<M>& axis, Wide (&ratios)[M]) const {
        ROLLED for (int k = 1; k < prices; ++k) {
            const double low = earlier[k - 1].time, high = earlier[k].time, start = shares(k - 1);
            const double slope = (shares(k) - start) / (high - low);
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
                const Wide stock = axis.stock(i);
                ratios[i] += select((stock >= low) & (stock < high),
                                    fma(stock - low, Wide(slope), Wide(start)), Wide(0));
            }
        }
    }
};

// The mean of the larger of `cash` and a lognormal amount.
SHARED_CODE Wide better_of(const Wide& mean, const Wide& cash, double deviation) {
    const Wide upper = log(mean * reciprocal(cash) + 1e-30) * (1 / deviation) + 0.5 * deviation;
    return mean * normal_cdf(upper) + normal_cdf(deviation - upper) * cash;
}

// The stock that a holder would get once `end` has come is this line in its price at `time`.
template <class Rules> INLINE Linear forward_line(const Rules& rules, double time, double end) {
    const Market& market = rules.market;
    const Schedule dividends = market.dividends();
    const double growth = market.growth(end);
    Linear line = {growth / market.growth(time), 0};
    for (int i = dividends.count_through(time), last = dividends.count_through(end); i < last; ++i)
        line.cash -= rules.dividend(market.dividend_scale() * dividends[i].value) * growth /
                     market.growth(dividends[i].time);
    return line;
}

// The holder chooses at `choice`, and gets any cash at `end`. The hazard stays as it is now.
template <class Rules, int M>
INLINE void raise_to_waiting(const Rules& rules, const Axis<M>& axis, const Wide (&ratios)[M],
                             double time, double choice, double end, double cash,
                             Wide (&proceeds)[M]) {
    const Market& market = rules.market;
    const Schedule coupons = market.schedule(rules.terms.coupons);
    double interest = 0;
    for (int i = coupons.count_through(time), last = coupons.count_through(end); i < last; ++i)
        (coupons[i].time > choice + SAME_DATE ? cash : interest) +=
            coupons[i].value * market.discount(coupons[i].time);
    const double discount = rules.convertible_at(choice) ? market.discount(choice) : 0;
    const double deviation = sqrt(max(1e-20, market.variance(choice) - market.variance(time)));
    const Linear forward = forward_line(rules, time, choice);
    const auto jumps = rules.jumps(time, choice);
    const double cash_wait = (end - choice) / (choice - time);
    UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
        const Wide stock = axis.stock(i);
        Wide shares =
            positive_part(fma(stock, Wide(forward.shares), Wide(forward.cash))) * ratios[i];
        Wide survival = 1, recovered = 0, repaid = cash;
        if constexpr (Rules::DEFAULTS) {
            const Wide hazard = jumps.hazard(stock), recovery = jumps.recovered(stock);
            shares *= exp(hazard * jumps.drop);
            survival = exp(-hazard);
            recovered = (1 - survival) * recovery;
            if (choice < end) repaid = fma(repaid - recovery, exp(-hazard * cash_wait), recovery);
        }
        const Wide waiting = better_of(shares * discount, repaid, deviation) + interest;
        proceeds[i] = max(proceeds[i], fma(survival, waiting, recovered));
    }
}

// With notice, the holder takes the best of three plans: to convert now, to choose when it runs
// out, or to choose on the eve of its last ex-date (as in Black, 1975).
template <class Rules, int M>
INLINE void call_proceeds(const Rules& rules, const Axis<M>& axis, double time, double price,
                          Wide (&proceeds)[M]) {
    const auto& terms = rules.terms;
    const Market& market = rules.market;
    const double end = min(time + terms.call_notice, market.years);
    const double cash = (price + accrued_at(terms, market, end)) * market.discount(end);
    Wide ratios[M];
    UNROLL_ON_GPU for (int i = 0; i < M; ++i) ratios[i] = parity_per_share(terms);
    MakeWhole(market.schedule(terms.make_whole_dates), market.schedule(terms.make_whole), time)
        .add(axis, ratios);
    const double discount = rules.convertible_at(time) ? market.discount(time) : 0;
    const Wide at_once = end == time ? cash : 0;
    UNROLL_ON_GPU for (int i = 0; i < M; ++i)
        proceeds[i] = max(axis.stock(i) * (ratios[i] * discount), at_once);
    const double eve = market.dividends().date_before(end + 2 * SAME_DATE) - 4 * SAME_DATE;
    ROLLED for (double choice = end; choice > time; choice = choice > eve ? eve : 0)
        raise_to_waiting(rules, axis, ratios, time, choice, end, cash, proceeds);
}

}  // namespace re
