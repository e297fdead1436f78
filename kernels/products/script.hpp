// Runs a script that riskengine/scripts has turned into a Program: a template over its numbers,
// with `begin`, `observe` and `end`. Its first two variables are what is alive and what is paid.
#pragma once
#include "products/performances.hpp"
#include "products/script_numbers.hpp"
#include "records/ScriptTerms"

namespace re {

template <class Figure, int N> struct Now {
    Figure performances[N], spots[N], years, number, discount;
};

struct Script {
    using Terms = ScriptTerms;
    enum Variable { ALIVE, PAID };

    template <class Program, int N, class Real, bool SMOOTH> struct Run : PathPayoff {
        using V = Lanes<Real>;
        using Figure = Number<V, SMOOTH>;
        using Guided = Run<Program, N, Real, true>;
        static constexpr int VARIABLES = Program::VARIABLES;
        static constexpr bool STOPS_EARLY = true;

        struct Constants {
            Performances<Real, N> performances;
            Real initial_levels[N], variables[VARIABLES];  // the last, as the past has left them
        };
        struct Date {
            Real discount, years, number, width;
        };

        static INLINE Scaling prepare(const Terms& terms, const Market& market, const Timeline&,
                                      const Distribution&, Constants& c) {
            using Exact = Number<double, false>;
            c.performances.prepare(terms, market);
            const Schedule levels = market.schedule(terms.initial_levels);
            const Schedule parameters = market.schedule(terms.parameters),
                           past = market.schedule(terms.past);
            Exact own[VARIABLES] = {Exact::of(1)};
            for (int k = 0; k < parameters.count; ++k)
                own[PAID + 1 + k] = Exact::of(parameters[k].value);
            Program::begin(own);
            for (int n = 0; n < past.count / N; ++n) {
                Now<Exact, N> now = {
                    {}, {}, Exact::of(past[n * N].time), Exact::of(n + 1), Exact::of(0)};
                for (int leg = 0; leg < N; ++leg) {
                    now.spots[leg] = Exact::of(past[n * N + leg].value);
                    now.performances[leg] = Exact::of(past[n * N + leg].value / levels[leg].value);
                }
                Program::observe(own, now);
            }
            for (int leg = 0; leg < N; ++leg) c.initial_levels[leg] = Real(levels[leg].value);
            for (int k = 0; k < VARIABLES; ++k) c.variables[k] = Real(own[k].value);
            return scaling(1, 1e4);
        }
        static INLINE void prepare_date(const Terms& terms, const Market& market,
                                        const Timeline& timeline, int n, Date& date) {
            const double time = timeline.time(n);
            const int before =
                market.observations(terms.observations, terms.dates).count_before(time);
            date = {Real(market.discount(time)), Real(time),
                    Real(terms.past.count / N + before + 1),
                    Real(smoothing_width(market, since_observation(timeline, n)))};
        }

        Figure variables[VARIABLES];

        INLINE Mask running() const { return variables[ALIVE].value != V(0); }
        INLINE void start(const Constants& c, const Date&, const Arrival<Real>&) {
            UNROLL_ON_GPU for (int k = 0; k < VARIABLES; ++k)
                variables[k] = {V(c.variables[k]), V(0)};
        }
        SHARED_CODE void observe(const Constants& c, const Date& date, const Arrival<Real>& path) {
            const auto fixed = [](Real value) LAMBDA { return Figure{V(value), V(0)}; };
            Now<Figure, N> now = {
                {}, {}, fixed(date.years), fixed(date.number), fixed(date.discount)};
            UNROLL for (int leg = 0; leg < N; ++leg) {
                // The legs move unequally, or a comparison of two would not see the move.
                const V own = c.performances.of(path, leg);
                now.performances[leg] = {own, own * (date.width * Real(1 - 0.5 * leg / N))};
                now.spots[leg] = now.performances[leg] * fixed(c.initial_levels[leg]);
            }
            Program::observe(variables, now);
            if (__builtin_expect(path.last, false)) Program::end(variables, now);
        }
        INLINE Settlement<Real> settle(const Constants&, const Date&, const V&) const {
            return {variables[PAID].value, 0};
        }
    };
    template <class Program, int N> struct Of {
        template <class Real> using Payoff = Run<Program, N, Real, false>;
    };
};

}  // namespace re
