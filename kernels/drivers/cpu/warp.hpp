// What a GPU warp does across its lanes (votes, shuffles, shared memory, atomics), on the CPU.
#pragma once

namespace re {

INLINE Lanes<i32> lane_index() {
    return per_lane([](int lane) LAMBDA { return lane; });
}

INLINE int in_every_lane(int zero) { return zero; }

INLINE bool any(const Mask& mask) {
    auto merged = mask.bits.part[0];
    UNROLL for (int p = 1; p < Lanes<i32>::PARTS; ++p) merged |= mask.bits.part[p];
#ifdef HAS_X86_VECTORS
    return x86::any_bit((x86::Longs)merged);
#else
    return (merged[0] | merged[1] | merged[2] | merged[3]) != 0;
#endif
}

INLINE Lanes<u32> reverse_bits(Lanes<u32> bits) {
    bits = ((bits >> 1) & 0x55555555u) | ((bits & 0x55555555u) << 1);
    bits = ((bits >> 2) & 0x33333333u) | ((bits & 0x33333333u) << 2);
    bits = ((bits >> 4) & 0x0f0f0f0fu) | ((bits & 0x0f0f0f0fu) << 4);
    bits = ((bits >> 8) & 0x00ff00ffu) | ((bits & 0x00ff00ffu) << 8);
    return (bits >> 16) | (bits << 16);
}

INLINE Lanes<i32> count_bits(Lanes<u32> bits) {
#ifdef HAS_X86_VECTORS
    EACH_PART(Lanes<i32>, x86::count_bits((x86::Ints)bits.part[p]));
#else
    bits -= (bits >> 1) & 0x55555555u;
    bits = (bits & 0x33333333u) + ((bits >> 2) & 0x33333333u);
    return reinterpret<i32>((((bits + (bits >> 4)) & 0x0f0f0f0fu) * 0x01010101u) >> 24);
#endif
}

template <class T> INLINE T broadcast(const Lanes<T>& values, int lane) {
    return lane_value(values, lane);
}

// Lane i takes lane i + offset, or keeps its own value where there is none.
template <class T> INLINE Lanes<T> shifted(const Lanes<T>& values, int offset) {
    using Result = Lanes<T>;
    constexpr int WIDTH = Result::WIDTH, PARTS = Result::PARTS;
    const auto shifted_part = [&](int p) LAMBDA {
        typename Result::Part part = values.part[p];
        const int first = p * WIDTH + offset, lower = (first + LANES) / WIDTH - PARTS;
#ifdef __clang__
        UNROLL for (int i = 0; i < WIDTH; ++i)
            if (first + i >= 0 && first + i < LANES) part[i] = lane_value(values, first + i);
#else
        // A register draws on two neighbouring ones, or on one and itself at either end.
        const bool has_lower = lower >= 0 && lower < PARTS;
        const bool has_upper = lower + 1 >= 0 && lower + 1 < PARTS;
        typename Lanes<SameSizeInteger<T> >::Part order;
        UNROLL for (int i = 0; i < WIDTH; ++i) {
            const int source = first + i - lower * WIDTH;
            order[i] = source < WIDTH ? (has_lower ? source : i) : (has_upper ? source : WIDTH + i);
        }
        part = __builtin_shuffle(values.part[has_lower ? lower : p],
                                 values.part[has_upper ? lower + 1 : p], order);
#endif
        return part;
    };
    EACH_PART(Result, shifted_part(p));
}
template <class T> INLINE Lanes<T> from_lower_lane(const Lanes<T>& values, int distance) {
    return shifted(values, -distance);
}
template <class T> INLINE Lanes<T> from_higher_lane(const Lanes<T>& values, int distance) {
    return shifted(values, distance);
}

// Adds in the order of the GPU's butterfly.
template <class T> INLINE T sum_lanes(const Lanes<T>& values) {
    T sums[LANES];
    __builtin_memcpy(sums, &values, sizeof sums);
    UNROLL for (int half = LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; ++i) sums[i] += sums[i + half];
    return sums[0];
}

template <class T> INLINE Lanes<T> load_lanes(const T* first) {
    Lanes<T> values;
    UNROLL for (int p = 0; p < values.PARTS; ++p)
        __builtin_memcpy(&values.part[p], first + p * values.WIDTH, VECTOR_BYTES);
    return values;
}
template <class T> INLINE void store_lanes(T* first, const Lanes<T>& values) {
    UNROLL for (int p = 0; p < values.PARTS; ++p)
        __builtin_memcpy(first + p * values.WIDTH, &values.part[p], VECTOR_BYTES);
}

template <class T> INLINE Lanes<T> gather(const T* table, const Lanes<i32>& index) {
    return per_lane([&](int lane) LAMBDA { return table[lane_value(index, lane)]; });
}
#ifdef HAS_X86_VECTORS
INLINE Lanes<float> gather(const float* table, const Lanes<i32>& index) {
    EACH_PART(Lanes<float>, x86::gather(table, index.part[p]));
}
#endif
// Each lane reads four neighbouring values, from its own index on.
template <class T>
INLINE void gather_fours(const T* table, const Lanes<i32>& index, Lanes<T> (&columns)[4]) {
    UNROLL for (int k = 0; k < 4; ++k) columns[k] = gather(table + k, index);
}
#ifdef HAS_X86_VECTORS
// Whole rows and a transpose, since many processors are slow to gather.
INLINE void gather_fours(const float* table, const Lanes<i32>& index, Lanes<float> (&columns)[4]) {
    using namespace x86;
    constexpr int WIDTH = Lanes<float>::WIDTH;
    i32 places[LANES];
    store_lanes(places, index * i32(sizeof *table));
    asm("" : "+m"(places));  // or GCC takes each one out of its register, which is slower
    UNROLL for (int p = 0; p < Lanes<float>::PARTS; ++p) {
        Floats mixed[4];
        UNROLL for (int k = 0; k < 4; ++k) {
            FourFloats rows[WIDTH / 4];
            UNROLL for (int n = 0; n < WIDTH / 4; ++n)
                rows[n] = *(const FourFloats*)((const char*)table + places[WIDTH * p + 4 * n + k]);
            mixed[k] = joined(rows);
        }
        const Floats evens[] = {even_words(mixed[0], mixed[1]), even_words(mixed[2], mixed[3])};
        const Floats odds[] = {odd_words(mixed[0], mixed[1]), odd_words(mixed[2], mixed[3])};
        columns[0].part[p] = even_words(evens[0], evens[1]);
        columns[1].part[p] = even_words(odds[0], odds[1]);
        columns[2].part[p] = odd_words(evens[0], evens[1]);
        columns[3].part[p] = odd_words(odds[0], odds[1]);
    }
}
#endif
// Rows of four, of which each lane reads its own, in this table or one that lies `away` rows on.
template <class T, int ROWS> struct QuadTable {
    static constexpr int ROW_BYTES = 4 * sizeof(T);  // from one to the next
    alignas(ROW_BYTES) T rows[ROWS][4];

    INLINE T& at(int row, int column) { return rows[row][column]; }
    INLINE void read(const Lanes<i32>& row, Lanes<T> (&items)[4], int away = 0) const {
        gather_fours(rows[0] + 4 * away, row * 4, items);
    }
};
#if VECTOR_BYTES == 64
// A column fits in four registers, and choosing from those is quicker than any read by lane.
template <> struct QuadTable<float, 64> {
    static constexpr int ROW_BYTES = sizeof(float);
    float columns[4][64];

    INLINE float& at(int row, int column) { return columns[column][row]; }
    INLINE void read(const Lanes<i32>& row, Lanes<float> (&items)[4], int away = 0) const {
        const auto chosen = [&](const float* half) LAMBDA {
            const Lanes<float> table = load_lanes(half + away);
            EACH_PART(Lanes<float>, x86::choose(table.part[0], table.part[1], row.part[p]));
        };
        UNROLL for (int k = 0; k < 4; ++k)
            items[k] = select(row < LANES, chosen(columns[k]), chosen(columns[k] + LANES));
    }
};
#endif
template <class T> INLINE void scatter(T* table, const Lanes<i32>& index, const Lanes<T>& values) {
    each_lane([&](int lane) LAMBDA { table[lane_value(index, lane)] = lane_value(values, lane); });
}

template <class T> INLINE Lanes<T> from_lane(const Lanes<T>& values, const Lanes<u32>& lanes) {
    T table[LANES];
    store_lanes(table, values);
    return gather(table, reinterpret<i32>(lanes & u32(LANES - 1)));
}

template <class Owner, class T, int SIZE> INLINE T* warp_memory() {
    alignas(VECTOR_BYTES) static thread_local T memory[SIZE];
    return memory;
}
INLINE void sync_lanes() {}

template <class Body> INLINE void once_per_warp(Body body) { body(); }
INLINE void atomic_add(i64* total, i64 amount) {
    __atomic_fetch_add(total, amount, __ATOMIC_RELAXED);
}
INLINE void scatter_add(i64* table, const Lanes<i32>& index, const Lanes<i64>& amounts) {
    each_lane([&](int lane)
                  LAMBDA { table[lane_value(index, lane)] += lane_value(amounts, lane); });
}
INLINE void atomic_max(i32* highest, i32 value) {
    i32 seen = __atomic_load_n(highest, __ATOMIC_RELAXED);
    while (seen < value && !__atomic_compare_exchange_n(highest, &seen, value, true,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
}

}  // namespace re
