// What an m-of-n call takes from a bond over n trading days: the next ones, or those that end on
// the first day of a period that opens soon.
//
// None of their closes leaves the window meanwhile, so the number of hits among them is all that a
// path need remember. The grid calls the bond on none of these days but the last, and passes on
// what a call would gain on each. The issuer's option on that gain is small and smooth,
// so a short lattice in log S carries it, with a layer for each number of hits.
#pragma once
#include "core/cells.hpp"
#include "methods/grid/axis.hpp"
#include "methods/grid/stencil.hpp"

namespace re {

class CountedCalls {
    using V = Lanes<float>;
    static constexpr int M = 4, SIZE = LANES * M, MOST_HITS = 64;

    V loss[MOST_HITS + 1][M];
    double trigger, spacing, first;  // node i is at trigger * exp((first + i) * spacing)
    int layers;

    INLINE Wide place(int i) const { return convert<double>(lane_index() * M + i) + first; }

public:
    double time = 0;  // that the lattice has been brought back to

    // The trigger falls half way between two nodes, and the spot between the middle two.
    INLINE void start(double level, double spot, double reach, int hits_needed, double last_day) {
        trigger = level;
        spacing = reach / (SIZE / 2);
        first = ceiling(log(spot / trigger) / spacing - 0.5) + 0.5 - SIZE / 2;
        layers = hits_needed + 1;
        time = last_day;
        ROLLED for (int k = 0; k < layers; ++k)
            UNROLL for (V& node : loss[k]) node = 0;
    }

    // Back to an earlier time, over which log S has this drift and variance.
    SHARED_CODE void step_back(double earlier, double drift, double variance, double survival) {
        const Stencil stencil(spacing, drift, variance);
        ROLLED for (int k = 0; k < layers; ++k) {
            V values[M];
            UNROLL for (int i = 0; i < M; ++i) values[i] = loss[k][i] * float(survival);
            stencil.apply(values);
            UNROLL for (int i = 0; i < M; ++i) loss[k][i] = values[i];
        }
        time = earlier;
    }

    // The issuer may call where there have been `hits` or more on the counted days. The grid
    // itself takes the calls above `level`, so those are given back.
    template <int N>
    INLINE void offer(const Axis<N>& axis, const Wide (&gain)[N], int hits, double level) {
        const typename Axis<N>::Interpolator on_grid(axis, gain);
        UNROLL for (int i = 0; i < M; ++i) {
            const Wide label = exp(place(i) * spacing) * (trigger / axis.growth) + axis.paid;
            const V own = convert<float>(on_grid.at(label).value);
            const Wide above = place(i) + (0.5 - log(max(level, 1e-100) / trigger) / spacing);
            const V taken = positive_part(own) * convert<float>(clamp(above, Wide(0), Wide(1)));
            ROLLED for (int k = 0; k < layers; ++k)
                loss[k][i] = (k < hits ? loss[k][i] : max(loss[k][i], own)) - taken;
        }
    }

    // To just before the close of trading day number `day`.
    INLINE void score(int day) {
        UNROLL for (int i = 0; i < M; ++i) {
            const Mask hit = place(i) > 0.0;
            ROLLED for (int k = 0; k + 1 < layers; ++k)
                loss[k][i] = select(hit, loss[k + 1][i], loss[k][i]);
        }
        layers = min(layers, day);
    }

    // The cubic through the four nodes around the spot.
    INLINE Value at(double spot) const {
        const double a = broadcast(loss[0][M - 2], LANES / 2 - 1),
                     b = broadcast(loss[0][M - 1], LANES / 2 - 1);
        const double c = broadcast(loss[0][0], LANES / 2), d = broadcast(loss[0][1], LANES / 2);
        const double x = log(spot / trigger) / spacing - (first + SIZE / 2 - 1);
        const double second = a - 2 * b + c, third = d - 3 * (c - b) - a;
        const double rise = 0.5 * (c - a) - third / 6;
        const double slope = (rise + x * (second + 0.5 * x * third)) / spacing;
        return {b + x * (rise + x * (0.5 * second + x * third / 6)), slope / spot,
                ((second + x * third) / square(spacing) - slope) / square(spot)};
    }
};

}  // namespace re
