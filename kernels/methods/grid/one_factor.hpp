// Steps for one-factor equations: Crank-Nicolson, and the explicit stencil.
#pragma once
#include "methods/grid/march.hpp"
#include "models/local_variance.hpp"

namespace re {

// Steps crowd towards each date, where the value is roughest.
struct GradedSteps {
    static constexpr int DAMPED_STEPS = 2;
    static constexpr bool CAN_LIFT = false;  // has power(), for ExerciseLift
    static constexpr bool REPEATS = false;   // has steady_since(), and can take a step again
    const GridPlan& plan;

    static INLINE double progress(double share) { return share * share * (1.5 - 0.5 * share); }
    // The stretch that ends today gets more, since the Greeks are read straight after it.
    INLINE int steps_for(double share, bool ends_today) const {
        return max(plan.least_steps * (ends_today ? 3 : 1),
                   ceiling(plan.steps * sqrt(share) - 1e-9));
    }
};

template <int M, bool LOCAL_VOL> struct OneFactor : GradedSteps {
    static constexpr int PER_LANE = M, ROWS = 1;
    const Market& market;
    Status status;
    double deviation;

    INLINE OneFactor(const Market& market, const Market& layout, const GridPlan& plan)
        : GradedSteps{plan},
          market(market),
          status(market.check()),
          deviation(deviation_of(layout)) {}

    // A skew fattens one tail beyond what the volatility at the strike suggests.
    static INLINE double deviation_of(const Market& market) {
        return sqrt(market.variance(market.years)) * (LOCAL_VOL ? 1.5 : 1);
    }
    // A barrier is reached at its own volatility, which may be several times the strike's.
    INLINE double reach_towards(double barrier, const Market& layout) const {
        return LOCAL_VOL ? reach_of(deviation_of(layout.at_strike(barrier))) : 0;
    }

    static INLINE double repair(const Market& market) {
        return LOCAL_VOL ? LocalVariance::repair(market) : market.repair;
    }
    INLINE double date_before(double) const { return 0; }
    template <class Read> INLINE Wide today(Read read) const { return read(0); }

    // Half the variance that the last weights stood for, at each node if it varies.
    Lanes<float> half_variances[LOCAL_VOL ? M : 1];

    // Gives each node's coordinate in a slice of local variance, half way through it.
    INLINE auto table_levels(const Axis<M>& axis, const LocalSlice& slice) const {
        const double time = 0.5 * (slice.start + min(slice.end, market.years));
        const double unit = 1 / (axis.follows_forward ? market.spot : market.forward(time));
        const double paid = axis.follows_forward ? 0 : slice.paid;
        return [&axis, unit, paid](int i) LAMBDA {
            return convert<float>(fma(axis.node[i], Wide(unit), Wide(paid)));
        };
    }

    // Many steps fall within one slice, so it is read once for them all.
    const LocalSlice* slice_read = nullptr;
    Lanes<float> slice_variances[LOCAL_VOL ? M : 1];

    INLINE void read_slice(const Axis<M>& axis, const LocalSlice* slice) {
        if (slice == slice_read) return;
        slice_read = slice;
        const auto level = table_levels(axis, *slice);
        UNROLL_ON_GPU for (int i = 0; i < M; ++i)
            slice_variances[i] = LocalVariance::in_slice(*slice, level(i));
    }

    // The weights for `share` of the step.
    INLINE void weights(const Axis<M>& axis, const TimeStep& step, double share, Wide (&lower)[M],
                        Wide (&upper)[M]) {
        const auto fill = [&](auto half_variance) LAMBDA {
            if (axis.follows_forward) {  // kept apart so that it needs no neighbours
                UNROLL_ON_GPU for (int i = 0; i < M; ++i)
                    neighbour_weights(axis, i, 0, 0, half_variance(i), 0, lower[i], upper[i]);
                return;
            }
            const double drift =
                share * (market.log_growth(step.later) - market.log_growth(step.earlier));
            axis.with_neighbours(axis.node,
                                 [&](int i, const Wide& below, const Wide& above) LAMBDA {
                                     neighbour_weights(axis, i, below, above, half_variance(i),
                                                       drift, lower[i], upper[i]);
                                 });
        };
        if constexpr (LOCAL_VOL) {
            const LocalVariance local(market, step.earlier, step.later);
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) half_variances[i] = 0;
            ROLLED for (const LocalSlice* slice = local.last; slice >= local.first; --slice) {
                read_slice(axis, slice);
                const Lanes<float> part = local.share_of(slice) * float(0.5 * share);
                UNROLL_ON_GPU for (int i = 0; i < M; ++i)
                    half_variances[i] = fma(slice_variances[i], part, half_variances[i]);
            }
            fill([&](int i) LAMBDA { return convert<double>(half_variances[i]); });
        } else {
            const double half = 0.5 * share * variance(step);
            half_variances[0] = float(half);
            fill([&](int) LAMBDA { return Wide(half); });
        }
    }

    NodeHazards<M> hazards;

    INLINE double variance(const TimeStep& step) const {
        return positive_part(market.variance(step.later) - market.variance(step.earlier));
    }
};

// A Crank-Nicolson step is an implicit half step, extrapolated.
template <int M, bool LOCAL_VOL> struct CrankNicolson : OneFactor<M, LOCAL_VOL> {
    using OneFactor<M, LOCAL_VOL>::OneFactor;
    static constexpr bool CAN_LIFT = true;

    INLINE Lanes<float> power(int i) const {
        return sqrt(reciprocal(this->half_variances[LOCAL_VOL ? i : 0] + 1e-30f) + 0.25f);
    }

    template <bool SPLITS, int FIELDS, class Jumps = NoJumps>
    INLINE void step_back(const Axis<M>& axis, const TimeStep& step, Wide (&rows)[1][FIELDS][M],
                          const Wide (&pressure)[1][FIELDS][M], const Jumps& jumps = {}) {
        constexpr bool JUMPS = !same_type<Jumps, NoJumps>;
        auto& values = rows[0];
        const double share = step.damped ? 1 : 0.5, reflection = step.damped ? 0 : 1;
        const Wide implicit_length = share * (step.later - step.earlier);
        Wide lower[M], upper[M], middle[FIELDS][M];
        if constexpr (!JUMPS) this->weights(axis, step, share, lower, upper);
        UNROLL for (int f = 0; f < FIELDS; ++f)
            UNROLL_ON_GPU for (int i = 0; i < M; ++i)
                middle[f][i] =
                    SPLITS ? fma(pressure[0][f][i], implicit_length, values[f][i]) : values[f][i];
        if (axis.wall) {
            const double before =
                axis.wall < 0 ? broadcast(values[0][0], 0) : broadcast(values[0][M - 1], LANES - 1);
            axis.set_wall(middle[0], before + share * (step.wall_value - before));
        }
        if constexpr (JUMPS) {
            Wide diagonal[M];
            jumps.each_node(axis, this->hazards, this->variance(step), share,
                            [&](int i, const auto& node) LAMBDA {
                                lower[i] = node.lower;
                                upper[i] = node.upper;
                                diagonal[i] = 1 + node.lower + node.upper + node.lost;
                                middle[0][i] += node.recovered;
                            });
            solve_tridiagonal(lower, [&](int i) LAMBDA { return diagonal[i]; }, upper, middle);
        } else {
            solve_tridiagonal(lower, upper, middle);
        }
        UNROLL for (int f = 0; f < FIELDS; ++f)
            UNROLL_ON_GPU for (int i = 0; i < M; ++i)
                values[f][i] = fma(middle[f][i] - values[f][i], Wide(reflection), middle[f][i]);
    }
};

// The three-point explicit stencil. Each lane's nodes are a tile whose two halo values pass through
// shared memory. A step is stable only while every node keeps a positive weight on itself: the
// scheme takes as many as that needs, or refuses a number that the user has fixed.
template <int M, bool LOCAL_VOL> struct ExplicitStencil : OneFactor<M, LOCAL_VOL> {
    using OneFactor<M, LOCAL_VOL>::OneFactor;
    static constexpr int DAMPED_STEPS = 0;

    static INLINE double progress(double share) { return share; }
    INLINE int steps_for(double share, bool) const {
        return max(1, ceiling(this->plan.steps * (this->plan.steps_fixed ? 1 : 8) * share - 1e-9));
    }

    template <bool SPLITS, int FIELDS, class Jumps = NoJumps>
    INLINE void step_back(const Axis<M>& axis, const TimeStep& step, Wide (&rows)[1][FIELDS][M],
                          const Wide (&pressure)[1][FIELDS][M], const Jumps& jumps = {}) {
        constexpr bool JUMPS = !same_type<Jumps, NoJumps>;
        Wide lower[M], upper[M], lost[M], recovered[M], outflow = 0;
        if constexpr (JUMPS)
            jumps.each_node(axis, this->hazards, this->variance(step), 1,
                            [&](int i, const auto& node) LAMBDA {
                                lower[i] = node.lower;
                                upper[i] = node.upper;
                                lost[i] = node.lost;
                                recovered[i] = node.recovered;
                            });
        else
            this->weights(axis, step, 1, lower, upper);
        UNROLL_ON_GPU for (int i = 0; i < M; ++i)
            outflow = max(outflow, lower[i] + upper[i] + (JUMPS ? lost[i] : Wide(0)));
        int parts = 1;
        if (!this->plan.steps_fixed)
            while (parts < 1 << 20 && any(outflow > 0.67 * parts)) parts *= 2;
        if (any(outflow > 1.0 * parts)) {
            this->status = UNSTABLE;
            return;
        }

        double* lasts = warp_memory<ExplicitStencil, double, 2 * (LANES + 1)>();
        double* firsts = lasts + LANES + 1;
        const Wide share = 1.0 / parts, length = step.later - step.earlier;
        UNROLL for (int f = 0; f < FIELDS; ++f) {
            auto& values = rows[0][f];
            if (f == 0) axis.set_wall(values, step.wall_value);
            ROLLED for (int part = 0; part < parts; ++part) {
                sync_lanes();
                store_lanes(lasts + 1, values[M - 1]);
                store_lanes(firsts, values[0]);
                once_per_warp([&]() LAMBDA { lasts[0] = firsts[LANES] = 0; });
                sync_lanes();
                Wide below = load_lanes(lasts);
                const Wide halo_above = load_lanes(firsts + 1);
                UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
                    const Wide own = values[i],
                               above = i + 1 < M ? values[(i + 1) % M] : halo_above;
                    Wide change = fma(lower[i], below - own, upper[i] * (above - own));
                    if (SPLITS) change = fma(pressure[0][f][i], length, change);
                    if (JUMPS) change += fma(-lost[i], own, f == 0 ? recovered[i] : Wide(0));
                    values[i] = fma(change, share, own);
                    below = own;
                }
            }
        }
    }
};

}  // namespace re
