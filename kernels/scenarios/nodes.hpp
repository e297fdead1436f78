// Orders an underlying's scenarios so that each is the one that those before it say least about,
// and makes the functions by which any price can be read from its values at the first few.
//
// A price is taken for a Gaussian process over the scenarios' moves, and this is the pivoted
// Cholesky factor of its covariance: the "P-greedy" points of De Marchi, Schaback and Wendland
// (2005), with their Newton basis. Each function is zero at all earlier nodes, so more nodes only
// add terms. Point 0 is the base market, and the first node.
#pragma once
#include "core/math.hpp"
#include "records/NodesLaunch"

namespace re {

class NodeOrder {
    using Wide = Lanes<double>;

    // One part of the covariance: a deviation, as a share of the spot, and the moves over which it
    // is forgotten. A sharp feature of a price is also a small one.
    struct Scale {
        double size, spot, others;
    };
    static constexpr double ROUGHNESS = 3e-6;  // of a method's own error, from cell to cell
    static constexpr double TAKEN = -1;

public:
    // A warp for each order that is to be taken further.
    static INLINE void extend(const NodesLaunch& launch, i64 warp) {
        const NodeOrder order(launch, launch.chosen[warp]);
        ROLLED for (int k = launch.first; k < launch.end; ++k) order.add(k);
    }

private:
    const NodeTables& tables;
    const double* moves;
    double *basis, *doubts, *distances, *gaps;
    i32* nodes;
    double kink;
    int factors, width;

    INLINE NodeOrder(const NodesLaunch& launch, i64 order)
        : tables(launch.tables),
          moves(launch.moves + order * launch.factors * tables.width),
          basis(tables.basis + order * tables.most * tables.width),
          doubts(launch.scratch + 2 * order * tables.width),
          distances(doubts + tables.width),
          gaps(launch.gaps + order * tables.most),
          nodes(tables.nodes + order * tables.most),
          kink(launch.kinks[order]),
          factors(launch.factors),
          width(tables.width) {}

    // `others` is a squared distance, over every factor but the spot.
    SHARED_CODE Wide covariance(const Wide& spot, const Wide& other_spot,
                                const Wide& others) const {
        const Wide apart = square(spot - other_spot);
        const auto part = [&](Scale scale) LAMBDA {
            const Wide distance =
                apart * (1 / square(scale.spot)) + others * (1 / square(scale.others));
            return exp(-0.5 * min(distance, Wide(200))) * square(scale.size);
        };
        const Wide smooth = part({0.3, 0.41, 1}) + part({5e-3, 0.123, 0.7}) +
                            part({8e-5, 0.037, 0.5}) + part({1.4e-6, 0.011, 0.35});
        if (kink == UNBOUNDED) return smooth;
        const auto bent = [&](const Wide& move) LAMBDA { return abs(move - kink) - abs(kink); };
        return smooth + bent(spot) * bent(other_spot) * part({0.03, 0.3, 1});
    }

    // The point in most doubt, and of several the first. With none left, the base market.
    INLINE int next_node() const {
        Wide most = TAKEN, place = 0;
        UNROLL_ON_GPU_BY(8)
        for (int first = 0; first < width; first += LANES) {
            const Wide doubt = load_lanes(doubts + first);
            place = select(doubt > most, convert<double>(lane_index() + first), place);
            most = max(most, doubt);
        }
        return int(-largest(select(most == Wide(largest(most)), -place, Wide(-UNBOUNDED))));
    }
    static INLINE double largest(Wide values) {
        UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2)
            values = max(values, from_higher_lane(values, distance));
        return broadcast(values, 0);
    }

    INLINE void add(int k) const {
        const int node = k ? next_node() : 0;
        const double own = k ? positive_part(doubts[node]) + square(ROUGHNESS)
                             : broadcast(covariance(0, 0, 0), 0);
        const double pivot = sqrt(own);
        sync_lanes();
        Wide gap = 0;
        ROLLED for (int first = 0; first < width; first += LANES) {
            const Wide spot = load_lanes(moves + first);
            Wide others = 0;
            UNROLL_ON_GPU_BY(4)
            for (int f = 1; f < factors; ++f)
                others += square(load_lanes(moves + i64(f) * width + first) -
                                 moves[i64(f) * width + node]);
            Wide value = covariance(spot, moves[node], others);
            UNROLL_ON_GPU_BY(8)  // so that the reads overlap
            for (int j = 0; j < k; ++j)
                value = fma(load_lanes(basis + i64(j) * width + first),
                            Wide(-basis[i64(j) * width + node]), value);

            // Scenarios that move nothing are taken with the base, so their P&L is exactly zero.
            const Wide doubt = k ? load_lanes(doubts + first) : covariance(spot, spot, 0);
            const Mask here = lane_index() + first == node;
            const Mask taken = k ? doubt == Wide(TAKEN) : others + abs(spot) == Wide(0);
            value = select(here, Wide(pivot), select(taken, Wide(0), value / pivot));
            store_lanes(basis + i64(k) * width + first, value);
            store_lanes(doubts + first,
                        select(here | taken, Wide(TAKEN), positive_part(doubt - square(value))));

            Wide distance = abs(spot - moves[node]);
            if (k) distance = min(distance, load_lanes(distances + first));
            store_lanes(distances + first, distance);
            gap = max(gap, distance);
        }
        const double widest = largest(gap);
        once_per_warp([&]() LAMBDA {
            nodes[k] = node;
            gaps[k] = widest;
        });
        sync_lanes();
    }
};

}  // namespace re
