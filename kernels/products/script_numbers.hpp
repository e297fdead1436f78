// The numbers of a scripted payoff. V is lanes, or a plain double while past dates are replayed.
//
// A condition is a number too: the share in which it holds. With SMOOTH, a number carries its slope
// by a small move of the legs, and a comparison is spread over that much of its two sides. So only
// what follows the stocks is smoothed, whatever its units.
#pragma once
#include "core/math.hpp"

namespace re {

template <class V, bool SMOOTH> struct Number {
    using T = Scalar<V>;
    V value, slope;

    INLINE Number() = default;
    INLINE Number(const V& value, const V& slope) : value(value), slope(SMOOTH ? slope : V(0)) {}
    static INLINE Number of(double constant) { return {V(T(constant)), V(0)}; }

    INLINE Number operator-() const { return {-value, -slope}; }
    INLINE Number operator+(const Number& b) const { return {value + b.value, slope + b.slope}; }
    INLINE Number operator-(const Number& b) const { return {value - b.value, slope - b.slope}; }
    INLINE Number operator*(const Number& b) const {
        return {value * b.value, slope * b.value + value * b.slope};
    }
    INLINE Number operator/(const Number& b) const {
        const V ratio = value / b.value;
        return {ratio, (slope - ratio * b.slope) * reciprocal(b.value)};
    }

    // What is not a number stays so, and fails the trade if it is paid.
    INLINE Number least(const Number& b) const {
        return picked((b.value < value) | (b.value != b.value), b);
    }
    INLINE Number most(const Number& b) const {
        return picked((b.value > value) | (b.value != b.value), b);
    }
    INLINE Number size() const { return picked(value < V(0), -*this); }
    INLINE Number exponential() const { return chained(exp(value), exp(value)); }
    INLINE Number logarithm() const {
        return chained(select(value > V(0), log(value), nothing()), reciprocal(value));
    }
    INLINE Number root() const {
        return chained(sqrt(value), T(0.5) * reciprocal(sqrt(value) + T(1e-15)));
    }
    INLINE Number power(const Number& b) const {
        const Number raised = (logarithm() * b).exponential();
        return raised.picked((value == V(0)) & (b.value > V(0)), of(0));
    }

    // Of this being above zero, or else not below it.
    INLINE Number is_positive(bool strictly) const {
        V share = select(strictly ? value > V(0) : value >= V(0), V(1), V(0));
        if (SMOOTH)
            share = select(abs(slope) > V(T(1e-7)) * abs(value),
                           clamp(fma(value, reciprocal(abs(slope)), V(T(0.5))), V(0), V(1)), share);
        return {select(value == value, share, value), V(0)};
    }
    // A blend of whole numbers lies between them, and so then does the answer.
    INLINE Number is_whole_and_positive() const { return {clamp(value, V(0), V(1)), V(0)}; }
    INLINE Number is_not_zero() const { return {select(value == V(0), V(0), V(1)), V(0)}; }

    // This is a condition. A side that is not taken at all has no say, whatever it holds.
    // Without SMOOTH it is 0, 1 or not a number, which the product with zero passes on.
    INLINE Number choose(const Number& a, const Number& b) const {
        if (!SMOOTH) return {fma(value, V(0), select(value > V(0), a.value, b.value)), V(0)};
        const Number mixed = {fma(value, a.value - b.value, b.value),
                              fma(value, a.slope - b.slope, b.slope)};
        return mixed.picked(value >= V(1), a).picked(value <= V(0), b);
    }

private:
    static INLINE V nothing() { return sqrt(V(-1)); }
    INLINE Number chained(const V& result, const V& rate) const { return {result, slope * rate}; }
    template <class Where> INLINE Number picked(const Where& where, const Number& other) const {
        return {select(where, other.value, value), select(where, other.slope, slope)};
    }
};

}  // namespace re
