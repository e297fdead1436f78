// Elementary functions on the CPU, for scalars and lanes alike. They are Taylor series after range
// reduction, not the C library's, so that results do not depend on the machine or vector width.
#pragma once

namespace re {

template <class T> struct Format;
template <> struct Format<float> {
    static constexpr int MANTISSA = 23, BIAS = 127, EXP_TERMS = 8, LOG_TERMS = 4, TRIG_TERMS = 5;
};
template <> struct Format<double> {
    static constexpr int MANTISSA = 52, BIAS = 1023, EXP_TERMS = 14, LOG_TERMS = 10, TRIG_TERMS = 9;
};

template <class T, int TERMS> struct Series {
    T coefficient[TERMS];

    template <class Rule> constexpr Series(Rule rule) : coefficient{} {
        for (int n = 0; n < TERMS; ++n) coefficient[n] = T(rule(n));
    }
    template <class V> INLINE V operator()(const V& x) const {
        V sum = coefficient[TERMS - 1];
        UNROLL for (int n = TERMS - 2; n >= 0; --n) sum = fma(sum, x, V(coefficient[n]));
        return sum;
    }
};

constexpr long double NATURAL_LOG_2 = 0.693147180559945309417232121458L;
constexpr long double RADIANS_PER_QUADRANT = 1.57079632679489661923132169164L;
constexpr long double power_over_factorial(long double x, int n) {
    return n == 0 ? 1 : power_over_factorial(x, n - 1) * x / n;
}

// Adding this rounds to a whole number, and leaves that number in the mantissa's low bits.
template <class T> constexpr T ROUNDER = T(3ull << (Format<T>::MANTISSA - 1));

template <class V> INLINE V abs(const V& x) { return max(x, -x); }
template <class V> INLINE V reciprocal(const V& x) { return V(1) / x; }

// Gives zero and infinity beyond the format's range, and NaN for NaN.
template <class V> INLINE V exp2(const V& exponent) {
    using T = Scalar<V>;
    using F = Format<T>;
    using Bits = SameSizeInteger<T>;
    constexpr Series<T, F::EXP_TERMS> series(
        [](int n) { return power_over_factorial(NATURAL_LOG_2, n); });
    const V x = min(V(F::BIAS + 1), max(V(-F::BIAS), exponent));
    const V rounded = x + ROUNDER<T>;
    const V power = reinterpret<T>((reinterpret<Bits>(rounded) + F::BIAS) << F::MANTISSA);
    return series(x - (rounded - ROUNDER<T>)) * power;
}

// For positive x. Zero gives minus the exponent bias, which exp2 turns back into zero.
template <class V> INLINE V log2(const V& x) {
    using T = Scalar<V>;
    using F = Format<T>;
    using Bits = SameSizeInteger<T>;
    constexpr Series<T, F::LOG_TERMS> series([](int n) { return 2 / NATURAL_LOG_2 / (2 * n + 1); });
    const auto bits = reinterpret<Bits>(x);
    const auto exponent = (bits - reinterpret<Bits>(T(0.70710678118654752))) >> F::MANTISSA;
    const V mantissa = reinterpret<T>(bits - (exponent << F::MANTISSA));
    const V whole = reinterpret<T>(exponent + reinterpret<Bits>(ROUNDER<T>)) - ROUNDER<T>;
    const V ratio = (mantissa - 1) / (mantissa + 1);
    // x - x keeps NaN and infinity from passing as large numbers.
    return fma(ratio, series(ratio * ratio), whole + (x - x));
}

SHARED_CODE Lanes<double> exp2(const Lanes<double>& exponent) {
    return exp2<Lanes<double>>(exponent);
}
SHARED_CODE Lanes<double> log2(const Lanes<double>& x) { return log2<Lanes<double>>(x); }
SHARED_CODE double exp2(double exponent) { return exp2<double>(exponent); }
SHARED_CODE double log2(double x) { return log2<double>(x); }

// The sine and cosine of `scale` * `x` turns.
template <class V> INLINE void sin_cos_turns(const V& x, Scalar<V> scale, V& sine, V& cosine) {
    using T = Scalar<V>;
    using Bits = SameSizeInteger<T>;
    constexpr Series<T, Format<T>::TRIG_TERMS> odd([](int n) {
        return (n % 2 ? -1 : 1) * power_over_factorial(RADIANS_PER_QUADRANT, 2 * n + 1);
    });
    constexpr Series<T, Format<T>::TRIG_TERMS> even(
        [](int n) { return (n % 2 ? -1 : 1) * power_over_factorial(RADIANS_PER_QUADRANT, 2 * n); });
    const V quadrants = x * (4 * scale), rounded = quadrants + ROUNDER<T>;
    const V rest = quadrants - (rounded - ROUNDER<T>), square = rest * rest;
    const auto quadrant = reinterpret<Bits>(rounded);
    const auto s = reinterpret<Bits>(rest * odd(square)), c = reinterpret<Bits>(even(square));
    const auto swap = (s ^ c) & -(quadrant & 1);
    constexpr int TO_SIGN = 8 * sizeof(T) - 2;
    sine = reinterpret<T>(s ^ swap ^ ((quadrant & 2) << TO_SIGN));
    cosine = reinterpret<T>(c ^ swap ^ (((quadrant + 1) & 2) << TO_SIGN));
}

// The GPU has cheaper forms of these.
template <class V> INLINE V quick_positive_part(const V& x) { return max(x, V(0)); }
template <class V> INLINE V quick_exp2(const V& x) { return exp2(x); }

// To 5e-6: two Newton steps from halving the exponent.
INLINE Lanes<float> rough_reciprocal_root(const Lanes<float>& x) {
    using V = Lanes<float>;
    V root = reinterpret<float>(0x5f375a86 - (reinterpret<i32>(x) >> 1));
    UNROLL for (int step = 0; step < 2; ++step) root *= fma(x * -0.5f * root, root, V(1.5f));
    return root;
}

}  // namespace re
