// Lanes on the CPU: 32 values held in as many vector registers as the instruction set needs.
// Every operation is exact or correctly rounded, so all vector widths give the same bits.
#pragma once

// GCC optimises an always_inline function again inside each caller, which doubles the time to
// compile. With INLINE_LATE it inlines everything at once instead, into the functions marked WHOLE.
#ifdef INLINE_LATE
#define LAMBDA
#define WHOLE __attribute__((flatten))
#else
#define LAMBDA __attribute__((always_inline))
#define WHOLE
#endif
#define INLINE inline LAMBDA
// For code with many callers: inlining it would triple the time to compile.
#define SHARED_CODE inline __attribute__((noinline)) WHOLE
#define OUTLINE inline __attribute__((noinline)) WHOLE
#define UNROLL _Pragma("GCC unroll 32")
#define ROLLED _Pragma("GCC unroll 1")
#define UNROLL_ON_GPU _Pragma("GCC unroll 1")
#define UNROLL_ON_GPU_BY(times)

#include "drivers/cpu/x86.hpp"

namespace re {

constexpr bool ON_GPU = false;

template <class T> struct Lanes;
template <class To, class From> INLINE Lanes<To> convert(const Lanes<From>& from);

#define EACH_PART(Result, expression)                                       \
    Result result;                                                          \
    UNROLL for (int p = 0; p < Result::PARTS; ++p)                          \
        result.part[p] = (typename Result::Part)(expression);               \
    return result

template <class T> struct Lanes {
    using Part = typename Register<T>::Type;
    static constexpr int WIDTH = VECTOR_BYTES / sizeof(T), PARTS = LANES / WIDTH;
    Part part[PARTS];

    Lanes() = default;
    INLINE Lanes(T value) { UNROLL for (int p = 0; p < PARTS; ++p) part[p] = value - Part{}; }

#define ARITHMETIC(op)                                                           \
    friend INLINE Lanes operator op(const Lanes& a, const Lanes& b) {            \
        EACH_PART(Lanes, a.part[p] op b.part[p]);                                \
    }                                                                            \
    INLINE Lanes& operator op##=(const Lanes& b) { return *this = *this op b; }
    ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/)
    ARITHMETIC(&) ARITHMETIC(|) ARITHMETIC(^)
#undef ARITHMETIC

    friend INLINE Lanes operator-(const Lanes& a) { EACH_PART(Lanes, -a.part[p]); }
    friend INLINE Lanes operator<<(const Lanes& a, int n) { EACH_PART(Lanes, a.part[p] << n); }
    friend INLINE Lanes operator>>(const Lanes& a, int n) { EACH_PART(Lanes, a.part[p] >> n); }
};

// All bits set in the lanes where a condition holds.
struct Mask {
    Lanes<i32> bits;
    Mask() = default;
    INLINE Mask(bool everywhere) : bits(-i32(everywhere)) {}
    INLINE explicit Mask(const Lanes<i32>& bits) : bits(bits) {}
    INLINE explicit Mask(const Lanes<i64>& wide) : bits(convert<i32>(wide)) {}
    friend INLINE Mask operator&(const Mask& a, const Mask& b) { return Mask(a.bits & b.bits); }
    friend INLINE Mask operator|(const Mask& a, const Mask& b) { return Mask(a.bits | b.bits); }
    friend INLINE Mask operator!(const Mask& a) { return Mask(a.bits ^ -1); }
};

template <class V> struct Shape {
    using Element = V;
    template <class T> using Of = T;
};
template <class E> struct Shape<Lanes<E>> {
    using Element = E;
    template <class T> using Of = Lanes<T>;
};
// For code that serves both scalars and lanes: V's element type, and V's shape holding T.
template <class V> using Scalar = typename Shape<V>::Element;
template <class V, class T> using Like = typename Shape<V>::template Of<T>;

template <int BYTES> struct Integer { using Type = i32; };
template <> struct Integer<8> { using Type = i64; };
template <class T> using SameSizeInteger = typename Integer<sizeof(T)>::Type;

// Overloads for each element type, not templates, so that scalars convert to lanes unasked.
#define COMPARISON(T, op)                                                        \
    INLINE Mask operator op(const Lanes<T>& a, const Lanes<T>& b) {              \
        using Flags = Lanes<SameSizeInteger<T>>;                                 \
        return Mask([&]() LAMBDA { EACH_PART(Flags, a.part[p] op b.part[p]); }()); \
    }
#define ORDERED(T)                                                               \
    COMPARISON(T, <) COMPARISON(T, <=) COMPARISON(T, >) COMPARISON(T, >=)        \
    COMPARISON(T, ==) COMPARISON(T, !=)                                          \
    INLINE Lanes<T> min(const Lanes<T>& a, const Lanes<T>& b) {                  \
        EACH_PART(Lanes<T>, x86::min(a.part[p], b.part[p]));                     \
    }                                                                            \
    INLINE Lanes<T> max(const Lanes<T>& a, const Lanes<T>& b) {                  \
        EACH_PART(Lanes<T>, x86::max(a.part[p], b.part[p]));                     \
    }                                                                            \
    INLINE Lanes<T> select(const Mask& mask, const Lanes<T>& a, const Lanes<T>& b) { \
        using Flags = Lanes<SameSizeInteger<T>>;                                 \
        const Flags flags = convert<SameSizeInteger<T>>(mask.bits);              \
        EACH_PART(Lanes<T>, (flags.part[p] & (Flags::Part)a.part[p]) |           \
                                (~flags.part[p] & (Flags::Part)b.part[p]));      \
    }                                                                            \
    INLINE T min(T a, T b) { return a < b ? a : b; }                             \
    INLINE T max(T a, T b) { return a > b ? a : b; }                             \
    INLINE T select(bool mask, T a, T b) { return mask ? a : b; }

template <class To, class From> INLINE To convert(From value) { return To(value); }
template <class To, class From> INLINE Lanes<To> convert(const Lanes<From>& from) {
    // Converts a register of the wider type at a time.
    constexpr int COUNT = VECTOR_BYTES / (sizeof(To) > sizeof(From) ? sizeof(To) : sizeof(From));
    using Source = typename Register<From, COUNT * sizeof(From)>::Type;
    using Target = typename Register<To, COUNT * sizeof(To)>::Type;
    Lanes<To> result;
    UNROLL for (int p = 0; p < LANES / COUNT; ++p) {
        Source source;
        __builtin_memcpy(&source, (const char*)&from + p * sizeof source, sizeof source);
        const Target target = __builtin_convertvector(source, Target);
        __builtin_memcpy((char*)&result + p * sizeof target, &target, sizeof target);
    }
    return result;
}

template <class To, class From> INLINE To reinterpret(From value) {
    To result;
    __builtin_memcpy(&result, &value, sizeof result);
    return result;
}
template <class To, class From> INLINE Lanes<To> reinterpret(const Lanes<From>& from) {
    EACH_PART(Lanes<To>, from.part[p]);
}

ORDERED(float) ORDERED(double) ORDERED(i32) ORDERED(u32) ORDERED(i64)
#undef ORDERED
#undef COMPARISON

template <class Body> INLINE void each_lane(Body body) {
    for (int lane = 0; lane < LANES; ++lane) body(lane);
}
template <class Body> INLINE auto per_lane(Body body) {
    decltype(body(0)) values[LANES];
    for (int lane = 0; lane < LANES; ++lane) values[lane] = body(lane);
    Lanes<decltype(body(0))> result;
    __builtin_memcpy(&result, values, sizeof result);
    return result;
}
// One lane's value, inside each_lane or per_lane.
template <class T> INLINE T lane_value(const Lanes<T>& values, int lane) {
    T value;
    __builtin_memcpy(&value, (const char*)&values + lane * sizeof(T), sizeof value);
    return value;
}

#ifdef HAS_X86_VECTORS
#define EXACT_FUNCTIONS(T, builtin_suffix)                                                \
    INLINE Lanes<T> fma(const Lanes<T>& a, const Lanes<T>& b, const Lanes<T>& c) {        \
        EACH_PART(Lanes<T>, x86::fma(a.part[p], b.part[p], c.part[p]));                   \
    }                                                                                     \
    INLINE Lanes<T> sqrt(const Lanes<T>& a) { EACH_PART(Lanes<T>, x86::sqrt(a.part[p])); }
#else
#define EXACT_FUNCTIONS(T, builtin_suffix)                                                \
    INLINE Lanes<T> fma(const Lanes<T>& a, const Lanes<T>& b, const Lanes<T>& c) {        \
        return per_lane([&](int i) LAMBDA {                                               \
            return __builtin_fma##builtin_suffix(lane_value(a, i), lane_value(b, i),      \
                                                 lane_value(c, i));                       \
        });                                                                               \
    }                                                                                     \
    INLINE Lanes<T> sqrt(const Lanes<T>& a) {                                             \
        return per_lane(                                                                  \
            [&](int i) LAMBDA { return __builtin_sqrt##builtin_suffix(lane_value(a, i)); }); \
    }
#endif
EXACT_FUNCTIONS(float, f) EXACT_FUNCTIONS(double, )
#undef EXACT_FUNCTIONS

INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
INLINE double sqrt(double x) { return __builtin_sqrt(x); }

INLINE void multiply_wide(u32 a, u32 b, u32& high, u32& low) {
    const u64 product = u64(a) * b;
    high = u32(product >> 32);
    low = u32(product);
}
INLINE void multiply_wide(const Lanes<u32>& a, u32 b, Lanes<u32>& high, Lanes<u32>& low) {
    using Wide = Lanes<u64>::Part;
    using Signed = Lanes<i64>::Part;
    constexpr u64 LOW = 0xffffffffu;
    const auto times_b = [&](Wide pairs) LAMBDA {  // of the low word of each pair
#ifdef HAS_X86_VECTORS
        return (Wide)x86::multiply_low_words((Signed)pairs, i64(b) - Signed{});
#else
        return (pairs & LOW) * u64(b);
#endif
    };
    UNROLL for (int p = 0; p < Lanes<u32>::PARTS; ++p) {
#if VECTOR_BYTES == 32
        const auto words = (x86::Ints)a.part[p];
        const auto first = (x86::Floats)times_b((Wide)x86::first_words(words));
        const auto last = (x86::Floats)times_b((Wide)x86::last_words(words));
        high.part[p] = (Lanes<u32>::Part)x86::odd_words(first, last);
        low.part[p] = (Lanes<u32>::Part)x86::even_words(first, last);
#else
        const Wide even = times_b((Wide)a.part[p]), odd = times_b((Wide)a.part[p] >> 32);
        high.part[p] = (Lanes<u32>::Part)((even >> 32) | (odd & ~LOW));
        low.part[p] = (Lanes<u32>::Part)((even & LOW) | (odd << 32));
#endif
    }
}

}  // namespace re
