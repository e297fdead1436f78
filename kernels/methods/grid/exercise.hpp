// Early exercise after an implicit step.
#pragma once
#include "methods/grid/axis.hpp"

namespace re {

// Solves the step's complementarity problem, given its unconstrained solution.
//
// Where that falls short of the exercise value, the true solution is higher, and the step's own
// equation spreads the difference to either side as a power of S. So the solution is the
// unconstrained one plus the largest shortfall that reaches each node: two running maxima. This is
// Brennan and Schwartz's result, without their need for a single boundary or a serial sweep. The
// correction is small, so single precision carries it.
template <int M> struct ExerciseLift {
    using V = Lanes<float>;
    V gaps[M + 1];  // in log2 S, from the node below; the last belongs to the next lane

    INLINE void measure(const Axis<M>& axis) {
        axis.with_neighbours(axis.node, [&](int i, const Wide& below, const Wide&) LAMBDA {
            const Wide ratio =
                (axis.node[i] - below) * reciprocal(max(Wide(1e-200), below - axis.paid));
            const V x = convert<float>(clamp(ratio, Wide(0), Wide(1e6)));
            gaps[i] = select(x < 0.05f, x * reciprocal(fma(x, V(0.5f), V(1))) * float(LOG2E),
                             log2(x + 1));
        });
        gaps[M] = from_higher_lane(gaps[0], 1);
    }

    // `power(i)` is sqrt(1/4 + 2 / v), for the variance v of the implicit step at node i.
    template <class Power>
    INLINE void apply(const Axis<M>& axis, const Linear& exercise, Power power,
                      Wide (&values)[M]) const {
        const double shares = exercise.shares * axis.growth;
        const auto proceeds = [&](int i) LAMBDA {
            return fma(axis.unpaid(i), Wide(shares), Wide(exercise.cash));
        };
        V shortfall[M], lift[M], worst = 0;
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
            shortfall[i] = convert<float>(proceeds(i) - values[i]);
            worst = max(worst, shortfall[i]);
            lift[i] = 0;
        }
        if (!any(worst > 0.f)) return;
        // A region of exercise that reaches an end of the axis has nothing beyond it to lift.
        if (broadcast(shortfall[M - 1], LANES - 1) <= 0 || broadcast(shortfall[0], 0) > 0)
            spread<true>(shortfall, power, lift);
        if (broadcast(shortfall[0], 0) <= 0 || broadcast(shortfall[M - 1], LANES - 1) > 0)
            spread<false>(shortfall, power, lift);
        UNROLL_ON_GPU for (int i = 0; i < M; ++i)
            values[i] = max(proceeds(i), values[i] + convert<double>(lift[i]));
    }

private:
    template <bool UPWARDS, class Power>
    INLINE void spread(const V (&shortfall)[M], Power power, V (&lift)[M]) const {
        const auto from_behind = [](const V& value, int distance) LAMBDA {
            const Mask exists =
                UPWARDS ? lane_index() >= distance : lane_index() < LANES - distance;
            return select(
                exists,
                UPWARDS ? from_lower_lane(value, distance) : from_higher_lane(value, distance),
                V(0));
        };
        V decay[M], leaving = 0, through = 1;
        UNROLL_ON_GPU for (int k = 0; k < M; ++k) {
            const int i = UPWARDS ? k : M - 1 - k;
            decay[i] = exp2(((UPWARDS ? 0.5f : -0.5f) - power(i)) * gaps[UPWARDS ? i : i + 1]);
            leaving = max(leaving * decay[i], shortfall[i]);
            through *= decay[i];
        }
        UNROLL for (int round = 0; round < 5; ++round) {
            leaving = max(leaving, from_behind(leaving, 1 << round) * through);
            through *= from_behind(through, 1 << round);
        }
        V arriving = from_behind(leaving, 1);
        UNROLL_ON_GPU for (int k = 0; k < M; ++k) {
            const int i = UPWARDS ? k : M - 1 - k;
            arriving *= decay[i];
            lift[i] = max(lift[i], arriving);
            arriving = max(arriving, shortfall[i]);
        }
    }
};

// Operator splitting (Ikonen and Toivanen, 2004), for several fields or factors. `pressure` is the
// rate at which exercise held each field up over the last step, and has just been applied again.
//
// The second field has just `lost` a share of itself, which may be all that makes exercise pay.
// Clearing it at such a node would end the reason to, and the node would switch back and forth,
// with a jump in the price each time. So it goes only in proportion to the shortfall, which is
// what that switching averages to.
template <class Rules, int M, int FIELDS>
INLINE void hold_above(const Axis<M>& axis, const Linear& exercise, double length, double lost,
                       Wide (&values)[FIELDS][M], Wide (&pressure)[FIELDS][M]) {
    const double per_length = reciprocal(length), shares = exercise.shares * axis.growth;
    const double per_loss = reciprocal(max(lost, 1e-100));
    UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
        UNROLL for (int f = 0; f < FIELDS; ++f)
            values[f][i] = fma(pressure[f][i], Wide(-length), values[f][i]);
        const Wide proceeds = fma(axis.unpaid(i), Wide(shares), Wide(exercise.cash));
        const Wide shortfall = positive_part(proceeds - Rules::worth(values, i));
        const Mask exercised = shortfall > 0.0;
        // Where exercise gains next to nothing, the holder is indifferent and waits. That cannot
        // move a price, but it decides the probabilities that further fields carry.
        const Mask eager = proceeds * (1 - 1e-3 * length) > Rules::worth(values, i);
        Wide kept = 0;
        if constexpr (Rules::PARTS > 1)
            if (lost > 0) kept = positive_part(values[1][i] - shortfall * per_loss);
        UNROLL for (int f = 0; f < FIELDS; ++f) {
            const Wide held = values[f][i], settled = f == 0 ? proceeds - kept : f == 1 ? kept : 0;
            values[f][i] = select(f < Rules::PARTS ? exercised : eager, settled, held);
            pressure[f][i] = (values[f][i] - held) * per_length;
        }
    }
}

}  // namespace re
