// The Tsiveriotis-Fernandes convertible: what it pays in shares is discounted at the riskless rate,
// and what it pays in cash at the issuer's.
#pragma once
#include "methods/grid/axis.hpp"
#include "products/bond.hpp"
#include "records/SplitConvertibleTerms"

namespace re {

// With CHANCES, a third field carries the probability that the shock's output names.
template <bool CHANCES> struct SplitModel {
    using Terms = SplitConvertibleTerms;
    enum Field { EQUITY, CASH, CHANCE };

    static INLINE double accrued(const Terms& terms, const Market& market, double time = 0) {
        const Schedule coupons = market.schedule(terms.coupons);
        const int next = coupons.count_through(time);
        if (next == coupons.count) return 0;
        const double start = next ? coupons[next - 1].time : terms.accrual_start;
        return coupons[next].value * positive_part(time - start) / (coupons[next].time - start);
    }

    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        return CHANCES ? 0 : value_at_maturity(terms, market);
    }

    static INLINE double floor(const Terms& terms, const Market& market) {
        const Schedule coupons = market.schedule(terms.coupons);
        double floor = terms.redemption * market.risky_discount(market.years);
        for (int i = 0; i < coupons.count; ++i)
            floor += coupons[i].value * market.risky_discount(coupons[i].time);
        return floor;
    }

    struct Rules : GridRules {
        static constexpr int FIELDS = CHANCES ? 3 : 2;
        static constexpr bool EXERCISES = true;
        const Terms& terms;
        const Market& market;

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
            return max(max(opening, market.schedule(terms.coupons).date_before(time)),
                       max(market.schedule(terms.calls).date_before(time),
                           market.schedule(terms.puts).date_before(time)));
        }

        template <int M> INLINE void at_expiry(const Axis<M>&, Wide (&fields)[FIELDS][M]) const {
            UNROLL for (int f = 0; f < FIELDS; ++f)
                UNROLL_ON_GPU for (int i = 0; i < M; ++i)
                    fields[f][i] = f == CASH ? terms.redemption * market.discount(market.years) : 0;
        }

        template <int M>
        INLINE void at_date(double time, const Axis<M>& axis, Wide (&fields)[FIELDS][M]) const {
            const double discount = market.discount(time), interest = accrued(terms, market, time);
            const double shares = convertible_at(time) ? parity_per_share(terms) * discount : 0;
            Wide gain[M], allowed[M];
            // Moves each node's `share` of its cell to a new outcome, and the value by `change`.
            const auto settle = [&](int i, const Wide& share, const Wide& change, double cash,
                                    bool asked) LAMBDA {
                const Wide total = worth(fields, i) + change;
                fields[CASH][i] += (cash - fields[CASH][i]) * share;
                fields[EQUITY][i] = total - fields[CASH][i];
                if constexpr (CHANCES)
                    fields[CHANCE][i] += (double(asked) - fields[CHANCE][i]) * share;
            };

            if (const double price = market.schedule(terms.calls).amount_on(time); price > 0) {
                UNROLL_ON_GPU for (int i = 0; i < M; ++i)
                    gain[i] =
                        axis.stock(i) - terms.call_trigger * terms.conversion_price * (1 - TIE);
                axis.where_positive(gain, [&](int i, const Wide& share, const Wide&) LAMBDA {
                    allowed[i] = terms.call_trigger > 0 ? share : Wide(1);
                });
                UNROLL_ON_GPU for (int i = 0; i < M; ++i)
                    gain[i] = worth(fields, i) -
                              max(axis.stock(i) * shares, Wide((price + interest) * discount));
                axis.where_positive(gain, [&](int i, const Wide& share, const Wide& mean) LAMBDA {
                    settle(i, share * allowed[i], -mean * allowed[i], 0,
                           market.shock.output == CALL_CHANCE);
                });
            }
            if (const double price = market.schedule(terms.puts).amount_on(time); price > 0) {
                const double cash = (price + interest) * discount;
                UNROLL_ON_GPU for (int i = 0; i < M; ++i) gain[i] = cash - worth(fields, i);
                axis.where_positive(gain, [&](int i, const Wide& share, const Wide& mean) LAMBDA {
                    settle(i, share, mean, cash, market.shock.output == PUT_CHANCE);
                });
            }
            const double coupon = market.schedule(terms.coupons).amount_on(time) * discount;
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
                fields[CASH][i] += coupon;
                gain[i] = axis.stock(i) * shares - worth(fields, i);
            }
            // Between dates conversion is the obstacle; only at maturity can it still bind here.
            if (time == market.years && shares > 0)
                axis.where_positive(gain, [&](int i, const Wide& share, const Wide& mean) LAMBDA {
                    settle(i, share, mean, 0, false);
                });
        }

        // Both parts are held discounted at the riskless rate, so the cash part pays its spread
        // here.
        template <int M>
        INLINE double decay(double earlier, double later, Wide (&fields)[FIELDS][M]) const {
            const double survival = exp(market.log_survival(later) - market.log_survival(earlier));
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) fields[CASH][i] *= survival;
            return 1 - survival;
        }

        template <class Fields> static INLINE Wide worth(const Fields& fields, int i) {
            return fields[EQUITY][i] + fields[CASH][i];
        }
        template <class Fields> INLINE Wide answer(const Fields& fields, int i) const {
            return CHANCES ? fields[FIELDS - 1][i] : worth(fields, i);
        }
    };

    template <class Solve>
    static INLINE Value by_grid(const Terms& terms, const Market& market, Solve solve) {
        Value value = solve(Rules{{}, terms, market});
        if (CHANCES) value.price = clamp(value.price, 0.0, 1.0);
        return value;
    }
};

struct SplitConvertible : SplitModel<false> {};
struct SplitConvertibleChances : SplitModel<true> {};

}  // namespace re
