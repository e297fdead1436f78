// Dupire's local volatility, from the shocked surface, in Gatheral's form.
//
// It needs two derivatives in strike, so each smile is a natural cubic spline in log strike that
// levels off smoothly beyond its quotes. Total variance is linear in time at fixed moneyness.
#pragma once
#include "core/market.hpp"

namespace re {

class LocalVariance {
public:
    // For the interval between two smiles that holds `time`.
    INLINE LocalVariance(const Market& market, double time) : market(market) {
        const int count = market.base.smiles.count, next = count ? market.smiles_before(time) : 0;
        if (!count) return;
        const Market today(market.cells, &market.base - market.cells.underliers,
                           unaged(market.shock));
        left = &market.smile(max(next - 1, 0));
        right = &market.smile(min(next, count - 1));
        const double origin = log(market.spot / market.smile_shift());
        left_forward = origin + today.log_growth(left->time);
        right_forward = origin + today.log_growth(right->time);
        aged = market.log_growth(time) - today.log_growth(time);
        if (left == right) {
            left_rate = 1 / left->time;
            left_weight = max(time, 1e-8) * left_rate;
        } else {
            right_rate = 1 / (right->time - left->time);
            left_rate = -right_rate;
            right_weight = (time - left->time) * right_rate;
            left_weight = 1 - right_weight;
        }
    }

    // Per year, where log(S / forward) is `moneyness`.
    OUTLINE double at(double moneyness) const {
        if (!left) return square(market.shocked_vol(market.base.vol));
        const double k = moneyness + aged;
        const Jet early = total_variance(*left, left_forward + k);
        const Jet late = left == right ? early : total_variance(*right, right_forward + k);
        const double w = max(1e-16, left_weight * early.value + right_weight * late.value);
        const double slope = left_weight * early.slope + right_weight * late.slope;
        const double curvature = left_weight * early.curvature + right_weight * late.curvature;
        const double density = square(1 - 0.5 * k * slope / w) -
                               0.25 * square(slope) * (1 / w + 0.25) + 0.5 * curvature;
        // Trades are refused if the quotes hold arbitrage; these floors guard the far wings.
        return positive_part(left_rate * early.value + right_rate * late.value) /
               max(0.02, density);
    }

private:
    struct Jet {
        double value, slope, curvature;
    };

    const Market& market;
    const Smile *left = nullptr, *right = nullptr;
    double left_forward = 0, right_forward = 0, aged = 0;
    double left_weight = 0, right_weight = 0, left_rate = 0, right_rate = 0;

    static INLINE Shock unaged(Shock shock) {
        shock.elapsed = 0;
        shock.spot_bump = shock.vol_bump = shock.time_bump = 0;  // already folded in
        return shock;
    }

    INLINE Jet spline(const Smile& smile, double log_strike) const {
        const Quote* quotes = market.cells.quotes + smile.quotes.start;
        const int count = smile.quotes.count;
        if (count == 1) return {quotes[0].vol, 0, 0};
        const double inside = clamp(log_strike, quotes[0].log_strike, quotes[count - 1].log_strike);
        const int next =
            max(1, count_below(quotes, count, inside, [](const Quote& q) { return q.log_strike; }));
        const Quote &a = quotes[next - 1], &b = quotes[next];
        const double width = b.log_strike - a.log_strike, x = inside - a.log_strike;
        const double third = (b.curvature - a.curvature) / width;
        const double first = (b.vol - a.vol) / width - width * (2 * a.curvature + b.curvature) / 6;
        const Jet vol = {a.vol + x * (first + x * (a.curvature / 2 + x * third / 6)),
                         first + x * (a.curvature + x * third / 2), a.curvature + x * third};
        if (inside == log_strike) return vol;

        const double reach =
            min(2 * vol.value * sqrt(smile.time), 0.5 * vol.value / max(1e-12, abs(vol.slope))) +
            1e-12;
        const double u = (log_strike - inside) / reach, damping = 1 / sqrt(1 + u * u);
        const double slope = vol.slope * damping * damping * damping;
        return {vol.value + vol.slope * reach * u * damping, slope,
                -3 * slope * u * damping * damping / reach};
    }

    INLINE Jet total_variance(const Smile& smile, double log_strike) const {
        const Jet quoted = spline(smile, log_strike);
        const double ratio = 1 + market.shock.vol_ratio, vol = market.shocked_vol(quoted.value);
        const double slope = ratio * quoted.slope, curvature = ratio * quoted.curvature;
        return {smile.time * vol * vol, 2 * smile.time * vol * slope,
                2 * smile.time * (slope * slope + vol * curvature)};
    }
};

// Log-Euler steps. Each step tabulates its deviation over the levels that paths can have reached.
template <class Real> struct LocalVol {
    using V = Lanes<Real>;
    static constexpr int FACTORS = 1, NODES = 126;
    static constexpr bool LOGNORMAL = false;

    struct Constants {};
    struct Step {
        Real drift, nodes_per_unit, deviation[NODES];
    };

    static INLINE Status prepare(const Market& market, double, Constants&) {
        return market.check_term_structure();
    }
    static INLINE void prepare_step(const Market& market, double start, double end, Step& step) {
        const double length = market.remaining(end) - market.remaining(start);
        const double reach = 7 * sqrt(market.variance(end)) + 1e-6,
                     spacing = 2 * reach / (NODES - 1);
        const LocalVariance local(market, end - 0.5 * length);
        step.drift = Real(LOG2E * market.log_growth(end));
        step.nodes_per_unit = Real(LN2 / spacing);
        ROLLED for (int i = 0; i < NODES; ++i)
            step.deviation[i] = Real(sqrt(length * local.at(i * spacing - reach)));
    }

    V noise;

    INLINE void start(const Constants&) { noise = 0; }
    INLINE V advance(const Constants&, const Step& step, const V (&z)[FACTORS]) {
        const V place = clamp(fma(noise, V(step.nodes_per_unit), V(Real(0.5 * (NODES - 1)))), V(0),
                              V(Real(NODES - 1.001)));
        const Lanes<i32> node = convert<i32>(place);
        const V below = gather(step.deviation, node), above = gather(step.deviation + 1, node);
        const V deviation = fma(place - convert<Real>(node), above - below, below);
        noise = fma(deviation * fma(deviation, V(Real(-0.5)), z[0]), V(Real(LOG2E)), noise);
        return square(deviation * Real(LOG2E));
    }
};

}  // namespace re
