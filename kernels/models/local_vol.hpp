// Paths under local volatility, by steps of weak order two.
//
// A step is b z + c z^2 plus the constant that keeps the forward exact. Its coefficients match the
// variance and skew that the diffusion gathers over the step, and are tabulated for the levels that
// paths can have reached, so a step costs one read. Equal steps within one slice of local variance
// share their cells, which keeps a daily path's tables in the cache.
#pragma once
#include "methods/payoff.hpp"
#include "models/local_variance.hpp"

namespace re {

template <class Real> struct LocalVol {
    using V = Lanes<Real>;
    using F = Lanes<float>;
    static constexpr int FACTORS = 1, CELLS = 64;
    static constexpr bool LOGNORMAL = false;
    // Cells are even in u / sqrt(1 + u^2), where u is the noise over this many deviations.
    static constexpr double SPAN = 3;

    struct Constants {};
    // Of a cell; the first two give b from its middle.
    enum Item { DEVIATION, SLOPE, BEND, CONSTANT };
    struct alignas(4 * sizeof(Real)) Head {  // one read
        Real drift, per_span, offset;
        int repeats;  // the cells of the entry this far back, and has none of its own
    };
    using Table = QuadTable<Real, CELLS>;
    struct Step : Head {
        Table cells;
    };

    static INLINE Status prepare(const Market& market, double, Constants&) {
        return market.check();
    }
    static INLINE double repair(const Market& market) { return LocalVariance::repair(market); }

    // Of step n, whose entries lie `stride` apart.
    static INLINE void prepare_head(const Market& market, const Timeline& timeline, int n,
                                    int stride, Step& step) {
        const double end = timeline.time(n + 1);
        const LocalVariance local(market, timeline.time(n), end);
        const auto length = [&](int k) LAMBDA {
            return market.remaining(timeline.time(k + 1)) - market.remaining(timeline.time(k));
        };
        int first = n;
        while (first && timeline.time(first - 1) > local.last->start - SAME_DATE &&
               abs(length(first - 1) - length(n)) < 1e-9 * length(n))
            --first;
        const Frame frame(local, local);
        step.drift = Real(LOG2E * market.log_growth(end));
        step.per_span = Real(LN2 / frame.span);
        step.offset = -frame.centre / frame.span;
        step.repeats = (n - first) * stride;
    }
    // With a `layout`, its cells lie where that market's do.
    static INLINE void tabulate_step(const Market& market, const Timeline& timeline, int n,
                                     Step& step, const Market* layout = nullptr) {
        if (!layout && step.repeats) return;
        const double start = timeline.time(n), end = timeline.time(n + 1);
        const LocalVariance local(market, start, end);
        fill_cells(local, {local, layout ? LocalVariance(*layout, start, end) : local}, step);
    }

    V noise;
    F place, squeeze;  // among the cells, from the first one's middle, and 1 / sqrt(1 + u^2)
    int to_cells;

    INLINE void start(const Constants&) { noise = 0; }
    // Comes before each step's `advance` and `derivatives`.
    INLINE void locate(const Step& step) {
        const Head head = step;
        to_cells = head.repeats * -int(sizeof(Step) / Table::ROW_BYTES);
        const F u = convert<float>(fma(noise, V(head.per_span), V(head.offset)));
        squeeze = rough_reciprocal_root(fma(u, u, F(1)));
        place = fma(u * squeeze, F(float(REACH)), F(0.5f * (CELLS - 1)));
    }
    INLINE V advance(const Constants&, const Step& step, const V (&z)[FACTORS]) {
        const Reading at(step, place, to_cells);
        const V on_the_way = fma(at.c, z[0], at.b);
        const V move = fma(on_the_way, z[0], fma(at.b * at.b, -at.convexity, at.constant));
        noise = fma(move, V(Real(LOG2E)), noise);
        return square(on_the_way * Real(LOG2E));
    }

    // How the next move of log S depends on the cell that it reads, and on log S itself.
    static constexpr int COEFFICIENTS = 3;  // the constant follows from the bend
    struct Derivatives {
        Lanes<i32> cell;
        V by_coefficient[COEFFICIENTS], by_level;
    };
    INLINE Derivatives derivatives(const Step& step, const V (&z)[FACTORS]) const {
        const Reading at(step, place, to_cells);
        const V by_b = z[0] - 2 * at.b * at.convexity;
        const V by_c = square(z[0]) - square(at.b) * fma(at.c, V(4), V(1)) - 2 * at.convexity;
        const V cells_a_level =
            convert<Real>(squeeze * square(squeeze)) * (step.per_span * Real(LOG2E * REACH));
        return {at.cell, {by_b, by_b * at.within, by_c}, by_b * at.slope * cells_a_level};
    }

private:
    static constexpr double REACH = 0.49999 * CELLS;

    // log(1 - 2c) / 2
    template <class T> static INLINE T constant_of(const T& bend) {
        return -bend * polynomial(bend, 1, 1, 4. / 3, 2, 3.2);
    }

    // Where the cells lie, in log S.
    struct Frame {
        float centre, span;

        INLINE Frame(const LocalVariance& local, const LocalVariance& layout)
            : centre(log(max(1e-4f, 1 - float(local.first->paid)))),
              span(float(SPAN) * sqrt(layout.last->at_the_money) + 1e-6f) {
            // Local variance jumps at each quoted strike. If every slice had a node in one place,
            // they would all cross a jump together as the spot moved, and so would the price.
            const u32 stagger = u32(layout.slices_before) * 0x9E3779B9u;  // the golden ratio
            centre = fma(float(i32(stagger)) * 0x1p-32f, span * (2.f / CELLS), centre);
        }
    };

    // With a lane for each node.
    static INLINE void fill_cells(const LocalVariance& local, const Frame& frame, Step& step) {
        const auto [centre, span] = frame;
        const float paid = float(local.first->paid);
        const auto variance = [&](const F& x) LAMBDA { return local.at(exp(x) + paid); };

        F deviations[2], bends[2];
        ROLLED for (int half = 0; half < 2; ++half) {
            // The last node would lie at infinity, so the last cell is flat.
            const F place = convert<float>(lane_index() + half * LANES) * (2.f / CELLS) - 1;
            const F x = centre + span * place * reciprocal(sqrt(max(F(0.02f), 1 - place * place)));
            const F own = variance(x), spread = sqrt(0.5f * own) + 1e-9f, middle = x - 0.25f * own;
            const F lower = variance(middle - spread), upper = variance(middle + spread);
            const F mean = 0.5f * (lower + upper), most = 0.25f * sqrt(mean);
            const F bend = clamp((upper - lower) * 0.125f * reciprocal(spread), -most, most);
            bends[half] = clamp(bend, F(-0.1f), F(0.1f));
            deviations[half] = sqrt(mean * (1 - 2 * bends[half]) - 2 * square(bends[half]));
        }
        UNROLL for (int half = 0; half < 2; ++half) {
            const auto next = [&](const F(&row)[2]) LAMBDA {
                const F beyond = half ? row[1] : F(broadcast(row[1], 0));
                return select(lane_index() == LANES - 1, beyond, from_higher_lane(row[half], 1));
            };
            const F slope = next(deviations) - deviations[half];
            const F middle = fma(slope, F(0.5f), deviations[half]);
            const F bend = 0.5f * (bends[half] + next(bends));
            const F items[] = {middle, slope, bend, constant_of(bend)};
            each_lane([&](int lane) LAMBDA {
                UNROLL for (int k = 0; k < 4; ++k)
                    step.cells.at(half * LANES + lane, k) = lane_value(items[k], lane);
            });
        }
    }

    struct Reading {
        Lanes<i32> cell;
        V within, slope, b, c, constant, convexity;

        INLINE Reading(const Step& step, const F& place, int to_cells) {
            const Rounded rounded(place);
            cell = rounded.index(CELLS);
            V items[4];
            step.cells.read(cell, items, to_cells);
            within = convert<Real>(place - rounded.value());
            slope = items[SLOPE];
            b = fma(within, slope, items[DEVIATION]);
            c = items[BEND];
            constant = ON_GPU ? constant_of(c) : items[CONSTANT];  // a GPU is slower to read it
            convexity = fma(c, fma(c, V(2), V(1)), V(Real(0.5)));  // 1 / (2 - 4c)
        }
    };
};

}  // namespace re
