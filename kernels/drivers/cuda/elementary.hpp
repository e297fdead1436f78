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
INLINE float rough_reciprocal_root(float x) {
    asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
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

// For inner loops in double precision, where the library's branches and selects cost the most.
// This leaves a subnormal number in place of zero.
INLINE double quick_positive_part(double x) {
    return __hiloint2double(max(__double2hiint(x), 0), __double2loint(x));
}
// For -2^31 < x < 1000. It stops falling near 2^-1000.
INLINE double quick_exp2(double x) {
    const double shifted = x + 0x1.8p52, fraction = x - (shifted - 0x1.8p52);
    double taylor[13] = {1};
    UNROLL for (int i = 1; i < 13; ++i) taylor[i] = taylor[i - 1] * 0.6931471805599453 / i;
    double power = taylor[12];
    UNROLL for (int i = 11; i >= 0; --i) power = fma(power, fraction, taylor[i]);
    const int whole = max(__double2loint(shifted), -1000);
    return __hiloint2double(__double2hiint(power) + whole * (1 << 20), __double2loint(power));
}
INLINE float quick_positive_part(float x) { return max(x, 0.f); }
INLINE float quick_exp2(float x) { return exp2(x); }

// The sine and cosine of `scale` * `x` turns. The product should lie within a turn of zero in
// single precision.
INLINE void sin_cos_turns(float x, float scale, float& sine, float& cosine) {
    __sincosf(x * (scale * 6.2831853071795865f), &sine, &cosine);
}
INLINE void sin_cos_turns(double x, double scale, double& sine, double& cosine) {
    sincospi(x * (2 * scale), &sine, &cosine);
}

}  // namespace re
