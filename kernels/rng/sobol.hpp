// Scrambled Sobol points with a Brownian bridge, computed directly from the path number.
//
// The points fix the random walk at up to 32 evenly spaced steps, coarsest first. Steps in between
// are drawn from Philox, conditional on those anchors, so a path of any length streams through
// bounded storage. Each batch has its own scramble, which makes the batches independent.
#pragma once
#include "rng/box_muller.hpp"
#include "rng/quantile.hpp"

namespace re {

constexpr int SOBOL_ANCHORS = 32;

// `directions` and the result have their bits reversed, so the leading digit is the lowest bit.
INLINE Words sobol_digits(const u32* directions, const Words& index, u32 bound) {
    Words digits = 0u;
    const auto add = [&](int bit) LAMBDA {
        digits ^= reinterpret<u32>(reinterpret<i32>(index << (31 - bit)) >> 31) & directions[bit];
    };
    UNROLL for (int bit = 0; bit < 8; ++bit) add(bit);  // most trades need no more
    ROLLED for (int bit = 8; (bound - 1) >> bit; ++bit) add(bit);
    return digits;
}

// Each digit is flipped by a hash of the digits before it: Owen's scramble, in the manner of Laine
// and Karras (2011). Carries and even multiples only ever move information upwards.
SHARED_CODE Words scramble(Words digits, const Words& multiplier, const Words& offset) {
    digits ^= digits * 0x9E3779B6u;
    digits = digits * (multiplier | 1u) + offset;
    digits ^= digits * 0xD2511F52u;
    digits ^= digits * 0xCD9E8D56u;
    return reverse_bits(digits);
}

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

        Stream per_batch = stream;
        per_batch.path = 0u;
        Words seeds[4];
        u32 used = 0;
        const auto draw = [&]() LAMBDA {
            if (used % 2 == 0) {
                per_batch.draw(SCRAMBLE, factor, used, seeds);
            } else {
                seeds[0] = seeds[2];
                seeds[1] = seeds[3];
            }
            const u32* directions = shape.tables->directions[used++ * shape.factors + factor];
            const Words digits = sobol_digits(directions, stream.path, shape.path_bound);
            return normal_from_bits<Real>(shape.tables->quantile_spline,
                                          scramble(digits, seeds[0], seeds[1]));
        };

        V* walk = storage.walk;
        walk[0] = 0;
        walk[anchors] = draw() * sqrt(Real(steps));
        for (int span = SOBOL_ANCHORS / 2; span > 0; span /= 2) {
            for (int middle = span; middle < anchors; middle += 2 * span) {
                const int left = middle - span, right = min(middle + span, anchors);
                const Real before = Real(step_of(middle) - step_of(left));
                const Real after = Real(step_of(right) - step_of(middle));
                const Real share = before * reciprocal(before + after);
                const V mean = fma(walk[right] - walk[left], V(share), walk[left]);
                walk[middle] = fma(draw(), V(sqrt(share * after)), mean);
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
    INLINE int step_of(int index) const {
        return steps > SOBOL_ANCHORS ? index * steps / SOBOL_ANCHORS : index;
    }
};

}  // namespace re
