// A convertible with calls and puts on dates, whichever model has its credit.
#pragma once
#include "products/call_proceeds.hpp"
#include "products/counted_calls.hpp"

namespace re {

// The value is the sum of PARTS fields; a second holds what will be paid in cash. With ENDINGS, one
// more carries the figure that the shock's output names.
template <class Terms, int VALUE_PARTS, bool ENDINGS> struct DatedRules : GridRules {
    static constexpr int PARTS = VALUE_PARTS, FIELDS = PARTS + ENDINGS, CASH = PARTS - 1;
    static constexpr bool EXERCISES = true;
    static constexpr double WEEKDAY = 1 / 261.;
    const Terms& terms;
    const Market& market;
    CountedCalls& counted;

    INLINE double dividend(double cash) const { return min(cash, terms.dividend_cap); }
    INLINE bool convertible_at(double time) const {
        return time > terms.conversion_start - SAME_DATE;
    }
    INLINE Linear exercise(double time) const {
        if (!convertible_at(time)) return {0, -1e30};
        return {parity_per_share(terms) * market.discount(time), 0};
    }
    INLINE double date_before(double time) const {
        const double opening =
            terms.conversion_start < time - SAME_DATE ? terms.conversion_start : 0;
        return max(max(max(opening, market.schedule(terms.coupons).date_before(time)),
                       window().date_before(time)),
                   max(market.schedule(terms.calls).date_before(time),
                       market.schedule(terms.puts).date_before(time)));
    }

    template <int M> INLINE void at_expiry(const Axis<M>&, Wide (&fields)[FIELDS][M]) const {
        UNROLL for (int f = 0; f < FIELDS; ++f)
            UNROLL_ON_GPU for (int i = 0; i < M; ++i)
                fields[f][i] = f == CASH ? terms.redemption * market.discount(market.years) : 0;
    }

    template <class Fields> static INLINE Wide worth(const Fields& fields, int i) {
        if constexpr (PARTS > 1) return fields[0][i] + fields[CASH][i];
        return fields[0][i];
    }
    template <class Fields> INLINE Wide answer(const Fields& fields, int i) const {
        return ENDINGS ? fields[FIELDS - 1][i] : worth(fields, i);
    }

    // The trading days that are counted, each with the past hits left in its window.
    INLINE Schedule window() const { return market.schedule(terms.counted_days); }
    INLINE double last_counted_day() const {
        return terms.counted_days.count ? window()[terms.counted_days.count - 1].time : 0;
    }
    INLINE double trigger() const {
        return terms.call_trigger * terms.conversion_price * (1 - TIE);
    }

    // Of their closes, for a call after `days` of them.
    INLINE int hits_needed(int days) const {
        const bool today = days <= terms.today_counts_for && market.spot >= trigger();
        return terms.call_days - int(window()[max(days, 1) - 1].value) - today;
    }

    // A single close at this level stands in for the count.
    INLINE double equivalent_trigger(double time) const {
        if (!terms.call_days) return trigger();
        const double span = terms.call_window * WEEKDAY, start = positive_part(time - span);
        const double daily = sqrt(positive_part(market.variance(time) - market.variance(start)) *
                                  WEEKDAY / (time - start));
        if (time < last_counted_day() + SAME_DATE) {
            const int days = window().count_through(time), needed = hits_needed(days);
            if (needed <= 0 || needed > days) return needed <= 0 ? 0 : 1e100;
        }
        const Schedule calls = market.schedule(terms.calls);
        const double previous = calls.date_before(time);
        const bool hands_over = previous == counted.time;
        const bool alone = calls.count_through(time + 10 * WEEKDAY) == calls.count_through(time);
        const double opening = alone ? terms.lone_day_shift : terms.first_day_shift;
        return trigger() * exp(daily * (previous <= start ? opening
                                        : hands_over      ? terms.handover_shift
                                                          : terms.trigger_shift));
    }

    template <int M> INLINE void age(double years, Wide (&fields)[FIELDS][M]) const {
        if (ENDINGS && market.shock.output == LIFE)
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) fields[FIELDS - 1][i] += years;
    }

    // Moves a `share` of node i's cell to a new outcome, and its value by `change`.
    template <class Fields>
    static INLINE void settle(Fields& fields, int i, const Wide& share, const Wide& change,
                              double cash, double figure) {
        const Wide total = worth(fields, i) + change;
        if constexpr (PARTS > 1) fields[CASH][i] += (cash - fields[CASH][i]) * share;
        fields[0][i] = PARTS > 1 ? total - fields[CASH][i] : total;
        if constexpr (ENDINGS) fields[PARTS][i] += (figure - fields[PARTS][i]) * share;
    }
};

template <class Rules> INLINE void bring_back(const Rules& rules, double time) {
    const Market& market = rules.market;
    const double later = rules.counted.time;
    const Linear forward = forward_line(rules, time, later);
    const double variance = market.variance(later) - market.variance(time);
    double drift = log(max(0.01, forward.shares + forward.cash / market.spot)) - 0.5 * variance;
    double hazard = 0;
    if constexpr (Rules::DEFAULTS) {
        hazard = broadcast(rules.jumps(time, later).hazard(Wide(market.spot)), 0);
        drift += hazard * rules.terms.default_drop;
    }
    rules.counted.step_back(time, drift, variance, exp(-hazard));
}

// The four rules of a date, in their order.
template <class Rules, int M, int FIELDS>
INLINE void apply_date(const Rules& rules, double time, const Axis<M>& axis,
                       Wide (&fields)[FIELDS][M]) {
    const auto& terms = rules.terms;
    const Market& market = rules.market;
    const int output = market.shock.output;
    const double discount = market.discount(time);
    const bool counts = time < rules.counted.time + SAME_DATE;
    const int days = counts ? rules.window().count_through(time) : 0;
    Wide gain[M], allowed[M];

    if (counts) bring_back(rules, time);
    const double call = market.schedule(terms.calls).amount_on(time);
    if (call > 0 && time + terms.call_notice < market.years + SAME_DATE) {
        // The last counted day may be months away, over which only the grid knows the credit.
        const bool on_grid = !counts || days == terms.counted_days.count;
        const double trigger = on_grid ? rules.equivalent_trigger(time) : 1e100;
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) gain[i] = axis.stock(i) - trigger;
        axis.where_positive(gain, [&](int i, const Wide& share, const Wide&) LAMBDA {
            allowed[i] = trigger > 0 ? share : Wide(1);
        });
        call_proceeds(rules, axis, time, call, gain);
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) gain[i] = Rules::worth(fields, i) - gain[i];
        const double figure = output == LIFE ? terms.call_notice : output == CALL_CHANCE;
        if (counts) rules.counted.offer(axis, gain, rules.hits_needed(days), trigger);
        if (on_grid)
            axis.where_positive(gain, [&](int i, const Wide& share, const Wide& mean) LAMBDA {
                Rules::settle(fields, i, share * allowed[i], -mean * allowed[i], 0, figure);
            });
    }
    if (counts && days > rules.window().count_before(time)) rules.counted.score(days);

    if (const double price = market.schedule(terms.puts).amount_on(time); price > 0) {
        const double cash = (price + accrued_at(terms, market, time)) * discount;
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) gain[i] = cash - Rules::worth(fields, i);
        axis.where_positive(gain, [&](int i, const Wide& share, const Wide& mean) LAMBDA {
            Rules::settle(fields, i, share, mean, cash, output == PUT_CHANCE);
        });
    }
    if (const double coupon = market.schedule(terms.coupons).amount_on(time); coupon > 0)
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) fields[Rules::CASH][i] += coupon * discount;
    // Between dates conversion is the obstacle; only at maturity can it still bind here.
    if (time == market.years && rules.convertible_at(time)) {
        const double shares = parity_per_share(terms) * discount;
        UNROLL_ON_GPU for (int i = 0; i < M; ++i)
            gain[i] = axis.stock(i) * shares - Rules::worth(fields, i);
        axis.where_positive(gain, [&](int i, const Wide& share, const Wide& mean) LAMBDA {
            Rules::settle(fields, i, share, mean, 0, 0);
        });
    }
}

// How a bond ends is read from equivalent triggers alone.
template <class Rules, class Solve> INLINE Value solve_dated(const Rules& rules, Solve solve) {
    constexpr bool ENDINGS = Rules::FIELDS > Rules::PARTS;
    const Market& market = rules.market;
    const double last = ENDINGS ? 0 : rules.last_counted_day();
    if (last > 0) {
        const Linear forward = forward_line(rules, 0, last);
        const double reach = 4.5 * sqrt(market.variance(last)) + abs(forward.shares - 1) +
                             min(1.0, abs(forward.cash) / market.spot);
        rules.counted.start(rules.trigger(), market.spot, max(reach, 0.01), rules.terms.call_days,
                            last);
    }
    Value value = solve(rules);
    if (ENDINGS)
        value.price = clamp(value.price, 0.0, market.shock.output == LIFE ? market.years : 1.0);
    if (last == 0 || value.status) return value;
    bring_back(rules, 0);
    const Value loss = rules.counted.at(market.spot);
    const Linear shares = rules.exercise(0);
    if (value.price - loss.price < shares.shares * market.spot)
        return {shares.shares * market.spot, shares.shares};
    return {value.price - loss.price, value.delta - loss.delta, value.gamma - loss.gamma};
}

}  // namespace re
