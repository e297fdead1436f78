// Monte Carlo: one set of draws drives a tile of scenarios of one trade.
//
// prepare_cells and prepare_steps turn the market into tables, in double precision. simulate then
// runs paths over the tables. Each path's result is rounded to fixed point, and only integers are
// added, so the sums do not depend on how paths are spread over warps, launches or workers.
#pragma once
#include "methods/payoff.hpp"
#include "records/PathLaunch"
#include "rng/box_muller.hpp"

namespace re {

constexpr int BATCHES = 32;
constexpr double FIXED_POINT = 0x1p32;  // units in a Scaling's size

// A model whose step is a table has a lane begin it, in `prepare_head`, and a whole warp fill it,
// in `tabulate_step`. It finds each path's place in it, in `locate`.
template <class Model, class = void> constexpr bool tabulates = false;
template <class Model>
constexpr bool tabulates<Model, decltype(void(&Model::tabulate_step))> = true;

// A model of several underlyings has a stream and a level for each.
template <class Model, class = void> constexpr bool has_legs = false;
template <class Model> constexpr bool has_legs<Model, decltype(void(Model::LEGS))> = true;

// IRREGULAR timelines have dividends or steps that are not observed. With THREAD_PER_ESTIMATE each
// lane runs one batch from end to end; otherwise a warp runs neighbouring paths of one batch.
template <class Real, class Product, class Payoff, class Model, class Normals, int TILE,
          bool IRREGULAR, bool THREAD_PER_ESTIMATE>
struct Paths {
    using V = Lanes<Real>;
    using Step = typename Model::Step;
    using Date = typename Payoff::Date;
    static constexpr int FIXED_STEPS = IRREGULAR ? 0 : Payoff::OBSERVATIONS;
    static constexpr int OUTPUTS = Payoff::OUTPUTS;
    static constexpr bool TABULATES = tabulates<Model>;
    struct alignas(ON_GPU ? 16 : 8) Constants {
        typename Model::Constants model;
        typename Payoff::Constants payoff;
        Real dividend_scale;
        float repair;  // the market's, which saves each step a survey
        double to_fixed_point;
    };

    static INLINE void table_sizes(const PathLaunch& launch, i64) {
        once_per_warp([&] {
            launch.sums[0] = sizeof(Constants);
            launch.sums[1] = sizeof(Step);
            launch.sums[2] = sizeof(Date);
            launch.sums[3] = Model::FACTORS;
        });
    }

    // An item for each scenario of each trade, padded to whole tiles with the last scenario.
    static INLINE void prepare_cells(const PathLaunch& launch, i64 warp) {
        const Cells& cells = launch.cells;
        const int slots = tiles(launch) * tile_size(launch);
        each_item(warp, i64(cells.trades) * slots, [&](i64 item) {
            const i64 trade = item / slots;
            const int slot = int(item % slots);
            const Market market = market_of(cells, trade, min(slot, cells.scenarios - 1));
            const Timeline timeline = timeline_of(launch, trade);
            const bool no_dividends = market.dividends().count == 0;
            const Distribution stock = {Model::LOGNORMAL && no_dividends, no_dividends,
                                        Model::FACTORS > 1};

            Constants& constants = static_cast<Constants*>(launch.constants)[item];
            const Status status = Model::prepare(market, timeline.time(1), constants.model);
            const Scaling scaling = Payoff::prepare(terms_of<Product>(cells, trade), market,
                                                    timeline, stock, constants.payoff);
            constants.dividend_scale = Real(market.dividend_scale() / market.spot);
            constants.repair = float(market.repair);
            constants.to_fixed_point = FIXED_POINT / scaling.size;
            if (slot < cells.scenarios) {
                launch.scalings[trade * cells.scenarios + slot] = scaling;
                launch.status[trade * cells.scenarios + slot] = status;
                if (launch.repairs)
                    launch.repairs[trade * cells.scenarios + slot] = repair_of(market);
            }
        });
    }

    // `chunks` warps for each tile of each trade, striding over its dates and scenarios.
    static INLINE void prepare_steps(const PathLaunch& launch, i64 warp) {
        const int size = tile_size(launch), tile = int(warp / launch.chunks % tiles(launch));
        const i64 trade = warp / launch.chunks / tiles(launch),
                  first = first_entry(launch, trade, tile);
        const Timeline timeline = timeline_of(launch, trade);
        const Constants* constants =
            static_cast<const Constants*>(launch.constants) + warp / launch.chunks * size;
        const auto market_at = [&](int entry) LAMBDA {
            const int scenario = min(tile * size + entry % size, launch.cells.scenarios - 1);
            Market market(launch.cells, trade, scenario);
            market.repair = constants[entry % size].repair;
            return market;
        };
        Step* steps = static_cast<Step*>(launch.steps) + first;
        const int chunk = int(warp % launch.chunks);
        each_lane([&](int lane) {
            for (int entry = chunk * LANES + lane; entry < (timeline.steps + 1) * size;
                 entry += launch.chunks * LANES) {
                const int date = entry / size;
                const Market market = market_at(entry);
                Payoff::prepare_date(terms_of<Product>(launch.cells, trade), market, timeline, date,
                                     static_cast<Date*>(launch.dates)[first + entry]);
                if (date == timeline.steps) continue;
                if constexpr (TABULATES)
                    Model::prepare_head(market, timeline, date, size, steps[entry]);
                else
                    Model::prepare_step(market, timeline.time(date), timeline.time(date + 1),
                                        steps[entry]);
            }
        });
        if constexpr (TABULATES) {
            sync_lanes();
            const int entries = timeline.steps * size;
            for (int start = chunk * LANES; start < entries; start += launch.chunks * LANES)
                ROLLED for (int slot = start; slot < start + size; ++slot) {
                    const Market market = market_at(slot);
                    for (int entry = slot; entry < min(entries, start + LANES); entry += size)
                        Model::tabulate_step(market, timeline, entry / size, steps[entry]);
                }
        }
    }

    // These two have a warp for each item of prepare_cells.
    static INLINE void plan_dates(const PathLaunch& launch, i64 item) {
        const int slots = tiles(launch) * tile_size(launch);
        const int scenario = min(int(item % slots), launch.cells.scenarios - 1);
        Payoff::plan(terms_of<Product>(launch.cells, item / slots),
                     market_of(launch.cells, item / slots, scenario), dates_of(launch, item));
    }
    static INLINE void prepare_guides(const PathLaunch& launch, i64 item) {
        const i64 trade = item / tile_size(launch) / tiles(launch);
        if constexpr (Payoff::GUIDED)
            Payoff::prepare_guide(static_cast<Constants*>(launch.constants)[item].payoff,
                                  launch.plans[trade].steps, dates_of(launch, item));
    }

    // Runs paths [first_path, end_path) of every batch, cut into `chunks`.
    static INLINE void simulate(const PathLaunch& launch, i64 warp) {
        const Share share(launch, warp);
        run_tile(launch, share, share.item / tiles(launch), int(share.item % tiles(launch)),
                 [](PathShape&, u32) LAMBDA {});
    }

protected:
    // The paths that fall to one warp, a group of 32 at a time. `item` is what they are run for.
    struct Share {
        static constexpr int BATCHES_APART = THREAD_PER_ESTIMATE ? 1 : BATCHES;
        static constexpr int PATHS_AT_ONCE = THREAD_PER_ESTIMATE ? 1 : LANES;
        int batch, chunk;
        i64 item;

        INLINE Share(const PathLaunch& launch, i64 warp)
            : batch(int(warp % BATCHES_APART)),
              chunk(int(warp / BATCHES_APART % launch.chunks)),
              item(warp / BATCHES_APART / launch.chunks) {}

        // `body` also takes the group's number within the launch.
        template <class Body>
        INLINE void each_stream(const PathLaunch& launch, const PathPlan& plan, Body body) const {
            const Words lane = reinterpret<u32>(lane_index());
            for (u32 path = launch.first_path + chunk * PATHS_AT_ONCE; path < launch.end_path;
                 path += launch.chunks * PATHS_AT_ONCE)
                body(Stream{plan.key, THREAD_PER_ESTIMATE ? Words(path) : lane + path,
                            THREAD_PER_ESTIMATE ? lane : Words(batch), launch.pilot != 0},
                     path - launch.first_path + batch);
        }
    };

    // `locate` may point the shape at each group's draws.
    template <class Locate>
    static INLINE void run_tile(const PathLaunch& launch, const Share& share, i64 trade, int tile,
                                Locate locate) {
        const int size = tile_size(launch);
        const int scenarios = min(size, launch.cells.scenarios - tile * size);
        const i64 first_cell = trade * launch.cells.scenarios + tile * size;
        if (launch.for_controls && !any_control(launch.scalings + first_cell, scenarios)) return;
        const PathPlan plan = launch.plans[trade];
        const i64 first = first_entry(launch, trade, tile);
        const Constants* constants =
            static_cast<const Constants*>(launch.constants) + (trade * tiles(launch) + tile) * size;
        // A GPU would read them again after each chance to stop early, so a few are copied.
        constexpr bool COPIES = ON_GPU && Payoff::STOPS_EARLY && TILE * sizeof(Constants) <= 160;
        Constants copies[COPIES ? TILE : 1];
        if constexpr (COPIES)
            UNROLL for (int s = 0; s < TILE; ++s) copies[s] = constants[s];
        // Only a guide reads its constants and dates often enough to repay their registers.
        const int zero = in_every_lane(launch.tile - size), for_guide = zero * Payoff::GUIDED;
        const Tables tables = {COPIES ? copies : constants + for_guide,
                               static_cast<const Step*>(launch.steps) + first + zero,
                               static_cast<const Date*>(launch.dates) + first + for_guide,
                               launch.events + plan.first_event,
                               size,
                               ON_GPU ? TILE : scenarios};
        PathShape shape = shape_of(launch, plan);

        Sums sums[TILE * OUTPUTS];
        share.each_stream(launch, plan, [&](const Stream& stream, u32 group) LAMBDA {
            locate(shape, group);
            run_paths(tables, stream, shape, sums);
        });

        UNROLL_ON_GPU for (int n = 0; n < TILE * OUTPUTS; ++n)
            if (n < scenarios * OUTPUTS)
                publish(sums[n], launch, first_cell + n / OUTPUTS, share.batch, n % OUTPUTS);
    }

    static INLINE bool any_control(const Scaling* scalings, int count) {
        ROLLED for (int i = 0; i < count; ++i)
            if (scalings[i].has_control) return true;
        return false;
    }

    static INLINE PathShape shape_of(const PathLaunch& launch, const PathPlan& plan) {
        return {FIXED_STEPS ? FIXED_STEPS : plan.steps, Model::FACTORS, launch.end_path,
                !THREAD_PER_ESTIMATE, static_cast<const SobolTables*>(launch.sobol_tables)};
    }

    struct Tables {
        const Constants* constants;
        const Step* steps;
        const Date* dates;
        const Event* events;
        int stride, scenarios;
    };

    struct Sums {
        Lanes<i64> amount = 0, control = 0;
        Mask in_range = true;

        // Adding 1.5 * 2^52 leaves the nearest integer in the mantissa.
        INLINE Lanes<i64> fixed(const V& value, double to_fixed_point) {
            using Wide = Lanes<double>;
            const Wide rounded = fma(convert<double>(value), Wide(to_fixed_point), Wide(0x1.8p52));
            const Lanes<i64> bits = reinterpret<i64>(rounded);
            in_range = in_range & ((bits >> 52) == i64(1023 + 52));
            return bits - reinterpret<i64>(0x1.8p52);
        }
        INLINE void add(const Settlement<Real>& settlement, double to_fixed_point) {
            amount += fixed(settlement.amount, to_fixed_point);
            control += fixed(settlement.control, to_fixed_point);
        }
    };

    static INLINE double repair_of(const Market& market) {
        if constexpr (TABULATES) return Model::repair(market);
        return market.repair;
    }
    static INLINE int tile_size(const PathLaunch& launch) { return ON_GPU ? TILE : launch.tile; }
    static INLINE int tiles(const PathLaunch& launch) {
        return ceiling_divide(launch.cells.scenarios, tile_size(launch));
    }
    // Tables are laid out by trade, tile, date and scenario.
    static INLINE i64 first_entry(const PathLaunch& launch, i64 trade, int tile) {
        const PathPlan& plan = launch.plans[trade];
        return (plan.first_date * tiles(launch) + i64(tile) * plan.dates) * tile_size(launch);
    }
    static INLINE auto dates_of(const PathLaunch& launch, i64 item) {
        const int size = tile_size(launch), tile = int(item / size % tiles(launch));
        Date* first = static_cast<Date*>(launch.dates) + item % size +
                      first_entry(launch, item / size / tiles(launch), tile);
        return [first, size](int date) LAMBDA -> Date& { return first[date * size]; };
    }
    static INLINE Timeline timeline_of(const PathLaunch& launch, i64 trade) {
        const PathPlan& plan = launch.plans[trade];
        return {IRREGULAR ? launch.events + plan.first_event : nullptr, plan.steps,
                launch.cells.underliers[trade].years,
                launch.rules ? launch.rules + plan.first_date * RULE_TERMS : nullptr};
    }

    static INLINE void publish(const Sums& sums, const PathLaunch& launch, i64 cell, int batch,
                               int output = 0) {
        i64* totals = launch.sums + (cell * OUTPUTS + output) * BATCHES * 2;
        if constexpr (THREAD_PER_ESTIMATE) {
            each_lane([&](int lane) LAMBDA {
                atomic_add(totals + 2 * lane, lane_value(sums.amount, lane));
                atomic_add(totals + 2 * lane + 1, lane_value(sums.control, lane));
            });
        } else {
            const i64 amount = sum_lanes(sums.amount), control = sum_lanes(sums.control);
            once_per_warp([&]() LAMBDA {
                atomic_add(totals + 2 * batch, amount);
                atomic_add(totals + 2 * batch + 1, control);
            });
        }
        if (any(!sums.in_range))
            once_per_warp([&]() LAMBDA { atomic_max(launch.status + cell, NOT_FINITE); });
    }

    // Takes every scenario along one path in each lane, calling `before` ahead of each move and
    // `after` on arrival, until the end or until `done` says so.
    template <class Before, class After, class Done>
    static INLINE void walk(const Tables& tables, const Stream& stream, const PathShape& shape,
                            V (&levels)[TILE], Before before, After after, Done done) {
        constexpr int FACTORS = Model::FACTORS;
        typename Normals::Storage storage[FACTORS];
        Normals normals[FACTORS];
        Model models[TILE];
        UNROLL for (int f = 0; f < FACTORS; ++f) {
            if constexpr (has_legs<Model>)
                normals[f].start(Model::stream_of(stream, f, tables.constants[0].model), f, shape,
                                 storage[f]);
            else
                normals[f].start(stream, f, shape, storage[f]);
        }
        UNROLL_ON_GPU for (int s = 0; s < tables.scenarios; ++s) {
            models[s].start(tables.constants[s].model);
            levels[s] = 0;
        }

        V draws[FACTORS][4];
        const Step* steps = tables.steps;
        // A GPU moves a whole tile together, so that one branch passes over all its dividends.
        constexpr int TOGETHER = ON_GPU ? TILE : 1;
        const auto move_together = [&](int from, int date, int offset, const Event& event) LAMBDA {
            V z[TOGETHER][FACTORS], variances[TOGETHER], reached[TOGETHER];
            Real drifts[TOGETHER];
            UNROLL for (int n = 0, s = from; n < TOGETHER; ++n, ++s) {
                const Step& step = step_of(steps + offset * tables.stride, s);
                UNROLL for (int f = 0; f < FACTORS; ++f) z[n][f] = draws[f][offset];
                if (event.observed) before(s, date, models[s], step, z[n][0]);
                variances[n] = models[s].advance(tables.constants[s].model, step, z[n]);
                reached[n] = models[s].noise + (drifts[n] = step.drift);
            }
            if (__builtin_expect(event.pays, false))
                UNROLL for (int n = 0, s = from; n < TOGETHER; ++n, ++s) {
                    reached[n] = after_dividend(reached[n], event, tables.constants[s]);
                    models[s].noise = reached[n] - drifts[n];
                }
            UNROLL for (int n = 0, s = from; n < TOGETHER; ++n, ++s) {
                const V* legs = nullptr;
                if constexpr (has_legs<Model>) legs = models[s].levels;
                if (event.observed)
                    after(s, date, reached[n], levels[s], variances[n], z[n][0], legs);
                levels[s] = reached[n];
            }
        };
        const auto move = [&](int first, int offset) LAMBDA {
            const int date = first + offset + 1;
            Event event = {0, 0, true};
            if constexpr (IRREGULAR) event = tables.events[date - 1];
            if constexpr (TABULATES)  // two short loops let a CPU overlap more scenarios than one
                UNROLL_ON_GPU for (int s = 0; s < tables.scenarios; ++s)
                    models[s].locate(steps[offset * tables.stride + s]);
            UNROLL_ON_GPU for (int s = 0; s < tables.scenarios; s += TOGETHER)
                move_together(s, date, offset, event);
        };

        int first = 0;
        // Only the GPU unrolls the fours, and so needs a second loop for the last few steps.
        UNROLL_ON_GPU_BY(FIXED_STEPS)
        for (; first + (ON_GPU ? 3 : 0) < shape.steps; first += 4, steps += 4 * tables.stride) {
            if (done()) return;
            UNROLL for (int f = 0; f < FACTORS; ++f) normals[f].next(draws[f], storage[f]);
            const int count = ON_GPU ? 4 : min(4, shape.steps - first);
            UNROLL_ON_GPU for (int offset = 0; offset < count; ++offset) move(first, offset);
        }
        if (!ON_GPU || first == shape.steps) return;
        UNROLL for (int f = 0; f < FACTORS; ++f) normals[f].next(draws[f], storage[f]);
        ROLLED for (; first < shape.steps; ++first, steps += tables.stride) {
            move(first, 0);
            UNROLL for (int f = 0; f < FACTORS; ++f)
                UNROLL for (int i = 0; i < 3; ++i) draws[f][i] = draws[f][i + 1];
        }
    }

    static INLINE V after_dividend(const V& log2_level, const Event& event,
                                   const Constants& constants) {
        const Real drop = Real(event.dividend) * constants.dividend_scale;
        return log2(max(V(Real(1e-30)), exp2(log2_level) - drop));
    }

    // Small steps of neighbouring scenarios come in one 16-byte read.
    static INLINE decltype(auto) step_of(const Step* date, int scenario) {
        if constexpr (ON_GPU && sizeof(Step) == 8 && TILE % 2 == 0) {
            struct alignas(16) Pair {
                Step steps[2];
            };
            const Pair pair = reinterpret_cast<const Pair*>(date)[scenario / 2];
            return Step(pair.steps[scenario % 2]);
        } else {
            return date[scenario];
        }
    }

    static INLINE void run_paths(const Tables& tables, const Stream& stream, const PathShape& shape,
                                 Sums (&sums)[TILE * OUTPUTS]) {
        V levels[TILE], memory[TILE][Payoff::MEMORY + 1];
        Payoff payoffs[TILE];
        const auto terms = [&](int s) LAMBDA -> const auto& { return tables.constants[s].payoff; };
        const auto on = [&](int s, int date) LAMBDA -> const Date& {
            return tables.dates[date * tables.stride + s];
        };
        const auto arrival = [&](int s, int date, const V& level, const V& previous,
                                 const V& variance, const V& z, const V* legs) LAMBDA {
            return Arrival<Real>{level,  previous,  variance, date, date == shape.steps,
                                 stream, memory[s], z, legs, (float*)shape.recording};
        };

        if constexpr (Payoff::REPLAYS) {
            const auto nothing = [](const auto&...) LAMBDA { return false; };
            walk(tables, stream, shape, levels, nothing, nothing, nothing);
            UNROLL_ON_GPU for (int s = 0; s < tables.scenarios; ++s) payoffs[s].foresee(levels[s]);
        }
        UNROLL_ON_GPU for (int s = 0; s < tables.scenarios; ++s)
            payoffs[s].start(terms(s), on(s, 0), arrival(s, 0, V(0), V(0), V(0), V(0), nullptr));

        walk(
            tables, stream, shape, levels,
            [&](int s, int date, const Model& model, const Step& step, V& z) LAMBDA {
                if constexpr (Payoff::CONDITIONS)
                    z = payoffs[s].condition(terms(s), on(s, date), z, model.noise + step.drift,
                                             step.deviation);
            },
            [&](int s, int date, const auto&... move) LAMBDA {
                payoffs[s].observe(terms(s), on(s, date), arrival(s, date, move...));
            },
            [&]() LAMBDA {
                if constexpr (Payoff::STOPS_EARLY) {
                    Mask running = false;
                    UNROLL_ON_GPU for (int s = 0; s < tables.scenarios; ++s)
                        running = running | payoffs[s].running();
                    return !any(running);
                }
                return false;
            });

        UNROLL_ON_GPU for (int s = 0; s < tables.scenarios; ++s) {
            const auto settlement = payoffs[s].settle(terms(s), on(s, shape.steps), levels[s]);
            const double to_fixed_point = tables.constants[s].to_fixed_point;
            if constexpr (OUTPUTS == 1)
                sums[s].add(settlement, to_fixed_point);
            else
                UNROLL for (int n = 0; n < OUTPUTS; ++n)
                    sums[s * OUTPUTS + n].add({payoffs[s].output(n), 0}, to_fixed_point);
        }
    }
};

}  // namespace re
