// The generators on their own, for statistical tests and benchmarks. A warp takes 32 paths.
#pragma once
#include "records/DrawLaunch"
#include "rng/sobol.hpp"
#include "rng/tausworthe.hpp"

namespace re {

INLINE const SobolTables* tables_of(const DrawLaunch& launch) {
    return static_cast<const SobolTables*>(launch.sobol_tables);
}

INLINE Stream stream_of(const DrawLaunch& launch, i64 warp) {
    const Words path = reinterpret<u32>(lane_index()) + u32(launch.first_path + warp * LANES);
    return {launch.key, path, launch.batch, false};
}

// Writes the draws by step and path; or, with KEEP off, only each path's sum.
template <class Real, class Normals, bool KEEP>
INLINE void draw_normals(const DrawLaunch& launch, i64 warp) {
    const PathShape shape = {launch.steps, 1, launch.first_path + launch.paths, true,
                             tables_of(launch)};
    Real* output = static_cast<Real*>(launch.output) + warp * LANES;
    if constexpr (KEEP) {
        write_draws<Real, Normals>(stream_of(launch, warp), 0, shape, output, launch.paths);
    } else {
        Lanes<Real> sum = 0;
        each_draw<Real, Normals>(stream_of(launch, warp), 0, shape,
                                 [&](int, const Lanes<Real>& z) LAMBDA { sum += z; });
        store_lanes(output, sum);
    }
}

// Writes the uniform words behind the normals, by step and path. Steps come in fours.
template <bool TAUSWORTHE> INLINE void draw_words(const DrawLaunch& launch, i64 warp) {
    const Stream stream = stream_of(launch, warp);
    HybridTausworthe hybrid;
    hybrid.seed(stream, 0);
    for (int step = 0; step < launch.steps; step += 4) {
        Words words[4];
        if (!TAUSWORTHE) stream.draw(DIFFUSION, 0, u32(step / 4), words);
        UNROLL for (int i = 0; i < 4; ++i)
            store_lanes(
                static_cast<u32*>(launch.output) + i64(step + i) * launch.paths + warp * LANES,
                TAUSWORTHE ? hybrid.next() : words[i]);
    }
}

// Replaces counters, stored word by word, with their Philox output.
INLINE void apply_philox(const DrawLaunch& launch, i64 warp) {
    u32* first = static_cast<u32*>(launch.output) + warp * LANES;
    Words words[4];
    UNROLL for (int i = 0; i < 4; ++i) words[i] = load_lanes(first + i * launch.paths);
    philox(launch.key, words);
    UNROLL for (int i = 0; i < 4; ++i) store_lanes(first + i * launch.paths, words[i]);
}

// Each lane's sum of the quantiles of `steps` words, the first of which is given.
template <class Real, bool SPLINE> INLINE void sum_quantiles(const DrawLaunch& launch, i64 warp) {
    Words bits = load_lanes(launch.words + warp * LANES);
    Lanes<Real> sum = 0;
    for (int step = 0; step < launch.steps; ++step, bits = bits * 1664525u + 1013904223u) {
        if constexpr (SPLINE)
            sum += spline_quantile(tables_of(launch)->quantile_spline, bits);
        else
            sum += polynomial_quantile<Real>(bits);
    }
    store_lanes(static_cast<Real*>(launch.output) + warp * LANES, sum);
}

}  // namespace re
