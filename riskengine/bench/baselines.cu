// What a careful engineer would write directly with cuRAND's device API, compiled with fast math.
// These share no code with the engine. Each thread runs many paths, so seeding is not counted much.
#include <curand_kernel.h>

struct Option {
    float spot, strike, barrier, drift, deviation;
    int steps, paths_per_thread;
};

__device__ int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

struct Philox {
    curandStatePhilox4_32_10_t state;
    __device__ Philox() { curand_init(1, thread_number(), 0, &state); }
    __device__ float4 four() { return curand_normal4(&state); }
};

// A seed for each thread avoids XORWOW's slow skip to a subsequence.
struct Xorwow {
    curandStateXORWOW_t state;
    __device__ Xorwow() { curand_init(thread_number() * 0x9E3779B97F4A7C15ull, 0, 0, &state); }
    __device__ float4 four() {
        const float2 a = curand_normal2(&state), b = curand_normal2(&state);
        return {a.x, a.y, b.x, b.y};
    }
};

template <class Generator, class Step>
__device__ void each_draw(Generator& generator, int steps, Step step) {
    int done = 0;
    for (; done + 4 <= steps; done += 4) {
        const float4 z = generator.four();
        step(z.x), step(z.y), step(z.z), step(z.w);
    }
    for (; done < steps; ++done) step(generator.four().x);
}

// Drift and deviation are of log2 S. Each thread writes its mean payoff.
template <class Generator> __device__ void asian(const Option& option, float* means) {
    Generator generator;
    float total = 0;
    for (int path = 0; path < option.paths_per_thread; ++path) {
        float level = 0, sum = 0;
        each_draw(generator, option.steps, [&](float z) {
            level += fmaf(z, option.deviation, option.drift);
            sum += exp2f(level);
        });
        total += fmaxf(option.spot * sum / option.steps - option.strike, 0);
    }
    means[thread_number()] = total / option.paths_per_thread;
}
extern "C" __global__ void asian_philox(Option option, float* means) {
    asian<Philox>(option, means);
}
extern "C" __global__ void asian_xorwow(Option option, float* means) {
    asian<Xorwow>(option, means);
}

extern "C" __global__ void down_and_in(Option option, float* means) {
    Philox generator;
    float total = 0;
    for (int path = 0; path < option.paths_per_thread; ++path) {
        float stock = option.spot, lowest = 1e30f;
        each_draw(generator, option.steps, [&](float z) {
            stock *= exp2f(fmaf(z, option.deviation, option.drift));
            lowest = fminf(lowest, stock);
        });
        total += lowest <= option.barrier ? fmaxf(stock - option.strike, 0) : 0;
    }
    means[thread_number()] = total / option.paths_per_thread;
}

struct Note {
    float drift, deviation, step_discount, coupon, coupon_barrier, knock_in, mixing[3][3];
    int dates, paths_per_thread;
};

// Three calls give the draws of four dates, so `dates` is a multiple of four.
extern "C" __global__ void worst_of_note(Note note, float* means) {
    Philox generator;
    float total = 0;
    for (int path = 0; path < note.paths_per_thread; ++path) {
        float levels[3] = {}, worst = 1, owed = 0, weight = 1;  // the last is alive and discounted
        const auto observe = [&](float first, float second, float third) {
            const float z[3] = {first, second, third};
            for (int leg = 0; leg < 3; ++leg) {
                float noise = 0;
                for (int j = 0; j <= leg; ++j) noise = fmaf(z[j], note.mixing[leg][j], noise);
                levels[leg] += fmaf(noise, note.deviation, note.drift);
            }
            worst = expf(fminf(levels[0], fminf(levels[1], levels[2])));
            weight *= note.step_discount;
            owed += note.coupon;
            if (worst >= note.coupon_barrier) total += weight * owed, owed = 0;
            if (worst >= 1) total += weight, weight = 0;
        };
        for (int date = 0; date < note.dates; date += 4) {
            const float4 a = generator.four(), b = generator.four(), c = generator.four();
            observe(a.x, b.x, c.x), observe(a.y, b.y, c.y);
            observe(a.z, b.z, c.z), observe(a.w, b.w, c.w);
        }
        total += weight * (worst < note.knock_in ? worst : 1);
    }
    means[thread_number()] = 100 * total / note.paths_per_thread;
}

// Drift and deviation are of log S here. The path is stored, in registers if it is short.
template <int STEPS>
__device__ void garch_sum_put(const Option& option, float3 garch, float* means) {
    Philox generator;
    float total = 0, closes[STEPS];
    for (int path = 0; path < option.paths_per_thread; ++path) {
        float stock = option.spot, variance = option.deviation * option.deviation;
        int step = 0;
        each_draw(generator, STEPS, [&](float z) {
            closes[step++] = stock;
            stock *= expf(option.drift - 0.5f * variance + sqrtf(variance) * z);
            variance = garch.x + variance * (garch.y * z * z + garch.z);
        });
        for (int i = 0; i < STEPS; ++i) total += fmaxf(closes[i] - stock, 0);
    }
    means[thread_number()] = total / option.paths_per_thread;
}
extern "C" __global__ void sum_lookback_8(Option option, float* means, float omega, float alpha,
                                          float beta) {
    garch_sum_put<8>(option, {omega, alpha, beta}, means);
}
extern "C" __global__ void sum_lookback_252(Option option, float* means, float omega, float alpha,
                                            float beta) {
    garch_sum_put<252>(option, {omega, alpha, beta}, means);
}

// Rejection samplers. Each also counts its trips round the loop: its own, and its warp's.
struct Trips {
    int own = 0, warp = 0;
    __device__ void add(int trips) {
        own += trips;
        if (__any_sync(~0u, trips > 1))
            for (int half = 16; half; half /= 2)
                trips = max(trips, __shfl_xor_sync(~0u, trips, half));
        warp += trips;
    }
};

template <bool COUNT> __device__ void polar(int draws, float* output) {
    Xorwow generator;
    Trips trips;
    float sum = 0, squares = 0;
    for (int i = 0; i < draws; i += 2) {
        float x, y, radius;
        int tries = 0;
        do {
            x = int(curand(&generator.state)) * 0x1p-31f;
            y = int(curand(&generator.state)) * 0x1p-31f;
            radius = x * x + y * y;
            ++tries;
        } while (radius >= 1 || radius == 0);
        const float scale = sqrtf(-2 * logf(radius) / radius);
        sum += (x + y) * scale;
        squares += radius * scale * scale;
        if (COUNT) trips.add(tries);
    }
    ((float4*)output)[thread_number()] = {sum, squares, 2.f * trips.own, 2.f * trips.warp};
}

// Marsaglia and Tsang (2000). edges[0] is the width that the base layer would need as a rectangle.
template <bool COUNT> __device__ void ziggurat(int draws, float* output, const float* table) {
    __shared__ float edges[129];
    for (int i = threadIdx.x; i < 129; i += blockDim.x) edges[i] = table[i];
    __syncthreads();
    Xorwow generator;
    const auto uniform = [&] { return curand_uniform(&generator.state); };
    const auto height = [](float x) { return expf(-0.5f * x * x); };
    Trips trips;
    float sum = 0, squares = 0;
    for (int i = 0; i < draws; ++i) {
        float x;
        int tries = 0;
        for (;;) {
            const unsigned bits = curand(&generator.state), layer = bits & 127;
            x = int(bits & ~127u) * 0x1p-31f * edges[layer];
            ++tries;
            if (fabsf(x) < edges[layer + 1]) break;
            ++tries;
            if (layer == 0) {
                float beyond;
                do beyond = -logf(uniform()) / edges[1];
                while (-2 * logf(uniform()) < beyond * beyond);
                x = copysignf(edges[1] + beyond, x);
                break;
            }
            const float low = height(edges[layer]);
            if (low + uniform() * (height(edges[layer + 1]) - low) < height(x)) break;
        }
        sum += x;
        squares += x * x;
        if (COUNT) trips.add(tries);
    }
    ((float4*)output)[thread_number()] = {sum, squares, float(trips.own), float(trips.warp)};
}
extern "C" __global__ void polar_timed(int draws, float* output, const float*) {
    polar<false>(draws, output);
}
extern "C" __global__ void polar_counted(int draws, float* output, const float*) {
    polar<true>(draws, output);
}
extern "C" __global__ void ziggurat_timed(int draws, float* output, const float* table) {
    ziggurat<false>(draws, output, table);
}
extern "C" __global__ void ziggurat_counted(int draws, float* output, const float* table) {
    ziggurat<true>(draws, output, table);
}

// American puts of up to 1,023 steps: a block for each, with two levels in shared memory.
// A row of `options` is spot, strike, years, rate, yield and vol.
extern "C" __global__ void crr_in_shared_memory(const double* options, int steps, double* prices) {
    __shared__ double levels[2][1024], exercise[2048];
    const double* option = options + 6 * blockIdx.x;
    const double dt = option[2] / steps, jump = option[5] * sqrt(dt),
                 discount = exp(-option[3] * dt);
    const double up =
        discount * (exp((option[3] - option[4]) * dt) - exp(-jump)) / (2 * sinh(jump));
    const double down = discount - up;
    for (int i = threadIdx.x; i <= 2 * steps; i += blockDim.x)  // even and odd heights apart
        exercise[i % 2 * 1024 + i / 2] = option[1] - option[0] * exp((i - steps) * jump);
    __syncthreads();
    for (int j = threadIdx.x; j <= steps; j += blockDim.x)
        levels[steps % 2][j] = fmax(exercise[j], 0.0);
    for (int level = steps - 1; level >= 0; --level) {
        __syncthreads();
        const double* later = levels[(level + 1) % 2];
        const double* now = exercise + (steps - level) % 2 * 1024 + (steps - level) / 2;
        for (int j = threadIdx.x; j <= level; j += blockDim.x)
            levels[level % 2][j] = fmax(up * later[j + 1] + down * later[j], now[j]);
    }
    if (threadIdx.x == 0) prices[blockIdx.x] = levels[0][0];
}

// The clause convertible with each path's whole history in global memory, and its windows counted
// from there. Clauses are the usual ones: 15 of 30 at 1.3 and 0.85, and 30 in a row at 0.7.
struct BondDay {
    double accrued, floor, coupons_paid, share_discount, cash_discount, next_coupon;
};
struct Bond {
    double spot, strike, drift, deviation, final_cash, put_chance, reset_chance;
    int days, put_start;
};

template <class Real>
__device__ void convertible(const Bond& bond, const BondDay* days, Real* history, double* values) {
    const size_t paths = size_t(gridDim.x) * blockDim.x;
    Real* closes = history + thread_number();
    Philox generator;
    Real stock = bond.spot, strike = bond.strike;
    unsigned call_hits = 0;
    int put_from = bond.put_start, resets_from = 0;
    const auto count = [&](int from, int to, Real below) {
        int hits = 0;
        for (int day = max(from, to - 29); day <= to; ++day) hits += closes[day * paths] < below;
        return hits;
    };
    const auto reset = [&](int day, double chance) {
        if (curand_uniform(&generator.state) > chance) return false;
        Real sum = 0;
        for (int past = max(0, day - 19); past <= day; ++past) sum += closes[past * paths];
        const Real proposal = max(stock, sum / min(day + 1, 20));
        if (proposal >= strike) return false;
        strike = proposal;
        resets_from = day + 1;
        put_from = max(put_from, day + 1);
        return true;
    };
    for (int day = 0;; ++day) {
        const BondDay& today = days[day];
        const auto end = [&](double cash, bool may_convert) {
            const double parity = 100.0 * stock / strike;
            values[thread_number()] =
                today.coupons_paid + (may_convert && parity >= cash ? parity * today.share_discount
                                                                    : cash * today.cash_discount);
        };
        if (day == bond.days) return end(bond.final_cash, true);
        closes[day * paths] = stock;
        call_hits = (call_hits << 1 | (stock >= Real(1.3) * strike)) & 0x3fffffff;
        if (__popc(call_hits) >= 15) return end(100 + today.accrued, true);
        if (count(put_from, day, Real(0.7) * strike) == 30 && !reset(day, bond.put_chance)) {
            if (100 + today.accrued > max(100.0 * stock / strike, today.floor))
                return end(100 + today.accrued, false);
            put_from = int(today.next_coupon);
        }
        if (count(resets_from, day, Real(0.85) * strike) >= 15) {
            reset(day, bond.reset_chance);
            resets_from = day + 1;
        }
        const Real z = sizeof(Real) == 8 ? curand_normal_double(&generator.state)
                                         : curand_normal(&generator.state);
        stock *= exp(Real(bond.drift) + Real(bond.deviation) * z);
    }
}
extern "C" __global__ void convertible_double(Bond bond, const BondDay* days, double* history,
                                              double* values) {
    convertible(bond, days, history, values);
}
extern "C" __global__ void convertible_mixed(Bond bond, const BondDay* days, float* history,
                                             double* values) {
    convertible(bond, days, history, values);
}
