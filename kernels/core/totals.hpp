// Adds positions' scenario P&L into group totals, exactly, so that the order does not matter.
#pragma once
#include "core/math.hpp"
#include "records/TotalsLaunch"

namespace re {

// Cuts an amount into three signed limbs worth 2^24, 2^-8 and 2^-40. Opposite amounts give
// opposite limbs, and 2^31 amounts below 2^55 add without overflow.
INLINE void cut_limbs(double amount, i64 (&limbs)[3]) {
    double rest = amount * 0x1p-24;
    UNROLL for (int limb = 0; limb < 3; ++limb) {
        const double whole = (rest + 0x1.8p52) - 0x1.8p52;
        limbs[limb] = i64(whole);
        rest = (rest - whole) * 0x1p32;
    }
}

// Where the sums of a trade's group at some level have this scenario.
INLINE i64 group_cell(const TotalsLaunch& launch, i64 trade, int level, i64 scenario) {
    return i64(launch.groups[trade * launch.levels + level]) * launch.scenarios + scenario;
}

// An item for each scenario of each trade. Column 0 of the prices is the base market.
INLINE void add_pnl(const TotalsLaunch& launch, i64 warp) {
    each_item(warp, i64(launch.trades) * launch.scenarios, [&](i64 item) {
        const i64 trade = item / launch.scenarios, scenario = item % launch.scenarios;
        const Position position = launch.positions[trade];
        if (position.excluded) return;
        const double* prices = launch.prices + trade * (launch.scenarios + 1);
        const double fx = 1 + launch.fx_moves[i64(position.fx_row) * launch.scenarios + scenario];
        i64 limbs[3];
        cut_limbs(position.size * (prices[scenario + 1] * fx - prices[0]), limbs);
        for (int level = 0; level < launch.levels; ++level) {
            i64* sums = launch.limbs + 3 * group_cell(launch, trade, level, scenario);
            UNROLL for (int limb = 0; limb < 3; ++limb) {
                if (limbs[limb] != 0) atomic_add(sums + limb, limbs[limb]);
            }
        }
    });
}

// How far each pair of a simulation's batches is from the whole, in units of 2^-24. An item for
// each pair in each scenario of each trade.
INLINE void add_noise(const TotalsLaunch& launch, i64 warp) {
    constexpr int PAIRS = LANES / 2;
    each_item(warp, i64(launch.trades) * launch.scenarios * PAIRS, [&](i64 item) {
        const i64 pair = item % PAIRS, scenario = item / PAIRS % launch.scenarios;
        const i64 trade = item / PAIRS / launch.scenarios, base = trade * (launch.scenarios + 1);
        const Position position = launch.positions[trade];
        if (position.excluded) return;
        const auto deviation = [&](i64 cell) LAMBDA {
            const double* batches = launch.batches + cell * LANES + 2 * pair;
            return 0.5 * (batches[0] + batches[1]) - launch.prices[cell];
        };
        const double fx = 1 + launch.fx_moves[i64(position.fx_row) * launch.scenarios + scenario];
        const double noise =
            position.size * (deviation(base + scenario + 1) * fx - deviation(base));
        const i64 units = i64(clamp(noise * 0x1p24, -0x1p60, 0x1p60));
        for (int level = 0; level < launch.levels; ++level) {
            const i64 cell = group_cell(launch, trade, level, scenario);
            atomic_add(launch.noise + cell * PAIRS + pair, units);
        }
    });
}

}  // namespace re
