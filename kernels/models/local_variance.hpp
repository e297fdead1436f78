// Local variance, as methods/dupire.hpp tabulates it and as grids and paths read it.
//
// Its coordinate is the martingale y = S / (spot growth) + paid, where `paid` holds the cash
// dividends so far. Nodes cluster around y = 1, and are the same for every table.
#pragma once
#include "core/market.hpp"

namespace re {

constexpr int LOCAL_NODES = sizeof(LocalSlice::variance) / sizeof(float);
// log y = CLUSTER sinh((node - MIDDLE) SPACING), which reaches to 5.9 either way.
constexpr double LOCAL_CLUSTER = 0.02, LOCAL_SPACING = 0.05, LOCAL_MIDDLE = 0.5 * (LOCAL_NODES - 1);

// The variance of log S between two dates with no dividend between them, as a function of y.
class LocalVariance {
public:
    const LocalSlice *first, *last;
    int slices_before;  // the last

    SHARED_CODE LocalVariance(const Market& market, double start, double end) {
        const LocalSlice* slices = market.cells.local_slices + market.first_local_slice();
        const auto holding = [&](double time) LAMBDA {
            return slices + count_below(slices, market.base.local.count - 1, time,
                                        [](const LocalSlice& slice) { return slice.end; });
        };
        last = holding(end - SAME_DATE);
        slices_before = int(last - slices);
        first = start + 2 * SAME_DATE < end ? holding(start + SAME_DATE) : last;
        const auto share = [&](const LocalSlice& slice) LAMBDA {
            const double inside = market.remaining(min(end, slice.end)) -
                                  market.remaining(max(start, slice.start));
            const double whole = market.remaining(slice.end) - market.remaining(slice.start);
            return inside > 0 ? float(inside / whole) : 0.f;
        };
        first_share = share(*first);
        last_share = share(*last);
    }

    // Among the nodes.
    template <class V> static INLINE V place_of(const V& y) {
        const V distance = log2(max(V(1e-6f), y)) * float(LN2 / LOCAL_CLUSTER);
        return clamp(fma(asinh(distance), V(float(1 / LOCAL_SPACING)), V(LOCAL_MIDDLE)), V(0),
                     V(LOCAL_NODES - 1.001f));
    }
    INLINE float share_of(const LocalSlice* slice) const {
        return slice == first ? first_share : slice == last ? last_share : 1.f;
    }

    template <class V> static INLINE V in_slice(const LocalSlice& slice, const V& y) {
        const V place = place_of(y);
        const auto node = convert<i32>(place);
        const V below = gather(slice.variance, node);
        return fma(place - convert<float>(node), gather(slice.variance + 1, node) - below, below);
    }

    template <class V> INLINE V at(const V& y) const {
        const V place = place_of(y);
        const auto node = convert<i32>(place);
        V below = 0, above = 0;
        ROLLED for (const LocalSlice* slice = first; slice <= last; ++slice) {
            const V share = share_of(slice);
            below = fma(gather(slice->variance, node), share, below);
            above = fma(gather(slice->variance + 1, node), share, above);
        }
        return fma(place - convert<float>(node), above - below, below);
    }

    // How far the shocked surface was from any that a diffusion has, up to the trade's expiry.
    static INLINE double repair(const Market& market) {
        return LocalVariance(market, market.years, market.years).last->repair;
    }

private:
    float first_share, last_share;
};

}  // namespace re
