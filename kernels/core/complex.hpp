// The complex arithmetic that characteristic functions need.
#pragma once
#include "core/math.hpp"

namespace re {

// In (-pi, pi]. Halves the angle three times, and sums the series of the arctangent.
INLINE double angle_of(double x, double y) {
    const double radius = sqrt(x * x + y * y);
    const bool behind = x < 0;
    double tangent = y / (radius + abs(x));
    UNROLL for (int i = 0; i < 2; ++i) tangent /= 1 + sqrt(1 + tangent * tangent);
    double series = 0;
    UNROLL for (int n = 11; n >= 0; --n) series = 1.0 / (2 * n + 1) - series * tangent * tangent;
    const double angle = 8 * tangent * series;
    return behind ? (y < 0 ? -PI : PI) - angle : angle;
}

struct Complex {
    double real, imaginary;

    INLINE Complex(double real, double imaginary = 0) : real(real), imaginary(imaginary) {}
    INLINE double norm() const { return real * real + imaginary * imaginary; }

    friend INLINE Complex operator+(Complex a, Complex b) {
        return {a.real + b.real, a.imaginary + b.imaginary};
    }
    friend INLINE Complex operator-(Complex a, Complex b) {
        return {a.real - b.real, a.imaginary - b.imaginary};
    }
    friend INLINE Complex operator*(Complex a, Complex b) {
        return {a.real * b.real - a.imaginary * b.imaginary,
                a.real * b.imaginary + a.imaginary * b.real};
    }
    friend INLINE Complex operator/(Complex a, Complex b) {
        const double inverse = 1 / b.norm();
        return a * Complex(b.real * inverse, -b.imaginary * inverse);
    }
};

INLINE Complex complex_exp(Complex z) {
    double sine, cosine;
    sin_cos_turns(z.imaginary, 1 / (2 * PI), sine, cosine);
    const double size = exp(z.real);
    return {size * cosine, size * sine};
}

INLINE Complex complex_sqrt(Complex z) {
    const double larger = sqrt(0.5 * (sqrt(z.norm()) + abs(z.real)));
    if (larger == 0) return 0;
    const double smaller = abs(z.imaginary) / (2 * larger), sign = z.imaginary < 0 ? -1 : 1;
    return z.real >= 0 ? Complex(larger, sign * smaller) : Complex(smaller, sign * larger);
}

// log(1 + z) / z
INLINE Complex log_ratio(Complex z) {
    if (z.norm() < 1e-8) return 1 - z * (0.5 - z * (1. / 3 - z * 0.25));
    const Complex w = 1 + z;
    return Complex(0.5 * log(w.norm()), angle_of(w.real, w.imaginary)) / z;
}

// (1 - exp(-z)) / z
INLINE Complex decay_ratio(Complex z) {
    if (z.norm() < 1e-8) return 1 - z * (0.5 - z * (1. / 6 - z * (1. / 24)));
    return (1 - complex_exp(0 - z)) / z;
}

}  // namespace re
