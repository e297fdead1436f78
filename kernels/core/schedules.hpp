// Lists of dates, and searches in them.
#pragma once
#include "core/math.hpp"
#include "records/Point"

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

}  // namespace re
