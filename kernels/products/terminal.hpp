// A payment at expiry that depends on the last price alone. Vanillas, digitals and barriers share
// it.
#pragma once
#include "methods/grid/axis.hpp"
#include "methods/payoff.hpp"

namespace re {

// Pays shares * S + cash where sign * (S - strike) > 0.
template <class T> struct Terminal {
    T sign, strike, shares, cash;

    template <class V> INLINE V at(const V& stock) const {
        return select((stock - strike) * sign > V(0), fma(stock, V(shares), V(cash)), V(0));
    }
    // Undiscounted, for a lognormal stock.
    INLINE double mean(double forward, double variance) const {
        if (variance < square(LEAST_DEVIATION)) return at(forward);
        const Moneyness d(forward, strike, variance);
        return shares * forward * normal_cdf(sign * d.upper) + cash * normal_cdf(sign * d.lower);
    }
    INLINE double size(double forward) const { return abs(shares) * forward + abs(cash) + 1e-100; }
    template <class Real> INLINE Terminal<Real> per_unit_of(double spot) const {
        return {Real(sign), Real(strike / spot), Real(shares), Real(cash / spot)};
    }

    template <int M> INLINE void fill(const Axis<M>& axis, double discount, Wide (&row)[M]) const {
        Wide depth[M];
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) depth[i] = (axis.stock(i) - strike) * sign;
        axis.where_positive(depth, [&](int i, const Wide& share, const Wide& mean) LAMBDA {
            row[i] = (mean * (sign * shares) + share * (shares * strike + cash)) * discount;
        });
    }
};

INLINE Terminal<double> vanilla_payoff(double sign, double strike) {
    return {sign, strike, sign, -sign * strike};
}

// The methods of a product that is nothing but Product::payoff(terms).
template <class Product, class ProductTerms> struct TerminalProduct {
    using Terms = ProductTerms;
    static constexpr bool EXERCISES_EARLY = false;

    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        return Product::payoff(terms).at(market.spot);
    }
    static INLINE double at_default(const Terms& terms, const Market& market) {
        return Product::payoff(terms).at(0.0) * market.discount(market.years);
    }
    static INLINE double formula(const Terms& terms, const Market& market) {
        const double years = market.years;
        return market.discount(years) * positive_part(Product::payoff(terms).mean(
                                            market.forward(years), market.variance(years)));
    }

    struct ExpiryRules : GridRules {
        const Terms& terms;
        const Market& market;

        template <class Axis, class Fields>
        INLINE void at_expiry(const Axis& axis, Fields& fields) const {
            Product::payoff(terms).fill(axis, market.discount(market.years), fields[0]);
        }
    };
    struct Rules : ExpiryRules {};  // a product with early exercise replaces these

    template <class Solve>
    static INLINE Value by_grid(const Terms& terms, const Market& market, Solve solve) {
        Value value = solve(typename Product::Rules{{{}, terms, market}});
        value.price = positive_part(value.price);
        return value;
    }

    // The stock itself is the control.
    template <class Real> struct Payoff : PathPayoff {
        using V = Lanes<Real>;
        struct Constants {
            Terminal<Real> payoff;
            Real control_weight;
        };

        static INLINE Scaling prepare(const Terms& terms, const Market& market, const Timeline&,
                                      const Distribution& stock, Constants& constants) {
            Terminal<double> payoff = Product::payoff(terms);
            const double discount = market.discount(market.years),
                         forward = market.forward(market.years);
            double offset = 0;
            if (stock.heavy_tailed && stock.known_mean && payoff.sign > 0) {
                // Paying above the strike is paying everywhere, less paying below it.
                offset = discount * (payoff.shares * forward + payoff.cash);
                payoff = {-1, payoff.strike, -payoff.shares, -payoff.cash};
            }
            const double size = payoff.size(forward) / market.spot, growth = forward / market.spot;
            const bool controlled = stock.known_mean && !stock.heavy_tailed;
            constants = {payoff.template per_unit_of<Real>(market.spot),
                         Real(controlled ? size / growth : 0)};
            const Scaling plain = scaling(discount * market.spot, size, offset);
            return controlled ? with_control(plain, size) : plain;
        }

        INLINE void start(const Constants&, const Date&, const Arrival<Real>&) {}
        INLINE void observe(const Constants&, const Date&, const Arrival<Real>&) {}
        INLINE Settlement<Real> settle(const Constants& constants, const Date&,
                                       const V& log2_level) const {
            const V stock = exp2(log2_level);
            return {constants.payoff.at(stock), stock * constants.control_weight};
        }
    };
};

}  // namespace re
