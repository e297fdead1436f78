// The hybrid of L'Ecuyer's taus88 (1996) and the 32-bit LCG of Numerical Recipes, with Box-Muller.
// Each path starts from its own Philox words, somewhere in a period of about 2^120.
#pragma once
#include "rng/box_muller.hpp"

namespace re {

struct HybridTausworthe {
    Words state[4];

    INLINE void seed(const Stream& stream, u32 factor) {
        stream.draw(RESEED, factor, 0u, state);
        // A component whose significant bits are all zero would stay zero.
        UNROLL for (int i = 0; i < 3; ++i) state[i] |= 16u;
    }
    template <int DEGREE, int TAP, int STRIDE> static INLINE Words shift(const Words& bits) {
        const Words feedback = ((bits << TAP) ^ bits) >> (DEGREE - STRIDE);
        return ((bits & (~0u << (32 - DEGREE))) << STRIDE) ^ feedback;
    }
    INLINE Words next() {
        state[0] = shift<31, 13, 12>(state[0]);
        state[1] = shift<29, 2, 4>(state[1]);
        state[2] = shift<28, 3, 17>(state[2]);
        state[3] = state[3] * 1664525u + 1013904223u;
        return state[0] ^ state[1] ^ state[2] ^ state[3];
    }
};

template <class Real> struct TauswortheNormals {
    struct Storage {};
    HybridTausworthe generator;

    INLINE void start(const Stream& stream, u32 factor, const PathShape&, Storage&) {
        generator.seed(stream, factor);
    }
    INLINE void next(Lanes<Real> (&z)[4], Storage&) {
        Words words[4];
        UNROLL for (int i = 0; i < 4; ++i) words[i] = generator.next();
        box_muller<Real>(words, z);
    }
};

}  // namespace re
