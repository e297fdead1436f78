// Wallace's method (1996): new normals from old by orthogonal maps, with no transcendental
// function.
//
// A warp's 32 paths share a pool of 256. A pass permutes it across the lanes, flips signs at
// random, and mixes each lane's eight values by a Walsh-Hadamard block. The pool's length never
// changes, so each pass is scaled to a fresh chi-square sum of squares. The pool starts again from
// Philox for each 32 paths, which must be neighbours in one batch.
#pragma once
#include "rng/box_muller.hpp"

namespace re {

template <class Real> struct WallaceNormals {
    using V = Lanes<Real>;
    static constexpr int PER_LANE = 8, POOL = LANES * PER_LANE;
    struct Storage {};

    Stream stream;
    V pool[PER_LANE];  // of unit length
    V lengths;         // lane i holds the length, the permutation and the signs of pass i, mod 32
    Words shuffles, signs;
    Real length;
    u32 factor, calls;

    INLINE void start(const Stream& paths, u32 for_factor, const PathShape&, Storage&) {
        stream = paths;
        factor = for_factor;
        calls = 0;
        V squares = 0;
        UNROLL for (int half = 0; half < 2; ++half) {
            Words words[4];
            V z[4];
            // The lane is in the counter because antithetic neighbours share a path number.
            stream.draw(DIFFUSION, factor, lane() * 2u + u32(half), words);
            box_muller<Real>(words, z);
            UNROLL for (int i = 0; i < 4; ++i) {
                pool[4 * half + i] = z[i];
                squares = fma(z[i], z[i], squares);
            }
        }
        length = sqrt(sum_lanes(squares));
        UNROLL for (int i = 0; i < PER_LANE; ++i) pool[i] *= reciprocal(length);
    }

    SHARED_CODE void next(V (&z)[4], Storage&) {
        if (calls % 2) {
            UNROLL for (int i = 0; i < 4; ++i) z[i] = pool[4 + i] * length;
        } else {
            if (calls) pass(calls / 2 - 1);
            UNROLL for (int i = 0; i < 4; ++i) z[i] = pool[i] * length;
        }
        ++calls;
    }

private:
    static INLINE Words lane() { return reinterpret<u32>(lane_index()); }

    INLINE void plan_passes(u32 first) {
        Words words[4];
        stream.draw(RESEED, factor, lane() + first, words);
        V z, unused;
        box_muller<Real>(words[0], words[1], z, unused);
        // Wilson and Hilferty: the cube root of a chi-square is nearly normal.
        constexpr Real SPREAD = Real(2.0 / (9 * POOL));
        const V root = fma(z, V(sqrt(SPREAD)), V(1 - SPREAD));
        lengths = sqrt(root * root * root * Real(POOL));
        shuffles = words[2];
        signs = words[3];
    }

    INLINE void pass(u32 number) {
        const int slot = number % LANES;
        if (slot == 0) plan_passes(number);
        length = broadcast(lengths, slot);
        const u32 shuffle = broadcast(shuffles, slot);
        signs = signs * 1664525u + 1013904223u;

        // Each row is permuted by its own affine map, whose stride is odd.
        Words source = lane() * (shuffle | 1u) + (shuffle >> 8);
        const Words hop = lane() * (shuffle >> 15 & 30u) + (shuffle >> 24 | 1u);
        UNROLL for (int i = 0; i < PER_LANE; ++i) {
            const V value = from_lane(pool[i], source);
            constexpr Real SCALE = Real(0.35355339059327376);  // 8^-1/2
            pool[i] = value * select(reinterpret<i32>(signs << i) < 0, V(-SCALE), V(SCALE));
            source += hop;
        }
        UNROLL for (int span = 1; span < PER_LANE; span *= 2) {
            UNROLL for (int i = 0; i < PER_LANE; ++i) {
                if (i & span) continue;
                const V sum = pool[i] + pool[i + span];
                pool[i + span] = pool[i] - pool[i + span];
                pool[i] = sum;
            }
        }
    }
};

}  // namespace re
