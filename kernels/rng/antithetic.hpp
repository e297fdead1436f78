// Makes each odd path the mirror image of the even one before it.
#pragma once
#include "rng/box_muller.hpp"

namespace re {

// With SHARED_POOL the lanes hold different draws whatever their path numbers, so a mirror image
// takes its neighbour's.
template <class Real, class Normals, bool SHARED_POOL> struct Antithetic {
    using V = Lanes<Real>;
    using Storage = typename Normals::Storage;
    Normals normals;
    Mask mirrored;

    INLINE void start(Stream stream, u32 factor, const PathShape& shape, Storage& storage) {
        mirrored = (stream.path & 1u) == 1u;
        stream.path = stream.path >> 1;
        normals.start(stream, factor, shape, storage);
    }
    INLINE void next(V (&z)[4], Storage& storage) {
        normals.next(z, storage);
        UNROLL for (int i = 0; i < 4; ++i)
            z[i] = select(mirrored, -(SHARED_POOL ? from_lower_lane(z[i], 1) : z[i]), z[i]);
    }
};

}  // namespace re
