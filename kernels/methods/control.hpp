// How much of a control to take away from a simulated amount.
#pragma once
#include "core/math.hpp"

namespace re {

// Each batch's mean of a cell's amounts (0) or controls (1), in fixed point.
INLINE Lanes<double> batch_means(const i64* sums, i64 cell, int which, double paths) {
    return convert<double>(gather(sums + cell * LANES * 2 + which, lane_index() * 2)) / paths;
}

// The regression of amount on control over the pilot's batches. It shrinks smoothly to zero as the
// fit falls to what chance would give, so a control counts only where it pays.
INLINE double control_coefficient(const i64* pilot_sums, i64 cell, double paths) {
    const auto centred = [](const Lanes<double>& x) LAMBDA { return x - sum_lanes(x) / LANES; };
    const Lanes<double> amount = centred(batch_means(pilot_sums, cell, 0, paths));
    const Lanes<double> control = centred(batch_means(pilot_sums, cell, 1, paths));
    const double covariance = sum_lanes(amount * control), spread = sum_lanes(control * control);
    const double explained = square(covariance), total = spread * sum_lanes(amount * amount);
    // Batch means that differ by a few units of fixed point are rounding, not signal.
    if (explained == 0 || spread < 1e3) return 0;
    const double slope =
        covariance / spread * positive_part(1 - total / explained / LANES) * LANES / (LANES - 1);
    // A control that rarely pays may have paid a mere trifle in the pilot, on one path, and the
    // slope is then enormous. So it may pass 1 only as more batches share in the spread.
    const double sharing = square(spread) / sum_lanes(square(control * control));
    return clamp(slope, -square(sharing), square(sharing));
}

}  // namespace re
