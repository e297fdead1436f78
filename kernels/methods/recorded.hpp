// Monte Carlo for many tiles of scenarios: `record` writes a trade's draws once, and `simulate`
// reads them back for each tile. The results have the bits that drawing again would give.
#pragma once
#include "methods/paths.hpp"

namespace re {

// Reads four steps ahead, to hide the wait for memory, and so past the end of the recording.
template <class Real> struct RecordedNormals {
    struct Storage {};
    const Real* place;
    Lanes<Real> ahead[4];

    INLINE void start(const Stream&, u32 factor, const PathShape& shape, Storage&) {
        place = static_cast<const Real*>(shape.recording) + i64(factor) * shape.steps * LANES;
        fetch();
    }
    INLINE void next(Lanes<Real> (&z)[4], Storage&) {
        UNROLL for (int i = 0; i < 4; ++i) z[i] = ahead[i];
        fetch();
    }

private:
    INLINE void fetch() {
        UNROLL for (int i = 0; i < 4; ++i) ahead[i] = load_lanes(place + i * LANES);
        place += 4 * LANES;
    }
};

template <class Real, class Product, class Payoff, class Model, class Normals, int TILE,
          bool IRREGULAR, bool THREAD_PER_ESTIMATE>
struct RecordedPaths : Paths<Real, Product, Payoff, Model, RecordedNormals<Real>, TILE, IRREGULAR,
                             THREAD_PER_ESTIMATE> {
    using Share = typename RecordedPaths::Share;

    static INLINE void record(const PathLaunch& launch, i64 warp) {
        const Share share(launch, warp);
        const PathPlan plan = launch.plans[share.item];
        const PathShape shape = RecordedPaths::shape_of(launch, plan);
        share.each_stream(launch, plan, [&](const Stream& stream, u32 group) LAMBDA {
            Real* draws = draws_of(launch, plan, group);
            ROLLED for (int factor = 0; factor < Model::FACTORS; ++factor)
                write_draws<Real, Normals>(stream, factor, shape,
                                           draws + i64(factor) * plan.steps * LANES, LANES);
        });
    }

    // Neighbouring warps take the same paths through different tiles, so the cache serves them.
    static INLINE void simulate(const PathLaunch& launch, i64 warp) {
        const int tiles = RecordedPaths::tiles(launch);
        const Share share(launch, warp / tiles);
        const PathPlan plan = launch.plans[share.item];
        RecordedPaths::run_tile(launch, share, share.item, int(warp % tiles),
                                [&](PathShape& shape, u32 group) LAMBDA {
                                    shape.recording = draws_of(launch, plan, group);
                                });
    }

private:
    // The recording is laid out by trade, group of paths, factor, step and lane.
    static INLINE Real* draws_of(const PathLaunch& launch, const PathPlan& plan, u32 group) {
        const i64 groups = launch.end_path - launch.first_path;
        const i64 steps_before = plan.first_event * groups + i64(group) * plan.steps;
        return static_cast<Real*>(launch.recording) + steps_before * Model::FACTORS * LANES;
    }
};

}  // namespace re
