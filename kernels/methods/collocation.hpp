// American options by spectral collocation (Andersen, Lake and Offengenden, 2016): a lane per cell.
//
// The exercise boundary of a put is interpolated in sqrt(time) at Chebyshev nodes and found by
// their fixed-point system B. The price is the European one plus an integral along the boundary.
// A call is the put with spot and strike, and rate and yield, exchanged. Time is scaled to [0, 1].
#pragma once
#include "core/cells.hpp"
#include "core/normal.hpp"
#include "records/CollocationLaunch"

namespace re {

template <class Real, class Product, int NODES, int POINTS, int PRICE_POINTS> struct Collocation {
    using V = Lanes<Real>;
    using Wide = Lanes<double>;

    // Quadrature over s = horizon sin^2(angle) in [0, horizon], which removes the square-root
    // behaviour at both ends. `basis` interpolates the boundary at s from the nodes.
    template <class T> struct Abscissa {
        T time, root_gap, weight, basis[NODES];
    };
    struct Rule {
        Abscissa<double> price[PRICE_POINTS];
        Abscissa<Real> boundary[NODES][POINTS];
        Real root_time[NODES];
    };

    // A put of unit strike, paying `scale` times over. Rate and yield are totals to expiry.
    struct Put {
        double scale = 0, spot = 1, rate = 0.05, yield = 0, deviation = 0.2, iterations = 0;
        Value settled = HAND_OVER;
        bool needs_boundary = false;
    };

    static INLINE void run(const CollocationLaunch& launch, i64 warp) {
        const Rule& rule = *static_cast<const Rule*>(launch.rule);
        Put puts[ON_GPU ? 1 : LANES];
        const auto put_of = [&](i64 item) LAMBDA -> Put& {
            return puts[ON_GPU ? 0 : item % LANES];
        };
        each_item(warp, cell_count(launch.cells), [&](i64 cell) {
            const i64 trade = cell / launch.cells.scenarios;
            const auto& terms = terms_of<Product>(launch.cells, trade);
            put_of(cell) = as_put(terms.sign, terms.strike, launch.iterations[trade],
                                  market_of(launch.cells, cell));
        });
        const auto field = [&](double Put::* member) LAMBDA {
            return per_lane([&](int lane) LAMBDA { return put_of(lane).*member; });
        };
        const Wide rate = field(&Put::rate), yield = field(&Put::yield);
        const Wide deviation = field(&Put::deviation);
        // The boundary at expiry, where it is highest.
        const Wide log_top = select(yield > rate, log(rate / max(yield, rate + 1e-300)), Wide(0));

        V depth[NODES];  // the square of log(boundary / top), which is smooth
        const V change =
            find_boundary(rule, convert<Real>(rate), convert<Real>(yield), convert<Real>(deviation),
                          convert<Real>(log_top), convert<Real>(field(&Put::iterations)), depth);
        const Wide price =
            put_price(rule, field(&Put::spot), rate, yield, deviation, log_top, depth);

        each_item(warp, cell_count(launch.cells), [&](i64 cell) {
            const Put& put = put_of(cell);
            const int lane = int(cell % LANES);
            const bool converged = lane_value(change, lane) < launch.tolerance;
            const bool solved = put.needs_boundary && converged;
            report(launch.results, cell,
                   solved ? put.scale * lane_value(price, lane) : put.settled);
        });
    }

private:
    static INLINE Put as_put(double sign, double strike, int iterations, const Market& market) {
        const FlatMarket flat(market);
        const bool call = sign > 0;
        const double dividend = flat.rate_time - flat.drift_time, deviation = sqrt(flat.variance);
        const double rate = call ? dividend : flat.rate_time,
                     yield = call ? flat.rate_time : dividend;
        Put put;
        if (const Status status = market.check()) {
            put.settled = status;
        } else if (rate <= 1e-14 && rate <= yield + 1e-14) {  // never exercised early
            const double european =
                black(sign, market.forward(market.years), strike, flat.variance);
            put.settled = market.discount(market.years) * european;
        } else if (rate > 1e-14 && strike > 0 && abs(rate - yield) < 8 * deviation &&
                   max(rate, abs(yield)) < 2 && deviation < 4) {
            put = {call ? flat.spot : strike,
                   call ? strike / flat.spot : flat.spot / strike,
                   rate,
                   yield,
                   deviation,
                   double(iterations),
                   HAND_OVER,
                   true};
        }
        // Anything else has two boundaries, or one too steep for this rule: the PDE takes it.
        return put;
    }

    // Returns how far the last iteration moved the boundary, weighted by what that is worth.
    static INLINE V find_boundary(const Rule& rule, const V& rate, const V& yield,
                                  const V& deviation, const V& log_top, const V& iterations,
                                  V (&depth)[NODES]) {
        const V variance = deviation * deviation, inverse = reciprocal(deviation);
        const V drift = rate - yield - variance * Real(0.5);

        // Start from a curve that falls from the top towards the perpetual put's boundary.
        const V exponent =
            (drift + sqrt(drift * drift + 2 * rate * variance)) * reciprocal(variance);
        const V floor = exponent * reciprocal(exponent + 1) * exp(-log_top);
        const V room = max(V(Real(1e-6)), 1 - floor);
        const V pace = select(yield > rate, V(Real(0.9)), V(2)) * deviation * reciprocal(room);
        V fall[NODES];
        UNROLL_ON_GPU for (int i = 0; i < NODES; ++i) {
            fall[i] = -log(max(V(Real(1e-30)), fma(room, exp(-pace * rule.root_time[i]), floor)));
            depth[i] = fall[i] * fall[i];
        }

        V change = 0;
        ROLLED for (int iteration = 0; any(iterations > Real(iteration)); ++iteration) {
            const Mask active = iterations > Real(iteration);
            change = select(active, V(0), change);
            ROLLED for (int i = 0; i < NODES; ++i) {
                const Real root = rule.root_time[i], time = root * root;
                const V lower = (log_top - fall[i] + drift * time) * inverse * reciprocal(root);
                V cash = normal_cdf(lower), shares = normal_cdf(fma(deviation, V(root), lower));
                ROLLED for (int k = 0; k < POINTS; ++k) {
                    const Abscissa<Real>& at = rule.boundary[i][k];
                    const V gain = sqrt(interpolate(at, depth)) - fall[i];
                    const V d =
                        fma(gain, V(reciprocal(at.root_gap)), drift * at.root_gap) * inverse;
                    cash = fma(rate * exp(rate * at.time) * at.weight, normal_cdf(d), cash);
                    shares = fma(yield * exp(yield * at.time) * at.weight,
                                 normal_cdf(fma(deviation, V(at.root_gap), d)), shares);
                }
                const V ratio = cash * reciprocal(max(V(Real(1e-30)), shares));
                const V next = select(
                    active, positive_part(log_top + (rate - yield) * time - log(ratio)), fall[i]);
                change = max(change, abs(next - fall[i]));
                fall[i] = next;
            }
            UNROLL_ON_GPU for (int i = 0; i < NODES; ++i) depth[i] = fall[i] * fall[i];
        }
        return change * rate;
    }

    template <class T, class Values>
    static INLINE Values interpolate(const Abscissa<T>& at, const Values (&nodes)[NODES]) {
        Values sum = 0;
        UNROLL for (int j = 0; j < NODES; ++j) sum = fma(nodes[j], Values(at.basis[j]), sum);
        return positive_part(sum);
    }

    static INLINE Wide put_price(const Rule& rule, const Wide& spot, const Wide& rate,
                                 const Wide& yield, const Wide& deviation, const Wide& log_top,
                                 const V (&found)[NODES]) {
        Wide depth[NODES];
        UNROLL for (int i = 0; i < NODES; ++i) depth[i] = convert<double>(found[i]);
        const Wide log_spot = log(spot), inverse = reciprocal(deviation);
        const Wide drift = rate - yield - 0.5 * deviation * deviation,
                   lower = (log_spot + drift) * inverse;
        Wide price =
            exp(-rate) * normal_cdf(-lower) - spot * exp(-yield) * normal_cdf(-lower - deviation);
        ROLLED for (int k = 0; k < PRICE_POINTS; ++k) {
            const Abscissa<double>& at = rule.price[k];
            const double gap = at.root_gap * at.root_gap;
            const Wide above = log_spot - log_top + sqrt(interpolate(at, depth));
            const Wide d = (above + drift * gap) * inverse * reciprocal(at.root_gap);
            price += at.weight *
                     (rate * exp(-rate * gap) * normal_cdf(-d) -
                      yield * spot * exp(-yield * gap) * normal_cdf(-d - deviation * at.root_gap));
        }
        const Mask exercised = log_spot <= log_top - sqrt(depth[NODES - 1]);
        return select(exercised, 1 - spot, max(price, positive_part(1 - spot)));
    }
};

}  // namespace re
