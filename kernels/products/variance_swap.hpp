// Pays 50 (realised - strike^2) / strike, where realised is 252 times the mean squared log return.
// The first return runs from the last close, so a shock to the spot is realised.
#pragma once
#include "methods/grid/axis.hpp"
#include "methods/payoff.hpp"
#include "records/VarianceSwapTerms"

namespace re {

struct VarianceSwap {
    using Terms = VarianceSwapTerms;

    // Undiscounted, from the sum of the squared returns that are still to come.
    template <class T> struct Payment {
        T per_square, fixed, most;

        template <class V> INLINE V of(const V& squares) const {
            return min(fma(squares, V(per_square), V(fixed)), V(most));
        }
    };
    template <class T> static INLINE Payment<T> payment(const Terms& terms) {
        const double weight = 50 / terms.strike, each = 252 / terms.returns;
        const double most = terms.cap > 0 ? 50 * terms.strike * (square(terms.cap) - 1) : 1e30;
        return {T(weight * each), T(weight * each * terms.past_squares - 50 * terms.strike),
                T(most)};
    }
    static INLINE double opening_move(const Terms& terms, const Market& market) {
        return terms.observations ? log(market.spot / terms.last_close) : 0;
    }

    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        return payment<double>(terms).of(square(opening_move(terms, market)));
    }
    static INLINE Value at_default(const Terms& terms, const Market& market) {
        if (terms.observations && !terms.cap) return NO_LIMIT;
        return payment<double>(terms).of(terms.observations ? 1e30 : 0) *
               market.discount(market.years);
    }

    // `total` is the mean variance to expiry, which accrues as that at the forward does.
    static INLINE double worth(const Terms& terms, const Market& market, double total) {
        const Observations dates = market.observations(terms.observations, terms.dates);
        const double scale = total / max(1e-300, market.variance(market.years));
        double squares = 0, variance = 0, level = -opening_move(terms, market);
        for (int i = 0; i < dates.count; ++i) {
            variance = scale * market.variance(dates.time(i));
            const double mean = market.log_growth(dates.time(i)) - 0.5 * variance;
            squares += square(mean - level);
            level = mean;
        }
        return payment<double>(terms).of(squares + variance) * market.discount(market.years);
    }
    static INLINE double formula(const Terms& terms, const Market& market) {
        return worth(terms, market, market.variance(market.years));
    }

    // Replication: the mean variance of any diffusion is that of -2 log(S / forward).
    struct Rules : GridRules {
        double spot;

        // It has no strike, and the far puts count most.
        INLINE AxisShape shape() const { return {0, 0, 0.7, 3, 1}; }
        template <int M> INLINE void at_expiry(const Axis<M>& axis, Wide (&fields)[1][M]) const {
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) fields[0][i] =
                -2 * log(axis.node[i] * (1 / spot));
        }
    };
    template <class Solve>
    static INLINE Value by_grid(const Terms& terms, const Market& market, Solve solve) {
        const Value total = solve(Rules{{}, market.spot});
        if (total.status) return total;
        return worth(terms, market, positive_part(total.price));
    }

    template <class Real> struct Payoff : PathPayoff {
        using V = Lanes<Real>;
        struct Constants {
            Payment<Real> payment;
            Real log2_close;
        };

        static INLINE Scaling prepare(const Terms& terms, const Market& market, const Timeline&,
                                      const Distribution&, Constants& constants) {
            const double move = opening_move(terms, market);
            constants = {payment<Real>(terms), Real(-LOG2E * move)};
            const Payment<double> own = payment<double>(terms);
            const double size = own.per_square * (1 + square(move) + market.variance(market.years));
            return scaling(market.discount(market.years), size + abs(own.fixed));
        }

        V last, squares;

        INLINE void start(const Constants& c, const Date&, const Arrival<Real>&) {
            last = c.log2_close;
            squares = 0;
        }
        INLINE void observe(const Constants&, const Date&, const Arrival<Real>& path) {
            squares += square(path.log2_level - last);
            last = path.log2_level;
        }
        INLINE Settlement<Real> settle(const Constants& c, const Date&, const V&) const {
            return {c.payment.of(squares * Real(LN2 * LN2)), 0};
        }
    };
};

}  // namespace re
