// A vanilla or cash payoff that a barrier switches on or off. A knock-out's rebate is paid at the
// hit; a knock-in's at expiry, if there was none.
#pragma once
#include "products/barrier_formula.hpp"
#include "records/BarrierTerms"

namespace re {

struct Barrier {
    using Terms = BarrierTerms;

    static INLINE Terminal<double> payoff(const Terms& terms) {
        if (terms.pays_cash) return {terms.sign, terms.strike, 0, terms.cash};
        return vanilla_payoff(terms.sign, terms.strike);
    }
    static INLINE bool beyond(const Terms& terms, double stock) {
        return terms.side * (stock - terms.barrier) >= 0;
    }
    // A breach in the base market is history: no scenario undoes it.
    static INLINE bool breached(const Terms& terms, const Market& market) {
        return terms.breached || (terms.continuous && beyond(terms, market.spot));
    }

    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        const bool hit = terms.breached || beyond(terms, market.spot);
        return hit == bool(terms.knock_in) ? payoff(terms).at(market.spot) : terms.rebate;
    }

    // A lower barrier is hit at its next observation, and an upper one never.
    static INLINE double at_default(const Terms& terms, const Market& market) {
        const bool watched = terms.continuous || terms.observations || market.years == 0;
        const bool hit = terms.breached || (terms.side < 0 && watched);
        const double discount = market.discount(market.years);
        if (hit == bool(terms.knock_in)) return payoff(terms).at(0.0) * discount;
        if (terms.knock_in) return terms.rebate * discount;
        if (terms.breached || !terms.observations) return terms.rebate;
        return terms.rebate *
               market.discount(market.observations(terms.observations, terms.dates).time(0));
    }

    // Continuous monitoring, in a flat market.
    static INLINE double formula(const Terms& terms, const Market& market) {
        const FlatMarket flat(market);
        const double discount = exp(-flat.rate_time);
        const double plain =
            discount * payoff(terms).mean(market.forward(market.years), flat.variance);
        if (breached(terms, market)) return terms.knock_in ? plain : terms.rebate;
        const Reflection image(flat, terms.side, terms.barrier);
        const double surviving = discount * image.if_never_hit(payoff(terms));
        if (terms.knock_in)
            return positive_part(plain - surviving) +
                   terms.rebate * discount * image.if_never_hit({1, 0, 0, 1});
        return positive_part(surviving) + (terms.rebate ? terms.rebate * image.paid_at_hit() : 0);
    }

    // A knock-out that pays `payoff + extra` at expiry, or `rebate` at the hit.
    struct Rules : GridRules {
        const Terms& terms;
        const Market& market;
        bool monitored;
        double extra, rebate;

        INLINE Observations dates() const {
            return market.observations(terms.observations, terms.dates);
        }
        INLINE AxisShape shape() const {
            if (!monitored) return {};
            if (terms.continuous) return {terms.barrier, int(terms.side)};
            return {terms.barrier, 0,
                    clamp(2.5 / sqrt(double(max(1, terms.observations))), 0.1, 0.7)};
        }
        INLINE double date_before(double time) const {
            return monitored ? dates().date_before(time) : 0;
        }
        INLINE double wall_value(double time) const {
            return rebate ? rebate * market.discount(time) : 0;
        }

        template <int M> INLINE void at_expiry(const Axis<M>& axis, Wide (&fields)[1][M]) const {
            const double discount = market.discount(market.years);
            payoff(terms).fill(axis, discount, fields[0]);
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) fields[0][i] += extra * discount;
        }
        template <int M>
        INLINE void at_date(double time, const Axis<M>& axis, Wide (&fields)[1][M]) const {
            if (!monitored || !dates().falls_on(time)) return;
            const Wide paid = wall_value(time);
            UNROLL_ON_GPU for (int i = 0; i < M; ++i)
                fields[0][i] =
                    select((axis.stock(i) - terms.barrier) * terms.side >= 0.0, paid, fields[0][i]);
        }
    };

    // A knock-in is the plain option, less a knock-out that pays the payoff less the rebate.
    template <class Solve>
    static INLINE Value by_grid(const Terms& terms, const Market& market, Solve solve) {
        const bool hit = breached(terms, market);
        Value total = hit && !terms.knock_in ? terms.rebate : 0.0;
        ROLLED for (int monitored = !terms.knock_in; monitored <= !hit; ++monitored) {
            const bool subtracted = monitored && terms.knock_in;
            const Value part = solve(Rules{{},
                                           terms,
                                           market,
                                           monitored != 0,
                                           subtracted ? -terms.rebate : 0,
                                           terms.knock_in ? 0 : terms.rebate});
            if (part.status) return part;
            const double sign = subtracted ? -1 : 1;
            total = {total.price + sign * part.price, total.delta + sign * part.delta,
                     total.gamma + sign * part.gamma};
        }
        total.price = positive_part(total.price);
        return total;
    }

    enum Watch {
        EXTREME,  // tracks only the furthest level, so it cannot time a rebate
        EACH_DATE,
        BRIDGE,    // continuous: the chance of a hit between dates, from the Brownian bridge
        SURVIVAL,  // draws each step conditional on surviving it (Glasserman and Staum, 2001)
    };

    // The control is the plain option.
    template <class Real, Watch WATCH> struct Watching : PathPayoff {
        using V = Lanes<Real>;
        static constexpr bool CONDITIONS = WATCH == SURVIVAL;
        struct Date {
            Real discount;
        };  // over that of expiry
        struct Constants {
            Terminal<Real> payoff;
            Real side, limit, alive;  // a path hits when side * log2 level reaches the limit
            Real if_hit, if_missed, rebate_if_missed,
                rebate_at_hit;  // weights of the payoff, and amounts
        };

        static INLINE void prepare_date(const Terms&, const Market& market,
                                        const Timeline& timeline, int date, Date& entry) {
            if (WATCH == EXTREME) return;
            // A continuous hit falls, on average, in the middle of its step.
            const double hit =
                0.5 * (timeline.time(date) + timeline.time(max(0, date - (WATCH == BRIDGE))));
            entry.discount =
                Real(exp(market.log_discount(hit) - market.log_discount(market.years)));
        }

        static INLINE Scaling prepare(const Terms& terms, const Market& market, const Timeline&,
                                      const Distribution& stock, Constants& constants) {
            const double spot = market.spot, forward = market.forward(market.years);
            const double discount = market.discount(market.years), rebate = terms.rebate / spot;
            const bool hit = breached(terms, market), in = terms.knock_in;
            const double plain =
                stock.lognormal ? payoff(terms).mean(forward, market.variance(market.years)) : 0;
            // Conditioned paths never hit, so a knock-in goes through parity with the plain option.
            const bool parity = CONDITIONS && in;
            constants = {payoff(terms).template per_unit_of<Real>(spot),
                         Real(terms.side),
                         Real(terms.side * log2(terms.barrier / spot)),
                         Real(!hit),
                         Real(in && !parity),
                         Real(parity ? -1 : !in),
                         Real(in ? rebate : 0),
                         Real(in ? 0 : rebate)};
            const Scaling result = scaling(
                discount * spot, payoff(terms).size(forward) / spot + rebate * (1 + 1 / discount),
                parity       ? discount * plain
                : hit && !in ? terms.rebate
                             : 0);
            return stock.lognormal && !CONDITIONS ? with_control(result, plain / spot) : result;
        }

        V extreme, alive, rebates;

        INLINE void start(const Constants& c, const Date&, const Arrival<Real>&) {
            extreme = Real(-1e30);
            alive = c.alive;
            rebates = 0;
        }
        INLINE void survive(const V& chance, const Date& date) {
            const V before = alive;
            alive *= chance;
            rebates = fma(before - alive, V(date.discount), rebates);
        }
        INLINE V condition(const Constants& c, const Date& date, const V& z, const V& centre,
                           Real deviation) {
            const V room = (c.limit - centre * c.side) * reciprocal(max(Real(1e-20), deviation));
            const V outward = z * c.side, room_tail = smaller_tail(room),
                    draw_tail = smaller_tail(outward);
            const V safe = select(room < V(0), room_tail, 1 - room_tail);
            const V unsafe = select(room < V(0), 1 - room_tail, room_tail);
            const V below = select(outward < V(0), draw_tail, 1 - draw_tail);
            const V above = select(outward < V(0), 1 - draw_tail, draw_tail);
            survive(safe, date);
            return normal_quantile(below * safe, fma(below, unsafe, above)) * c.side;
        }
        INLINE void observe(const Constants& c, const Date& date, const Arrival<Real>& path) {
            const V outward = path.log2_level * c.side;
            if constexpr (WATCH == EXTREME) extreme = max(extreme, outward);
            if constexpr (WATCH == EACH_DATE)
                survive(select(outward < V(c.limit), V(1), V(0)), date);
            if constexpr (WATCH == BRIDGE) {
                const V gaps = positive_part(c.limit - outward) *
                               positive_part(c.limit - path.previous_log2_level * c.side);
                const V crossing =
                    exp2(gaps * reciprocal(path.variance + Real(1e-20)) * Real(-2 * LOG2E));
                survive(1 - crossing, date);
            }
        }
        INLINE Settlement<Real> settle(const Constants& c, const Date&, const V& log2_level) const {
            const V missed = WATCH == EXTREME ? select(extreme < V(c.limit), alive, V(0)) : alive;
            const V plain = c.payoff.at(exp2(log2_level));
            const V amount = plain * (missed * c.if_missed + (1 - missed) * c.if_hit) +
                             missed * c.rebate_if_missed + rebates * c.rebate_at_hit;
            return {amount, plain};
        }
    };
    template <class Real> using Payoff = Watching<Real, EXTREME>;
    template <class Real> using RebatePayoff = Watching<Real, EACH_DATE>;
    template <class Real> using ContinuousPayoff = Watching<Real, BRIDGE>;
    template <class Real> using ConditionedPayoff = Watching<Real, SURVIVAL>;
};

}  // namespace re
