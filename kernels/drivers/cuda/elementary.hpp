// Elementary functions on the GPU. Single precision goes straight to the special-function units,
// which are good to about 2^-22; double precision uses CUDA's library.
#pragma once

namespace re {

INLINE float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }
INLINE double fma(double a, double b, double c) { return __fma_rn(a, b, c); }
INLINE float abs(float x) { return fabsf(x); }
INLINE double abs(double x) { return fabs(x); }
INLINE float min(float a, float b) { return fminf(a, b); }
INLINE float max(float a, float b) { return fmaxf(a, b); }
template <class T> INLINE T min(T a, T b) { return a < b ? a : b; }
template <class T> INLINE T max(T a, T b) { return a > b ? a : b; }

INLINE float exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
INLINE float log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
INLINE float sqrt(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
INLINE float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE double exp2(double x) { return ::exp2(x); }
INLINE double log2(double x) { return ::log2(x); }
INLINE double sqrt(double x) { return ::sqrt(x); }
// Two Newton steps from the hardware's estimate, without a division's checks for special cases.
INLINE double reciprocal(double x) {
    double estimate;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(estimate) : "d"(x));
    estimate = fma(estimate, fma(-x, estimate, 1.0), estimate);
    return fma(estimate, fma(-x, estimate, 1.0), estimate);
}

// The sine and cosine of `scale` * `x` turns. The product should lie within a turn of zero in
// single precision.
INLINE void sin_cos_turns(float x, float scale, float& sine, float& cosine) {
    __sincosf(x * (scale * 6.2831853071795865f), &sine, &cosine);
}
INLINE void sin_cos_turns(double x, double scale, double& sine, double& cosine) {
    sincospi(x * (2 * scale), &sine, &cosine);
}

}  // namespace re
