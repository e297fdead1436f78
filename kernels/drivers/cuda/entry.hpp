// Turns a warp program, `void program(const Arguments&, i64 warp)`, into a CUDA kernel.
#pragma once

#ifndef RESIDENT_BLOCKS
#define RESIDENT_BLOCKS 1
#endif

#define ENTRY(name, Arguments, ...)                                                          \
    extern "C" __global__ void __launch_bounds__(LANES * re::WARPS_PER_BLOCK, RESIDENT_BLOCKS) \
    name(const __grid_constant__ Arguments arguments, i64 warps) {                           \
        /* The shuffle tells the compiler that the index is uniform across the warp. */      \
        const int in_block = re::broadcast(int(threadIdx.x / LANES), 0);                     \
        const i64 warp = i64(blockIdx.x) * re::WARPS_PER_BLOCK + in_block;                   \
        if (warp < warps) __VA_ARGS__(arguments, warp);                                      \
    }
