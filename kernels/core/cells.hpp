// A launch values a block of cells: every trade in every scenario, trade by trade.
#pragma once
#include "core/market.hpp"
#include "records/Results"

namespace re {

INLINE i64 cell_count(const Cells& cells) { return i64(cells.trades) * cells.scenarios; }

INLINE Market market_of(const Cells& cells, i64 trade, int scenario) {
    Market market(cells, trade, scenario);
    market.survey();
    return market;
}
INLINE Market market_of(const Cells& cells, i64 cell) {
    return market_of(cells, cell / cells.scenarios, int(cell % cells.scenarios));
}

template <class Product> INLINE const auto& terms_of(const Cells& cells, i64 trade) {
    return static_cast<const typename Product::Terms*>(cells.terms)[trade];
}

struct Value {
    double price = 0, delta = 0, gamma = 0;  // grids and trees read the last two off their nodes
    Status status = PRICED;

    INLINE Value(double price, double delta = 0, double gamma = 0)
        : price(price), delta(delta), gamma(gamma) {}
    INLINE Value(Status status) : status(status) {}
};

INLINE void report(const Results& results, i64 cell, const Value& value) {
    const bool overflowed = value.status == PRICED && !is_finite(value.price);
    results.status[cell] = overflowed ? NOT_FINITE : value.status;
    results.price[cell] = value.price;
    if (results.delta) results.delta[cell] = value.delta;
    if (results.gamma) results.gamma[cell] = value.gamma;
}

}  // namespace re
