// Heston's equation on a grid of spot and variance, by the modified Craig-Sneyd splitting
// (in 't Hout and Foulon, 2010). Each row of the grid is one variance.
#pragma once
#include "methods/grid/one_factor.hpp"
#include "models/heston.hpp"

namespace re {

template <int M> struct HestonSplitting : GradedSteps {
    static constexpr int PER_LANE = M, ROWS = 8 * M;
    using Surface = Wide[ROWS][1][M];

    const Market& market;
    const ShockedHeston heston;
    Status status;
    double deviation;

    INLINE HestonSplitting(const Market& market, const Market& layout, const GridPlan& plan)
        : GradedSteps{plan}, market(market), heston(market), status(heston.status) {
        const ShockedHeston base(layout);
        const double years = layout.remaining(layout.years),
                     level = max(max(base.v0, base.theta), 1e-6);
        const double memory = years * mean_decay(base.kappa * years),
                     tail = square(base.xi) * memory;
        deviation =
            sqrt(base.mean_total_variance(years)) * (1.2 + min(0.8, 0.3 * sqrt(tail / level)));

        const double top = 2 * level + 5 * sqrt(level * tail) + 5 * tail, cluster = level / 12;
        const double spacing = asinh(top / cluster) / (ROWS - 1);
        for (int j = 0; j < ROWS; ++j) variances[j] = cluster * sinh(j * spacing);
    }

    // Beyond a few deviations, the tails of log S are exponential. Their scale is roughly one
    // over the order of the first moment to explode.
    INLINE double reach_towards(double barrier, const Market& layout) const {
        const ShockedHeston base(layout);
        const double years = layout.remaining(layout.years);
        const double skew = barrier < layout.spot ? -base.rho : base.rho;
        const double scale =
            base.xi * years * mean_decay(base.kappa * years) * (1 / PI + 0.18 * skew);
        return 4 * sqrt(base.mean_total_variance(years)) + 10 * scale;
    }
    static INLINE double repair(const Market&) { return 0; }
    INLINE double date_before(double) const { return 0; }

    // Cubic interpolation to today's variance.
    template <class Read> INLINE Wide today(Read read) const {
        const int first = clamp(
            count_below(variances, ROWS, heston.v0, [](double v) { return v; }) - 2, 0, ROWS - 4);
        Wide sum = 0;
        for (int j = first; j < first + 4; ++j) {
            double weight = 1;
            for (int k = first; k < first + 4; ++k)
                if (k != j) weight *= (heston.v0 - variances[k]) / (variances[j] - variances[k]);
            sum += read(j) * weight;
        }
        return sum;
    }

    // With A the whole operator, A0 its mixed term and P the product of the two implicit factors,
    // the change over the step is P^-1 (A U + (theta A0 + (1/2 - theta) A) P^-1 A U).
    template <bool SPLITS>
    INLINE void step_back(const Axis<M>& axis, const TimeStep& step, Surface& values,
                          const Surface& pressure) const {
        const double length = step.later - step.earlier, theta = step.damped ? 1 : 1. / 3;
        const double drift = market.log_growth(step.later) - market.log_growth(step.earlier);
        Surface source, change;
        each_node([&](int j, int i) LAMBDA {
            source[j][0][i] = SPLITS ? pressure[j][0][i] * length : Wide(0);
        });
        ROLLED for (int j = 0; j < ROWS; ++j) axis.set_wall(values[j][0], step.wall_value);
        ROLLED for (int stage = 0; stage < (step.damped ? 1 : 2); ++stage) {
            add_operator(axis, length, drift, stage ? 0.5 - theta : 1, stage ? 0.5 : 1,
                         stage ? change : values, source);
            each_node([&](int j, int i) LAMBDA { change[j][0][i] = source[j][0][i]; });
            solve_along_spot(axis, theta * length, theta * drift, change);
            solve_along_variance(theta * length, change);
        }
        each_node([&](int j, int i) LAMBDA { values[j][0][i] += change[j][0][i]; });
    }

private:
    double variances[ROWS];

    template <class Body> static INLINE void each_node(Body body) {
        ROLLED for (int j = 0; j < ROWS; ++j)
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) body(j, i);
    }

    // The weights of the rows below and above, per year: in the operator, and in a first
    // derivative.
    struct RowWeights {
        double lower, upper, slope_lower, slope_upper;
    };
    INLINE RowWeights row_weights(int j) const {
        const double v = variances[j], pull = heston.kappa * (heston.theta - v);
        // At either end the variance only drifts inwards.
        if (j == 0) return {0, pull / variances[1], 0, 0};
        const double below = v - variances[j - 1];
        if (j == ROWS - 1) return {positive_part(-pull) / below, 0, 0, 0};
        const double above = variances[j + 1] - v, diffusion = square(heston.xi) * v;
        const double down = 1 / (below * (below + above)), up = 1 / (above * (below + above));
        return {(diffusion - pull * above) * down, (diffusion + pull * below) * up, -above * down,
                below * up};
    }

    // Adds (plain (A - A0) + mixed A0) applied to `from`, over one step.
    INLINE void add_operator(const Axis<M>& axis, double length, double drift, double plain,
                             double mixed, const Surface& from, Surface& to) const {
        Wide node_below[M], node_above[M];
        axis.with_neighbours(axis.node, [&](int i, const Wide& below, const Wide& above) LAMBDA {
            node_below[i] = below;
            node_above[i] = above;
        });
        ROLLED for (int j = 0; j < ROWS; ++j) {
            const RowWeights w = row_weights(j);
            const auto &own = from[j][0], &lower_row = from[max(j - 1, 0)][0],
                       &upper_row = from[min(j + 1, ROWS - 1)][0];
            Wide variance_slope[M];
            axis.with_neighbours(own, [&](int i, const Wide& below, const Wide& above) LAMBDA {
                Wide lower, upper;
                neighbour_weights(axis, i, node_below[i], node_above[i],
                                  0.5 * variances[j] * length, drift, lower, upper);
                const Wide down = lower_row[i] - own[i], up = upper_row[i] - own[i];
                to[j][0][i] += plain * (lower * (below - own[i]) + upper * (above - own[i]) +
                                        length * (w.lower * down + w.upper * up));
                variance_slope[i] = w.slope_lower * down + w.slope_upper * up;
            });
            const double cross = 0.5 * mixed * length * heston.rho * heston.xi * variances[j];
            axis.with_neighbours(variance_slope, [&](int i, const Wide& below,
                                                     const Wide& above) LAMBDA {
                const Wide fall =
                    (variance_slope[i] - below) * (node_above[i] - axis.node[i]) * axis.below[i];
                const Wide rise =
                    (above - variance_slope[i]) * (axis.node[i] - node_below[i]) * axis.above[i];
                to[j][0][i] += cross * axis.unpaid(i) * (fall + rise);
            });
        }
    }

    INLINE void solve_along_spot(const Axis<M>& axis, double length, double drift,
                                 Surface& rhs) const {
        ROLLED for (int j = 0; j < ROWS; ++j) {
            Wide lower[M], upper[M];
            axis.with_neighbours(
                axis.node, [&](int i, const Wide& below, const Wide& above) LAMBDA {
                    neighbour_weights(axis, i, below, above, 0.5 * variances[j] * length, drift,
                                      lower[i], upper[i]);
                });
            solve_tridiagonal(lower, upper, rhs[j]);
        }
    }

    INLINE void solve_along_variance(double length, Surface& rhs) const {
        solve_across_rows(rhs, [&](int j, double& lower, double& upper) LAMBDA {
            const RowWeights w = row_weights(j);
            lower = length * w.lower;
            upper = length * w.upper;
        });
    }
};

}  // namespace re
