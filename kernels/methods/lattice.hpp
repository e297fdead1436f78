// The Cox-Ross-Rubinstein tree, for flat markets without cash dividends.
//
// A warp holds up to 1,024 nodes in registers, consecutive ones in each lane, and deals them out
// again as the tree narrows. Deeper trees first shrink in global memory, a trapezoid tile per warp.
// Calls are priced as the symmetric put, whose values stay bounded however deep the tree.
#pragma once
#include "core/cells.hpp"
#include "core/normal.hpp"
#include "records/LatticeLaunch"

namespace re {

// A put of unit strike. Node j of level n has had j of its n moves up.
struct Tree {
    double scale, spot, market_spot, log_up, up_weight, down_weight, step_rate, step_drift;
    double exercise_strike;  // far below zero for a European, which never exercises
    bool call;
    Status status;

    INLINE Tree(const Market& market, double sign, double strike, bool american, int steps) {
        const FlatMarket flat(market);
        call = sign > 0;
        market_spot = flat.spot;
        strike = max(strike, 1e-100);
        scale = call ? flat.spot : strike;
        spot = call ? strike / flat.spot : flat.spot / strike;
        step_rate = (call ? flat.rate_time - flat.drift_time : flat.rate_time) / steps;
        step_drift = (call ? -flat.drift_time : flat.drift_time) / steps;
        log_up = max(1e-9, sqrt(flat.variance / steps));
        const double chance = (exp(step_drift) - exp(-log_up)) / (2 * sinh(log_up));
        up_weight = exp(-step_rate) * chance;
        down_weight = exp(-step_rate) - up_weight;
        exercise_strike = american ? 1 : -UNBOUNDED;
        status = market.check();
        // A smaller down weight would overflow the 128 steps of a roll_back.
        if (!status && !(chance >= 0 && down_weight > 1. / 64)) status = UNSTABLE;
    }

    template <class V> INLINE V level_at(int level, const V& node) const {
        return exp(clamp((2 * node - level) * log_up, V(-500), V(500))) * spot;
    }
    // With `smoothed`, one Black-Scholes step stands in for the last level (Broadie and Detemple).
    template <class V> INLINE V leaf(int level, const V& node, bool smoothed) const {
        const V stock = level_at(level, node);
        if (!smoothed) return positive_part(1 - stock);
        const V d = (log(stock) + step_drift) / log_up - 0.5 * log_up;
        const V held = normal_cdf(-d) - stock * exp(step_drift) * normal_cdf(-d - log_up);
        return max(held * exp(-step_rate), exercise_strike - stock);
    }
    template <class V> INLINE V node(const V& down, const V& up, const V& exercise) const {
        return max(fma(up, V(up_weight), down * down_weight), exercise);
    }

    // From the three nodes of level 2.
    INLINE Value root(const double* nodes) const {
        double first[2];
        for (int j = 0; j < 2; ++j)
            first[j] = node(nodes[j], nodes[j + 1], exercise_strike - level_at(1, double(j)));
        const double price = node(first[0], first[1], exercise_strike - spot);
        const double low = level_at(2, 0.0), high = level_at(2, 2.0);
        const double slope = (first[1] - first[0]) / (level_at(1, 1.0) - level_at(1, 0.0));
        const double bend =
            2 * ((nodes[2] - nodes[1]) / (high - spot) - (nodes[1] - nodes[0]) / (spot - low)) /
            (high - low);
        if (!call) return {scale * price, slope, bend / scale};
        return {scale * price, price - spot * slope, spot * spot * bend / market_spot};
    }
};

// Takes the 32 * PER_LANE nodes from `first_node` back from one level to an earlier one. Each step
// spoils one more node at the top, which lacks its upper neighbour. Values are counted in a unit
// that shrinks by the down weight at each step, which saves a multiplication at every node.
template <int PER_LANE>
INLINE void roll_back(const Tree& tree, Lanes<double> (&values)[PER_LANE], int first_node,
                      int level, int target) {
    using V = Lanes<double>;
    double spread[PER_LANE] = {-1};  // minus each node's stock over the lane's first
    const double up = exp(tree.log_up);
    UNROLL for (int i = 1; i < PER_LANE; ++i) spread[i] = spread[i - 1] * (up * up);
    V stock = tree.level_at(level, convert<double>(lane_index() * PER_LANE + first_node));
    const double growth = 1 / tree.down_weight, ratio = tree.up_weight * growth;
    double strike = tree.exercise_strike, unit = 1;
    ROLLED for (; level > target; --level) {
        stock *= up * growth;
        strike *= growth;
        unit *= tree.down_weight;
        const V beyond = from_higher_lane(values[0], 1);
        UNROLL for (int i = 0; i < PER_LANE; ++i) {
            const V above = i + 1 < PER_LANE ? values[(i + 1) % PER_LANE] : beyond;
            const V held = fma(above, V(ratio), values[i]);
            values[i] = held + quick_positive_part(fma(stock, V(spread[i]), V(strike)) - held);
        }
    }
    UNROLL for (int i = 0; i < PER_LANE; ++i) values[i] *= unit;
}

template <class Product> struct Lattice {
    using V = Lanes<double>;
    static constexpr int TOP_NODES = 1024, TILE_PER_LANE = 8, TILE_NODES = LANES * TILE_PER_LANE;

    // A warp for each 32 nodes of each tree.
    static INLINE void leaves(const LatticeLaunch& launch, i64 warp) {
        const Piece piece(launch, warp, LANES);
        const V nodes = convert<double>(lane_index() + piece.first);
        store_lanes(piece.target, piece.tree.leaf(launch.level, nodes, launch.smoothed));
    }

    // One level a launch, through global memory. A warp for each 32 nodes.
    static INLINE void wavefront(const LatticeLaunch& launch, i64 warp) {
        const Piece piece(launch, warp, LANES);
        const Tree& tree = piece.tree;
        const V stock =
            tree.level_at(launch.level - 1, convert<double>(lane_index() + piece.first));
        store_lanes(piece.target, tree.node(load_lanes(piece.source), load_lanes(piece.source + 1),
                                            tree.exercise_strike - stock));
    }

    // Up to half a tile of levels a launch. Tiles overlap by half, and keep their lower half.
    static INLINE void tile(const LatticeLaunch& launch, i64 warp) {
        const Piece piece(launch, warp, TILE_NODES / 2);
        V values[TILE_PER_LANE];
        const Lanes<i32> first = lane_index() * TILE_PER_LANE;
        UNROLL for (int i = 0; i < TILE_PER_LANE; ++i) values[i] = gather(piece.source + i, first);
        roll_back(piece.tree, values, piece.first, launch.level, launch.target_level);
        each_lane([&](int lane) LAMBDA {
            if (lane >= LANES / 2) return;
            UNROLL for (int i = 0; i < TILE_PER_LANE; ++i)
                piece.target[lane * TILE_PER_LANE + i] = lane_value(values[i], lane);
        });
    }

    // A warp for each tree, from a level of at most 1,023, or from its leaves if there is no
    // source.
    static INLINE void top(const LatticeLaunch& launch, i64 cell) {
        const Tree tree = tree_of(launch, cell);
        double* nodes = warp_memory<Lattice, double, TOP_NODES + LANES>();
        for (int first = 0; first <= TOP_NODES; first += LANES) {
            V values = 0;
            if (first <= launch.level && launch.source)
                values = load_lanes(launch.source + cell * launch.stride + first);
            else if (first <= launch.level)
                values =
                    tree.leaf(launch.level, convert<double>(lane_index() + first), launch.smoothed);
            store_lanes(nodes + first, values);
        }
        int level = launch.level;
        if constexpr (ON_GPU)
            narrow<32, 28, 24, 20, 16, 13, 10, 7, 5, 3, 2, 1>(tree, nodes, level);
        else
            sweep(tree, nodes, level);
        sync_lanes();
        once_per_warp(
            [&] { report(launch.results, cell, tree.status ? tree.status : tree.root(nodes)); });
    }

    // The textbook loop, a node at a time. A warp for each tree, of which one lane works.
    static INLINE void serial(const LatticeLaunch& launch, i64 cell) {
        const Tree tree = tree_of(launch, cell);
        double* nodes = launch.target + cell * launch.stride;
        const double two_up = exp(2 * tree.log_up);
        once_per_warp([&] {
            for (int level = launch.level - 1; level >= 2; --level) {
                double stock = 0;
                for (int j = 0; j <= level; ++j) {
                    stock = j % 64 ? stock * two_up : tree.level_at(level, double(j));
                    nodes[j] = tree.node(nodes[j], nodes[j + 1], tree.exercise_strike - stock);
                }
            }
            report(launch.results, cell, tree.status ? tree.status : tree.root(nodes));
        });
    }

private:
    static INLINE Tree tree_of(const LatticeLaunch& launch, i64 cell) {
        const auto& terms = terms_of<Product>(launch.cells, cell / launch.cells.scenarios);
        return Tree(market_of(launch.cells, cell), terms.sign, terms.strike,
                    Product::EXERCISES_EARLY, launch.steps);
    }

    // A warp's part of one level of one tree.
    struct Piece {
        Tree tree;
        int first;
        const double* source;
        double* target;

        INLINE Piece(const LatticeLaunch& launch, i64 warp, int nodes)
            : tree(tree_of(launch, warp / launch.pieces)),
              first(int(warp % launch.pieces) * nodes) {
            const i64 offset = warp / launch.pieces * launch.stride + first;
            source = launch.source + offset;
            target = launch.target + offset;
        }
    };

    // Rolls back with PER_LANE nodes in each lane until the level fits the next, smaller, size.
    template <int PER_LANE, int NEXT = 0, int... SMALLER>
    static INLINE void narrow(const Tree& tree, double* nodes, int& level) {
        const int target = NEXT ? LANES * NEXT - 1 : 2;
        if (level > target) {
            V values[PER_LANE];
            const Lanes<i32> first = lane_index() * PER_LANE;
            sync_lanes();
            UNROLL for (int i = 0; i < PER_LANE; ++i) values[i] = gather(nodes + i, first);
            roll_back(tree, values, 0, level, target);
            UNROLL for (int i = 0; i < PER_LANE; ++i) scatter(nodes + i, first, values[i]);
            level = target;
        }
        if constexpr (NEXT > 0) narrow<NEXT, SMALLER...>(tree, nodes, level);
    }

    // A CPU has too few registers for a tree, but its first-level cache holds one.
    static INLINE void sweep(const Tree& tree, double* nodes, int level) {
        const double up = exp(tree.log_up), stride = exp(2 * LANES * tree.log_up);
        V bottom = tree.level_at(level, convert<double>(lane_index()));
        while (--level >= 2) {
            V stock = bottom *= up;
            for (int first = 0; first <= level; first += LANES, stock *= stride)
                store_lanes(nodes + first,
                            tree.node(load_lanes(nodes + first), load_lanes(nodes + first + 1),
                                      tree.exercise_strike - stock));
        }
    }
};

}  // namespace re
