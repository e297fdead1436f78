// Adds positions' scenario P&L into group totals, exactly, so that the order does not matter.
#pragma once
#include "core/math.hpp"
#include "records/TotalsLaunch"

namespace re {

// Cuts an amount into three signed limbs worth 2^24, 2^-8 and 2^-40. Opposite amounts give
// opposite limbs, and 2^31 amounts below 2^55 add without overflow.
INLINE void add_limbs(i64* limbs, double amount) {
    double rest = amount * 0x1p-24;
    UNROLL for (int limb = 0; limb < 3; ++limb) {
        const double whole = (rest + 0x1.8p52) - 0x1.8p52;
        if (whole != 0) atomic_add(limbs + limb, i64(whole));
        rest = (rest - whole) * 0x1p32;
    }
}

// An item for each scenario of each trade. Column 0 of the prices is the base market.
INLINE void add_pnl(const TotalsLaunch& launch, i64 warp) {
    each_item(warp, i64(launch.trades) * launch.scenarios, [&](i64 item) {
        const i64 trade = item / launch.scenarios, scenario = item % launch.scenarios;
        const Position position = launch.positions[trade];
        if (position.excluded) return;
        const double* prices = launch.prices + trade * (launch.scenarios + 1);
        const double fx = 1 + launch.fx_moves[i64(position.fx_row) * launch.scenarios + scenario];
        const double pnl = position.size * (prices[scenario + 1] * fx - prices[0]);
        add_limbs(launch.limbs + 3 * (i64(position.book) * launch.scenarios + scenario), pnl);
        add_limbs(launch.limbs + 3 * (i64(position.underlying) * launch.scenarios + scenario),
                  pnl);
    });
}

}  // namespace re
