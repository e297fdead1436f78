// Europeans on one pre-generated set of quasi-random normals that all options share.
//
// Sample k is the normal quantile of (k + 1/2) / N. Lane l takes the samples with k = l mod 32,
// which is batch l. A block of samples stays in registers while a tile of options uses it. The
// samples ascend, so a block's ends show whether it can pay an option anything.
#pragma once
#include "core/cells.hpp"
#include "records/SampleLaunch"

namespace re {

template <class Real, class Product, int TILE>
INLINE void shared_samples(const SampleLaunch& launch, i64 warp) {
    using V = Lanes<Real>;
    constexpr int BLOCK = 128 / sizeof(Real);
    const i64 first = warp * TILE, count = min(i64(TILE), cell_count(launch.cells) - first);

    // Levels are in units of the forward, and `floor` is the signed strike.
    Real slope[TILE], intercept[TILE], sign[TILE], floor[TILE], worthless_below[TILE];
    Lanes<double> sums[TILE];
    UNROLL_ON_GPU for (int t = 0; t < TILE; ++t) {
        const i64 cell = first + min(i64(t), count - 1);
        const auto& terms = terms_of<Product>(launch.cells, cell / launch.cells.scenarios);
        const Market market = market_of(launch.cells, cell);
        const double variance = market.variance(market.years);
        slope[t] = Real(LOG2E * sqrt(variance));
        intercept[t] = Real(-0.5 * LOG2E * variance);
        sign[t] = Real(terms.sign);
        floor[t] = Real(terms.sign * terms.strike / market.forward(market.years));
        worthless_below[t] = Real(terms.sign * log2(max(1e-30, abs(double(floor[t])))) - 1e-3);
        sums[t] = 0;
    }

    const Real* samples = static_cast<const Real*>(launch.samples);
    for (int start = 0; start < launch.sample_count; start += BLOCK * LANES) {
        const Real lowest = samples[start], highest = samples[start + BLOCK * LANES - 1];
        V z[BLOCK];
        UNROLL_ON_GPU for (int i = 0; i < BLOCK; ++i)
            z[i] = load_lanes(samples + start + i * LANES);
        UNROLL_ON_GPU for (int t = 0; t < TILE; ++t) {
            const Real deepest = sign[t] > 0 ? highest : lowest;
            if (sign[t] * fma(deepest, slope[t], intercept[t]) < worthless_below[t]) continue;
            V sum = 0;
            UNROLL_ON_GPU for (int i = 0; i < BLOCK; ++i) {
                const V stock = quick_exp2(fma(z[i], V(slope[t]), V(intercept[t])));
                sum += quick_positive_part(fma(stock, V(sign[t]), V(-floor[t])));
            }
            sums[t] += convert<double>(sum);
        }
    }

    UNROLL_ON_GPU for (int t = 0; t < TILE; ++t) {
        if (t >= count) break;
        const Market market = market_of(launch.cells, first + t);
        const double unit = market.discount(market.years) * market.forward(market.years);
        const Lanes<double> batches = sums[t] * (unit * LANES / launch.sample_count);
        if (launch.batches) store_lanes(launch.batches + (first + t) * LANES, batches);
        Value value = sum_lanes(batches) / LANES;
        value.status = market.check();
        once_per_warp([&]() LAMBDA { report(launch.results, first + t, value); });
    }
}

}  // namespace re
