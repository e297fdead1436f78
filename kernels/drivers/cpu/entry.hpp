// Turns a warp program, `void program(const Arguments&, i64 warp)`, into a function over a range
// of warps. Python deals the ranges to its threads.
#pragma once

namespace re {

// Far tails decay into subnormal numbers, which are a hundred times slower and worth nothing.
struct FlushSubnormals {
#ifdef __x86_64__
    const u32 saved = __builtin_ia32_stmxcsr();
    FlushSubnormals() { __builtin_ia32_ldmxcsr(saved | 0x8040); }
    ~FlushSubnormals() { __builtin_ia32_ldmxcsr(saved); }
#endif
};

}  // namespace re

#define ENTRY(name, Arguments, ...)                                               \
    extern "C" WHOLE void name(const Arguments* arguments, i64 first, i64 end) {  \
        [[maybe_unused]] const re::FlushSubnormals flush;                         \
        for (i64 warp = first; warp < end; ++warp) __VA_ARGS__(*arguments, warp); \
    }
