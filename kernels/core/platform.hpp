// The few words that differ between NVRTC and the system compiler, and the lane types.
//
// Every kernel is a program for one warp: 32 lanes in lockstep. On the GPU a lane is a thread, and
// Lanes<T> is plain T. On the CPU Lanes<T> is 32 values in vector registers. Code outside
// drivers/ therefore branches only on uniform values, and chooses between lanes with select().
#pragma once

using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using u8 = unsigned char;

constexpr int LANES = 32;

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;

#ifdef __CUDACC_RTC__
#include "drivers/cuda/lanes.hpp"
#include "drivers/cuda/elementary.hpp"
#include "drivers/cuda/entry.hpp"
#else
#include "drivers/cpu/lanes.hpp"
#include "drivers/cpu/warp.hpp"
#include "drivers/cpu/elementary.hpp"
#include "drivers/cpu/entry.hpp"
#endif
