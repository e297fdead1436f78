// One trade's market in one scenario: curves, smile and dividends, with the shock applied.
//
// Times are measured from the base valuation date. When time has elapsed, the market stands still
// until then: nothing accrues or diffuses, and whatever falls due happens at once. That is how
// every pricer values a trade on a later day with all its dates fixed.
#pragma once
#include "core/math.hpp"
#include "records/Cells"
#include "records/Status"

namespace re {

// Dates closer than this, about 0.03 seconds, are the same date.
constexpr double SAME_DATE = 1e-9;

// The number of leading items whose `key` is below `bound`.
template <class Item, class Key>
INLINE int count_below(const Item* items, int count, double bound, Key key) {
    int low = 0, high = count;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (key(items[middle]) < bound)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// A trade's list of dated amounts, in time order.
struct Schedule {
    const Point* points;
    int count;

    INLINE const Point& operator[](int i) const { return points[i]; }
    SHARED_CODE int count_before(double time) const {
        return count_below(points, count, time - SAME_DATE, [](const Point& p) { return p.time; });
    }
    INLINE int count_through(double time) const { return count_before(time + 2 * SAME_DATE); }
    // The last date before `time`, or zero.
    INLINE double date_before(double time) const {
        const int earlier = count_before(time);
        return earlier ? points[earlier - 1].time : 0;
    }
    SHARED_CODE double amount_on(double time) const {
        double amount = 0;
        for (int i = count_before(time), end = count_through(time); i < end; ++i)
            amount += points[i].value;
        return amount;
    }
};

// Observation dates: listed, or else `count` of them evenly spaced. None means continuous.
struct Observations {
    Schedule listed;
    int count;
    double years;

    INLINE double time(int i) const {
        return listed.count ? listed[i].time : years * (i + 1) / count;
    }
    INLINE int count_before(double time) const {
        if (listed.count) return listed.count_before(time);
        return clamp(ceiling((time - SAME_DATE) / years * count) - 1, 0, count);
    }
    INLINE double date_before(double time) const {
        const int earlier = count_before(time);
        return earlier ? this->time(earlier - 1) : 0;
    }
    INLINE bool falls_on(double time) const {
        const int next = count_before(time);
        return next < count && this->time(next) < time + SAME_DATE;
    }
};

class Market {
public:
    const Cells& cells;
    const Underlier& base;
    Shock shock;
    double spot, years;

    SHARED_CODE Market(const Cells& cells, i64 trade, const Shock& scenario)
        : cells(cells), base(cells.underliers[trade]), shock(scenario), years(base.years) {
        const Bumps& bumps = base.bumps;
        if (shock.spot_bump) shock.spot += shock.spot_bump == 1 ? bumps.spot_1 : bumps.spot_2;
        if (shock.vol_bump) shock.vol += shock.vol_bump == 1 ? bumps.vol_1 : bumps.vol_2;
        if (shock.time_bump) shock.elapsed = bumps.time;
        spot = base.spot * (1 + shock.spot);
        variance_start = shock.keeps_variance ? 0 : shock.elapsed;
        if (base.smiles.count) {
            smile_strike = base.smile_strike > 0 ? base.smile_strike : forward_after_dividends();
            smile_strike /= smile_shift();
        }
    }

    // The model's own.
    template <class Parameters> INLINE const Parameters& parameters() const {
        return static_cast<const Parameters*>(cells.parameters)[&base - cells.underliers];
    }

    INLINE double remaining(double time) const { return positive_part(time - shock.elapsed); }
    INLINE double log_discount(double time) const { return -accrued(base.rate, shock.rate, time); }
    INLINE double discount(double time) const { return exp(log_discount(time)); }
    INLINE double log_survival(double time) const {
        return -accrued(base.spread, shock.spread, time);
    }
    INLINE double risky_discount(double time) const {
        return exp(log_discount(time) + log_survival(time));
    }
    // Of the forward, leaving out cash dividends.
    INLINE double log_growth(double time) const {
        return -log_discount(time) - accrued(base.carry, shock.carry, time);
    }
    INLINE double growth(double time) const { return exp(log_growth(time)); }
    INLINE double forward(double time) const { return spot * growth(time); }

    SHARED_CODE double variance(double time) const {
        if (time <= variance_start) return 0;
        const double lost = variance_start > 0 ? quoted_variance(variance_start) : 0;
        return quoted_variance(time) - lost;
    }
    INLINE double shocked_vol(double vol) const { return vol * (1 + shock.vol_ratio) + shock.vol; }
    // How far the smile has moved along the strike axis, as a ratio.
    INLINE double smile_shift() const { return shock.smile_follows_spot ? 1 + shock.spot : 1; }

    INLINE Schedule schedule(const Slice& slice) const {
        return {cells.points + slice.start, slice.count};
    }
    INLINE Observations observations(int count, const Slice& dates) const {
        return {schedule(dates), count, years};
    }
    INLINE Schedule dividends() const { return schedule(base.dividends); }
    INLINE double dividend_scale() const { return 1 + shock.dividends; }

    SHARED_CODE Status check() const {
        if (!base.smiles.count) return shocked_vol(base.vol) < 0 ? NEGATIVE_VOL : PRICED;
        for (int i = 0; i < base.smiles.count; ++i) {
            if (smile_vol(smile(i)) < 0) return NEGATIVE_VOL;
            if (smile(i).time >= years) break;
        }
        return PRICED;
    }
    // For methods that step through time, and so need every forward variance.
    SHARED_CODE Status check_term_structure() const {
        if (const Status status = check()) return status;
        double earlier = 0;
        for (int i = 0; i < base.smiles.count; ++i) {
            const double later = smile_variance(smile(i));
            if (later < earlier * (1 - 1e-12)) return FALLING_VARIANCE;
            if (smile(i).time >= years) break;
            earlier = later;
        }
        return PRICED;
    }

    INLINE const Smile& smile(int i) const { return cells.smiles[base.smiles.start + i]; }
    INLINE int smiles_before(double time) const {
        return count_below(&smile(0), base.smiles.count, time,
                           [](const Smile& s) { return s.time; });
    }

    // From the base valuation date, whatever time has elapsed.
    INLINE double quoted_variance(double time) const {
        return base.smiles.count ? surface_variance(time) : square(shocked_vol(base.vol)) * time;
    }

private:
    double variance_start, smile_strike = 0;

    SHARED_CODE double accrued(const Curve& curve, double shift, double time) const {
        if (!curve.knots.count) return (curve.flat + shift) * remaining(time);
        if (time <= shock.elapsed) return 0;
        const Schedule knots{cells.knots + curve.knots.start, curve.knots.count};
        const double lost = shock.elapsed > 0 ? integral(knots, shock.elapsed) : 0;
        return integral(knots, time) - lost + shift * remaining(time);
    }

    // Log-linear discount factors between the knots, flat zero rates beyond them.
    static OUTLINE double integral(const Schedule knots, double time) {
        const int next = knots.count_before(time);
        if (next == 0) return knots[0].value * time;
        const Point& left = knots[next - 1];
        if (next == knots.count) return left.value * time;
        const Point& right = knots[next];
        const double weight = (time - left.time) / (right.time - left.time);
        return (1 - weight) * left.value * left.time + weight * right.value * right.time;
    }

    SHARED_CODE double forward_after_dividends() const {
        double prepaid = spot;
        const Schedule cash = dividends();
        for (int i = 0; i < cash.count; ++i)
            prepaid -= dividend_scale() * cash[i].value / growth(cash[i].time);
        return positive_part(prepaid) * growth(years);
    }

    // Variance is linear between strikes, and flat beyond them. Negative if a shock took either
    // neighbouring quote below zero.
    static OUTLINE double interpolate_smile(const Quote* quotes, int count, double strike,
                                            double ratio, double shift) {
        const int next =
            count_below(quotes, count, strike, [](const Quote& q) { return q.strike; });
        const Quote &left = quotes[max(next - 1, 0)], &right = quotes[min(next, count - 1)];
        const double left_vol = left.vol * ratio + shift, right_vol = right.vol * ratio + shift;
        if (next == 0 || next == count || strike == right.strike) return right_vol;
        if (left_vol < 0 || right_vol < 0) return -1;
        const double weight = (strike - left.strike) / (right.strike - left.strike);
        return sqrt((1 - weight) * square(left_vol) + weight * square(right_vol));
    }
    INLINE double smile_vol(const Smile& smile) const {
        return interpolate_smile(cells.quotes + smile.quotes.start, smile.quotes.count,
                                 smile_strike, 1 + shock.vol_ratio, shock.vol);
    }
    INLINE double smile_variance(const Smile& smile) const {
        return square(smile_vol(smile)) * smile.time;
    }
    SHARED_CODE double surface_variance(double time) const {
        const int next = smiles_before(time);
        if (next == 0 || next == base.smiles.count)
            return square(smile_vol(smile(max(next - 1, 0)))) * time;
        const Smile &left = smile(next - 1), &right = smile(next);
        const double weight = (time - left.time) / (right.time - left.time);
        return (1 - weight) * smile_variance(left) + weight * smile_variance(right);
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
