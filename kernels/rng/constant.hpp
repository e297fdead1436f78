// Draws that cost nothing, to measure what the rest of a simulation costs.
#pragma once
#include "rng/box_muller.hpp"

namespace re {

template <class Real> struct ConstantNormals {
    struct Storage {};
    Lanes<Real> draw;  // differs by path, so that the compiler cannot hoist the simulation away

    INLINE void start(const Stream& stream, u32, const PathShape&, Storage&) {
        draw = convert<Real>(reinterpret<i32>(stream.path & 255u)) * Real(1e-4);
    }
    INLINE void next(Lanes<Real> (&z)[4], Storage&) {
        UNROLL for (int i = 0; i < 4; ++i) z[i] = draw;
    }
};

}  // namespace re
