// Monte Carlo for payoffs that need only a path's furthest level and its last, in a flat market.
//
// A scenario's level on a date is deviation * (walk + slope * date), and all scenarios share the
// walk. Their slopes are close, so only a few dates of a path can be the furthest in any of them.
// One pass finds those dates, and each scenario then looks at them alone. Nothing is approximated:
// the result has the bits that looking at every date gives.
#pragma once
#include "methods/paths.hpp"
#include "models/flat.hpp"

namespace re {

// The points of a walk at which walk + slope * date may be highest, for a slope within a range.
template <class Real> struct Contenders {
    using V = Lanes<Real>;
    static constexpr int CAPACITY = 32;
    struct Point {
        V date, walk;
    };
    struct Range {
        Real gentlest, steepest, rounding;
    };

    Point newest = {1, 0};
    V gentle_best = Real(-1e30), steep_best = Real(-1e30);
    Lanes<i32> count = 0;  // of the earlier ones. Beyond it a lane holds other points of its path.
    int filled = 0;
    bool overflowed = false;

    INLINE void consider(const Point& point, const Range& range, Point (&earlier)[CAPACITY]) {
        const V gentle = fma(point.date, V(range.gentlest), point.walk);
        const V steep = fma(point.date, V(range.steepest), point.walk);
        // A later point does worst under the gentlest slope, and best under the steepest.
        const Mask always_wins = gentle > gentle_best + range.rounding;
        const Mask may_win = always_wins | (steep >= steep_best - range.rounding);
        if (const Mask joins = may_win & !always_wins; any(joins)) shelve_newest(joins, earlier);
        count = select(always_wins, Lanes<i32>(0), count);
        newest = chosen(may_win, point, newest);
        gentle_best = max(gentle_best, gentle);
        steep_best = max(steep_best, steep);
    }
    INLINE int most_in_a_lane() const {
        int most = 0;
        while (any(count > most)) ++most;
        return most;
    }

private:
    static INLINE Point chosen(const Mask& where, const Point& point, const Point& other) {
        return {select(where, point.date, other.date), select(where, point.walk, other.walk)};
    }
    INLINE void shelve_newest(const Mask& where, Point (&earlier)[CAPACITY]) {
        ROLLED for (int slot = 0; !overflowed && any(where & (count >= slot)); ++slot) {
            overflowed = slot == CAPACITY;
            if (overflowed) break;
            if (slot == filled) earlier[filled++] = newest;
            earlier[slot] = chosen(where & (count == slot), newest, earlier[slot]);
        }
        count += select(where, Lanes<i32>(1), Lanes<i32>(0));
    }
};

// The payoff's constants hold its `side`: +1 if it watches the highest level, or -1.
template <class Real, class Product, class Payoff, class Normals, bool SHARES_PATHS,
          bool THREAD_PER_ESTIMATE>
struct ExtremePaths
    : Paths<Real, Product, Payoff, Flat<Real>, Normals, 1, false, THREAD_PER_ESTIMATE> {
    using Base = Paths<Real, Product, Payoff, Flat<Real>, Normals, 1, false, THREAD_PER_ESTIMATE>;
    using V = Lanes<Real>;
    using Constants = typename Base::Constants;
    using Sums = typename Base::Sums;
    using Point = typename Contenders<Real>::Point;

    // A warp takes its paths through every scenario of one trade.
    static INLINE void simulate(const PathLaunch& launch, i64 warp) {
        const typename Base::Share share(launch, warp);
        const int scenarios = launch.cells.scenarios;
        const i64 trade = share.item, first_cell = trade * scenarios;
        const PathPlan plan = launch.plans[trade];
        const PathShape shape = Base::shape_of(launch, plan);
        const Constants* cells = static_cast<const Constants*>(launch.constants) + first_cell;

        if constexpr (!SHARES_PATHS) {
            const Constants cell = cells[0];
            Sums sums;
            share.each_stream(launch, plan, [&](const Stream& stream, u32) LAMBDA {
                watch_every_date(cell, stream, shape, sums);
            });
            Base::publish(sums, launch, first_cell, share.batch);
        } else {
            const Real side = cells[0].payoff.side;
            const auto range = slopes_of(cells, scenarios, plan.steps);
            share.each_stream(launch, plan, [&](const Stream& stream, u32) LAMBDA {
                Contenders<Real> contenders;
                Point earlier[Contenders<Real>::CAPACITY];
                const Point last = walk(stream, shape, [&](const Point& point) LAMBDA {
                    contenders.consider({point.date, point.walk * side}, range, earlier);
                });
                const int count = contenders.overflowed ? 0 : contenders.most_in_a_lane();
                contenders.newest.walk *= side;
                ROLLED for (int i = 0; i < count; ++i) earlier[i].walk *= side;
                ROLLED for (int s = 0; s < scenarios; ++s) {
                    Sums sums;
                    if (contenders.overflowed) {
                        watch_every_date(cells[s], stream, shape, sums);
                    } else {
                        watch(cells[s], stream, sums, [&](auto observe) LAMBDA {
                            observe(contenders.newest);
                            ROLLED for (int i = 0; i < count; ++i) observe(earlier[i]);
                            return last;
                        });
                    }
                    Base::publish(sums, launch, first_cell + s, share.batch);
                }
            });
        }
    }

private:
    static INLINE auto slopes_of(const Constants* cells, int scenarios, int steps) {
        Real gentlest = Real(1e30), steepest = Real(-1e30);
        for (int s = 0; s < scenarios; ++s) {
            const auto& step = cells[s].model;
            const Real slope = cells[0].payoff.side * step.drift / max(Real(1e-20), step.deviation);
            gentlest = min(gentlest, slope);
            steepest = max(steepest, slope);
        }
        // No draw exceeds 8, which bounds every number that is rounded on the way.
        const Real largest = Real(steps) * (8 + max(abs(gentlest), abs(steepest)));
        return typename Contenders<Real>::Range{gentlest, steepest, Real(0x1p-20) * largest};
    }

    // Calls `visit` on each date of a path in each lane, and returns the last.
    template <class Visit>
    static INLINE Point walk(const Stream& stream, const PathShape& shape, Visit visit) {
        typename Normals::Storage storage;
        Normals normals;
        normals.start(stream, 0, shape, storage);
        Point point = {0, 0};
        V draws[4];
        const auto move = [&](int offset) LAMBDA {
            point = {point.date + 1, point.walk + draws[offset]};
            visit(point);
        };
        int left = shape.steps;
        for (; left >= 4; left -= 4) {
            normals.next(draws, storage);
            UNROLL_ON_GPU for (int offset = 0; offset < 4; ++offset) move(offset);
        }
        if (left) normals.next(draws, storage);
        UNROLL_ON_GPU for (int offset = 0; offset < 3; ++offset)
            if (offset < left) move(offset);
        return point;
    }

    // `show` passes some points of the path to its argument, and returns the last.
    template <class Show>
    static INLINE void watch(const Constants& cell, const Stream& stream, Sums& sums, Show show) {
        const Real side = cell.payoff.side;
        const typename Flat<Real>::Constants outward = {side * cell.model.drift,
                                                        side * cell.model.deviation};
        V furthest = Real(-1e30);
        const Point last = show([&](const Point& point) LAMBDA {
            furthest = max(furthest, outward.log2_level(point.date, point.walk));
        });

        const typename Payoff::Date date = {};
        const auto at = [&](const V& level) LAMBDA {
            return Arrival<Real>{level, 0, 0, 0, false, stream, nullptr};
        };
        Payoff payoff;
        payoff.start(cell.payoff, date, at(0));
        payoff.observe(cell.payoff, date, at(furthest * side));
        sums.add(payoff.settle(cell.payoff, date, cell.model.log2_level(last.date, last.walk)),
                 cell.to_fixed_point);
    }
    static INLINE void watch_every_date(const Constants& cell, const Stream& stream,
                                        const PathShape& shape, Sums& sums) {
        watch(cell, stream, sums,
              [&](auto observe) LAMBDA { return walk(stream, shape, observe); });
    }
};

}  // namespace re
