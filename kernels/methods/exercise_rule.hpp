// Longstaff and Schwartz's rule for early exercise, fitted on the pilot's paths of the base market.
// The paths that are priced never saw it made, so the price is a lower bound.
#pragma once
#include "methods/paths.hpp"

namespace re {

template <class Real, class Product, class Payoff, class Model, class Normals, int TILE,
          bool IRREGULAR, bool THREAD_PER_ESTIMATE>
struct FittingPaths
    : Paths<Real, Product, typename Payoff::Recorder, Model, Normals, 1, IRREGULAR, false> {
    using F = Lanes<float>;
    using Wide = Lanes<double>;
    static constexpr int ITEM = (1 + RULE_STATES) * LANES;

    // The recording is laid out by trade, group of paths, date, figure and lane.
    static INLINE float* group_of(const PathLaunch& launch, const PathPlan& plan, u32 group) {
        const i64 dates_before = plan.first_date * launch.end_path + i64(group) * plan.dates;
        return static_cast<float*>(launch.recording) + dates_before * ITEM;
    }

    static INLINE void simulate(const PathLaunch& launch, i64 warp) {
        const typename FittingPaths::Share share(launch, warp);
        const PathPlan plan = launch.plans[share.item];
        FittingPaths::run_tile(launch, share, share.item, 0,
                               [&](PathShape& shape, u32 group)
                                   LAMBDA { shape.recording = group_of(launch, plan, group); });
    }

    // One date of every trade, `dates_back` from its last, with `chunks` warps to share its paths.
    // Each applies the rule of the date after, from the sums that all left there, and adds up its
    // part of this date's regression. The place of today's gain holds what a path goes on to get.
    static INLINE void fit(const PathLaunch& launch, i64 warp) {
        const i64 trade = warp / launch.chunks;
        const PathPlan plan = launch.plans[trade];
        const int date = plan.steps - launch.dates_back, chunk = int(warp % launch.chunks);
        if (date < 0) return;
        const Timeline timeline = FittingPaths::timeline_of(launch, trade);
        const auto regression = [&](int on) LAMBDA {
            return launch.regressions + (2 * trade + on % 2) * launch.chunks * SYSTEM;
        };
        const bool ends = date + 1 == plan.steps, fits = timeline.observed(date);
        const bool decides = !ends && timeline.observed(date + 1);
        if (!ends && !decides && !fits) return;
        double rule[RULE_TERMS] = {};
        if (decides) solve(regression(date + 1), launch.chunks, rule);
        if (decides && chunk == 0)
            once_per_warp([&]() LAMBDA {
                UNROLL for (int k = 0; k < RULE_TERMS; ++k)
                    launch.rules[(plan.first_date + date + 1) * RULE_TERMS + k] = rule[k];
            });

        Wide sums[RULE_TERMS][RULE_TERMS + 1] = {};
        ROLLED for (u32 group = chunk; group < launch.end_path; group += launch.chunks) {
            float* recorded = group_of(launch, plan, group);
            const Visit now(recorded, date), next(recorded, date + 1);
            F paid = ends ? positive_part(next.gain) : load_lanes(recorded);
            if (decides) {
                const F waiting = convert<float>(continuation(rule, next.state));
                paid = select((next.gain > 0.f) & (next.gain > waiting), next.gain, paid);
            }
            store_lanes(recorded, paid);
            if (fits) add_to(sums, now, convert<double>(paid));
        }
        if (!fits) return;
        UNROLL_ON_GPU for (int i = 0; i < RULE_TERMS; ++i) {
            Wide row = 0;
            UNROLL_ON_GPU for (int j = i; j <= RULE_TERMS; ++j)
                row = select(lane_index() == j, Wide(sum_lanes(sums[i][j])), row);
            store_lanes(regression(date) + chunk * SYSTEM + i * LANES, row);
        }
    }

private:
    static constexpr int SYSTEM = RULE_TERMS * LANES;  // a row for each term, a lane a column

    struct Visit {
        F gain;
        Wide state[RULE_STATES];

        INLINE Visit(const float* recorded, int date) : gain(load_lanes(recorded + date * ITEM)) {
            UNROLL for (int k = 0; k < RULE_STATES; ++k)
                state[k] = convert<double>(load_lanes(recorded + date * ITEM + (1 + k) * LANES));
        }
    };

    // Only paths in the money count. The last column is the right-hand side.
    static INLINE void add_to(Wide (&sums)[RULE_TERMS][RULE_TERMS + 1], const Visit& visit,
                              const Wide& paid) {
        Wide terms[RULE_TERMS];
        rule_terms(visit.state, terms);
        const Wide counts = convert<double>(select(visit.gain > 0.f, F(1), F(0)));
        UNROLL_ON_GPU for (int i = 0; i < RULE_TERMS; ++i) {
            const Wide own = terms[i] * counts;
            UNROLL_ON_GPU for (int j = i; j < RULE_TERMS; ++j)
                sums[i][j] = fma(own, terms[j], sums[i][j]);
            sums[i][RULE_TERMS] = fma(own, paid, sums[i][RULE_TERMS]);
        }
    }

    // From the upper triangle. A term that adds nothing to the earlier ones is dropped, and with
    // too few paths in the money the holder waits.
    static INLINE void solve(const double* parts, int count, double (&rule)[RULE_TERMS]) {
        Wide rows[RULE_TERMS] = {};
        UNROLL_ON_GPU_BY(4)
        for (int part = 0; part < count; ++part)
            UNROLL_ON_GPU for (int i = 0; i < RULE_TERMS; ++i)
                rows[i] += load_lanes(parts + part * SYSTEM + i * LANES);
        const double paths = broadcast(rows[0], 0);
        if (paths < 4 * RULE_TERMS) {
            rule[0] = 1e30;
            return;
        }
        double least[RULE_TERMS], per_pivot[RULE_TERMS];
        UNROLL_ON_GPU for (int i = 0; i < RULE_TERMS; ++i)
            least[i] = 1e-7 * broadcast(rows[i], i) + 1e-12 * paths;
        UNROLL_ON_GPU for (int i = 0; i < RULE_TERMS; ++i) {
            const double pivot = broadcast(rows[i], i);
            per_pivot[i] = pivot > least[i] ? 1 / pivot : 0;
            UNROLL_ON_GPU for (int j = i + 1; j < RULE_TERMS; ++j)
                rows[j] -= rows[i] * (broadcast(rows[i], j) * per_pivot[i]);
        }
        UNROLL_ON_GPU for (int i = RULE_TERMS - 1; i >= 0; --i) {
            double left = broadcast(rows[i], RULE_TERMS);
            UNROLL_ON_GPU for (int j = i + 1; j < RULE_TERMS; ++j)
                left -= broadcast(rows[i], j) * rule[j];
            rule[i] = left * per_pivot[i];
        }
    }
};

}  // namespace re
