// A shocked smile with a slope at every strike, as local volatility needs.
//
// It is a cubic in log strike between each two quotes, with the slopes of the parabolas through
// neighbouring ones. Beyond the quotes it levels off, since a corner there would be arbitrage.
#pragma once
#include "core/market.hpp"

namespace re {

class SmoothSmile {
public:
    INLINE SmoothSmile(const Market& market, int which, double time)
        : quotes(nullptr), count(0), number(market.base.vol), time(time) {
        if (market.base.smiles.count) {
            const Smile& smile = market.smile(which);
            quotes = market.cells.quotes + smile.quotes.start;
            count = smile.quotes.count;
            number = quotes[0].vol;
            this->time = smile.time;
        }
        move = market.vol_move(this->time);
    }

    INLINE bool covers(double log_strike) const {
        return count < 2 ||
               (log_strike >= quotes[0].log_strike && log_strike <= quotes[count - 1].log_strike);
    }

    SHARED_CODE double vol(double log_strike) const {
        if (count < 2) return moved(number, exp(log_strike));
        const double inside = clamp(log_strike, quotes[0].log_strike, quotes[count - 1].log_strike);
        const int next =
            max(1, count_below(quotes, count, inside, [](const Quote& q) { return q.log_strike; }));
        const Quote &left = quotes[next - 1], &right = quotes[next];
        const double low = moved(left), high = moved(right);
        const double width = right.log_strike - left.log_strike, chord = (high - low) / width;
        const auto slope_towards = [&](const Quote& outer, const Quote& own, double vol) LAMBDA {
            const double gap = outer.log_strike - own.log_strike;
            return chord + ((moved(outer) - vol) / gap - chord) * width / (width + abs(gap));
        };
        double first = next > 1 ? slope_towards(quotes[next - 2], left, low) : chord;
        const double last = next + 1 < count ? slope_towards(quotes[next + 1], right, high)
                                             : 2 * chord - first;
        if (next == 1) first = 2 * chord - last;

        if (inside != log_strike) {
            const bool below = log_strike < inside;
            const double edge = below ? low : high, slope = below ? first : last;
            const double reach = min(2 * edge * sqrt(time), 0.5 * edge / max(1e-12, abs(slope)));
            const double beyond = log_strike - inside;
            return edge + slope * beyond / sqrt(1 + square(beyond / (reach + 1e-12)));
        }
        const double x = inside - left.log_strike, share = x / width;
        const double bend = (1 - share) * ((first - chord) * (1 - share) - (last - chord) * share);
        return max(0.5 * min(low, high), low + x * (chord + bend));
    }

private:
    const Quote* quotes;
    int count;
    double number, time;
    VolMove move;

    // A shock may take far quotes below zero, though not those at the trade's own strike.
    INLINE double moved(double vol, double strike) const {
        return max(0.05 * vol * move.ratio, move.of(vol, strike));
    }
    INLINE double moved(const Quote& quote) const { return moved(quote.vol, quote.strike); }
};

}  // namespace re
