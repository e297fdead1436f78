// An option on two stocks, by the modified Craig-Sneyd splitting of two_factor.hpp. The first stock
// runs along the lanes, and each row is one level of the second. Nodes follow the forwards and
// values are in today's money, so the equation has neither drift nor discounting.
#pragma once
#include "methods/grid/one_factor.hpp"
#include "records/GridLaunch"

namespace re {

// One stock's nodes, as shares of its forward: log y = cluster sinh((index - MIDDLE) SPACING).
template <int M, bool LOCAL_VOL> struct StockNodes {
    using Row = Wide[M];
    using Nodes = Axis<M>;
    static constexpr int SIZE = LANES * M, MIDDLE = SIZE / 2;
    static constexpr double REACH = 5.5, SPACING = 2.2 / MIDDLE;  // the first in deviations

    const Market market;
    double cluster;
    Row y, width, below, above, slope_below, slope_above;  // the weights of y^2 u'' / 2 and of y u'
    Row variance, deviation;                               // of log y over the current step

    OUTLINE StockNodes(const Market& trade, int leg) : market(trade.leg(leg)) {
        const double left = market.forward_after_dividends() / market.forward(market.years);
        const double spread = sqrt(market.variance(market.years)) * (LOCAL_VOL ? 1.5 : 1);
        cluster = (REACH * max(spread, 1e-3) - log(max(left, 0.01))) / sinh(MIDDLE * SPACING);
        ROLLED for (int i = 0; i < M; ++i) y[i] = node(Nodes::index(i));
        Nodes::with_neighbours(y, [&](int i, const Wide& lower, const Wide& upper) LAMBDA {
            const Mask inside = (Nodes::index(i) > 0) & (Nodes::index(i) < SIZE - 1);
            const Wide down = y[i] - lower, up = upper - y[i];
            width[i] = select(inside, 0.5 * (down + up), Wide(0));
            below[i] = select(inside, square(y[i]) / (down * (down + up)), Wide(0));
            above[i] = select(inside, square(y[i]) / (up * (down + up)), Wide(0));
            slope_below[i] = below[i] * up / y[i];
            slope_above[i] = above[i] * down / y[i];
        });
    }
    INLINE Wide node(const Lanes<i32>& index) const {
        return exp(sinh((convert<double>(index) - MIDDLE) * SPACING) * cluster);
    }
    static INLINE double at(const Row& row, int index) {
        return broadcast(row[index % M], index / M);
    }

    OUTLINE void read_step(double start, double end) {
        if constexpr (LOCAL_VOL) {
            const LocalVariance local(market, start, end);
            // The table is finer than the grid, and a diffusion feels its harmonic mean.
            ROLLED for (int i = 0; i < M; ++i) {
                Lanes<float> sum = 0;
                ROLLED for (int k = -3; k <= 3; ++k) {
                    const Wide level = y[i] + width[i] * (0.25 * k) + local.last->paid;
                    sum += (4.f - max(k, -k)) / (local.at(convert<float>(level)) + 1e-20f);
                }
                variance[i] = convert<double>(16.f / sum);
            }
        } else {
            const double own = positive_part(market.variance(end) - market.variance(start));
            ROLLED for (int i = 0; i < M; ++i) variance[i] = own;
        }
        ROLLED for (int i = 0; i < M; ++i) deviation[i] = sqrt(variance[i]);
    }

    // Where each node lands after a dividend: among four nodes from `first`, with cubic weights.
    struct Drop {
        Lanes<i32> first[M];
        Row weights[4];
    };
    OUTLINE bool drops(double time, Drop& drop) const {
        const double share =
            market.dividend_scale() * market.dividends().amount_on(time) / market.forward(time);
        if (!(share > 0)) return false;
        const Wide lowest = at(y, 0);
        ROLLED for (int i = 0; i < M; ++i) {
            const Wide target = max(lowest, y[i] - share);
            const auto place = asinh(convert<float>(log(target) / cluster)) * float(1 / SPACING);
            drop.first[i] = convert<i32>(
                clamp(place + (MIDDLE - 1.f), Lanes<float>(0), Lanes<float>(SIZE - 4)));
            Wide near[4];
            ROLLED for (int k = 0; k < 4; ++k) near[k] = node(drop.first[i] + k);
            ROLLED for (int k = 0; k < 4; ++k) {
                drop.weights[k][i] = 1;
                ROLLED for (int other = 0; other < 4; ++other) if (other != k) drop.weights[k][i] *=
                    (target - near[other]) / (near[k] - near[other]);
            }
        }
        return true;
    }
};

template <int M, bool LOCAL_VOL> class TwoStocks {
    using Stock = StockNodes<M, LOCAL_VOL>;
    using Nodes = Axis<M>;
    static constexpr int ROWS = Stock::SIZE;
    static constexpr int SAMPLES = 61, STRIDE = 17;  // a lattice, which is even along any kink
    using Surface = Wide[ROWS][1][M];

    const Market& market;
    Stock first, second;
    Surface values, source, change;

public:
    INLINE explicit TwoStocks(const Market& market)
        : market(market), first(market, 0), second(market, 1) {}

    INLINE double repair() const {
        return max(OneFactor<M, LOCAL_VOL>::repair(first.market),
                   OneFactor<M, LOCAL_VOL>::repair(second.market));
    }

    // Steps are in proportion to nodes, so that two grids extrapolate in both.
    template <class Rules> INLINE Value solve(const Rules& rules, const GridPlan& plan) {
        if (const Status fault = first.market.check()) return fault;
        if (const Status fault = second.market.check()) return fault;
        pay<SAMPLES>(rules, market.years);
        for (double later = market.years; later > 0;) {
            pay_dividends(later);
            const double earlier =
                max(rules.dates.date_before(later), market.dividends().date_before(later));
            const double length = later - earlier;
            const int steps = M * ceiling(0.25 * plan.steps * sqrt(length / market.years));
            ROLLED for (int n = 0; n < steps; ++n) {
                const auto time = [&](int done) LAMBDA {
                    return later - length * GradedSteps::progress(double(done) / steps);
                };
                step_back(n + 1 < steps ? time(n + 1) : earlier, time(n),
                          later == market.years && n < 2);
            }
            if (earlier > 0 && rules.dates.falls_on(earlier)) pay<1>(rules, earlier);
            later = earlier;
        }
        return Stock::at(values[Stock::MIDDLE][0], Stock::MIDDLE);
    }

private:
    template <class Body> static INLINE void each_node(Body body) {
        ROLLED for (int j = 0; j < ROWS; ++j)
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) body(j, i);
    }

    // At expiry each cell is averaged over COUNT points, which keeps the kinks second-order
    // wherever they fall. With one point, it is the holder's choice to exercise.
    template <int COUNT, class Rules> OUTLINE void pay(const Rules& rules, double time) {
        const double forwards[2] = {first.market.forward(time), second.market.forward(time)};
        const double weight = market.discount(time) / COUNT;
        const auto offset = [](int k) LAMBDA { return (k % COUNT + 0.5) / COUNT - 0.5; };
        each_node([&](int j, int i) LAMBDA {
            const double level = Stock::at(second.y, j), width = Stock::at(second.width, j);
            Wide sum = 0;
            ROLLED for (int k = 0; k < COUNT; ++k)
                sum += rules.payoff((first.y[i] + first.width[i] * offset(k)) * forwards[0],
                                    Wide((level + width * offset(k * STRIDE)) * forwards[1]));
            values[j][0][i] = COUNT > 1 ? sum * weight : max(values[j][0][i], sum * weight);
        });
    }

    OUTLINE void pay_dividends(double time) {
        typename Stock::Drop drop;
        if (first.drops(time, drop)) {
            double* row = warp_memory<TwoStocks, double, ROWS>();
            ROLLED for (int j = 0; j < ROWS; ++j) {
                ROLLED for (int i = 0; i < M; ++i) scatter(row, Nodes::index(i), values[j][0][i]);
                sync_lanes();
                ROLLED for (int i = 0; i < M; ++i) {
                    values[j][0][i] = 0;
                    ROLLED for (int k = 0; k < 4; ++k)
                        values[j][0][i] += drop.weights[k][i] * gather(row + k, drop.first[i]);
                }
                sync_lanes();
            }
        }
        if (!second.drops(time, drop)) return;
        each_node([&](int j, int i) LAMBDA {
            const int lowest = broadcast(drop.first[j % M], j / M);
            change[j][0][i] = 0;
            ROLLED for (int k = 0; k < 4; ++k)
                change[j][0][i] += values[lowest + k][0][i] * Stock::at(drop.weights[k], j);
        });
        each_node([&](int j, int i) LAMBDA { values[j][0][i] = change[j][0][i]; });
    }

    OUTLINE void step_back(double earlier, double later, bool damped) {
        first.read_step(earlier, later);
        second.read_step(earlier, later);
        const double theta = damped ? 1 : 1. / 3, correlation = market.correlation(0, 1);
        each_node([&](int j, int i) LAMBDA { source[j][0][i] = 0; });
        ROLLED for (int stage = 0; stage < (damped ? 1 : 2); ++stage) {
            add_operator(stage ? 0.5 - theta : 1, (stage ? 0.5 : 1) * correlation,
                         stage ? change : values);
            each_node([&](int j, int i) LAMBDA { change[j][0][i] = source[j][0][i]; });
            solve_along_first(theta);
            solve_along_second(theta);
        }
        each_node([&](int j, int i) LAMBDA { values[j][0][i] += change[j][0][i]; });
    }

    // Adds to the source these multiples of the two stocks' own terms, and of the mixed one.
    INLINE void add_operator(double plain, double mixed, const Surface& from) {
        ROLLED for (int j = 0; j < ROWS; ++j) {
            const auto of_row = [j](const Wide (&row)[M]) LAMBDA { return Stock::at(row, j); };
            const double variance = plain * of_row(second.variance),
                         cross = mixed * of_row(second.deviation);
            const double lower = variance * of_row(second.below),
                         upper = variance * of_row(second.above);
            const double fall = cross * of_row(second.slope_below),
                         rise = cross * of_row(second.slope_above);
            const auto& own = from[j][0];
            Wide slope[M];
            Nodes::with_neighbours(own, [&](int i, const Wide& less, const Wide& more) LAMBDA {
                const Wide down = from[max(j - 1, 0)][0][i] - own[i],
                           up = from[min(j + 1, ROWS - 1)][0][i] - own[i];
                const Wide bend =
                    first.below[i] * (less - own[i]) + first.above[i] * (more - own[i]);
                source[j][0][i] += plain * first.variance[i] * bend + lower * down + upper * up;
                slope[i] = rise * up - fall * down;
            });
            Nodes::with_neighbours(slope, [&](int i, const Wide& less, const Wide& more) LAMBDA {
                source[j][0][i] += first.deviation[i] * (first.slope_below[i] * (slope[i] - less) +
                                                         first.slope_above[i] * (more - slope[i]));
            });
        }
    }

    INLINE void solve_along_first(double theta) {
        ROLLED for (int j = 0; j < ROWS; ++j) {
            Wide lower[M], upper[M];
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
                lower[i] = theta * first.variance[i] * first.below[i];
                upper[i] = theta * first.variance[i] * first.above[i];
            }
            solve_tridiagonal(lower, upper, change[j]);
        }
    }

    INLINE void solve_along_second(double theta) {
        solve_across_rows(change, [&](int j, double& lower, double& upper) LAMBDA {
            const double variance = theta * Stock::at(second.variance, j);
            lower = variance * Stock::at(second.below, j);
            upper = variance * Stock::at(second.above, j);
        });
    }
};

template <class Product, class Grid> INLINE void by_two_stocks(const GridLaunch& launch, i64 cell) {
    const i64 trade = cell / launch.cells.scenarios;
    const Market market = market_of(launch.cells, cell);
    const typename Product::OnTwoStocks rules(terms_of<Product>(launch.cells, trade), market);
    Grid grid(market);
    const Value value = grid.solve(rules, launch.plans[trade]);
    once_per_warp([&]() LAMBDA {
        report(launch.results, cell, value);
        if (launch.results.repair) launch.results.repair[cell] = grid.repair();
    });
}

}  // namespace re
