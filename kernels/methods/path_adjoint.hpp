// The adjoint of Monte Carlo under a tabulated model: first-order changes of a price, for any
// number of moves of the surface, from one set of paths.
//
// `differentiate` finds the price's slope by every coefficient of every step. It draws each path
// three times instead of storing it: to settle the payoff, to find its slope by today's level, and
// to hand each step the part of that slope which comes after it. `contract` then tabulates each
// scenario's steps, and adds up slope times change.
#pragma once
#include "methods/control.hpp"
#include "methods/paths.hpp"

namespace re {

template <class Real, class Product, class Payoff, class Model, class Normals, int TILE,
          bool IRREGULAR, bool THREAD_PER_ESTIMATE>
struct AdjointPaths
    : Paths<Real, Product, Payoff, Model, Normals, TILE, IRREGULAR, THREAD_PER_ESTIMATE> {
    static_assert(IRREGULAR && Model::FACTORS == 1);
    using V = Lanes<Real>;
    using Wide = Lanes<double>;
    using Step = typename Model::Step;
    using Constants = typename AdjointPaths::Constants;
    using Sums = typename AdjointPaths::Sums;
    static constexpr int SLOPES = Model::CELLS * Model::COEFFICIENTS;  // of a step
    static constexpr double COARSER = 0x1p-8;  // than a price's fixed point, as slopes are larger

    // `chunks` warps for each trade. They add to one table of slopes, or on the CPU to one each.
    static INLINE void differentiate(const PathLaunch& launch, i64 warp) {
        const i64 trade = warp / launch.chunks;
        const int chunk = int(warp % launch.chunks);
        const PathPlan plan = launch.plans[trade];
        const bool controlled = launch.pilot_sums && launch.scalings[trade].has_control;
        const Real control_share =
            controlled ? Real(control_coefficient(launch.pilot_sums, trade, launch.pilot_paths))
                       : 0;
        i64* slopes = launch.slopes + (ON_GPU ? 0 : chunk * launch.slopes_apart) +
                      plan.first_event * SLOPES;
        Sums range;
        for (u32 group = chunk; group < launch.end_path; group += launch.chunks) {
            const Words paths = reinterpret<u32>(lane_index()) + group / BATCHES * LANES;
            const Stream stream{plan.key, paths, Words(group % BATCHES), false};
            follow(launch, trade, stream, control_share, slopes, range);
        }
        if (any(!range.in_range))
            once_per_warp([&]() LAMBDA { atomic_max(launch.status + trade, NOT_FINITE); });
    }

    // A warp for each scenario of each trade. The tables are those of the first scenario alone.
    static INLINE void contract(const PathLaunch& launch, i64 cell) {
        const i64 trade = cell / launch.cells.scenarios;
        const Market base(launch.cells, trade, 0),
            moved(launch.cells, trade, int(cell % launch.cells.scenarios));
        const PathPlan plan = launch.plans[trade];
        const Timeline timeline = AdjointPaths::timeline_of(launch, trade);
        Step& step = *warp_memory<AdjointPaths, Step, 1>();
        Wide change = 0;
        ROLLED for (int n = 0; n < plan.steps; ++n) {
            const Step& unmoved = static_cast<const Step*>(launch.steps)[plan.first_date + n];
            if (unmoved.repeats) continue;  // its slopes went to the step that has its cells
            sync_lanes();
            Model::tabulate_step(moved, timeline, n, step, &base);
            sync_lanes();
            const i64* slopes = launch.slopes + (plan.first_event + n) * SLOPES;
            ROLLED for (int first = 0; first < Model::CELLS; first += LANES) {
                V before[4], after[4];
                unmoved.cells.read(lane_index() + first, before);
                step.cells.read(lane_index() + first, after);
                UNROLL for (int k = 0; k < Model::COEFFICIENTS; ++k)
                    change += convert<double>(load_lanes(slopes + k * Model::CELLS + first)) *
                              convert<double>(after[k] - before[k]);
            }
        }
        const Scaling scaling = launch.scalings[trade];
        const double mean = sum_lanes(change) / (double(launch.end_path) * BATCHES);
        once_per_warp([&]() LAMBDA {
            launch.changes[cell] = mean * scaling.unit * scaling.size / (FIXED_POINT * COARSER);
        });
    }

private:
    enum Pass { SETTLE, GATHER, HAND_OUT };

    static INLINE void follow(const PathLaunch& launch, i64 trade, const Stream& stream,
                              Real control_share, i64* slopes, Sums& range) {
        const PathPlan plan = launch.plans[trade];
        const PathShape shape = AdjointPaths::shape_of(launch, plan);
        const Constants& constants = static_cast<const Constants*>(launch.constants)[trade];
        const Step* steps = static_cast<const Step*>(launch.steps) + plan.first_date;
        const auto* dates =
            static_cast<const typename Payoff::Date*>(launch.dates) + plan.first_date;
        const auto net = [&](const Settlement<Real>& slope) LAMBDA {
            return convert<double>(slope.amount - slope.control * control_share);
        };

        Payoff payoff;
        payoff.start(constants.payoff, dates[0], {0, 0, 0, 0, false, stream});
        V paid = 0;
        Wide whole = 0;  // the payoff's slope by today's log level
        ROLLED for (int pass = SETTLE; pass <= HAND_OUT; ++pass) {
            typename Normals::Storage storage;
            Normals normals;
            Model model;
            normals.start(stream, 0, shape, storage);
            model.start(constants.model);
            V level = 0, draws[4];
            // The slope of this date's log level by today's, and the part of `whole` behind it.
            Wide flow = 1, behind = 0;
            ROLLED for (int n = 0; n < plan.steps; ++n) {
                if (n % 4 == 0) normals.next(draws, storage);
                const V z[1] = {draws[0]}, previous = level;
                UNROLL for (int i = 0; i < 3; ++i) draws[i] = draws[i + 1];

                model.locate(steps[n]);
                if (pass != SETTLE) {
                    const auto move = model.derivatives(steps[n], z);
                    flow *= 1 + convert<double>(move.by_level);
                    if (pass == HAND_OUT) {
                        const V ahead = convert<Real>((whole - behind) * flow *
                                                      reciprocal(square(flow) + 1e-200));
                        i64* own = slopes + i64(n - steps[n].repeats) * SLOPES;
                        UNROLL for (int k = 0; k < Model::COEFFICIENTS; ++k)
                            scatter_add(own + k * Model::CELLS, move.cell,
                                        range.fixed(ahead * move.by_coefficient[k],
                                                    constants.to_fixed_point * COARSER));
                    }
                }
                const V variance = model.advance(constants.model, steps[n], z);
                level = model.noise + steps[n].drift;
                const Event event = launch.events[plan.first_event + n];
                if (event.pays) {
                    const V before = level;
                    level = AdjointPaths::after_dividend(level, event, constants);
                    model.noise = level - steps[n].drift;
                    flow *= convert<double>(select(level > V(-90), exp2(before - level), V(0)));
                }
                if (event.observed && pass == SETTLE)
                    payoff.observe(constants.payoff, dates[n + 1],
                                   {level, previous, variance, n + 1, n + 1 == plan.steps, stream});
                else if (event.observed)
                    behind += flow * net(payoff.by_observation(constants.payoff, dates[n + 1],
                                                               level, paid));
            }
            if (pass == SETTLE)
                paid = payoff.settle(constants.payoff, dates[plan.steps], level).amount;
            else
                whole = behind + flow * net(payoff.by_last_level(constants.payoff, level, paid));
        }
    }
};

}  // namespace re
