// European payoffs under Heston's model, by Lewis's Fourier integral along Im u = -1/2.
//
// What is integrated is the difference from Black-Scholes with the same mean variance. That removes
// the poles at +-i/2, and makes the integrand vanish as the volatility of variance does.
#pragma once
#include "core/complex.hpp"
#include "methods/formula.hpp"
#include "models/heston.hpp"

namespace re {

// E[(S_T / F)^(1/2 + iu)], arranged so that the logarithm keeps its branch and xi may be zero.
OUTLINE Complex heston_transform(const HestonParameters heston, double years, double u) {
    const double quadratic = u * u + 0.25, xi2 = square(heston.xi);
    const Complex pull(heston.kappa - 0.5 * heston.rho * heston.xi, -heston.rho * heston.xi * u);
    const Complex root = complex_sqrt(pull * pull + xi2 * quadratic);
    const Complex reach = years * decay_ratio(root * years);
    const Complex limit = (pull + root).norm() > 0 ? -quadratic / (pull + root) : Complex(0);
    const Complex bend = 0.5 * xi2 * limit * reach;
    const Complex from_theta =
        heston.kappa * heston.theta * limit * (years - reach * log_ratio(bend));
    return complex_exp(from_theta - 0.5 * heston.v0 * quadratic * reach / (1 + bend));
}

// What Heston adds, undiscounted, to a call and to the chance of finishing above the strike.
struct FourierCorrection {
    double call = 0, probability = 0;
    bool converged = false;

    INLINE FourierCorrection(const FormulaLaunch& launch, const HestonParameters& heston,
                             double years, double variance, double forward, double strike) {
        converged = variance < 1e-20 || strike <= 0;
        const double moneyness = converged ? 0 : log(forward / strike);
        double start = 0, width = min(1.0, 1 / sqrt(variance)), turning = abs(moneyness);
        for (int panel = 0; panel < 20000 && !converged; ++panel) {
            // A panel holds at most two waves, and grows no faster than its distance from zero.
            width = min(width, 4 * PI / max(turning, 1e-9));
            double largest = 0;
            Complex previous = 1;
            for (int i = 0; i < launch.quadrature_size; ++i) {
                const double u = start + width * launch.quadrature[i].time;
                const double weight = width * launch.quadrature[i].value, quadratic = u * u + 0.25;
                const Complex transform = heston_transform(heston, years, u);
                const Complex gap = transform - exp(-0.5 * variance * quadratic);
                const Complex term = complex_exp(Complex(0, u * moneyness)) * gap;
                call -= weight * term.real / quadratic;
                probability += weight * (0.5 * term.real + u * term.imaginary) / quadratic;
                largest = max(largest, transform.norm());
                if (i == launch.quadrature_size / 2 && transform.norm() > 1e-200) {
                    const Complex turn = transform / previous;
                    const double step = launch.quadrature[i].time - launch.quadrature[i - 1].time;
                    turning =
                        abs(moneyness) + abs(angle_of(turn.real, turn.imaginary)) / (width * step);
                }
                previous = transform;
            }
            start += width;
            width = start;
            converged = largest < 1e-20 && variance * start * start > 50;
        }
        call *= sqrt(forward * strike) / PI;
        if (strike > 0) probability *= sqrt(forward / strike) / PI;
    }
};

template <class Product> INLINE void heston_formula(const FormulaLaunch& launch, i64 warp) {
    by_formula<Product>(launch, warp, [&](const auto& terms, const Market& market) -> Value {
        const ShockedHeston heston(market);
        if (heston.status) return heston.status;
        const double years = market.remaining(market.years), forward = market.forward(market.years);
        const double variance = heston.mean_total_variance(years);
        const FourierCorrection correction(launch, heston, years, variance, forward, terms.strike);
        if (!correction.converged) return NOT_CONVERGED;

        const auto payoff = Product::payoff(terms);
        // Puts differ from calls by a forward or a bond, which need no correction.
        const double jump = payoff.shares * terms.strike + payoff.cash;
        const double extra =
            payoff.sign * (payoff.shares * correction.call + jump * correction.probability);
        return market.discount(market.years) *
               positive_part(payoff.mean(forward, variance) + extra);
    });
}

}  // namespace re
