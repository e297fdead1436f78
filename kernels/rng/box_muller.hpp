// Normal draws from uniform words by the Box-Muller transform, which has no branch.
//
// Every generator has this interface: it is built for one factor of the warp's paths, and each
// next() gives the draws of four consecutive steps. Arrays that need a run-time index live apart
// in Storage, because one such member would push a whole struct out of the GPU's registers.
#pragma once
#include "rng/philox.hpp"

namespace re {

template <class Real>
INLINE void box_muller(const Words& first, const Words& second, Lanes<Real>& z0, Lanes<Real>& z1) {
    using V = Lanes<Real>;
    // In (0, 1]: the radius is finite, and at most 6.7.
    const V uniform =
        fma(abs(convert<Real>(reinterpret<i32>(first))), V(Real(0x1p-31)), V(Real(0x1p-32)));
    const V radius = sqrt(abs(log2(uniform) * Real(2 * LN2)));
    V sine, cosine;
    sin_cos_turns(convert<Real>(reinterpret<i32>(second)), Real(0x1p-32), sine, cosine);
    z0 = radius * cosine;
    z1 = radius * sine;
}

template <class Real> SHARED_CODE void box_muller(const Words (&words)[4], Lanes<Real> (&z)[4]) {
    box_muller<Real>(words[0], words[1], z[0], z[1]);
    box_muller<Real>(words[2], words[3], z[2], z[3]);
}

struct SobolDirections {
    struct alignas(ON_GPU ? 16 : 4) Leading {  // aligned so that two reads fetch them
        u32 of_bit[8];
    } leading;
    u32 rest[24];
};
struct SobolTables {
    SobolDirections directions[64];
    float quantile_spline[33 * 8 * 4];
};

// What a generator knows of the paths it serves.
struct PathShape {
    int steps, factors;
    u32 path_bound;  // above every lane's path number
    bool one_batch;  // holds all the lanes' paths
    const SobolTables* tables;
    const void* recording = nullptr;  // see methods/recorded.hpp
};

// Calls `take` with each step of the warp's paths and its draws, up to a multiple of four.
template <class Real, class Normals, class Take>
INLINE void each_draw(const Stream& stream, u32 factor, const PathShape& shape, Take take) {
    typename Normals::Storage storage;
    Normals normals;
    normals.start(stream, factor, shape, storage);
    for (int step = 0; step < shape.steps; step += 4) {
        Lanes<Real> z[4];
        normals.next(z, storage);
        UNROLL for (int i = 0; i < 4; ++i) take(step + i, z[i]);
    }
}

template <class Real, class Normals>
INLINE void write_draws(const Stream& stream, u32 factor, const PathShape& shape, Real* output,
                        i64 stride) {
    each_draw<Real, Normals>(stream, factor, shape, [&](int step, const Lanes<Real>& z) LAMBDA {
        if (step < shape.steps) store_lanes(output + step * stride, z);
    });
}

template <class Real> struct PhiloxNormals {
    struct Storage {};
    Stream stream;
    u32 factor, position;

    INLINE void start(const Stream& paths, u32 for_factor, const PathShape&, Storage&) {
        stream = paths;
        factor = for_factor;
        position = 0;
    }
    INLINE void next(Lanes<Real> (&z)[4], Storage&) {
        Words words[4];
        stream.draw(DIFFUSION, factor, position++, words);
        box_muller<Real>(words, z);
    }
};

}  // namespace re
