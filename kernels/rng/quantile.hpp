// The inverse normal of the uniform (bits + 1/2) / 2^32. Complementary bits give exactly opposite
// draws, and every draw is finite.
#pragma once
#include "core/normal.hpp"
#include "rng/philox.hpp"

namespace re {

// `tail_quantile` takes the number of words between this one and the nearer end.
template <class Quantile> INLINE auto mirrored(const Words& bits, Quantile tail_quantile) {
    const Lanes<i32> upper_half = reinterpret<i32>(bits) >> 31;
    const auto z = tail_quantile(reinterpret<i32>(bits) ^ upper_half);
    return select(upper_half < 0, -z, z);
}

template <class Real> SHARED_CODE Lanes<Real> polynomial_quantile(const Words& bits) {
    using V = Lanes<Real>;
    return mirrored(bits, [](const Lanes<i32>& count) LAMBDA {
        const V tail = fma(convert<Real>(count), V(Real(0x1p-32)), V(Real(0x1p-33)));
        return normal_quantile(tail, V(1) - tail);
    });
}

// A cubic spline with eight pieces for each halving of the tail, so that the exponent and leading
// bits of the tail's probability are the index of its piece.
INLINE Lanes<float> spline_quantile(const float* pieces, const Words& bits) {
    return mirrored(bits, [&](const Lanes<i32>& count) LAMBDA {
        const Lanes<i32> tail = reinterpret<i32>(convert<float>(count) + 0.5f);
        const Lanes<i32> piece = ((tail >> 20) - 126 * 8) * 4;
        const Lanes<float> place = convert<float>(tail & 0xfffff) * 0x1p-20f;
        Lanes<float> z = gather(pieces + 3, piece);
        UNROLL for (int power = 2; power >= 0; --power)
            z = fma(z, place, gather(pieces + power, piece));
        return z;
    });
}

// The spline is the more accurate, and on the GPU the faster, but its look-ups are dear on the CPU.
// `riskengine bench` compares them.
template <class Real> INLINE Lanes<Real> normal_from_bits(const float* spline, const Words& bits) {
    if constexpr (ON_GPU && same_type<Real, float>)
        return spline_quantile(spline, bits);
    else
        return polynomial_quantile<Real>(bits);
}

}  // namespace re
