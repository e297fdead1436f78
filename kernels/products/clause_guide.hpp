// A control for the clause convertible that quietens its P&L and Greeks.
//
// A small move of the market sends a few paths across a trigger, and their payoffs jump. The guide
// is a rough value of the bond, by level and by progress towards a call or a put. The control adds
// up what the guide gains from each day's draw and from each decision of the issuer. Those gains
// have mean zero however rough the guide is, and they jump with the payoff.
#pragma once
#include "methods/payoff.hpp"
#include "records/ClauseConvertibleTerms"

namespace re {

// Values today of all that the bond pays, at 32 levels of log2(S / conversion price).
struct ClauseGuide {
    static constexpr int SLICES = 64, LAYERS = 6;  // a layer is a sixth of a clause's days
    float lowest, per_node, apart;
    float values[SLICES][LAYERS][LANES];

    // The value changes fastest near maturity.
    static INLINE int slice(int day, int days) {
        return int((SLICES - 0.01) * sqrt(double(days - day) / days));
    }
};

template <class Real, class Clauses> struct GuidedClauses : Clauses {
    using V = Lanes<Real>;
    using F = Lanes<float>;
    using Count = Lanes<i32>;
    static constexpr bool GUIDED = true;
    static constexpr int LAYERS = ClauseGuide::LAYERS, MEAN_DAYS = Clauses::MEMORY;

    struct Constants : Clauses::Constants {
        float call_pace, put_pace, reset_pace, fading;  // layers or triggerings a day
        float put_reset_chance, reset_chance;
        int call_window;
        ClauseGuide guide;
    };
    struct Date : Clauses::Date {
        alignas(8) float deviation;  // of the move that ends on this day
        int slice;
        float drift;
    };

    static INLINE Scaling prepare(const ClauseConvertibleTerms& terms, const Market& market,
                                  const Timeline& timeline, const Distribution& stock,
                                  Constants& c) {
        const Scaling scaling = Clauses::prepare(terms, market, timeline, stock, c);
        c.call_pace = float(LAYERS) / terms.call_days;
        c.put_pace = float(LAYERS) / terms.put_days;
        c.reset_pace = 1.f / terms.reset_days;
        c.fading = 1.f / terms.call_window;
        c.put_reset_chance = float(terms.put_reset_probability);
        c.reset_chance = float(terms.reset_probability);
        c.call_window = terms.call_window;
        place_nodes(terms, market, c.guide);
        return with_control(scaling, 0);
    }

    static INLINE void prepare_date(const ClauseConvertibleTerms& terms, const Market& market,
                                    const Timeline& timeline, int day, Date& date) {
        Clauses::prepare_date(terms, market, timeline, day, date);
        const double start = timeline.time(max(0, day - 1)), end = timeline.time(day);
        const double variance = positive_part(market.variance(end) - market.variance(start));
        const double growth = market.log_growth(end) - market.log_growth(start);
        date.drift = float(LOG2E * (growth - 0.5 * variance));
        date.deviation = float(LOG2E * sqrt(variance));
        date.slice = ClauseGuide::slice(day, timeline.steps);
    }

    // Steps back a day at a time, with a lane for each level.
    template <class Dates> static INLINE void prepare_guide(Constants& c, int days, Dates on) {
        ClauseGuide& guide = c.guide;
        const F node = convert<float>(lane_index());
        const auto place = [&](float ratio) LAMBDA {
            return (float(log2(max(1e-20, double(ratio)))) - guide.lowest) * guide.per_node;
        };
        const auto above = [&](float ratio) LAMBDA {
            return clamp(node - place(ratio) + 0.5f, F(0), F(1));
        };
        const F parity = 100 * exp2(node / guide.per_node + guide.lowest), high = above(1);
        const F calling = above(float(c.call_trigger)), putting = 1 - above(float(c.put_trigger));
        const F resetting = (1 - above(float(c.reset_trigger))) * (c.reset_pace * c.reset_chance);
        // A reset follows a fall, so the mean of the last closes puts it somewhat above the close.
        const F reset_to =
            min(F(place(1 / float(c.markup)) - 1.5f * on(1).deviation * guide.per_node),
                node + (place(1) - place(float(c.floor / c.conversion))));
        const float growth = float(exp2(1.0 / guide.per_node));

        F values[LAYERS];
        ROLLED for (int day = days; day > 0; --day) {
            const Date& date = on(day);
            const F shares = parity * float(date.share_discount);
            const float paid = float(date.coupons_paid), cash = float(date.cash_discount);
            const F called = paid + select(parity >= F(float(date.call_cash)), shares,
                                           F(float(date.call_cash) * cash));
            if (day == days) {
                UNROLL for (F& layer : values) layer = called;
            } else {
                UNROLL for (F& layer : values)
                    layer = day_earlier(layer, on(day + 1), guide, growth);
                const F fresh = values[0], reset = read(fresh, max(node, reset_to));
                const F refused = select(parity < F(float(date.put_below)),
                                         F(paid + float(date.put_cash) * cash), fresh);
                const F offered = select(reset_to > node,
                                         refused + (reset - refused) * c.put_reset_chance, refused);
                const F call = calling * (day >= c.call_from ? min(1.f, c.call_pace) : 0);
                const F put = putting * (day >= c.put_from ? min(1.f, c.put_pace) : 0);
                F earlier = fresh;
                UNROLL for (int j = 0; j < LAYERS; ++j) {
                    const F own = values[j], next = values[min(j + 1, LAYERS - 1)];
                    const bool last = j == LAYERS - 1;
                    F value = own + ((last ? called : next) - own) * call;
                    value += ((last ? offered : next) - value) * put;
                    value += (earlier - value) * high * (1 - calling) * min(1.f, j * c.fading);
                    value += (fresh - value) * (1 - high) * (1 - max(putting, calling));
                    values[j] = value + (reset - value) * select(reset_to > node, resetting, F(0));
                    earlier = own;
                }
            }
            if (day == 1 || on(day - 1).slice != date.slice)
                UNROLL for (int j = 0; j < LAYERS; ++j)
                    store_lanes(guide.values[date.slice][j], values[j]);
        }
    }

    V gains, origin, closes;  // the place of the spot among the nodes, and the sum of the ring
    Real per_node;            // these are copies, which stay in registers
    int call_pace, put_pace, whole_window;  // in 65,536ths of a layer

    INLINE void start(const Constants& c, const Date& today, const Arrival<Real>& path) {
        Clauses::start(c, today, path);
        per_node = c.guide.per_node;
        call_pace = int(c.call_pace * 0x1p16f);
        put_pace = int(c.put_pace * 0x1p16f);
        whole_window = c.call_window * call_pace;
        origin = origin_at(c.guide, this->conversion);
        gains = closes = 0;
        UNROLL for (int i = 0; i < MEAN_DAYS; ++i) closes += c.closes[i];
    }

    INLINE void observe(const Constants& c, const Date& date, const Arrival<Real>& path) {
        const Mask ran = this->running();
        const int slice = date.slice * LAYERS;
        const V before = fma(path.previous_log2_level, V(per_node), origin);
        const Near guide(c.guide, layer() + slice, before);
        const Real deviation = Real(date.deviation) * per_node;
        const V move = path.draw * deviation, convex = fma(move, move, V(-square(deviation)));
        V gain = fma(guide.slope, move, guide.bend * convex);
        // Beyond the nodes, what moves is in proportion to the shares.
        if (__builtin_expect(any(ran & (abs(before - MIDDLE) > V(MIDDLE))), false)) {
            const V beyond = before - clamp(before, V(0), V(LANES - 1));
            gain *= exp2(clamp(beyond * Real(c.guide.apart), V(-20), V(8)));
        }

        closes -= path.memory[Clauses::ring_place(path.date)];
        const V close = this->score(path), conversion = this->conversion;
        closes += close;
        // What a reset would add to `otherwise`.
        const auto reset_over = [&](const V& otherwise) LAMBDA {
            const V proposal = max(V(c.floor), max(close, closes * date.per_close) * c.markup);
            const V after = fma(path.log2_level, V(per_node), origin_at(c.guide, proposal));
            const V reset = Near(c.guide, slice, after).value;
            return select(proposal < conversion, reset - otherwise, V(0));
        };
        if (__builtin_expect(!this->is_eventful(path.date), true)) {
            if (const Mask asked = this->refuse_resets(); any(asked) && !path.last)
                gain += surprise(asked, false, c.reset_chance) * reset_over(guide.after(move));
        } else if (!path.last) {
            const Mask averts = this->put_issuer.willing(), resets = this->reset_issuer.willing();
            const auto [offered, asked] = this->apply_clauses(c, date, path, close);
            const V kept = guide.after(move);
            const V refused =
                select(close * 100 < conversion * date.put_below,
                       V(fma(date.put_cash, date.cash_discount, date.coupons_paid)), kept);
            gain += surprise(asked, resets, c.reset_chance) * reset_over(kept) +
                    surprise(offered, averts, c.put_reset_chance) * reset_over(refused);
            origin = origin_at(c.guide, this->conversion);
        }
        gains = select(ran, gains + gain, gains);
    }

    INLINE Settlement<Real> settle(const Constants& c, const Date& maturity, const V& log2_level) {
        return {Clauses::settle(c, maturity, log2_level).amount, gains};
    }

private:
    static constexpr Real MIDDLE = 0.5 * (LANES - 1);

    // The parabola through the three nodes nearest to a place: value + slope * d + bend * d^2.
    struct Near {
        V value, slope, bend;

        // `row` counts the layers of all the slices.
        INLINE Near(const ClauseGuide& guide, const Count& row, const V& place) {
            const Rounded rounded(clamp(convert<float>(place), F(1), F(LANES - 2)));
            const Count node = row * LANES + rounded.index(LANES);
            F nodes[4];  // the first is not needed, and keeps the read within the guide
            gather_fours(guide.values[0][0] - 2, node, nodes);
            const auto at = [&](int side) LAMBDA { return convert<Real>(nodes[2 + side]); };
            const V lower = at(-1), own = at(0), upper = at(1), tilt = Real(0.5) * (upper - lower);
            const V offset = clamp(place - convert<Real>(rounded.value()), V(-1), V(1));
            bend = fma(upper + lower, V(Real(0.5)), -own);
            const V chord = fma(bend, offset, tilt);
            slope = fma(bend, offset, chord);
            value = fma(chord, offset, own);
        }
        INLINE V after(const V& move) const { return fma(slope, move, value); }
    };

    INLINE V origin_at(const ClauseGuide& guide, const V& conversion) const {
        return (log2(conversion) + Real(guide.lowest)) * -per_node;
    }
    static INLINE V surprise(const Mask& asked, const Mask& agreed, float chance) {
        return select(asked, select(agreed, V(1), V(0)) - Real(chance), V(0));
    }
    INLINE Count layer() const {
        const Count misses = this->call_misses.count(this->windows.call_span);
        const Count progress = max(whole_window - misses * call_pace, this->put_run * put_pace);
        return min((progress + 0x8000) >> 16, Count(LAYERS - 1));
    }

    // The nodes cover the levels where paths live: a call or a reset stops them from going far
    // beyond its trigger. They are far enough apart for an explicit step of a day.
    static INLINE void place_nodes(const ClauseConvertibleTerms& terms, const Market& market,
                                   ClauseGuide& guide) {
        const double whole = LOG2E * sqrt(market.variance(market.years));
        const double daily = whole / sqrt(double(terms.days));
        const double today = log2(market.spot / terms.conversion_price);
        const double wait = sqrt(max(0.0, terms.conversion_start) / market.years);
        double highest = max(today, 0.0) + 2.5 * whole, lowest = min(today, 0.0) - 2.5 * whole;
        if (terms.call_trigger > 0)
            highest =
                min(highest, max(log2(terms.call_trigger), today + 2 * wait * whole) + 10 * daily);
        if (terms.reset_trigger > 0 && terms.reset_probability > 0) {
            const double waits = 1 / sqrt(terms.reset_probability);
            lowest = max(lowest, min(log2(terms.reset_trigger), today) - 11 * daily * waits);
        }
        highest = clamp(highest, -5.0, 6.0);
        const double apart =
            max(max(1e-3, 1.1 * daily), (highest - max(lowest, -6.0)) / (LANES - 1));
        guide.apart = float(min(apart, 0.5));
        guide.per_node = 1 / guide.apart;
        guide.lowest = float(highest - (LANES - 1) / guide.per_node);
    }

    // Beyond the ends, values go on in proportion to the shares.
    static INLINE F day_earlier(const F& values, const Date& date, const ClauseGuide& guide,
                                float growth) {
        const float drift = clamp(date.drift * guide.per_node, -0.8f, 0.8f);
        const float variance = clamp(square(date.deviation * guide.per_node), abs(drift), 0.9f);
        const F rise = from_higher_lane(values, 1) - values,
                fall = from_lower_lane(values, 1) - values;
        const F up = select(lane_index() == LANES - 1, -fall * growth, rise);
        const F down = select(lane_index() == 0, -rise / growth, fall);
        return clamp(values + 0.5f * (up * (variance + drift) + down * (variance - drift)), F(0),
                     F(1e6f));
    }
    static INLINE F read(const F& values, const F& place) {
        const F within = clamp(place, F(0), F(LANES - 1.001f));
        const Count node = convert<i32>(within);
        const F lower = from_lane(values, reinterpret<u32>(node));
        return fma(from_lane(values, reinterpret<u32>(node + 1)) - lower,
                   within - convert<float>(node), lower);
    }
};

}  // namespace re
