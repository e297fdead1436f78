// Fits trades' changes in price at the nodes of scenarios/nodes.hpp, and reads every scenario off
// the fits. A simulation has a series for each batch beside its price, so its errors are read too.
#pragma once
#include "core/math.hpp"
#include "records/FitLaunch"

namespace re {

// One series of one trade. Series 0 is the price.
struct FitSeries {
    i64 place, trade;  // among the launch's trades, and among the fit's
    int series;
    const double* basis;
    const i32* nodes;
    float* terms;
    double* base;

    INLINE FitSeries(const FitLaunch& launch, i64 item)
        : place(item / launch.series),
          trade(launch.rows[place]),
          series(int(item % launch.series)) {
        const NodeTables& tables = launch.tables;
        const i64 order = launch.orders[trade], own = trade * launch.series + series;
        basis = tables.basis + order * tables.most * tables.width;
        nodes = tables.nodes + order * tables.most;
        terms = launch.terms + own * tables.most;
        base = launch.bases + own;
    }
    INLINE double& value(const FitLaunch& launch, i64 cell) const {
        return series ? launch.batches[cell * LANES + series - 1] : launch.prices[cell];
    }
};

// An item for each series, which has new values at nodes [first, end). A value's miss is how far it
// lies from the fit to the nodes before `fitted`.
INLINE void fit_nodes(const FitLaunch& launch, i64 warp) {
    each_item(warp, i64(launch.trades) * launch.series, [&](i64 item) {
        const FitSeries own(launch, item);
        for (int k = launch.first; k < launch.end; ++k) {
            const i64 cell = own.place * (launch.end - launch.first) + k - launch.first;
            if (k == 0) *own.base = own.value(launch, cell);
            const auto basis = [&](int j) LAMBDA {
                return own.basis[i64(j) * launch.tables.width + own.nodes[k]];
            };
            double rest = own.value(launch, cell) - *own.base, miss = 0;
            for (int j = 0; j < k; ++j) {
                rest = fma(-double(own.terms[j]), basis(j), rest);
                if (j + 1 == launch.fitted) miss = abs(rest);
            }
            own.terms[k] = float(rest / basis(k));  // later terms make up for the rounding
            if (!own.series) launch.misses[cell] = miss;
        }
    });
}

// A warp for each series.
INLINE void read_scenarios(const FitLaunch& launch, i64 item) {
    const FitSeries own(launch, item);
    const int count = launch.counts[own.trade];
    ROLLED for (int first = 0; first < launch.scenarios; first += LANES) {
        Lanes<double> change = 0;
        for (int k = 1; k < count; ++k)
            change = fma(load_lanes(own.basis + i64(k) * launch.tables.width + first),
                         Lanes<double>(own.terms[k]), change);
        each_lane([&](int lane) LAMBDA {
            if (first + lane < launch.scenarios)
                own.value(launch, own.trade * launch.scenarios + first + lane) =
                    *own.base + lane_value(change, lane);
        });
    }
}

}  // namespace re
