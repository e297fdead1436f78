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

    // A warp for each trade. The place of today's gain holds what each path goes on to get.
    static INLINE void fit(const PathLaunch& launch, i64 trade) {
        const PathPlan plan = launch.plans[trade];
        const Timeline timeline = FittingPaths::timeline_of(launch, trade);
        const auto each_group = [&](int date, auto body) LAMBDA {
            ROLLED for (u32 group = 0; group < launch.end_path; ++group) {
                float* own = group_of(launch, plan, group);
                Wide state[RULE_STATES];
                UNROLL for (int k = 0; k < RULE_STATES; ++k)
                    state[k] = convert<double>(load_lanes(own + date * ITEM + (1 + k) * LANES));
                body(own, load_lanes(own + date * ITEM), state);
            }
        };
        each_group(plan.steps, [](float* later, const F& gain, const auto&) LAMBDA {
            store_lanes(later, positive_part(gain));
        });
        ROLLED for (int date = plan.steps - 1; date > 0; --date) {
            if (!timeline.observed(date)) continue;
            Wide sums[RULE_TERMS][RULE_TERMS + 1] = {};
            each_group(date,
                       [&](float* later, const F& gain, const Wide(&state)[RULE_STATES]) LAMBDA {
                           Wide terms[RULE_TERMS];
                           rule_terms(state, terms);
                           const Wide counts = convert<double>(select(gain > 0.f, F(1), F(0)));
                           const Wide paid = convert<double>(load_lanes(later));
                           UNROLL_ON_GPU for (int i = 0; i < RULE_TERMS; ++i) {
                               const Wide own = terms[i] * counts;
                               UNROLL_ON_GPU for (int j = i; j < RULE_TERMS; ++j) sums[i][j] =
                                   fma(own, terms[j], sums[i][j]);
                               sums[i][RULE_TERMS] = fma(own, paid, sums[i][RULE_TERMS]);
                           }
                       });
            double system[RULE_TERMS][RULE_TERMS + 1], rule[RULE_TERMS];
            UNROLL_ON_GPU for (int i = 0; i < RULE_TERMS; ++i)
                UNROLL_ON_GPU for (int j = i; j <= RULE_TERMS; ++j) system[i][j] =
                    sum_lanes(sums[i][j]);
            solve(system, rule);
            once_per_warp([&]() LAMBDA {
                for (int k = 0; k < RULE_TERMS; ++k)
                    launch.rules[(plan.first_date + date) * RULE_TERMS + k] = rule[k];
            });
            each_group(
                date, [&](float* later, const F& gain, const Wide(&state)[RULE_STATES]) LAMBDA {
                    const F waiting = convert<float>(continuation(rule, state));
                    store_lanes(later,
                                select((gain > 0.f) & (gain > waiting), gain, load_lanes(later)));
                });
        }
    }

private:
    // From the upper triangle. A term that adds nothing to the earlier ones is dropped, and with
    // too few paths in the money the holder waits.
    static OUTLINE void solve(double (&system)[RULE_TERMS][RULE_TERMS + 1],
                              double (&rule)[RULE_TERMS]) {
        double least[RULE_TERMS];
        const bool few = system[0][0] < 4 * RULE_TERMS;
        for (int i = 0; i < RULE_TERMS; ++i) least[i] = 1e-7 * system[i][i] + 1e-12 * system[0][0];
        for (int i = 0; i < RULE_TERMS; ++i)
            for (int j = i + 1; j < RULE_TERMS && system[i][i] > least[i]; ++j)
                for (int k = j; k <= RULE_TERMS; ++k)
                    system[j][k] -= system[i][k] * system[i][j] / system[i][i];
        for (int i = RULE_TERMS - 1; i >= 0; --i) {
            double left = system[i][RULE_TERMS];
            for (int j = i + 1; j < RULE_TERMS; ++j) left -= system[i][j] * rule[j];
            rule[i] = !few && system[i][i] > least[i] ? left / system[i][i] : 0;
        }
        if (few) rule[0] = 1e30;
    }
};

}  // namespace re
