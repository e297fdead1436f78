// From the fixed-point sums of 32 independent batches to a price and its batch estimates.
#pragma once
#include "core/cells.hpp"
#include "records/EstimateLaunch"

namespace re {

// The regression of amount on control over the pilot's batches. It shrinks smoothly to zero as the
// fit falls to what chance would give, so a control counts only where it pays.
INLINE double control_coefficient(const Lanes<double>& amounts, const Lanes<double>& controls) {
    const auto centred = [](const Lanes<double>& x) LAMBDA { return x - sum_lanes(x) / LANES; };
    const Lanes<double> amount = centred(amounts), control = centred(controls);
    const double covariance = sum_lanes(amount * control), spread = sum_lanes(control * control);
    const double explained = square(covariance), total = spread * sum_lanes(amount * amount);
    // Batch means that differ by a few units of fixed point are rounding, not signal.
    if (explained == 0 || spread < 1e3) return 0;
    return covariance / spread * positive_part(1 - total / explained / LANES) * LANES / (LANES - 1);
}

// A warp for each cell, and a lane for each batch.
INLINE void estimate(const EstimateLaunch& launch, i64 cell) {
    const auto means = [&](const i64* sums, int which, double paths) LAMBDA {
        return convert<double>(gather(sums + cell * LANES * 2 + which, lane_index() * 2)) / paths;
    };
    const Scaling scaling = launch.scalings[cell];
    const double from_fixed_point = scaling.size * 0x1p-32;
    Lanes<double> batches = means(launch.sums, 0, launch.paths) * from_fixed_point;
    if (launch.pilot_sums && scaling.has_control) {
        const double coefficient =
            control_coefficient(means(launch.pilot_sums, 0, launch.pilot_paths),
                                means(launch.pilot_sums, 1, launch.pilot_paths));
        const Lanes<double> controls = means(launch.sums, 1, launch.paths) * from_fixed_point;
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
