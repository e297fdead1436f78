// A vector register, and the x86 instructions that vector types have no operator for.
#pragma once

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

namespace re {
template <class T, int BYTES = VECTOR_BYTES> struct Register {
    typedef T Type __attribute__((vector_size(BYTES)));
};
}  // namespace re

#if VECTOR_BYTES > 16
#define HAS_X86_VECTORS

// Reading <immintrin.h> would take GCC a third of its time, so it gets the builtins that the
// header wraps. Clang renames its builtins between releases.
#ifdef __clang__
#include <immintrin.h>
#define INSTRUCTION(signature, intrinsic, builtin) INLINE signature { return intrinsic; }
#else
#define INSTRUCTION(signature, intrinsic, builtin) INLINE signature { return builtin; }
#endif

namespace re::x86 {

using Floats = Register<float>::Type;
using Doubles = Register<double>::Type;
using Ints = Register<i32>::Type;
using Bytes = Register<char>::Type;
using Shorts = Register<short>::Type;
using Longs = Register<i64>::Type;
typedef float FourFloats __attribute__((vector_size(16), aligned(4)));

#if VECTOR_BYTES == 64
constexpr int ALL_LANES = -1, USUAL_ROUNDING = 4;

INSTRUCTION(Floats fma(Floats a, Floats b, Floats c), _mm512_fmadd_ps(a, b, c),
            __builtin_ia32_vfmaddps512_mask(a, b, c, ALL_LANES, USUAL_ROUNDING))
INSTRUCTION(Doubles fma(Doubles a, Doubles b, Doubles c), _mm512_fmadd_pd(a, b, c),
            __builtin_ia32_vfmaddpd512_mask(a, b, c, ALL_LANES, USUAL_ROUNDING))
INSTRUCTION(Floats sqrt(Floats a), _mm512_sqrt_ps(a),
            __builtin_ia32_sqrtps512_mask(a, a, ALL_LANES, USUAL_ROUNDING))
INSTRUCTION(Doubles sqrt(Doubles a), _mm512_sqrt_pd(a),
            __builtin_ia32_sqrtpd512_mask(a, a, ALL_LANES, USUAL_ROUNDING))
INSTRUCTION(Floats min(Floats a, Floats b), _mm512_min_ps(a, b),
            __builtin_ia32_minps512_mask(a, b, a, ALL_LANES, USUAL_ROUNDING))
INSTRUCTION(Floats max(Floats a, Floats b), _mm512_max_ps(a, b),
            __builtin_ia32_maxps512_mask(a, b, a, ALL_LANES, USUAL_ROUNDING))
INSTRUCTION(Doubles min(Doubles a, Doubles b), _mm512_min_pd(a, b),
            __builtin_ia32_minpd512_mask(a, b, a, ALL_LANES, USUAL_ROUNDING))
INSTRUCTION(Doubles max(Doubles a, Doubles b), _mm512_max_pd(a, b),
            __builtin_ia32_maxpd512_mask(a, b, a, ALL_LANES, USUAL_ROUNDING))
INSTRUCTION(Longs multiply_low_words(Longs a, Longs b), _mm512_mul_epu32(a, b),
            __builtin_ia32_pmuludq512_mask((Ints)a, (Ints)b, a, ALL_LANES))
INSTRUCTION(bool any_bit(Longs a), _mm512_test_epi32_mask(a, a),
            __builtin_ia32_ptestmd512((Ints)a, (Ints)a, ALL_LANES))
INSTRUCTION(Floats gather(const float* table, Ints at), _mm512_i32gather_ps(at, table, 4),
            __builtin_ia32_gathersiv16sf(Floats{}, table, at, ALL_LANES, 4))
INSTRUCTION(Floats even_words(Floats a, Floats b), _mm512_shuffle_ps(a, b, 0x88),
            __builtin_ia32_shufps512_mask(a, b, 0x88, a, ALL_LANES))
INSTRUCTION(Floats odd_words(Floats a, Floats b), _mm512_shuffle_ps(a, b, 0xDD),
            __builtin_ia32_shufps512_mask(a, b, 0xDD, a, ALL_LANES))
INSTRUCTION(Bytes look_up(Bytes table, Bytes at), _mm512_shuffle_epi8(table, at),
            __builtin_ia32_pshufb512_mask(table, at, table, ALL_LANES))
INSTRUCTION(Shorts add_pairs(Bytes a), _mm512_maddubs_epi16(a, Bytes{} + 1),
            __builtin_ia32_pmaddubsw512_mask(a, Bytes{} + 1, Shorts{}, ALL_LANES))
INSTRUCTION(Ints add_pairs(Shorts a), _mm512_madd_epi16(a, Shorts{} + 1),
            __builtin_ia32_pmaddwd512_mask(a, Shorts{} + 1, Ints{}, ALL_LANES))
// Word `at` of the two, modulo 32.
INSTRUCTION(Floats choose(Floats a, Floats b, Ints at), _mm512_permutex2var_ps(a, at, b),
            __builtin_ia32_vpermt2varps512_mask(at, a, b, ALL_LANES))
// Puts a row in the quarters that `words` marks. Read from memory, that takes no shuffle.
INSTRUCTION(Floats with_row(Floats a, FourFloats row, int words),
            _mm512_mask_broadcast_f32x4(a, words, row),
            __builtin_ia32_broadcastf32x4_512(row, a, words))
INLINE Floats joined(const FourFloats (&rows)[4]) {
    Floats all = with_row(Floats{}, rows[0], ALL_LANES);
    UNROLL for (int k = 1; k < 4; ++k) all = with_row(all, rows[k], 15 << 4 * k);
    return all;
}
#else
INSTRUCTION(Floats fma(Floats a, Floats b, Floats c), _mm256_fmadd_ps(a, b, c),
            __builtin_ia32_vfmaddps256(a, b, c))
INSTRUCTION(Doubles fma(Doubles a, Doubles b, Doubles c), _mm256_fmadd_pd(a, b, c),
            __builtin_ia32_vfmaddpd256(a, b, c))
INSTRUCTION(Floats sqrt(Floats a), _mm256_sqrt_ps(a), __builtin_ia32_sqrtps256(a))
INSTRUCTION(Doubles sqrt(Doubles a), _mm256_sqrt_pd(a), __builtin_ia32_sqrtpd256(a))
INSTRUCTION(Longs multiply_low_words(Longs a, Longs b), _mm256_mul_epu32(a, b),
            __builtin_ia32_pmuludq256((Ints)a, (Ints)b))
INSTRUCTION(bool any_bit(Longs a), !_mm256_testz_si256(a, a), !__builtin_ia32_ptestz256(a, a))
INSTRUCTION(Floats gather(const float* table, Ints at), _mm256_i32gather_ps(table, at, 4),
            __builtin_ia32_gathersiv8sf(Floats{}, table, at, (Floats)(Ints{} - 1), 4))
INSTRUCTION(Bytes look_up(Bytes table, Bytes at), _mm256_shuffle_epi8(table, at),
            __builtin_ia32_pshufb256(table, at))
INSTRUCTION(Shorts add_pairs(Bytes a), _mm256_maddubs_epi16(a, Bytes{} + 1),
            __builtin_ia32_pmaddubsw256(a, Bytes{} + 1))
INSTRUCTION(Ints add_pairs(Shorts a), _mm256_madd_epi16(a, Shorts{} + 1),
            __builtin_ia32_pmaddwd256(a, Shorts{} + 1))

// Within each half: its first or last two words twice over, and the even or odd words of two.
INSTRUCTION(Longs first_words(Ints a), _mm256_unpacklo_epi32(a, a),
            (Longs)__builtin_ia32_punpckldq256(a, a))
INSTRUCTION(Longs last_words(Ints a), _mm256_unpackhi_epi32(a, a),
            (Longs)__builtin_ia32_punpckhdq256(a, a))
INSTRUCTION(Floats even_words(Floats a, Floats b), _mm256_shuffle_ps(a, b, 0x88),
            __builtin_ia32_shufps256(a, b, 0x88))
INSTRUCTION(Floats odd_words(Floats a, Floats b), _mm256_shuffle_ps(a, b, 0xDD),
            __builtin_ia32_shufps256(a, b, 0xDD))

INSTRUCTION(Floats joined(const FourFloats (&rows)[2]), _mm256_set_m128(rows[1], rows[0]),
            __builtin_ia32_vinsertf128_ps256(__builtin_ia32_ps256_ps(rows[0]), rows[1], 1))

INSTRUCTION(Floats min(Floats a, Floats b), _mm256_min_ps(a, b), __builtin_ia32_minps256(a, b))
INSTRUCTION(Floats max(Floats a, Floats b), _mm256_max_ps(a, b), __builtin_ia32_maxps256(a, b))
INSTRUCTION(Doubles min(Doubles a, Doubles b), _mm256_min_pd(a, b), __builtin_ia32_minpd256(a, b))
INSTRUCTION(Doubles max(Doubles a, Doubles b), _mm256_max_pd(a, b), __builtin_ia32_maxpd256(a, b))
#endif
#undef INSTRUCTION

// Looks up each half of each byte. The table repeats every 16 bytes.
INLINE Ints count_bits(Ints words) {
    Bytes table = {};
    UNROLL for (int start = 0; start < VECTOR_BYTES; start += 16)
        UNROLL for (int half = 0; half < 16; ++half) table[start + half] = __builtin_popcount(half);
    const auto count = [&](Ints low) LAMBDA { return look_up(table, (Bytes)(low & 0x0f0f0f0f)); };
    return add_pairs(add_pairs(count(words) + count(words >> 4)));
}

}  // namespace re::x86
#endif

// Floats and doubles have their own: GCC would compare and blend when one side is a constant.
namespace re::x86 {
template <class Part> INLINE Part min(Part a, Part b) { return a < b ? a : b; }
template <class Part> INLINE Part max(Part a, Part b) { return a > b ? a : b; }
}  // namespace re::x86
