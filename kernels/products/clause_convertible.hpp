// The convertible with m-of-n call, put and reset clauses, simulated a trading day at a time.
// Levels and the conversion price are in units of the spot.
#pragma once
#include "methods/payoff.hpp"
#include "products/bond.hpp"
#include "products/clause_guide.hpp"
#include "products/closes_below.hpp"
#include "products/dated_put.hpp"
#include "records/ClauseConvertibleTerms"

namespace re {

// With ENDINGS, one simulation gives every EndingFigure, and no price.
template <bool ENDINGS> struct ClauseModel : Bond<ClauseConvertibleTerms> {
    static constexpr int MEAN_DAYS = 20, NEVER = 1 << 30;
    static constexpr Purpose PUT_DECISION = FIRST_DECISION, RESET_DECISION = SECOND_DECISION;
    static constexpr u64 EVERY_DAY = ~u64(0);

    // The terms' dates as trading days.
    struct Calendar {
        const Terms& terms;
        const Market& market;
        Schedule coupons;

        INLINE Calendar(const Terms& terms, const Market& market)
            : terms(terms), market(market), coupons(market.schedule(terms.coupons)) {}
        INLINE double time(int day) const { return market.years * day / terms.days; }
        INLINE int day(double time) const {
            const double place = clamp(time * terms.days / market.years + 0.5 + 1e-9, -1e9, 1e9);
            return int(place) - (place < int(place));
        }
        INLINE int opening(double time) const { return time > 0 ? day(time) : -NEVER; }
        INLINE int coupon_day(int i) const { return clamp(day(coupons[i].time), 1, terms.days); }

        // Coupons are valued today, at the issuer's rate.
        struct Coupons {
            double paid = 0, later = 0, today = 0, accrued = 0;
            int next_day = NEVER;
        };
        SHARED_CODE Coupons coupons_on(int today) const {
            Coupons sums;
            int last_day = day(terms.accrual_start);
            double next_amount = 0;
            for (int i = 0; i < coupons.count; ++i) {
                const int due = coupon_day(i);
                (due <= today ? sums.paid : sums.later) +=
                    coupons[i].value * market.risky_discount(time(due));
                if (due == today) sums.today += coupons[i].value;
                if (due <= today)
                    last_day = due;
                else
                    sums.next_day = min(sums.next_day, due);
                if (due == sums.next_day) next_amount += coupons[i].value;
            }
            sums.accrued = next_amount * (today - last_day) / (double(sums.next_day) - last_day);
            if (terms.day_count != UNSTATED && !sums.today)
                sums.accrued = accrued_at(terms, market, time(today));
            return sums;
        }

        // The first dated put after this day.
        INLINE int put_day(int i) const { return max(1, day(market.schedule(terms.puts)[i].time)); }
        INLINE int put_after(int today) const {
            int next = 0;
            while (next < terms.puts.count && put_day(next) <= today) ++next;
            return next;
        }
    };

    static INLINE double intrinsic(const Terms& terms, const Market& market) {
        return ENDINGS ? 0 : value_at_maturity(terms, market);
    }

    static INLINE double floor(const Terms& terms, const Market& market) {
        return Calendar(terms, market).coupons_on(0).later +
               terms.redemption * market.risky_discount(market.years);
    }
    static INLINE double accrued(const Terms& terms, const Market& market) {
        return Calendar(terms, market).coupons_on(0).accrued;
    }

    // Windows are of up to 32 * WORDS days. The control is the stock, stopped when the bond ends,
    // over its forward.
    template <class Real, int WORDS> struct Clauses : PathPayoff {
        using V = Lanes<Real>;
        using Count = Lanes<i32>;
        using Window = ClosesBelow<WORDS>;
        using Guided = GuidedClauses<Real, Clauses>;
        static constexpr int MEMORY = MEAN_DAYS;  // the last closes, as a ring
        static constexpr bool STOPS_EARLY = true;
        static constexpr int OUTPUTS = ENDINGS ? 4 : 1;

        // Where a day's close goes in the ring. This is (day - 1) mod 20, written so that the four
        // days of an unrolled loop share one division.
        static INLINE u32 ring_place(int day) {
            const u32 place = day - 1 + MEAN_DAYS;
            return place / 4 % (MEAN_DAYS / 4) * 4 + place % 4;
        }

        // The issuer resets with some chance at each triggering. The number of refusals before the
        // next reset is geometric, so one draw serves until then, and a bumped market meets the
        // same decisions even where its triggers fall on other days.
        struct Odds {
            Real per_log2_uniform, never;
        };
        struct Issuer {
            V refusals;
            Words draws;

            SHARED_CODE void draw(const Mask& where, const Odds& odds, Purpose purpose,
                                  const Stream& stream) {
                const V rarity = abs(log2(stream.uniform<Real>(purpose, draws)));
                refusals =
                    select(where, fma(rarity, V(odds.per_log2_uniform), V(odds.never)), refusals);
                draws += select(where, Words(1), Words(0));
            }
            INLINE Mask willing() const { return refusals < V(1); }
            INLINE Mask agrees(const Mask& asked) {
                const Mask agreed = asked & willing();
                refusals = select(asked, refusals - 1, refusals);
                return agreed;
            }
        };

        struct Windows {
            int most_call_misses, put_days, reset_days;
            typename Window::Span call_span, reset_span;
        };
        struct Constants {
            Windows windows;
            Real conversion, call_trigger, put_trigger, reset_trigger, markup, floor;
            int call_from, first_call, put_from, put_run;  // hits count from `call_from`
            u64 call_misses, reset_hits;
            Odds put_odds, reset_odds;
            Real closes[MEAN_DAYS];
        };
        struct Date {
            Real call_cash, put_cash;  // with accrued; at maturity the first is the redemption
            Real put_below;            // the holder puts if parity is below this
            Real share_discount, cash_discount, coupons_paid, per_growth, per_close;
            Real dated_put_cash, dated_put_below, years;
            int next_coupon, next_dated_put;
        };

        static INLINE Odds odds(double chance) {
            if (chance < 1e-12) return {0, Real(1e30)};
            return {Real(chance < 1 ? -1 / log2(1 - chance) : 0), 0};
        }

        static INLINE Scaling prepare(const Terms& terms, const Market& market, const Timeline&,
                                      const Distribution& stock, Constants& c) {
            const Calendar calendar(terms, market);
            const double call_trigger =
                terms.call_trigger > 0 ? terms.call_trigger * (1 - TIE) : 1e20;
            const double put_trigger = terms.put_trigger * (1 - TIE),
                         reset_trigger = terms.reset_trigger * (1 - TIE);
            const double strike = terms.conversion_price;
            const Windows windows = {terms.call_window - terms.call_days, terms.put_days,
                                     terms.reset_days, Window::span(terms.call_window),
                                     Window::span(terms.reset_window)};
            const int first_call = calendar.opening(terms.call_start);
            c = {windows,
                 Real(strike / market.spot),
                 Real(call_trigger),
                 Real(put_trigger),
                 Real(reset_trigger),
                 Real(terms.reset_markup),
                 Real(terms.reset_floor / market.spot),
                 max(calendar.opening(terms.conversion_start), first_call - terms.call_window + 1),
                 first_call,
                 calendar.opening(terms.put_start),
                 0,
                 EVERY_DAY,
                 0,
                 odds(terms.put_reset_probability),
                 odds(terms.reset_probability),
                 {}};

            // History, and today's close, are scored here in double precision, where ties are
            // exact.
            const Schedule history = market.schedule(terms.history);
            int next = 0;
            for (int day = history.count ? int(history[0].time) : 0; day <= 0; ++day) {
                const bool known =
                    day == 0 || (next < history.count && int(history[next].time) == day);
                const double close = day == 0 ? market.spot : known ? history[next++].value : 0;
                const bool call_hit = known && day >= c.call_from && close >= call_trigger * strike;
                c.call_misses = c.call_misses << 1 | !call_hit;
                c.reset_hits = c.reset_hits << 1 | (known && close < reset_trigger * strike);
                c.put_run =
                    known && day >= c.put_from && close < put_trigger * strike ? c.put_run + 1 : 0;
                if (day > -MEAN_DAYS) c.closes[ring_place(day)] = Real(close / market.spot);
            }

            if (ENDINGS) return scaling(1, 1);
            const double size = 4 * (100 * market.spot / strike + terms.redemption +
                                     terms.call_price + terms.put_price);
            return stock.known_mean ? with_control(scaling(1, size), 100) : scaling(1, size);
        }

        static INLINE void prepare_date(const Terms& terms, const Market& market, const Timeline&,
                                        int day, Date& date) {
            const Calendar calendar(terms, market);
            const auto coupons = calendar.coupons_on(day);
            const double time = calendar.time(day), cash_discount = market.risky_discount(time);
            const double floor =
                (coupons.later + terms.redemption * market.risky_discount(market.years)) /
                cash_discount;
            const double put_cash = terms.put_price + coupons.accrued,
                         beaten = put_cash * (1 - TIE);
            const Schedule history = market.schedule(terms.history);
            const int known =
                min(day + 1, MEAN_DAYS) + history.count - history.count_through(day - MEAN_DAYS);
            const bool matures = day == terms.days;  // converting then gives up the last coupon
            const Schedule puts = market.schedule(terms.puts);
            const int next_put = calendar.put_after(day);
            const bool dated = next_put && calendar.put_day(next_put - 1) == day;
            const double dated_cash = dated ? puts[next_put - 1].value + coupons.accrued : 0;
            date = {Real(matures ? terms.redemption + coupons.today
                                 : terms.call_price + coupons.accrued),
                    Real(put_cash),
                    Real(terms.put_always ? 1e30
                         : floor < beaten ? beaten
                                          : 0),
                    Real(market.discount(time)),
                    Real(cash_discount),
                    Real(coupons.paid - (matures ? coupons.today * cash_discount : 0)),
                    Real(100 / market.growth(time)),
                    Real(1.0 / known),
                    Real(dated_cash),
                    0,
                    Real(time),
                    coupons.next_day,
                    next_put < puts.count ? calendar.put_day(next_put) : NEVER};
        }

        template <class Dates>
        static INLINE void plan(const Terms& terms, const Market& market, Dates on) {
            if (!terms.puts.count) return;
            const Calendar calendar(terms, market);
            const int opening = calendar.opening(max(terms.call_start, terms.conversion_start));
            find_put_levels(terms, market, opening, on);
        }

        enum Ending { RUNNING, CALLED, PUT, MATURED };

        Windows windows;  // a copy, which stays in registers
        V conversion, amount, control;         // with ENDINGS, the control is when it ended
        V call_level, put_level, reset_level;  // out of reach while a clause is closed
        Count eve;  // of the next day on which a clause opens, or a dated event
        Window call_misses, reset_hits;
        Count put_run, put_from, ending, reset_count;
        Issuer put_issuer, reset_issuer;

        INLINE Mask running() const { return ending == i32(RUNNING); }

        INLINE void start(const Constants& c, const Date& today, const Arrival<Real>& path) {
            windows = c.windows;
            conversion = c.conversion;
            amount = control = 0;
            call_misses.fill(true, c.call_misses);
            reset_hits.fill(true, c.reset_hits);
            put_run = c.put_run;
            put_from = c.put_from;
            ending = reset_count = 0;
            put_issuer = reset_issuer = {0, 0u};
            put_issuer.draw(true, c.put_odds, PUT_DECISION, path.stream);
            reset_issuer.draw(true, c.reset_odds, RESET_DECISION, path.stream);
            UNROLL_ON_GPU for (int i = 0; i < MEAN_DAYS; ++i) path.memory[i] = c.closes[i];
            apply_clauses(c, today, path, V(1));
        }

        INLINE void observe(const Constants& c, const Date& date, const Arrival<Real>& path) {
            const V close = score(path);
            if (__builtin_expect(!is_eventful(path.date), true))
                refuse_resets();
            else if (!path.last)
                apply_clauses(c, date, path, close);
        }

        INLINE Settlement<Real> settle(const Constants&, const Date& maturity,
                                       const V& log2_level) {
            const V close = exp2(log2_level);
            finish(running(), MATURED, better_of_shares_and(maturity.call_cash, maturity, close),
                   maturity, close);
            return {amount, control};
        }
        INLINE V output(int chance) const {
            if (chance == LIFE) return control;
            const Mask ended = ending == i32(chance == CALL_CHANCE ? CALLED : PUT);
            return select(chance == RESET_CHANCE ? reset_count > 0 : ended, V(1), V(0));
        }

    protected:
        // Where the issuer was asked for a reset: to avert a put, and by its own clause.
        struct Requests {
            Mask offered, triggered;
        };

        // Returns the day's close.
        INLINE V score(const Arrival<Real>& path) {
            const V close = exp2(path.log2_level);
            path.memory[ring_place(path.date)] = close;
            call_misses.score(close, call_level);
            reset_hits.score(close, reset_level);
            put_run = select(close < put_level, put_run + 1, Count(0));
            return close;
        }
        // On most days, all that happens in any lane is that the issuer refuses a reset.
        INLINE bool is_eventful(int day) const {
            const Mask resets = resettable() & reset_issuer.willing();
            return any(resets | callable() | puttable() | (eve == day));
        }
        INLINE Mask refuse_resets() {
            const Mask asked = resettable();
            reset_issuer.agrees(asked);
            reset_hits.fill(asked, 0);
            return asked;
        }

        INLINE Mask callable() const {
            return call_misses.count(windows.call_span) <= windows.most_call_misses;
        }
        INLINE Mask puttable() const { return put_run >= windows.put_days; }
        INLINE Mask resettable() const {
            return reset_hits.count(windows.reset_span) >= windows.reset_days;
        }
        INLINE V parity(const V& close) const { return close * 100 * reciprocal(conversion); }
        SHARED_CODE V better_of_shares_and(Real cash, const Date& date, const V& close) const {
            const V shares = parity(close);
            constexpr Real ROUNDING = same_type<Real, float> ? Real(3e-7) : Real(TIE);
            return select(shares >= V(cash * (1 - ROUNDING)), shares * date.share_discount,
                          V(cash * date.cash_discount));
        }
        SHARED_CODE void finish(const Mask& where, Ending how, const V& proceeds, const Date& date,
                                const V& close) {
            amount = select(where, proceeds + date.coupons_paid, amount);
            control = select(where, ENDINGS ? V(date.years) : close * date.per_growth, control);
            ending = select(where, Count(how), ending);
        }

        // No clause is open on a path that has ended, so it has no more events.
        INLINE void set_levels(const Constants& c, const Date& date, int today) {
            const Count call_eve = select(running(), Count(c.call_from - 1), Count(NEVER));
            const Count put_eve = select(running(), put_from - 1, Count(NEVER));
            const Mask call_open = call_eve <= today, put_open = put_eve <= today;
            call_level = select(call_open, conversion * c.call_trigger, V(Real(1e30)));
            put_level = select(put_open, conversion * c.put_trigger, V(0));
            reset_level = select(running(), conversion * c.reset_trigger, V(0));
            eve = min(select(call_open, Count(NEVER), call_eve),
                      select(put_open, Count(NEVER), put_eve));
            const int next = min(date.next_dated_put, today < c.first_call ? c.first_call : NEVER);
            eve = min(eve, select(running(), Count(next), Count(NEVER)));
            call_misses.fill(!running(), EVERY_DAY);
        }

        // Returns where the proposal is low enough to count as a reset.
        SHARED_CODE Mask reset(const Mask& agreed, const Constants& c, const Date& date,
                               const Arrival<Real>& path, const V& close) {
            V sum = 0;
            UNROLL for (int i = 0; i < MEAN_DAYS; ++i) sum += path.memory[i];
            const V proposal = max(V(c.floor), max(close, sum * date.per_close) * c.markup);
            const Mask lowered = agreed & (proposal < conversion * Real(1 - TIE));
            conversion = select(lowered, proposal, conversion);
            put_run = select(lowered, Count(0), put_run);
            reset_count += select(lowered, Count(1), Count(0));
            reset_hits.fill(lowered, 0);
            return lowered;
        }

        SHARED_CODE Requests apply_clauses(const Constants& c, const Date& date,
                                           const Arrival<Real>& path, const V& close) {
            windows.most_call_misses = path.date < c.first_call ? -1 : c.windows.most_call_misses;
            if (const Mask called = running() & callable(); any(called))
                finish(called, CALLED, better_of_shares_and(date.call_cash, date, close), date,
                       close);
            if (date.dated_put_below > 0)
                finish(running() & (parity(close) < V(date.dated_put_below)), PUT,
                       V(date.dated_put_cash * date.cash_discount), date, close);
            const Mask putting = running() & puttable();
            if (Mask offered = putting; any(offered)) {
                if (const Mask agreed = put_issuer.agrees(offered); any(agreed)) {
                    put_issuer.draw(agreed, c.put_odds, PUT_DECISION, path.stream);
                    offered = offered & !reset(agreed, c, date, path, close);
                }
                finish(offered & (parity(close) < V(date.put_below)), PUT,
                       V(date.put_cash * date.cash_discount), date, close);
                put_run = select(offered, Count(0), put_run);
                put_from = select(offered, Count(date.next_coupon), put_from);
            }
            // A reset earlier today has cleared the hits, so it cannot trigger a second one.
            const Mask triggered = running() & resettable();
            reset_hits.fill(resettable(), 0);
            if (const Mask agreed = reset_issuer.agrees(triggered); any(agreed)) {
                reset_issuer.draw(agreed, c.reset_odds, RESET_DECISION, path.stream);
                reset(agreed, c, date, path, close);
            }
            set_levels(c, date, path.date);
            return {putting, triggered};
        }
    };
    template <class Real> using Payoff = Clauses<Real, 1>;
    template <class Real> using LongWindowPayoff = Clauses<Real, 2>;
};

struct ClauseConvertible : ClauseModel<false> {};
struct ClauseConvertibleEndings : ClauseModel<true> {};

}  // namespace re
