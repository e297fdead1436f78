// Values a block of cells on grids, a warp for each.
#pragma once
#include "methods/grid/march.hpp"
#include "records/GridLaunch"

namespace re {

template <class Product, class Scheme> INLINE void by_grid(const GridLaunch& launch, i64 cell) {
    if (launch.only_handed_over && launch.results.status[cell] != HAND_OVER) return;
    const i64 trade = cell / launch.cells.scenarios;
    const Market market = market_of(launch.cells, cell);
    const Market layout =
        market_of(launch.cells, launch.frozen_grid ? trade * launch.cells.scenarios : cell);
    // A part of a product may see the market in its own way.
    const auto solve = [&](const auto& rules, const Market* own = nullptr) LAMBDA {
        using Rules = typename Product::Rules;
        return March<Scheme, Rules>::run(own ? *own : market, layout, launch.plans[trade], rules);
    };
    const Value value = Product::by_grid(terms_of<Product>(launch.cells, trade), market, solve);
    sync_lanes();
    once_per_warp([&]() LAMBDA {
        report(launch.results, cell, value);
        if (launch.results.repair) launch.results.repair[cell] = Scheme::repair(market);
    });
}

}  // namespace re
