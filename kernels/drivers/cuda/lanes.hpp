// Lanes on the GPU: each thread of a warp holds its own value.
#pragma once

#define INLINE __forceinline__
#define SHARED_CODE __forceinline__
#define OUTLINE __noinline__
#define LAMBDA
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
// Register arrays need constant indices. The CPU keeps these loops rolled to compile sooner.
#define UNROLL_ON_GPU _Pragma("unroll")
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_ON_GPU_BY(times) PRAGMA(unroll(times))  // zero leaves it to the compiler

namespace re {

constexpr bool ON_GPU = true;
constexpr int WARPS_PER_BLOCK = 4;
constexpr u32 WHOLE_WARP = 0xffffffffu;

template <class T> using Lanes = T;
template <class V> using Scalar = V;
template <class V, class T> using Like = T;
using Mask = bool;

template <class T> INLINE T select(bool mask, T chosen, T other) { return mask ? chosen : other; }
INLINE bool any(bool mask) { return __any_sync(WHOLE_WARP, mask); }
INLINE int lane_index() { return threadIdx.x % LANES; }

// Takes a zero that the compiler cannot foresee, and returns one that it thinks differs by lane.
// Added to an address, that keeps it out of the uniform registers, which cost two moves a load.
INLINE int in_every_lane(int zero) { return zero * lane_index(); }

template <class To, class From> INLINE To convert(From value) { return To(value); }
template <class To, class From> INLINE To reinterpret(From value) {
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
}

INLINE void multiply_wide(u32 a, u32 b, u32& high, u32& low) {
    const u64 product = u64(a) * b;
    high = u32(product >> 32);
    low = u32(product);
}
INLINE u32 reverse_bits(u32 bits) { return __brev(bits); }
INLINE i32 count_bits(u32 bits) { return __popc(bits); }

// Scalar code for each lane, which may branch freely.
template <class Body> INLINE void each_lane(Body body) { body(lane_index()); }
template <class Body> INLINE auto per_lane(Body body) { return body(lane_index()); }
template <class T> INLINE T lane_value(T value, int) { return value; }

template <class T> INLINE T broadcast(T value, int lane) {
    return __shfl_sync(WHOLE_WARP, value, lane);
}
// Each lane takes the value of the lane that it names, modulo 32.
template <class T> INLINE T from_lane(T value, u32 lane) {
    return __shfl_sync(WHOLE_WARP, value, lane);
}
// The value `distance` lanes away. A lane with no such neighbour keeps its own.
template <class T> INLINE T from_lower_lane(T value, int distance) {
    return __shfl_up_sync(WHOLE_WARP, value, distance);
}
template <class T> INLINE T from_higher_lane(T value, int distance) {
    return __shfl_down_sync(WHOLE_WARP, value, distance);
}
template <class T> INLINE T sum_lanes(T value) {
    UNROLL for (int half = LANES / 2; half > 0; half /= 2)
        value += __shfl_xor_sync(WHOLE_WARP, value, half);
    return value;
}
#if __CUDA_ARCH__ >= 800
// The hardware adds 32-bit words across a warp. Pieces of 22 bits leave room for the carries.
INLINE i64 sum_lanes(i64 value) {
    u64 sum = 0;
    UNROLL for (int shift = 0; shift < 64; shift += 22)
        sum += u64(__reduce_add_sync(WHOLE_WARP, u32(u64(value) >> shift) & 0x3fffff)) << shift;
    return i64(sum);
}
#endif

template <class T> INLINE T gather(const T* table, int index) { return table[index]; }
// Each lane reads four neighbouring values, from its own index on.
template <class T> INLINE void gather_fours(const T* table, int index, T (&columns)[4]) {
    UNROLL for (int k = 0; k < 4; ++k) columns[k] = gather(table + k, index);
}
// Rows of four, of which each lane reads its own. They are stored by column, because scattered
// reads of whole rows would queue for the same banks of the cache.
template <class T, int ROWS> struct QuadTable {
    static constexpr int ROW_BYTES = sizeof(T);  // from one to the next
    T columns[4][ROWS];

    INLINE T& at(int row, int column) { return columns[column][row]; }
    INLINE void read(int row, T (&items)[4], int away = 0) const {
        UNROLL for (int k = 0; k < 4; ++k) items[k] = gather(columns[k], row + away);
    }
};
template <class T> INLINE void scatter(T* table, int index, T value) { table[index] = value; }
template <class T> INLINE T load_lanes(const T* first) { return first[lane_index()]; }
template <class T> INLINE void store_lanes(T* first, T value) { first[lane_index()] = value; }

// Memory that one warp shares. `Owner` tells apart two arrays of one type and size.
template <class Owner, class T, int SIZE> INLINE T* warp_memory() {
    __shared__ T memory[WARPS_PER_BLOCK][SIZE];
    return memory[threadIdx.x / LANES];
}
INLINE void sync_lanes() { __syncwarp(); }

template <class Body> INLINE void once_per_warp(Body body) {
    if (lane_index() == 0) body();
}
INLINE void atomic_add(i64* total, i64 amount) { atomicAdd((u64*)total, u64(amount)); }
// Lanes may name the same place. On the CPU, no other warp may be adding to the table.
INLINE void scatter_add(i64* table, int index, i64 amount) { atomic_add(table + index, amount); }
INLINE void atomic_max(i32* highest, i32 value) { atomicMax(highest, value); }

}  // namespace re
