// Several underlyings, each under the same one-stock model on its own market.
//
// Independent draws belong to the legs in the order of their names, each from its own stream, and
// the matrix is factorised in that order. So the order in which a row lists them changes no path.
#pragma once
#include "methods/payoff.hpp"

namespace re {

template <class Real, class One, int N> struct Correlated {
    using V = Lanes<Real>;
    static constexpr int EACH = One::FACTORS, FACTORS = N * EACH, LEGS = N;
    static constexpr bool LOGNORMAL = false;

    struct Constants {
        typename One::Constants legs[N];
        Real mixing[N][N];  // by leg, and by the rank of the draw
        Key keys[N];        // by rank
    };
    struct Contents {
        typename One::Step legs[N];
        int pays;           // whether any leg does
        Real dividends[N];  // in units of each leg's spot
    };
    // A whole number of the legs' own steps, by which a table finds an earlier one.
    static constexpr int ONE = sizeof(typename One::Step), WIDTH = sizeof(Contents) / ONE + 1;
    struct Step : Contents {
        static constexpr Real drift = Real(-0.0);
        char padding[WIDTH * ONE - sizeof(Contents)];
    };

    // A shock may leave the matrix indefinite. Each row is then scaled back to a variance of one.
    static OUTLINE void factorise(const Market& market, double (&root)[N][N]) {
        int by_rank[N];
        for (int leg = 0; leg < N; ++leg) by_rank[market.leg_terms(leg).rank] = leg;
        for (int i = 0; i < N; ++i) {
            double used = 0;
            for (int j = 0; j < N; ++j) root[i][j] = 0;
            for (int j = 0; j < i; ++j) {
                double left = market.correlation(by_rank[i], by_rank[j]);
                for (int k = 0; k < j; ++k) left -= root[i][k] * root[j][k];
                root[i][j] = root[j][j] > 1e-6 ? left / root[j][j] : 0;
                used += square(root[i][j]);
            }
            root[i][i] = sqrt(positive_part(1 - used));
            if (used > 1)
                for (int j = 0; j < i; ++j) root[i][j] /= sqrt(used);
        }
    }

    static INLINE Status prepare(const Market& market, double step, Constants& constants) {
        double root[N][N];
        factorise(market, root);
        Status status = PRICED;
        ROLLED for (int leg = 0; leg < N; ++leg) {
            const Leg& own = market.leg_terms(leg);
            constants.keys[own.rank] = own.key;
            for (int j = 0; j < N; ++j) constants.mixing[leg][j] = Real(root[own.rank][j]);
            if (const Status fault = One::prepare(market.leg(leg), step, constants.legs[leg]))
                status = fault;
        }
        return status;
    }
    // For each leg in turn.
    static INLINE void set_dividend(const Market& own, double start, double end, int leg,
                                    Step& step) {
        const Schedule cash = own.dividends();
        double sum = 0;
        for (int i = cash.count_through(start), last = cash.count_through(end); i < last; ++i)
            sum += cash[i].value;
        step.dividends[leg] = Real(sum * own.dividend_scale() / own.spot);
        step.pays = (leg && step.pays) || step.dividends[leg] > 0;
    }
    static INLINE void prepare_step(const Market& market, double start, double end, Step& step) {
        ROLLED for (int leg = 0; leg < N; ++leg) {
            const Market own = market.leg(leg);
            One::prepare_step(own, start, end, step.legs[leg]);
            set_dividend(own, start, end, leg, step);
        }
    }

    One legs[N];
    V noise, levels[N];  // the first stays zero: a payoff reads the legs' log2 levels

    static INLINE Stream stream_of(Stream stream, int factor, const Constants& constants) {
        stream.key = constants.keys[factor / EACH];
        return stream;
    }
    INLINE void start(const Constants& constants) {
        noise = 0;
        UNROLL_ON_GPU for (int leg = 0; leg < N; ++leg) legs[leg].start(constants.legs[leg]);
    }
    // Every factor is mixed alike, so that the stocks have the correlation that was given.
    SHARED_CODE V advance(const Constants& constants, const Step& step, const V (&z)[FACTORS]) {
        UNROLL_ON_GPU for (int leg = 0; leg < N; ++leg) {
            V own[EACH];
            UNROLL for (int f = 0; f < EACH; ++f) {
                own[f] = z[f] * constants.mixing[leg][0];
                UNROLL for (int j = 1; j < N; ++j)
                    own[f] = fma(z[j * EACH + f], V(constants.mixing[leg][j]), own[f]);
            }
            legs[leg].advance(constants.legs[leg], step.legs[leg], own);
            levels[leg] = legs[leg].noise + step.legs[leg].drift;
        }
        if (__builtin_expect(step.pays, false))
            UNROLL_ON_GPU for (int leg = 0; leg < N; ++leg) {
                if (step.dividends[leg] <= 0) continue;
                levels[leg] = log2(max(V(Real(1e-30)), exp2(levels[leg]) - step.dividends[leg]));
                legs[leg].noise = levels[leg] - step.legs[leg].drift;
            }
        return 0;
    }
};

// For a model whose steps are tables.
template <class Real, class One, int N> struct CorrelatedTables : Correlated<Real, One, N> {
    using Step = typename Correlated<Real, One, N>::Step;

    static INLINE double repair(const Market& market) {
        double most = 0;
        ROLLED for (int leg = 0; leg < N; ++leg) most = max(most, One::repair(market.leg(leg)));
        return most;
    }
    static INLINE void prepare_head(const Market& market, const Timeline& timeline, int n,
                                    int stride, Step& step) {
        ROLLED for (int leg = 0; leg < N; ++leg) {
            const Market own = market.leg(leg);
            One::prepare_head(own, timeline, n, stride * CorrelatedTables::WIDTH, step.legs[leg]);
            CorrelatedTables::set_dividend(own, timeline.time(n), timeline.time(n + 1), leg, step);
        }
    }
    static INLINE void tabulate_step(const Market& market, const Timeline& timeline, int n,
                                     Step& step) {
        ROLLED for (int leg = 0; leg < N; ++leg)
            if (!step.legs[leg].repeats)
                One::tabulate_step(market.leg(leg), timeline, n, step.legs[leg]);
    }
    SHARED_CODE void locate(const Step& step) {
        UNROLL_ON_GPU for (int leg = 0; leg < N; ++leg) this->legs[leg].locate(step.legs[leg]);
    }
};

}  // namespace re
