// A jump to default, whose hazard is a power of the stock, over one span of time.
#pragma once
#include "methods/grid/axis.hpp"

namespace re {

struct Jumps {
    double at_anchor, most;  // the hazard's integral where the stock is at `anchor`, and its cap
    double anchor, elasticity;
    double drop;      // the share of the stock that default takes, which its drift makes up for
    double followed;  // how much of that drift the axis follows
    double growth;    // the axis's, half way through
    Linear salvage;   // the holder gets the larger of these shares and this cash

    // A negative spread is not magnified.
    INLINE bool is_flat() const { return elasticity == 0 || at_anchor <= 0; }
    // Of the hazard at `stock` to that at the anchor.
    INLINE Lanes<float> ratio(const Wide& stock) const {
        const Wide level = clamp(stock * (1 / anchor), Wide(1e-30), Wide(1e30));
        const Lanes<float> power = log2(convert<float>(level)) * float(-elasticity);
        return exp2(select(convert<float>(level) > 1e-30f, min(power, Lanes<float>(126)),
                           Lanes<float>(126)));
    }
    INLINE Wide hazard(const Wide& stock) const {
        return min(Wide(most),
                   is_flat() ? Wide(at_anchor) : convert<double>(ratio(stock)) * at_anchor);
    }
    INLINE Wide recovered(const Wide& stock) const {
        return max(Wide(salvage.cash), stock * salvage.shares);
    }

    struct Node {
        Wide lower, upper;  // its neighbours' weights
        Wide lost, recovered;
    };

    // Calls body(i, node), for `share` of a step. Where the drift outruns the diffusion, just
    // enough more is added to keep the weights positive.
    template <int M, class Body>
    INLINE void each_node(const Axis<M>& axis, NodeHazards<M>& known, double variance, double share,
                          Body body) const {
        const auto label = [&](int i) LAMBDA {
            return i == 0 && axis.absorbs ? select(lane_index() == 0, Wide(0), axis.node[0])
                                          : axis.unpaid(i);
        };
        const bool flat = is_flat();
        if (!flat && !known.filled) {
            UNROLL_ON_GPU for (int i = 0; i < M; ++i) known.ratios[i] = ratio(label(i));
            known.filled = true;
        }
        const double scale = share * at_anchor * (flat ? 1 : exp(-elasticity * log(growth)));
        axis.with_neighbours(axis.node, [&](int i, const Wide& below, const Wide& above) LAMBDA {
            const Wide level = label(i), stock = level * growth;
            const Wide lost = min(Wide(share * most),
                                  flat ? Wide(scale) : convert<double>(known.ratios[i]) * scale);
            const Wide diffusion = level * level * (0.5 * share * variance);
            const Wide flow = level * fma(lost, Wide(0.5 * drop), Wide(-0.5 * share * followed));
            const Wide down = axis.node[i] - below, up = above - axis.node[i];
            Wide lower = fma(-flow, up, diffusion), upper = fma(flow, down, diffusion);
            const Wide lacking = positive_part(-min(lower, upper));
            lower = (lower + lacking) * axis.below[i];
            upper = (upper + lacking) * axis.above[i];
            if (i == 0)
                upper = select(lane_index() == 0, positive_part(2 * flow) * reciprocal(up), upper);
            if (i == M - 1)
                lower = select(lane_index() == LANES - 1,
                               positive_part(-2 * flow) * reciprocal(down), lower);
            body(i, Node{lower, upper, lost, lost * recovered(stock)});
        });
    }
};

}  // namespace re
