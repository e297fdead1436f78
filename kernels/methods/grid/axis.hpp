// The spot axis of a finite-difference grid: 32 * M nodes, M consecutive ones in each lane.
//
// Unless a barrier pins the axis, its coordinate y follows the forward: S = growth (y - paid),
// where `paid` holds the cash dividends so far. Then y is a martingale, so the equation has no
// drift term, and a dividend moves the labels instead of the values. Such labels cannot resolve a
// stock near zero, so where it may get there `paid` stays zero and the values move, as they do on
// a pinned axis. Nodes cluster around a focus, in log y.
#pragma once
#include "core/market.hpp"

namespace re {

using Wide = Lanes<double>;

// What a product asks of the axis.
struct AxisShape {
    double barrier = 0;      // if not zero, the axis stands still and clusters there
    int wall = 0;            // -1 or +1: the axis ends on the barrier, below or above
    double tightness = 0.7;  // the width of the cluster, in standard deviations
    double room_below = 0, room_above = 0;  // in log y, for a drift that the axis does not follow
    bool reads_low_stock = false;           // so dividends must move the values
};

// How far log y may stray, for its standard deviation at expiry.
INLINE double reach_of(double deviation) { return deviation * (4.75 + 0.5 * deviation); }

struct Interpolated {
    Wide value, slope, curvature;
};

template <int M> struct Axis {
    static constexpr int SIZE = LANES * M;
    using Row = Wide[M];

    Row node, below, above;  // y, and the weights of its neighbours in a second derivative
    bool follows_forward, follows_dividends;
    bool absorbs;  // the lowest node stands for a stock that dividends have taken to zero
    int wall;
    double growth = 1, paid = 0;

    SHARED_CODE Axis(const Market& market, double deviation, const AxisShape& shape,
                     double narrowing, bool nears_zero)
        : follows_forward(shape.barrier == 0),
          follows_dividends(follows_forward && !nears_zero && !shape.reads_low_stock),
          absorbs(shape.reads_low_stock && market.dividends().count),
          wall(shape.wall) {
        deviation = max(deviation, 1e-6);
        double reach = reach_of(deviation);
        if (follows_forward && reach > FAR) reach = min(reach, FAR + log_gearing(market));
        double low = -reach - shape.room_below, high = reach + shape.room_above;
        if (!follows_dividends) {
            const Schedule dividends = market.dividends();
            double cash = 0;
            for (int i = 0; i < dividends.count; ++i)
                cash += market.dividend_scale() * dividends[i].value;
            low += log(max(0.02, 1 - cash / (market.spot * exp(-0.5 * reach))));
        }
        origin = market.spot;
        double half_step = 0;
        if (!follows_forward) {
            const double drift = market.log_growth(market.years);
            low += min(drift, 0.0);
            high += max(drift, 0.0);
            const double barrier = log(shape.barrier / market.spot);
            if (barrier > low && barrier < high) {
                origin = shape.barrier;
                low = wall < 0 ? 0 : min(low - barrier, -0.5 * reach);
                high = wall > 0 ? 0 : max(high - barrier, 0.5 * reach);
                half_step = wall ? 0 : 0.5;  // a discrete barrier falls between two nodes
            } else {
                wall = 0;  // out of reach
            }
        }
        width = deviation * (origin == market.spot && !wall && !half_step ? 0.7 : shape.tightness);
        width *= narrowing;
        // A tight cluster at a far barrier would leave the spot too few nodes.
        if (origin != market.spot)
            width = max(width, 3 * (abs(log(origin / market.spot)) - 3 * deviation));
        const double first = asinh(low / width);
        spacing = (asinh(high / width) - first) / (SIZE - 1);
        focus = int(0.5 - first / spacing) + half_step;

        UNROLL_ON_GPU for (int i = 0; i < M; ++i)
            node[i] = exp(sinh((convert<double>(index(i)) - focus) * spacing) * width) * origin;
        with_neighbours(node, [&](int i, const Wide& lower, const Wide& upper) LAMBDA {
            // End nodes get no weights: far out, the value is linear in y.
            const Mask inside = (index(i) > 0) & (index(i) < SIZE - 1);
            const Wide span = upper - lower;
            below[i] = select(inside, 2 * reciprocal((node[i] - lower) * span), Wide(0));
            above[i] = select(inside, 2 * reciprocal((upper - node[i]) * span), Wide(0));
        });
    }

    static INLINE Lanes<i32> index(int i) { return lane_index() * M + i; }
    INLINE Wide unpaid(int i) const { return positive_part(node[i] - paid); }
    INLINE Wide stock(int i) const { return unpaid(i) * growth; }
    INLINE void set_wall(Row& row, double value) const {
        if (wall < 0) row[0] = select(lane_index() == 0, Wide(value), row[0]);
        if (wall > 0) row[M - 1] = select(lane_index() == LANES - 1, Wide(value), row[M - 1]);
    }

    // Calls body(i, value below, value above). The two end nodes get a stand-in.
    template <class Body> static INLINE void with_neighbours(const Row& row, Body body) {
        const Wide first = from_lower_lane(row[M - 1], 1), last = from_higher_lane(row[0], 1);
        UNROLL_ON_GPU for (int i = 0; i < M; ++i)
            body(i, i > 0 ? row[(i + M - 1) % M] : first, i + 1 < M ? row[(i + 1) % M] : last);
    }

    // Calls body(i, share, mean): the share of node i's cell where f > 0, and the cell's mean of
    // max(f, 0). Averaging keeps a jump or a kink second-order wherever it falls between nodes.
    template <class Body> static INLINE void where_positive(const Row& f, Body body) {
        with_neighbours(f, [&](int i, const Wide& lower, const Wide& upper) LAMBDA {
            const Mask inside = (index(i) > 0) & (index(i) < SIZE - 1);
            const Wide change = select(inside, abs(upper - lower) * 0.5, Wide(0)) + 1e-200;
            const Wide share = clamp(fma(f[i], reciprocal(change), Wide(0.5)), Wide(0), Wide(1));
            body(i, share, select(share < 1.0, 0.5 * share * share * change, f[i]));
        });
    }

    // Cubic interpolation of a row, which is linear below the lowest node.
    struct Interpolator {
        const Axis& axis;
        double *nodes, *values;

        SHARED_CODE Interpolator(const Axis& axis, const Row& row)
            : axis(axis), nodes(warp_memory<Axis, double, 2 * SIZE>()), values(nodes + SIZE) {
            sync_lanes();
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
                scatter(nodes, index(i), axis.node[i]);
                scatter(values, index(i), row[i]);
            }
            sync_lanes();
        }

        SHARED_CODE Interpolated at(const Wide& point) const {
            const Lanes<i32> first = first_node(point);
            return cubic(point, first, [&](int k) LAMBDA { return gather(values + k, first); });
        }
        // Of the four that a point is read from.
        INLINE Lanes<i32> first_node(const Wide& point) const {
            const Wide y = max(Wide(nodes[0]), point);
            const Wide place = asinh(log(y / axis.origin) / axis.width) / axis.spacing + axis.focus;
            return convert<i32>(min(Wide(SIZE - 4), positive_part(place - 1)));
        }
        template <class Read>
        INLINE Interpolated cubic(const Wide& point, const Lanes<i32>& first, Read read) const {
            const Wide y = max(Wide(nodes[0]), point);
            Wide x[4], f[4];
            UNROLL for (int k = 0; k < 4; ++k) {
                x[k] = gather(nodes + k, first);
                f[k] = read(k);
            }
            UNROLL for (int order = 1; order < 4; ++order)  // Newton's divided differences
                UNROLL for (int k = 3; k >= order; --k)
                    f[k] = (f[k] - f[k - 1]) * reciprocal(x[k] - x[k - order]);
            Interpolated result = {f[3], 0, 0};
            UNROLL for (int k = 2; k >= 0; --k) {
                result.curvature = fma(result.curvature, y - x[k], 2 * result.slope);
                result.slope = fma(result.slope, y - x[k], result.value);
                result.value = fma(result.value, y - x[k], f[k]);
            }
            result.value = fma(result.slope, point - y, result.value);
            return result;
        }
        // Where a fall takes node i. One through a lower wall ends on it.
        INLINE Wide fallen(int i, double fall) const {
            return max(Wide(axis.wall < 0 || axis.absorbs ? nodes[0] : 0), axis.node[i] - fall);
        }
    };

private:
    // In log y. Whatever its variance, a martingale rises this far with a chance of exp(-FAR), and
    // a stock that has fallen this far is worth nothing.
    static constexpr double FAR = 16;
    // How much negative rates and yields magnify what happens out there.
    static INLINE double log_gearing(const Market& market) {
        const double cash = market.log_discount(market.years);
        return positive_part(max(cash, cash + market.log_growth(market.years)));
    }

    double origin, width, spacing, focus;  // y = origin exp(width sinh((index - focus) spacing))
};

// Pays shares * S + cash.
struct Linear {
    double shares, cash;
};

struct NoJumps {};
// What Jumps works out once for a march. A hazard that varies makes dividends move the values, so
// each node's stock changes only by the axis's growth.
template <int M> struct NodeHazards {
    Lanes<float> ratios[M];
    bool filled = false;
};

// What a product tells the grid. Values are kept in today's money, one row for each field.
// Besides these defaults it provides at_expiry(axis, fields).
struct GridRules {
    static constexpr int FIELDS = 1;
    static constexpr int PARTS = 1;           // the leading fields, which add up to the value
    static constexpr bool DEFAULTS = false;   // jumps(earlier, later) gives the Jumps of a step
    static constexpr bool EXERCISES = false;  // has exercise(time), paid into the first field

    INLINE AxisShape shape() const { return {}; }
    INLINE double extra_growth(double) const { return 1; }  // that the axis follows
    INLINE double dividend(double cash) const { return cash; }  // as much as the holder suffers
    INLINE NoJumps jumps(double, double) const { return {}; }
    INLINE double date_before(double) const { return 0; }
    INLINE double wall_value(double) const { return 0; }
    template <class Axis, class Fields> INLINE void at_date(double, const Axis&, Fields&) const {}
    // Runs before each step, and returns the share of the second field that it took away.
    template <class Fields> INLINE double decay(double, double, Fields&) const { return 0; }
    // The parts of the value that exercise is compared with, and that make the price.
    template <class Fields> static INLINE Wide worth(const Fields& fields, int i) {
        return fields[0][i];
    }
    template <class Fields> INLINE Wide answer(const Fields& fields, int i) const {
        return fields[0][i];
    }
};

}  // namespace re
