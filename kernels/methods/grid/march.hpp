// Marches a product's value back from expiry, a warp for each cell, stopping at every dividend and
// contract date. A scheme supplies the step; a product's rules supply everything else.
#pragma once
#include "core/cells.hpp"
#include "methods/grid/clock.hpp"
#include "methods/grid/exercise.hpp"
#include "methods/grid/tridiagonal.hpp"
#include "records/GridPlan"

namespace re {

// One step, from `later` back to `earlier`.
struct TimeStep {
    double earlier, later;
    double wall_value;  // at `earlier`
    bool damped;        // fully implicit, to smooth what a date has left
    bool from_date;     // whether `later` is one
};

// Sees each step of a march, and its end.
struct NoWatcher {
    template <class... Seen> INLINE void before_step(const Seen&...) {}
    template <class... Seen> INLINE void after_step(const Seen&...) {}
    template <class... Seen> INLINE void finish(const Seen&...) {}
};

// The weights of node i's neighbours, for a variance of log S and a drift over one step.
template <int M>
INLINE void neighbour_weights(const Axis<M>& axis, int i, const Wide& node_below,
                              const Wide& node_above, const Wide& half_variance, double drift,
                              Wide& lower, Wide& upper) {
    const Wide level = axis.unpaid(i), diffusion = level * level * half_variance;
    lower = upper = diffusion;
    if (!axis.follows_forward) {
        const Wide flow = level * (0.5 * drift);
        lower = fma(flow, level - node_above, diffusion);
        upper = fma(flow, level - node_below, diffusion);
    }
    lower *= axis.below[i];
    upper *= axis.above[i];
}

template <class Scheme, class Rules> class March {
    static constexpr int M = Scheme::PER_LANE, ROWS = Scheme::ROWS, FIELDS = Rules::FIELDS;
    using Fields = Wide[FIELDS][M];
    static constexpr bool LIFTS =
        Rules::EXERCISES && FIELDS == 1 && Scheme::CAN_LIFT && !Rules::DEFAULTS;
    static constexpr bool SPLITS = Rules::EXERCISES && !LIFTS;
    static constexpr double SHORTEST_STEP = 1e-6;  // that is worth adding, in years

public:
    // The grid is laid out for `layout`, which is the base market when bumping for Greeks.
    template <class Watcher = NoWatcher>
    static INLINE Value run(const Market& market, const Market& layout, const GridPlan& plan,
                            const Rules& rules, Watcher&& watcher = {}) {
        Scheme scheme(market, layout, plan);
        if (scheme.status) return scheme.status;
        AxisShape shape = rules.shape();
        if (shape.barrier)  // which matters wherever a fat tail can get to it
            (shape.barrier < layout.spot ? shape.room_below : shape.room_above) += positive_part(
                scheme.reach_towards(shape.barrier, layout) - reach_of(scheme.deviation));
        Axis<M> axis(layout, scheme.deviation, shape, plan.narrowing, plan.nears_zero);
        const Clock clock = {plan.horizon};
        const Schedule dividends = market.dividends();
        const auto growth = [&](double time) LAMBDA {
            return market.growth(time) * rules.extra_growth(time);
        };
        const auto move_axis = [&](double time) LAMBDA {
            if (axis.follows_forward) axis.growth = growth(time);
        };
        const auto dividend = [&](int i) LAMBDA {
            return rules.dividend(market.dividend_scale() * dividends[i].value);
        };
        if (axis.follows_dividends)
            for (int i = 0; i < dividends.count; ++i)
                axis.paid += dividend(i) / growth(dividends[i].time);

        Fields values[ROWS], pressure[ROWS];
        ExerciseLift<M> lift;
        const auto jump_before = [&](double time) LAMBDA {
            const bool matters = Rules::EXERCISES && !plan.steps_fixed;
            return matters ? rate_jump_before(market, time, market.years / plan.steps) : 0;
        };
        double time = market.years, jump = jump_before(time);
        move_axis(time);
        ROLLED for (int row = 0; row < ROWS; ++row) rules.at_expiry(axis, values[row]);

        while (time > 0) {
            ROLLED for (int row = 0; row < ROWS; ++row) rules.at_date(time, axis, values[row]);
            double cash = 0;
            const int paid = dividends.count_through(time);
            for (int i = dividends.count_before(time); i < paid; ++i) cash += dividend(i);
            if (cash > 0) undo_dividend(axis, cash, time, rules, values);

            double stop = max(max(rules.date_before(time), dividends.date_before(time)),
                              scheme.date_before(time));
            const double length = market.remaining(time) - market.remaining(stop), start = time;
            const double share = clock.between(stop, time) / clock.between(0, market.years);
            const int steps = length > 0 ? scheme.steps_for(share, stop == 0) : 0;
            ROLLED for (int row = 0; row < ROWS; ++row) {
                axis.set_wall(values[row][0], rules.wall_value(time));
                if (SPLITS) each_value([&](int f, int i) LAMBDA { pressure[row][f][i] = 0; });
            }
            if (LIFTS) lift.measure(axis);
            // A short damped step at the very end keeps Crank-Nicolson's ripples out of gamma.
            const bool polishes = stop == 0 && steps && Scheme::DAMPED_STEPS;
            const double per_step = 1.0 / steps,
                         graded = clock.between(market.remaining(stop), market.remaining(start)) *
                                  (polishes ? 1 - 0.4 * per_step : 1);
            // Frequent dates come at equal gaps, so one step's equations may serve several.
            double steady = start;
            if constexpr (Scheme::REPEATS)
                if (steps == 1)
                    steady = max(dividends.date_before(start), scheme.steady_since(start));
            const auto passes_date = [&]() LAMBDA {
                if (stop <= steady) return false;
                const double next = rules.date_before(stop);
                if (next <= 0 || next < steady - SAME_DATE || abs(stop - next - length) > SAME_DATE)
                    return false;
                move_axis(stop);
                rules.at_date(stop, axis, values[0]);
                stop = next;
                return true;
            };
            ROLLED for (int step = 1, half = 0; step <= steps + polishes;) {
                const bool damped = step <= Scheme::DAMPED_STEPS || step > steps;
                const double ticks = graded * Scheme::progress(step * per_step);
                double earlier =
                    start -
                    (step > steps ? length : clock.years_back(market.remaining(start), ticks));
                if (jump > 0 && jump > time - SHORTEST_STEP)
                    jump = jump_before(time - SHORTEST_STEP);
                // A damped step is two implicit halves (Rannacher, 1984).
                if (damped && !half) earlier = 0.5 * (time + earlier);
                if (jump > earlier + SHORTEST_STEP) {
                    earlier = jump;  // an extra step
                } else {
                    half = damped && !half;
                    step += !half;
                }
                const TimeStep interval = {earlier, time, axis.wall ? rules.wall_value(earlier) : 0,
                                           damped, time == start};
                const double lost = rules.decay(earlier, time, values[0]);
                watcher.before_step(values[0][0]);
                if constexpr (Scheme::REPEATS)
                    scheme.step_back(axis, interval, values[0][0], passes_date);
                else if constexpr (Rules::DEFAULTS)
                    scheme.template step_back<SPLITS>(axis, interval, values, pressure,
                                                      rules.jumps(earlier, time));
                else
                    scheme.template step_back<SPLITS>(axis, interval, values, pressure);
                if (scheme.status) return scheme.status;
                watcher.after_step(axis, interval, values[0][0]);
                if constexpr (Rules::EXERCISES) {
                    move_axis(earlier);
                    const Linear exercise = rules.exercise(earlier);
                    if constexpr (LIFTS) {
                        lift.apply(
                            axis, exercise, [&](int i) LAMBDA { return scheme.power(i); },
                            values[0][0]);
                    } else {
                        ROLLED for (int row = 0; row < ROWS; ++row)
                            hold_above<Rules>(axis, exercise, time - earlier, lost, values[row],
                                              pressure[row]);
                    }
                }
                time = earlier;
            }
            time = stop;
            move_axis(time);
        }

        Wide answer[M];
        UNROLL_ON_GPU for (int i = 0; i < M; ++i)
            answer[i] = scheme.today([&](int row) LAMBDA { return rules.answer(values[row], i); });
        const typename Axis<M>::Interpolator today(axis, answer);
        const Interpolated at_spot = today.at(market.spot);
        watcher.finish(scheme, axis, today, rules);
        return {broadcast(at_spot.value, 0), broadcast(at_spot.slope, 0),
                broadcast(at_spot.curvature, 0)};
    }

private:
    template <class Body> static INLINE void each_value(Body body) {
        UNROLL for (int f = 0; f < FIELDS; ++f)
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) body(f, i);
    }

    static INLINE void undo_dividend(Axis<M>& axis, double cash, double time, const Rules& rules,
                                     Fields (&values)[ROWS]) {
        if (axis.follows_dividends) axis.paid -= cash / axis.growth;
        ROLLED for (int row = 0; row < ROWS; ++row) {
            Fields& fields = values[row];
            if (!axis.follows_dividends)
                UNROLL for (int f = 0; f < FIELDS; ++f) drop(axis, cash / axis.growth, fields[f]);
            if constexpr (Rules::EXERCISES) {  // the last moment with the dividend
                const Linear exercise = rules.exercise(time);
                Wide gain[M];
                UNROLL_ON_GPU for (int i = 0; i < M; ++i)
                    gain[i] =
                        axis.stock(i) * exercise.shares + exercise.cash - Rules::worth(fields, i);
                axis.where_positive(gain, [&](int i, const Wide& share, const Wide& mean) LAMBDA {
                    const Wide total = Rules::worth(fields, i) + mean;
                    UNROLL for (int f = 1; f < FIELDS; ++f) fields[f][i] *= 1 - share;
                    fields[0][i] += total - Rules::worth(fields, i);
                });
            }
        }
    }

    // Gives each node the value at y - fall.
    static INLINE void drop(const Axis<M>& axis, double fall, Wide (&row)[M]) {
        const typename Axis<M>::Interpolator after(axis, row);
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) row[i] = after.at(after.fallen(i, fall)).value;
    }
};

}  // namespace re
