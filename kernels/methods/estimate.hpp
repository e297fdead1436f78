// From the fixed-point sums of 32 independent batches to a price and its batch estimates.
#pragma once
#include "core/cells.hpp"
#include "methods/control.hpp"
#include "records/EstimateLaunch"

namespace re {

// A warp for each cell, and a lane for each batch.
INLINE void estimate(const EstimateLaunch& launch, i64 cell) {
    const Scaling scaling = launch.scalings[cell];
    const double from_fixed_point = scaling.size * 0x1p-32;
    const double paths = launch.paths[cell / launch.scenarios];
    Lanes<double> batches = batch_means(launch.sums, cell, 0, paths) * from_fixed_point;
    if (launch.pilot_sums && scaling.has_control) {
        const double coefficient = control_coefficient(launch.pilot_sums, cell, launch.pilot_paths);
        const Lanes<double> controls = batch_means(launch.sums, cell, 1, paths) * from_fixed_point;
        batches -= (controls - scaling.control_mean) * coefficient;
    }
    batches = batches * scaling.unit + scaling.offset;
    if (launch.batches) store_lanes(launch.batches + cell * LANES, batches);

    Value value = sum_lanes(batches) / LANES;
    once_per_warp([&]() LAMBDA {
        value.status = Status(launch.results.status[cell]);
        report(launch.results, cell, value);
    });
}

}  // namespace re
