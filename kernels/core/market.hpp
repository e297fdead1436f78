// One trade's market in one scenario: curves, smile and dividends, with the shock applied.
//
// Times are measured from the base valuation date. When time has elapsed, each later date keeps its
// zero rates and implied volatilities, over the time that is left to it, and whatever has fallen
// due happens at once. That is how every pricer values a trade on a later day.
#pragma once
#include "core/moves.hpp"
#include "records/Cells"
#include "records/Status"

namespace re {

// A function of time, over a stretch (start, end] on which it is straight. A grid reads the market
// at every step, and searching the knots each time would take longer than the step itself.
struct Stretch {
    double start = 0, end = -1, anchor, value, slope;

    static INLINE Stretch between(const Point& early, const Point& late) {
        return {early.time, late.time, late.time, late.value,
                (late.value - early.value) / (late.time - early.time)};
    }
    // In proportion to time, before the first knot or after the last.
    static INLINE Stretch beyond(double knot, bool before, double slope) {
        return {before ? -UNBOUNDED : knot, before ? knot : UNBOUNDED, 0, 0, slope};
    }
    INLINE bool holds(double time) const { return time > start && time <= end; }
    INLINE double at(double time) const { return fma(slope, time - anchor, value); }
};

// What searches is kept out of line, since it would otherwise take most of the time to compile.
class Market {
public:
    const Cells& cells;
    const Underlier& base;
    Shock shock;
    int scenario;
    double spot, years;  // the spot is the future's price, for a trade that is on one
    // In volatility: the most that an earlier expiry comes down, at the trade's strike, so that
    // total variance never falls. `survey` finds it.
    double repair = 0;

    OUTLINE Market(const Cells& cells, i64 trade, int column)
        : cells(cells),
          base(cells.underliers[trade]),
          shock(cells.shocks[i64(base.shock_row) * cells.scenarios + column]),
          scenario(column),
          years(base.years),
          uneven(moves_vols_unevenly(shock)) {
        const Bumps& bumps = base.bumps;
        if (shock.spot_bump) shock.spot += shock.spot_bump == 1 ? bumps.spot_1 : bumps.spot_2;
        if (shock.vol_bump && !shock.by_tenor.vol.count) shock.vol += vol_bump();
        if (shock.time_bump) shock.elapsed = bumps.time;
        shock.spread += base.spread_shift;
        spot = base.spot * (1 + shock.spot);
        if (base.delivery > 0)
            spot = max(1e-10 * spot,
                       stock_forward(schedule(base.dividends_to_delivery), base.delivery));
        variance_start = shock.keeps_variance ? 0 : shock.elapsed;
        if (base.smiles.count || uneven) {
            smile_strike = base.smile_strike > 0 ? base.smile_strike : forward_after_dividends();
            smile_strike /= smile_shift();
        }
        if (base.fx_covariance && years > 0)
            quanto_drag = base.fx_covariance * sqrt(quoted_variance(years) / years);
    }

    // Looks for negative volatility and falling variance, up to expiry.
    OUTLINE void survey() {
        if (!base.smiles.count && !uneven) {
            status = shocked_vol(base.vol) < 0 ? NEGATIVE_VOL : PRICED;
            return;
        }
        double least = UNBOUNDED;
        for (int i = knots_before(years); i >= 0; --i) {
            const double time = min(years, knot(i)), vol = knot_vol(i);
            const double variance = time < years ? vol * vol * time : quoted_variance(years);
            if (vol < 0) status = NEGATIVE_VOL;
            if (variance > least * (1 + 1e-12)) repair = max(repair, vol - sqrt(least / time));
            least = min(least, variance);
        }
    }
    INLINE Status check() const { return status; }

    // As a trade with another strike sees it.
    INLINE Market at_strike(double strike) const {
        Market other = *this;
        other.smile_strike = strike / smile_shift();
        other.status = PRICED;
        other.repair = 0;
        other.last_variance = {};
        other.survey();
        return other;
    }

    // A trade on several underlyings has their markets after all the trades' own, leg by leg.
    INLINE i64 leg_index(int leg) const {
        return &base - cells.underliers + i64(1 + leg) * cells.trades;
    }
    INLINE const Leg& leg_terms(int leg) const { return cells.legs[leg_index(leg) - cells.trades]; }
    INLINE Market leg(int number) const {
        Market own(cells, leg_index(number), scenario);
        own.survey();
        return own;
    }
    // It moves by the larger of the two legs' shocks, or by the trade's own if that names the pair.
    INLINE double correlation(int first, int second) const {
        const auto shift = [&](int leg) LAMBDA {
            const i64 row = cells.underliers[leg_index(leg)].shock_row;
            return cells.shocks[row * cells.scenarios + scenario].correlation;
        };
        const int high = max(first, second), pair = high * (high - 1) / 2 + min(first, second);
        double move = abs(shift(first)) > abs(shift(second)) ? shift(first) : shift(second);
        if (shock.pair) move = shock.pair == pair + 1 ? shock.correlation : 0;
        return clamp(schedule(base.correlations)[pair].value + move, -1.0, 1.0);
    }

    // The model's own.
    template <class Parameters> INLINE const Parameters& parameters() const {
        return static_cast<const Parameters*>(cells.parameters)[&base - cells.underliers];
    }
    // This scenario's slices of local variance, if the model has them.
    INLINE i64 first_local_slice() const {
        return base.local.first + i64(scenario) * base.local.count;
    }

    INLINE double remaining(double time) const { return positive_part(time - shock.elapsed); }
    INLINE double log_discount(double time) const {
        return -accrued(base.rate, shock.rate, shock.by_tenor.rate, last_rate, time);
    }
    INLINE double discount(double time) const { return exp(log_discount(time)); }
    INLINE double log_survival(double time) const {
        return -accrued(base.spread, shock.spread, shock.by_tenor.spread, last_spread, time);
    }
    INLINE double risky_discount(double time) const {
        return exp(log_discount(time) + log_survival(time));
    }
    // Of the forward, leaving out cash dividends.
    INLINE double log_growth(double time) const {
        return base.on_future ? 0 : log_stock_growth(time);
    }
    INLINE double growth(double time) const { return exp(log_growth(time)); }
    INLINE double forward(double time) const { return spot * growth(time); }
    INLINE double forward_after_dividends() const {
        return base.on_future ? spot : stock_forward(dividends(), years);
    }

    // Where it would fall, earlier dates come down, so that the trade's own expiry stays as quoted.
    SHARED_CODE double variance(double time) const {
        if (time <= variance_start) return 0;
        const double total = repair > 0 ? repaired_variance(time) : quoted_variance(time);
        return variance_start > 0 ? total * (1 - variance_start / time) : total;
    }
    // From the base valuation date, whatever time has elapsed.
    SHARED_CODE double quoted_variance(double time) const {
        return last_variance.holds(time) ? last_variance.at(time) : find_variance(time);
    }

    // Back from `time` to here, the forward rate of growth stays the same, and that of variance.
    OUTLINE double growth_steady_since(double time) const {
        log_growth(time);
        return max(since(base.quanto ? last_home_rate : last_rate, time), since(last_carry, time));
    }
    OUTLINE double variance_steady_since(double time) const {
        quoted_variance(time);
        return repair > 0 ? time : since(last_variance, time);
    }

    INLINE VolMove vol_move(double time) const {
        VolMove move = {1 + shock.vol_ratio, shock.vol};
        if (uneven)
            move = uneven_move(&shock, cells.tenors, shock.vol, shock.vol_bump ? vol_bump() : 1,
                               base.spot, time);
        move.shift += base.vol_shift * move.ratio;
        return move;
    }
    // A model's own volatility moves as a quote at the trade's strike and expiry would.
    INLINE double shocked_vol(double vol) const { return vol_move(years).of(vol, smile_strike); }
    // How far the smile has moved along the strike axis, as a ratio.
    INLINE double smile_shift() const { return shock.smile_follows_spot ? 1 + shock.spot : 1; }
    INLINE const Smile& smile(int i) const { return cells.smiles[base.smiles.start + i]; }
    INLINE int smiles_before(double time) const {
        return count_below(&smile(0), base.smiles.count, time,
                           [](const Smile& s) { return s.time; });
    }

    INLINE Schedule schedule(const Slice& slice) const {
        return {cells.points + slice.start, slice.count};
    }
    INLINE Observations observations(int count, const Slice& dates) const {
        return {schedule(dates), count, years};
    }
    INLINE Schedule dividends() const { return schedule(base.dividends); }
    INLINE double dividend_scale() const { return 1 + shock.dividends; }

private:
    static constexpr int SAMPLES = 16;  // of a single number that moves by tenor
    bool uneven;
    Status status = PRICED;
    double variance_start, smile_strike = 0, quanto_drag = 0;
    mutable Stretch last_variance, last_rate, last_home_rate, last_carry, last_spread;

    INLINE Schedule tenors(const Slice& slice) const {
        return {cells.tenors + slice.start, slice.count};
    }
    INLINE double vol_bump() const {
        return shock.vol_bump == 1 ? base.bumps.vol_1 : base.bumps.vol_2;
    }

    INLINE double since(const Stretch& last, double time) const {
        return last.holds(time) && !shock.elapsed ? last.start : time;
    }
    OUTLINE double find_variance(double time) const {
        if (!base.smiles.count && !shock.on_buckets) {
            const double rate = square(number_at(time));
            if (!uneven) last_variance = {-UNBOUNDED, UNBOUNDED, 0, 0, rate};
            return rate * time;
        }
        const auto total = [&](int i) LAMBDA {
            return Point{knot(i), square(knot_vol(i)) * knot(i)};
        };
        const int count = knot_count(), next = knots_before(time, count), last = max(next - 1, 0);
        last_variance = next == 0 || next == count
                            ? Stretch::beyond(knot(last), next == 0, square(knot_vol(last)))
                            : Stretch::between(total(last), total(next));
        return last_variance.at(time);
    }
    OUTLINE double repaired_variance(double time) const {
        double total = quoted_variance(time);
        for (int i = knots_before(years); i >= 0 && knot(i) > time; --i)
            total = min(total, quoted_variance(min(years, knot(i))));
        return total;
    }

    SHARED_CODE double accrued(const Curve& curve, double shift, const Slice& moves, Stretch& last,
                               double time) const {
        if (time <= shock.elapsed) return 0;
        const double total = last.holds(time) ? last.at(time) : integral(curve, moves, last, time);
        return (shock.elapsed > 0 ? total * (1 - shock.elapsed / time) : total) +
               shift * remaining(time);
    }
    // Log-linear discount factors between the moved knots, flat zero rates beyond them. A single
    // number has its knots at the buckets, or else moves at every time.
    OUTLINE double integral(const Curve& curve, const Slice& by_tenor, Stretch& last,
                            double time) const {
        const Schedule moves = tenors(by_tenor);
        const bool quoted = curve.knots.count;
        if (!quoted && !(moves.count && shock.on_buckets)) {
            if (!moves.count) last = {-UNBOUNDED, UNBOUNDED, 0, 0, curve.flat};
            return (curve.flat + move_at(moves, time)) * time;
        }
        const Schedule knots =
            quoted ? Schedule{cells.knots + curve.knots.start, curve.knots.count} : moves;
        const auto rate = [&](int i) LAMBDA {
            return knots[i].value + (quoted ? move_at(moves, knots[i].time) : curve.flat);
        };
        const auto total = [&](int i) LAMBDA {
            return Point{knots[i].time, rate(i) * knots[i].time};
        };
        const int next =
            count_below(knots.points, knots.count, time, [](const Point& p) { return p.time; });
        const int left = max(next - 1, 0);
        last = next == 0 || next == knots.count
                   ? Stretch::beyond(knots[left].time, next == 0, rate(left))
                   : Stretch::between(total(left), total(next));
        return last.at(time);
    }

    INLINE double log_stock_growth(double time) const {
        // A quanto's stock grows at its own currency's rate.
        const double interest = base.quanto ? accrued(base.home_rate, shock.home_rate,
                                                      shock.by_tenor.home_rate, last_home_rate, time)
                                            : -log_discount(time);
        return interest - accrued(base.carry, shock.carry + quanto_drag, {}, last_carry, time);
    }
    // Of a stock that stands at `spot`.
    OUTLINE double stock_forward(const Schedule cash, double time) const {
        double prepaid = spot;
        for (int i = 0; i < cash.count; ++i)
            prepaid -= dividend_scale() * cash[i].value / exp(log_stock_growth(cash[i].time));
        return positive_part(prepaid) * exp(log_stock_growth(time));
    }

    // The knots of volatility in time: the smiles, or the buckets at which a single number counts
    // as quoted, or else samples of it.
    INLINE Schedule buckets() const {
        return shock.on_buckets ? tenors(shock.by_tenor.vol) : Schedule{};
    }
    INLINE int knot_count() const {
        return base.smiles.count ? base.smiles.count : buckets().count ? buckets().count : SAMPLES;
    }
    INLINE double knot(int i) const {
        if (base.smiles.count) return smile(i).time;
        return buckets().count ? buckets()[i].time : years * (i + 1) / SAMPLES;
    }
    INLINE int knots_before(double time, int most) const {
        if (base.smiles.count) return min(most, smiles_before(time));
        int count = 0;
        while (count < most && knot(count) < time) ++count;
        return count;
    }
    INLINE int knots_before(double time) const { return knots_before(time, knot_count() - 1); }
    OUTLINE double knot_vol(int i) const {
        if (!base.smiles.count) return number_at(knot(i));
        const Smile& at = smile(i);
        return interpolate_smile(cells.quotes + at.quotes.start, at.quotes.count, smile_strike,
                                 vol_move(at.time));
    }
    INLINE double number_at(double time) const { return vol_move(time).of(base.vol, smile_strike); }

    // Variance is linear between strikes, and flat beyond them. Negative if a shock took either
    // neighbouring quote below zero.
    static OUTLINE double interpolate_smile(const Quote* quotes, int count, double strike,
                                            const VolMove move) {
        if (count == 1) return move.of(quotes[0].vol, strike);
        const int next =
            count_below(quotes, count, strike, [](const Quote& q) { return q.strike; });
        const Quote &left = quotes[max(next - 1, 0)], &right = quotes[min(next, count - 1)];
        const double left_vol = move.of(left.vol, left.strike),
                     right_vol = move.of(right.vol, right.strike);
        if (next == 0 || next == count || strike == right.strike) return right_vol;
        if (left_vol < 0 || right_vol < 0) return -1;
        const double weight = (strike - left.strike) / (right.strike - left.strike);
        return sqrt((1 - weight) * square(left_vol) + weight * square(right_vol));
    }
};

// A market whose rates and volatility do not change with time, as totals over the time left.
struct FlatMarket {
    double spot, rate_time, drift_time, variance;

    INLINE explicit FlatMarket(const Market& market)
        : spot(market.spot),
          rate_time(-market.log_discount(market.years)),
          drift_time(market.log_growth(market.years)),
          variance(market.variance(market.years)) {}
};

}  // namespace re
