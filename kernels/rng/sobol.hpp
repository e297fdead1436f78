// Scrambled Sobol points with a Brownian bridge, computed directly from the path number.
//
// The points fix the random walk at up to 32 evenly spaced steps, coarsest first. Steps in between
// are drawn from Philox, conditional on those anchors, so a path of any length streams through
// bounded storage. Each batch has its own scramble, which makes the batches independent.
#pragma once
#include "rng/box_muller.hpp"
#include "rng/quantile.hpp"

namespace re {

constexpr int ANCHOR_BITS = 5, SOBOL_ANCHORS = 1 << ANCHOR_BITS;

// `directions` and the result have their bits reversed, so the leading digit is the lowest bit.
INLINE Words sobol_digits(const SobolDirections& directions, const Words& index, u32 bound) {
    Words digits = 0u;
    const auto add = [&](int bit, u32 direction) LAMBDA {
        digits ^= reinterpret<u32>(reinterpret<i32>(index << (31 - bit)) >> 31) & direction;
    };
    const SobolDirections::Leading leading = directions.leading;  // most trades need no more
    UNROLL for (int bit = 0; bit < 8; ++bit) add(bit, leading.of_bit[bit]);
    ROLLED for (int bit = 8; (bound - 1) >> bit; ++bit) add(bit, directions.rest[bit - 8]);
    return digits;
}

// Each digit is flipped by a hash of the digits before it: Owen's scramble, in the manner of Laine
// and Karras (2011). Carries and even multiples only ever move information upwards.
struct Scramble {
    Words multiplier, offset;

    // One Philox block serves two dimensions.
    static SHARED_CODE Scramble of(const Stream& batch, u32 factor, const Words& dimension) {
        Words words[4];
        batch.draw(SCRAMBLE, factor, dimension & ~1u, words);
        const Mask odd = (dimension & 1u) == 1u;
        return {select(odd, words[2], words[0]) | 1u, select(odd, words[3], words[1])};
    }
    INLINE Scramble of_lane(int lane) const {
        return {broadcast(multiplier, lane), broadcast(offset, lane)};
    }
    SHARED_CODE Words apply(Words digits) const {
        digits ^= digits * 0x9E3779B6u;
        digits = digits * multiplier + offset;
        digits ^= digits * 0xD2511F52u;
        digits ^= digits * 0xCD9E8D56u;
        return reverse_bits(digits);
    }
};

template <class Real> struct SobolNormals {
    using V = Lanes<Real>;
    struct Storage {
        V walk[SOBOL_ANCHORS + 1];
    };

    PhiloxNormals<Real> filler;
    V left_to_go;  // of the walk, until the next anchor
    int steps, anchors, anchor, steps_to_anchor;

    INLINE void start(const Stream& stream, u32 factor, const PathShape& shape, Storage& storage) {
        typename PhiloxNormals<Real>::Storage none;
        filler.start(stream, factor, shape, none);
        steps = shape.steps;
        anchors = min(steps, SOBOL_ANCHORS);
        anchor = steps_to_anchor = 0;

        // What the warp's paths have in common is worked out once, a lane for each dimension.
        Stream per_batch = stream;
        per_batch.path = 0u;
        const Scramble scrambles = Scramble::of(per_batch, factor, reinterpret<u32>(lane_index()));
        const Bridge bridge = bridge_to(lane_index());

        int used = 0;
        const auto draw = [&]() LAMBDA {
            // Several underlyings share the dimensions out, coarsest first, until there are no
            // more.
            if (shape.factors > 2 && used * shape.factors + int(factor) >= 2 * SOBOL_ANCHORS) {
                Words words[4];
                V z, unused;
                stream.draw(RESEED, factor, u32(used++), words);
                box_muller<Real>(words[0], words[1], z, unused);
                return z;
            }
            const Scramble own = shape.one_batch ? scrambles.of_lane(used)
                                                 : Scramble::of(per_batch, factor, u32(used));
            const SobolDirections& directions =
                shape.tables->directions[used++ * shape.factors + factor];
            const Words digits = sobol_digits(directions, stream.path, shape.path_bound);
            return normal_from_bits<Real>(shape.tables->quantile_spline, own.apply(digits));
        };

        V* walk = storage.walk;
        walk[0] = 0;
        walk[anchors] = draw() * sqrt(Real(steps));
        ROLLED for (int span = SOBOL_ANCHORS / 2; span > 0; span /= 2) {
            ROLLED for (int middle = span; middle < anchors; middle += 2 * span) {
                const V left = walk[middle - span], right = walk[min(middle + span, anchors)];
                const V mean = fma(right - left, V(broadcast(bridge.share, middle)), left);
                walk[middle] = fma(draw(), V(broadcast(bridge.deviation, middle)), mean);
            }
        }
    }

    SHARED_CODE void next(V (&z)[4], Storage& storage) {
        if (steps > anchors) {
            typename PhiloxNormals<Real>::Storage none;
            filler.next(z, none);
        } else {
            UNROLL for (int i = 0; i < 4; ++i) z[i] = 0;
        }
        UNROLL for (int i = 0; i < 4; ++i) {
            if (steps_to_anchor == 0) {
                anchor = min(anchor + 1, anchors);  // the last four may overrun the path
                left_to_go = storage.walk[anchor] - storage.walk[anchor - 1];
                steps_to_anchor = step_of(anchor) - step_of(anchor - 1);
            }
            const Real share = reciprocal(Real(steps_to_anchor--));
            z[i] = fma(z[i], V(sqrt(positive_part(1 - share))), left_to_go * share);
            left_to_go -= z[i];
        }
    }

private:
    // An anchor's place between the two that are fixed before it, and its spread about their line.
    struct Bridge {
        V share, deviation;
    };
    INLINE Bridge bridge_to(const Lanes<i32>& middle) const {
        const Lanes<i32> span = middle & -middle, right = min(middle + span, Lanes<i32>(anchors));
        const V before = convert<Real>(step_of(middle) - step_of(middle - span));
        const V after = convert<Real>(step_of(right) - step_of(middle));
        const V share = before * reciprocal(max(V(1), before + after));
        return {share, sqrt(positive_part(share * after))};
    }
    template <class Index> INLINE Index step_of(const Index& anchor) const {
        return (anchor * max(steps, SOBOL_ANCHORS)) >> ANCHOR_BITS;
    }
};

}  // namespace re
