// Explicit steps on a short even lattice, in single precision. Its ends reflect.
#pragma once
#include "core/math.hpp"

namespace re {

class Stencil {
    int parts;
    float down, up;

public:
    // A third of each node moves in a part, which also matches the kurtosis. Where the drift
    // outruns the diffusion, just enough more is added to keep the weights positive.
    INLINE Stencil(double spacing, double drift, double variance) {
        const double spread = max(variance / spacing, abs(drift)) / spacing;
        parts = ceiling(min(3 * spread, 1e4) + 1e-9);
        down = float(0.5 * (spread - drift / spacing) / parts);
        up = float(0.5 * (spread + drift / spacing) / parts);
    }

    template <int M> INLINE void apply(Lanes<float> (&values)[M]) const {
        using V = Lanes<float>;
        ROLLED for (int part = 0; part < parts; ++part) {
            V below = select(lane_index() == 0, values[0], from_lower_lane(values[M - 1], 1));
            const V beyond =
                select(lane_index() == LANES - 1, values[M - 1], from_higher_lane(values[0], 1));
            UNROLL for (int i = 0; i < M; ++i) {
                const V own = values[i], above = i + 1 < M ? values[(i + 1) % M] : beyond;
                values[i] = fma(V(down), below - own, fma(V(up), above - own, own));
                below = own;
            }
        }
    }
};

}  // namespace re
