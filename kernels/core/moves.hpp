// How a scenario moves the market's quotes, by tenor and by strike.
#pragma once
#include "core/schedules.hpp"
#include "records/Shock"

namespace re {

constexpr double ONE_MONTH = 1. / 12;
constexpr double LOWEST_BAND = 0.7, HIGHEST_BAND = 1.3, BAND_WIDTH = 0.1;  // of strike over spot

// Linear in time between the tenors, and flat beyond them.
INLINE double move_at(const Schedule& tenors, double time) {
    if (!tenors.count) return 0;
    const int next = tenors.count_before(time);
    const Point &left = tenors[max(next - 1, 0)], &right = tenors[min(next, tenors.count - 1)];
    if (next == 0 || next == tenors.count) return right.value;
    return left.value + (right.value - left.value) * (time - left.time) / (right.time - left.time);
}

// What becomes of the volatilities quoted at one expiry.
struct VolMove {
    double ratio, shift;
    double skew = 0, in_band = 0, band = 0, per_spot = 0;  // the last is zero if strikes move alike

    INLINE double of(double vol, double strike) const {
        const double moved = vol * ratio + shift;
        if (!per_spot) return moved;
        const double moneyness = strike * per_spot;
        const double away = abs(clamp(moneyness, LOWEST_BAND, HIGHEST_BAND) - band);
        return moved + skew * (1 - moneyness) * 10 + in_band * positive_part(1 - away / BAND_WIDTH);
    }
};

INLINE bool moves_vols_unevenly(const Shock& shock) {
    return shock.skew || shock.vol_decay || shock.by_tenor.vol.count ||
           shock.by_tenor.vol_ratio.count;
}

// `size` scales the shock's absolute moves by tenor.
OUTLINE VolMove uneven_move(const Shock* shock, const Point* points, double shift, double size,
                            double spot, double time) {
    const auto by_tenor = [&](const Slice& slice) LAMBDA {
        return move_at({points + slice.start, slice.count}, time);
    };
    VolMove move = {1 + shock->vol_ratio, shift, shock->skew};
    if (shock->vol_decay && time > ONE_MONTH)
        move.ratio = exp(log(move.ratio) * exp(shock->vol_decay * log(ONE_MONTH / time)));
    move.ratio += by_tenor(shock->by_tenor.vol_ratio);
    (shock->band ? move.in_band : move.shift) += size * by_tenor(shock->by_tenor.vol);
    move.band = shock->band;
    if (shock->skew || shock->band) move.per_spot = 1 / spot;
    return move;
}

}  // namespace re
