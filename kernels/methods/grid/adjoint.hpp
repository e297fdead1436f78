// The adjoint of a grid under local volatility: first-order changes of a price, for any number of
// moves of the surface, from two marches. The rules must be affine, so without exercise.
//
// The march back records the value's curvature at each step. The transposed steps then carry each
// node's weight in the price forwards from today. Weight times curvature is the price's slope by
// the variance there, which each scenario's table turns into a change.
#pragma once
#include "methods/grid/one_factor.hpp"
#include "records/GridAdjointLaunch"
#include "records/TapeEntry"

namespace re {

// Sums by place, in integers, so that it does not matter which lane adds first.
template <int SIZE> class Tally {
public:
    // No place's total may be more than a thousand times `bound`.
    INLINE explicit Tally(double bound)
        : sums(warp_memory<Tally, i64, SIZE>()), unit((bound + 1e-200) * 0x1p-50) {
        sync_lanes();
        ROLLED for (int first = 0; first < SIZE; first += LANES)
            store_lanes(sums + first, Lanes<i64>(0));
        sync_lanes();
    }
    INLINE void add(const Lanes<i32>& place, const Wide& amount) {
        scatter_add(sums, place, convert<i64>(amount * (1 / unit)));
    }
    // The lanes must have met since the last add.
    INLINE Wide at(const Lanes<i32>& place) const {
        return convert<double>(gather(sums, place)) * unit;
    }

private:
    i64* sums;
    double unit;
};

template <int M> class GridAdjoint {
    static constexpr int SIZE = LANES * M;
    static_assert(sizeof(TapeEntry::curvature) == SIZE * sizeof(float) && SIZE >= LOCAL_NODES);
    using Row = Wide[M];
    using Scheme = CrankNicolson<M, true>;
    using Interpolator = typename Axis<M>::Interpolator;

public:
    bool overflowed = false;

    // Adds each scenario's change to `changes`.
    INLINE GridAdjoint(const Market& market, TapeEntry* tape, int room, double* changes)
        : market(market), tape(tape), room(room), changes(changes) {}

    INLINE void before_step(const Row& values) {
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) row[i] = values[i];
    }
    INLINE void after_step(const Axis<M>& axis, const TimeStep& step, const Row& values) {
        if ((overflowed = steps == room)) return;
        TapeEntry& entry = tape[steps++];
        UNROLL_ON_GPU for (int i = 0; i < M; ++i)
            row[i] = step.damped ? values[i] : 0.5 * (values[i] + row[i]);
        axis.with_neighbours(row, [&](int i, const Wide& lower, const Wide& upper) LAMBDA {
            const Wide bend = axis.below[i] * (lower - row[i]) + axis.above[i] * (upper - row[i]);
            store_lanes(entry.curvature + i * LANES,
                        convert<float>(0.5 * bend * square(axis.unpaid(i))));
        });
        once_per_warp([&]() LAMBDA {
            entry.earlier = step.earlier;
            entry.later = step.later;
            entry.paid = axis.paid;
            entry.damped = step.damped;
            entry.from_date = step.from_date;
        });
    }

    template <class Rules>
    INLINE void finish(Scheme& scheme, Axis<M>& axis, const Interpolator& reader,
                       const Rules& rules) {
        if (overflowed) return;
        Row weights, by_variance;
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
            weights[i] = select(axis.index(i) == 0, Wide(1), Wide(0));
            by_variance[i] = 0;
        }
        move_weights(reader, weights, [&](int) LAMBDA { return Wide(market.spot); });

        const LocalSlice* open = market.cells.local_slices + market.first_local_slice();
        ROLLED for (int n = steps - 1; n >= 0; --n) {
            const TapeEntry& entry = tape[n];
            axis.paid = entry.paid;
            axis.set_wall(weights, 0);
            if (n + 1 < steps && tape[n + 1].from_date)
                pass_date(entry.earlier, axis, reader, rules, weights);
            step_forward(scheme, axis, entry, weights);

            const LocalVariance local(market, entry.earlier, entry.later);
            ROLLED for (const LocalSlice* slice = local.first; slice <= local.last; ++slice) {
                if (slice != open) close(*open, scheme, axis, by_variance);
                open = slice;
                UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
                    const auto curvature = load_lanes(entry.curvature + i * LANES);
                    by_variance[i] += row[i] * convert<double>(curvature * local.share_of(slice));
                }
            }
        }
        close(*open, scheme, axis, by_variance);
    }

private:
    const Market& market;
    TapeEntry* tape;
    int room, steps = 0;
    double* changes;
    Row row;  // going back, the values before a step; going forwards, the weights amid it

    static INLINE double size_of(const Row& amounts) {
        Wide total = 0;
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) total += abs(amounts[i]);
        return sum_lanes(total);
    }

    // The transpose of reading node i's value at point(i).
    template <class Point>
    static INLINE void move_weights(const Interpolator& reader, Row& weights, Point point) {
        Tally<SIZE> moved(size_of(weights));
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) share_out(reader, point(i), weights[i], moved);
        sync_lanes();
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) weights[i] = moved.at(Axis<M>::index(i));
    }
    static OUTLINE void share_out(const Interpolator& reader, const Wide point, const Wide weight,
                                  Tally<SIZE> moved) {
        const Lanes<i32> first = reader.first_node(point);
        ROLLED for (int node = 0; node < 4; ++node) {
            const auto alone = [&](int k) LAMBDA { return Wide(k == node); };
            moved.add(first + node, weight * reader.cubic(point, first, alone).value);
        }
    }

    template <class Rules>
    INLINE void pass_date(double time, Axis<M>& axis, const Interpolator& reader,
                          const Rules& rules, Row& weights) const {
        if (axis.follows_forward) axis.growth = market.growth(time);
        const double cash = market.dividend_scale() * market.dividends().amount_on(time);
        if (cash > 0 && !axis.follows_dividends)
            move_weights(reader, weights,
                         [&](int i) LAMBDA { return reader.fallen(i, cash / axis.growth); });
        // What the date keeps of each value is what it makes of one, less what it makes of zero.
        Row ones[1], zeros[1];
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) ones[0][i] = 1, zeros[0][i] = 0;
        rules.at_date(time, axis, ones);
        rules.at_date(time, axis, zeros);
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) weights[i] *= ones[0][i] - zeros[0][i];
    }

    INLINE void step_forward(Scheme& scheme, const Axis<M>& axis, const TapeEntry& entry,
                             Row& weights) {
        Row lower, upper, diagonal, from_below, from_above, middle[1];
        scheme.weights(axis, {entry.earlier, entry.later}, entry.damped ? 1 : 0.5, lower, upper);
        axis.with_neighbours(upper, [&](int i, const Wide& below, const Wide&) LAMBDA {
            from_below[i] = select(axis.index(i) > 0, below, Wide(0));
        });
        axis.with_neighbours(lower, [&](int i, const Wide&, const Wide& above) LAMBDA {
            from_above[i] = select(axis.index(i) < SIZE - 1, above, Wide(0));
            diagonal[i] = 1 + lower[i] + upper[i];
            middle[0][i] = weights[i];
        });
        solve_tridiagonal(
            from_below, [&](int i) LAMBDA { return diagonal[i]; }, from_above, middle);
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
            row[i] = middle[0][i];
            weights[i] = entry.damped ? row[i] : 2 * row[i] - weights[i];
        }
    }

    // Turns the slopes by one slice's variance into changes, and clears them.
    INLINE void close(const LocalSlice& slice, const Scheme& scheme, const Axis<M>& axis,
                      Row& by_variance) const {
        Tally<SIZE> by_node(size_of(by_variance));
        const auto level = scheme.table_levels(axis, slice);
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
            const Lanes<float> place = LocalVariance::place_of(level(i));
            const Lanes<i32> node = convert<i32>(place);
            const Wide above = by_variance[i] * convert<double>(place - convert<float>(node));
            by_node.add(node, by_variance[i] - above);
            by_node.add(node + 1, above);
            by_variance[i] = 0;
        }
        sync_lanes();
        ROLLED for (int scenario = 1; scenario < market.cells.scenarios; ++scenario) {
            const LocalSlice& moved = (&slice)[i64(scenario) * market.base.local.count];
            Wide change = 0;
            UNROLL_ON_GPU for (int first = 0; first < LOCAL_NODES; first += LANES) {
                const auto move =
                    load_lanes(moved.variance + first) - load_lanes(slice.variance + first);
                change += by_node.at(lane_index() + first) * convert<double>(move);
            }
            const double total = sum_lanes(change);
            once_per_warp([&]() LAMBDA { changes[scenario] += total; });
        }
    }
};

// A warp for each trade. A product may put its price together from several grids.
template <class Product, int M>
INLINE void grid_adjoint(const GridAdjointLaunch& launch, i64 trade) {
    const int scenarios = launch.cells.scenarios;
    const Market market = market_of(launch.cells, trade, 0);
    const auto& terms = terms_of<Product>(launch.cells, trade);
    // Each grid's price, followed by its changes.
    double* parts = launch.parts + trade * launch.most_grids * scenarios;
    int grids = 0;
    const Value base = Product::by_grid(terms, market, [&](const auto& rules) LAMBDA -> Value {
        if (grids == launch.most_grids) return NOT_FINITE;
        double* part = parts + grids++ * scenarios;
        const Slice room = launch.rooms[trade];
        GridAdjoint<M> adjoint(market, launch.tape + room.start, room.count, part);
        const Value value = March<CrankNicolson<M, true>, typename Product::Rules>::run(
            market, market, launch.plans[trade], rules, adjoint);
        once_per_warp([&]() LAMBDA { part[0] = value.price; });
        return adjoint.overflowed ? NOT_FINITE : value;
    });
    sync_lanes();
    each_lane([&](int lane) LAMBDA {
        for (int scenario = lane; scenario < scenarios; scenario += LANES) {
            const double* part = parts - scenarios;
            const auto moved = [&](const auto&) LAMBDA -> Value {
                part += scenarios;
                return part[0] + (scenario ? part[scenario] : 0);
            };
            report(launch.results, trade * scenarios + scenario,
                   base.status ? base : Product::by_grid(terms, market, moved).price - base.price);
        }
    });
}

}  // namespace re
