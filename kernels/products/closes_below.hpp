// On which of the last 32 * WORDS days a path closed below a level: a bit a day, today's lowest.
#pragma once
#include "core/math.hpp"

namespace re {

template <int WORDS> struct ClosesBelow {
    struct Span {
        u32 mask[WORDS];
    };
    static INLINE Span span(int days) {
        Span last;
        for (int w = 0; w < WORDS; ++w) last.mask[w] = word(~u64(0) >> (64 - days), w);
        return last;
    }

    Lanes<u32> bits[WORDS] = {};

    INLINE void fill(const Mask& where, u64 days) {
        UNROLL for (int w = 0; w < WORDS; ++w)
            bits[w] = select(where, Lanes<u32>(word(days, w)), bits[w]);
    }
    // The sign of the difference shifts straight in, which saves a comparison.
    template <class V> INLINE void score(const V& close, const V& level) {
        UNROLL for (int w = WORDS - 1; w > 0; --w) bits[w] = bits[w] << 1 | bits[w - 1] >> 31;
        bits[0] = bits[0] << 1 | reinterpret<u32>(convert<float>(close - level)) >> 31;
    }
    INLINE Lanes<i32> count(const Span& last) const {
        Lanes<i32> days = 0;
        UNROLL for (int w = 0; w < WORDS; ++w) days += count_bits(bits[w] & last.mask[w]);
        return days;
    }

private:
    static INLINE u32 word(u64 days, int which) { return u32(days >> 32 * which); }
};

}  // namespace re
