// Constants and functions built on each backend's exp2, log2 and sqrt. V is a scalar or lanes.
#pragma once
#include "core/platform.hpp"

namespace re {

constexpr double PI = 3.141592653589793238, LN2 = 0.693147180559945309, LOG2E = 1 / LN2;
constexpr double INVERSE_ROOT_2PI = 0.398942280401432678;
constexpr double UNBOUNDED = 1e300;

template <class V> INLINE V exp(const V& x) { return exp2(x * Scalar<V>(LOG2E)); }
template <class V> INLINE V log(const V& x) { return log2(x) * Scalar<V>(LN2); }
template <class V> INLINE V square(const V& x) { return x * x; }
template <class V> INLINE V positive_part(const V& x) { return max(V(0), x); }
template <class V> INLINE V clamp(const V& x, const V& low, const V& high) {
    return min(high, max(low, x));
}
template <class V> INLINE V sinh(const V& x) {
    const V growth = exp(x);
    return (growth - reciprocal(growth)) * Scalar<V>(0.5);
}
template <class V> INLINE V asinh(const V& x) {
    const V size = log(abs(x) + sqrt(fma(x, x, V(1))));
    return select(x < V(0), -size, size);
}

INLINE bool is_finite(double x) { return x - x == 0; }
INLINE int ceiling(double x) { return int(x) + (x > int(x)); }
INLINE int ceiling_divide(int count, int size) { return (count + size - 1) / size; }

// The whole number nearest to a place in a table. A sum with SHIFT has it in its low bits, which
// saves two slow conversions.
struct Rounded {
    static constexpr float SHIFT = 0x1.8p23f;
    Lanes<float> sum;

    INLINE explicit Rounded(const Lanes<float>& place) : sum(place + SHIFT) {}
    INLINE Lanes<float> value() const { return sum - SHIFT; }
    // `size` is a power of two.
    INLINE Lanes<i32> index(int size) const { return reinterpret<i32>(sum) & (size - 1); }
};

// Coefficients from the constant term upwards.
template <class V, class... Rest> INLINE V polynomial(const V& x, double first, Rest... rest) {
    if constexpr (sizeof...(rest) == 0)
        return V(Scalar<V>(first));
    else
        return fma(polynomial(x, rest...), x, V(Scalar<V>(first)));
}

// Runs scalar code on the items of one warp: a thread each on the GPU.
template <class Body> INLINE void each_item(i64 warp, i64 count, Body body) {
    each_lane([&](int lane) LAMBDA {
        const i64 item = warp * LANES + lane;
        if (item < count) body(item);
    });
}

}  // namespace re
