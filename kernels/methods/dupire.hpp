// Tabulates the local variance that reprices a shocked surface: a warp for each underlying in each
// scenario, going forwards a slice of time at a time.
//
// Dupire's formula, in Gatheral's form, is the growth of total implied variance over a density g.
// Both are taken along nodes that follow the forward, so drift and cash dividends need no terms of
// their own. Arbitrage makes one or the other negative. The variance is then held to its bounds,
// and the forward equation carries the gap that this opens between the model's option prices and
// the surface's. Later slices close the gap as soon as they can, so the damage stays where it is.
#pragma once
#include "core/cells.hpp"
#include "core/normal.hpp"
#include "methods/grid/tridiagonal.hpp"
#include "models/local_variance.hpp"
#include "models/smooth_smile.hpp"
#include "records/DupireLaunch"

namespace re {

class Dupire {
    static constexpr int M = LOCAL_NODES / LANES;
    using Row = Wide[M];
    using Nodes = Axis<M>;

    static constexpr double LEAST_DENSITY = 0.04;
    static constexpr double LEAST_SHARE = 4e-4, MOST_SHARE = 50;  // of implied variance
    static constexpr double SMOOTHING = 0.003;  // the square of a width, in deviations
    static constexpr double CROWDED = 0.25;     // a spacing of quotes, in deviations
    static constexpr double FAINTEST = 1e-5;    // a normal density below which gaps are left
    static constexpr double TINY = 1e-14;

public:
    static INLINE void tabulate(const DupireLaunch& launch, i64 cell) {
        const Cells& cells = launch.cells;
        const i64 table = cell / cells.scenarios;
        const Market market(cells, table, int(cell % cells.scenarios));
        const Schedule ends{launch.ends + launch.slices[table].start, market.base.local.count};
        Dupire model(market);
        ROLLED for (int i = 0; i < ends.count; ++i)
            model.advance(i ? ends[i - 1].time : 0, ends[i].time,
                          launch.tables[market.first_local_slice() + i]);
    }

private:
    const Market& market;
    Row y, below, above, slope_below, slope_above;  // with the weights of two derivatives
    Row variance, gap;  // implied by the surface, and the model's call prices less the surface's
    // Before a dividend the stock is larger, so variance then moves it further. These are the sum
    // of each dividend times the variance before it, and that sum's first moment at the money.
    Row before_dividends;
    double paid = 0, repair = 0, moment = 0;

    INLINE explicit Dupire(const Market& market) : market(market) {
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
            const Wide place = convert<double>(Nodes::index(i)) - LOCAL_MIDDLE;
            y[i] = exp(sinh(place * LOCAL_SPACING) * LOCAL_CLUSTER);
            variance[i] = gap[i] = before_dividends[i] = 0;
        }
        Nodes::with_neighbours(y, [&](int i, const Wide& lower, const Wide& upper) LAMBDA {
            const Mask inside = (Nodes::index(i) > 0) & (Nodes::index(i) < LOCAL_NODES - 1);
            below[i] = select(inside, 2 * reciprocal((y[i] - lower) * (upper - lower)), Wide(0));
            above[i] = select(inside, 2 * reciprocal((upper - y[i]) * (upper - lower)), Wide(0));
            slope_below[i] = 0.5 * below[i] * (upper - y[i]);
            slope_above[i] = 0.5 * above[i] * (y[i] - lower);
        });
    }

    INLINE void advance(double start, double end, LocalSlice& slice) {
        // The surface reads the same strike after a dividend as before it, where a diffusion would
        // not. The slice before the drop makes up the difference.
        const double dividend = market.dividend_scale() * market.dividends().amount_on(end);
        const double paid_after = paid + dividend / market.forward(end);
        Row target;
        Mask quoted[M];
        read_surface(end, paid_after, target, quoted);

        Row middle, growth, density, vega, per_vega, lower, upper, smoothed[2];
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
            middle[i] = 0.5 * (variance[i] + target[i]) + TINY;
            growth[i] = target[i] - variance[i];
            density[i] = 1;
        }
        if (paid > 0) {
            const double drift = market.log_growth(end) - market.log_growth(start);
            allow_for_dividends(drift, paid_after, middle, growth, density);
        }
        const double smoothing = SMOOTHING * crowding(end, broadcast(middle[0], LANES / 2));
        Nodes::with_neighbours(middle, [&](int i, const Wide& less, const Wide& more) LAMBDA {
            const Wide level = positive_part(y[i] - paid), w = middle[i], per_w = reciprocal(w);
            const Wide k = moneyness(i);
            const Wide slope = level * (slope_below[i] * (w - less) + slope_above[i] * (more - w));
            const Wide curvature =
                slope + square(level) * (below[i] * (less - w) + above[i] * (more - w));
            density[i] *= durrleman(k, per_w, slope, curvature);
            const Wide deviation = sqrt(w),
                       scale = max(Wide(1e-4), level) * 0.5 * deviation * per_w;
            const Wide bell = normal_density(min(Wide(30), abs(k * per_w + 0.5) * deviation));
            vega[i] = scale * bell;  // for total variance
            per_vega[i] = bell * reciprocal(scale * (square(bell) + square(FAINTEST)));
            smoothed[0][i] = density[i];
            smoothed[1][i] = gap[i] * per_vega[i];
            diffuse(i, smoothing * w, lower, upper);
        });
        solve_tridiagonal(lower, upper, smoothed);  // rounded quotes leave noise in both

        const double left = market.remaining(end);
        const double share = left > 0 ? 1 - market.remaining(start) / left : 0;
        Row gaps[1];
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
            const Wide usual = target[i] * share;
            const Wide wanted =
                (growth[i] - smoothed[1][i]) * reciprocal(max(Wide(LEAST_DENSITY), smoothed[0][i]));
            const Wide local =
                clamp(wanted, LEAST_SHARE * usual, MOST_SHARE * max(usual, growth[i]));
            scatter(slice.variance, Nodes::index(i), convert<float>(local));
            gaps[0][i] = gap[i] + vega[i] * (local * density[i] - growth[i]);
            diffuse(i, 0.5 * local, lower, upper);
        }
        solve_tridiagonal(lower, upper, gaps);

        Wide worst = 0;
        UNROLL_ON_GPU for (int i = 0; i < M; ++i) {
            gap[i] = gaps[0][i];
            variance[i] = target[i];
            const Wide in_vol =
                abs(gap[i] * per_vega[i]) * reciprocal(2 * sqrt(middle[i] * left) + TINY);
            const Mask matters = quoted[i] & (vega[i] * sqrt(middle[i]) > 0.01 * (y[i] - paid));
            worst = max(worst, select(matters, in_vol, Wide(0)));
        }
        UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2)
            worst = max(worst, from_higher_lane(worst, distance));
        repair = max(repair, broadcast(worst, 0));
        const double at_the_money = broadcast(target[0], LANES / 2);
        once_per_warp([&]() LAMBDA {
            slice.start = start;
            slice.end = end;
            slice.paid = paid;
            slice.at_the_money = float(at_the_money);
            slice.repair = float(repair);
        });
        UNROLL_ON_GPU for (int i = 0; i < M; ++i)
            before_dividends[i] += (paid_after - paid) * target[i];
        moment += (paid_after - paid) * 0.5 * square(at_the_money);
        paid = paid_after;
    }

    INLINE Wide moneyness(int i) const {
        return log(max(Wide(1e-4), y[i] - paid) / max(1e-4, 1 - paid));
    }
    // The density over the lognormal one, from total variance's derivatives in log moneyness.
    static INLINE Wide durrleman(const Wide& k, const Wide& per_w, const Wide& slope,
                                 const Wide& curvature) {
        return square(1 - 0.5 * k * slope * per_w) - 0.25 * square(slope) * (per_w + 0.25) +
               0.5 * curvature;
    }

    // Quotes are volatilities of the whole stock. To first order in the dividends, this turns them
    // into those of the stock less its dividends (after Bos, Gairat and Shepeleva, 2003). The skew
    // that a flat surface would get from this alone is divided out, so that one stays exact.
    INLINE void allow_for_dividends(double drift, double paid_after, Row& total, Row& growth,
                                    Row& density) const {
        const double at_the_money = broadcast(before_dividends[0] * total[0], LANES / 2);
        const double when = min(1.0, moment / (at_the_money + TINY));
        Nodes::with_neighbours(before_dividends, [&](int i, const Wide& less,
                                                     const Wide& more) LAMBDA {
            const Wide own = before_dividends[i], k = moneyness(i);
            const Wide level = max(Wide(1e-4), y[i] - paid);
            // The expansion fails where dividends are a large part of the stock, so it fades there.
            const Wide raw = exp(-when * k) * (2 / max(1e-4, 1 - paid));
            const Wide weight = raw * reciprocal(1 + square(raw * own * reciprocal(total[i])));
            const Wide extra = weight * own;
            const Wide slope = slope_below[i] * (own - less) + slope_above[i] * (more - own);
            growth[i] += weight * slope * (level * drift - (paid_after - paid));
            total[i] += extra;
            const Wide flat =
                durrleman(k, reciprocal(total[i]), -when * extra, when * when * extra);
            density[i] = reciprocal(max(Wide(0.5), flat));
        });
    }

    // From 0 to 1, as quotes come close enough together for their rounding to pass for curvature.
    INLINE double crowding(double time, double variance) const {
        const int count = market.base.smiles.count;
        if (!count) return 0;
        const Slice& quoted = market.smile(min(count - 1, market.smiles_before(time))).quotes;
        const Quote* quotes = market.cells.quotes + quoted.start;
        const double span = quotes[quoted.count - 1].log_strike - quotes[0].log_strike;
        const double spacing = span / max(1, quoted.count - 1) / CROWDED;
        return 1 / (1 + square(square(spacing) / variance));
    }

    // The weights of an implicit step that adds twice this variance to log S.
    INLINE void diffuse(int i, const Wide& half_variance, Row& lower, Row& upper) const {
        const Wide weight = half_variance * square(positive_part(y[i] - paid));
        lower[i] = weight * below[i];
        upper[i] = weight * above[i];
    }

    // Total variance is linear in time at each strike, as for the engine's Europeans. `quoted`
    // marks the nodes that lie among quotes of this very date.
    INLINE void read_surface(double time, double paid, Row& total, Mask (&quoted)[M]) const {
        const int count = market.base.smiles.count, next = market.smiles_before(time - SAME_DATE);
        const int before = max(next - 1, 0), after = clamp(next, 0, max(0, count - 1));
        const SmoothSmile early(market, before, time), late(market, after, time);
        double early_weight = 0, late_weight = time;
        if (before < after) {
            const double first = market.smile(before).time, last = market.smile(after).time;
            early_weight = first * (last - time) / (last - first);
            late_weight = time - early_weight;
        }
        const bool on_smile = !count || abs(market.smile(after).time - time) < SAME_DATE;
        const double unit = market.forward(time) / market.smile_shift();
        const double left = market.remaining(time) / time;
        ROLLED for (int i = 0; i < M; ++i) {
            const Wide log_strikes = log(max(Wide(1e-4), y[i] - paid) * unit);
            total[i] = left * per_lane([&](int lane) {
                           const double log_strike = lane_value(log_strikes, lane);
                           const double own = late_weight * square(late.vol(log_strike));
                           return early_weight ? own + early_weight * square(early.vol(log_strike))
                                               : own;
                       });
            quoted[i] = per_lane([&](int lane) {
                            return i32(on_smile && late.covers(lane_value(log_strikes, lane)));
                        }) > 0;
        }
    }
};

}  // namespace re
