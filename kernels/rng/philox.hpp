// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and the layout of our counters.
#pragma once
#include "core/math.hpp"
#include "records/Key"

namespace re {

using Words = Lanes<u32>;

INLINE void philox(const Key& key, Words (&words)[4]) {
    UNROLL for (u32 round = 0; round < 10; ++round) {
        Words high0, low0, high2, low2;
        multiply_wide(words[0], 0xD2511F53u, high0, low0);
        multiply_wide(words[2], 0xCD9E8D57u, high2, low2);
        words[0] = high2 ^ words[1] ^ (key.low + round * 0x9E3779B9u);
        words[1] = low2;
        words[2] = high0 ^ words[3] ^ (key.high + round * 0xBB67AE85u);
        words[3] = low0;
    }
}

// The two decisions are a payoff's own to use.
enum Purpose : u32 { DIFFUSION, FIRST_DECISION, SECOND_DECISION, EXTREMUM, SCRAMBLE, RESEED };

// The paths that a warp is running. A draw depends on nothing else, so it is the same on any
// worker, in any shard and in any launch.
struct Stream {
    Key key;
    Words path, batch;  // `path` counts within the batch
    bool pilot;

    // The counter is (position, path, batch, purpose | factor << 8 | pilot << 16).
    SHARED_CODE void draw(Purpose purpose, u32 factor, const Words& position,
                          Words (&words)[4]) const {
        words[0] = position;
        words[1] = path;
        words[2] = batch;
        words[3] = u32(purpose) | factor << 8 | u32(pilot) << 16;
        philox(key, words);
    }

    // Strictly between 0 and 1, in either precision.
    template <class Real> INLINE Lanes<Real> uniform(Purpose purpose, const Words& position) const {
        Words words[4];
        draw(purpose, 0, position, words);
        const Lanes<Real> whole = convert<Real>(reinterpret<i32>(words[0] >> 9));
        return (whole + Real(0.5)) * Real(0x1p-23);
    }
};

}  // namespace re
