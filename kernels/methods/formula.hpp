// Closed forms: a lane for each cell.
#pragma once
#include "core/cells.hpp"
#include "records/FormulaLaunch"

namespace re {

template <class Product, class Formula>
INLINE void by_formula(const FormulaLaunch& launch, i64 warp, Formula formula) {
    each_item(warp, cell_count(launch.cells), [&](i64 cell) {
        const auto& terms = terms_of<Product>(launch.cells, cell / launch.cells.scenarios);
        report(launch.results, cell, formula(terms, market_of(launch.cells, cell)));
    });
}

template <class Product> INLINE void black_scholes_formula(const FormulaLaunch& launch, i64 warp) {
    by_formula<Product>(launch, warp, [](const auto& terms, const Market& market) -> Value {
        if (const Status status = market.check()) return status;
        return Product::formula(terms, market);
    });
}

// Replaces the cells in which the issuer defaults, whatever method has valued the others.
template <class Product> INLINE void value_at_default(const FormulaLaunch& launch, i64 warp) {
    const Cells& cells = launch.cells;
    each_item(warp, cell_count(cells), [&](i64 cell) {
        const i64 trade = cell / cells.scenarios;
        const Market market(cells, trade, int(cell % cells.scenarios));
        if (market.shock.defaulted)
            report(launch.results, cell,
                   Product::at_default(terms_of<Product>(cells, trade), market));
    });
}

// For trades with no time left, and stock, under any model.
template <class Product> INLINE void intrinsic_value(const FormulaLaunch& launch, i64 warp) {
    by_formula<Product>(launch, warp, [](const auto& terms, const Market& market) -> Value {
        return Product::intrinsic(terms, market);
    });
}

}  // namespace re
