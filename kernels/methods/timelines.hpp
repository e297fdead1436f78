// Lays out the dates that each trade's paths step through: a lane for each trade.
#pragma once
#include "core/schedules.hpp"
#include "records/TimelinesLaunch"

namespace re {

class Timelines {
public:
    // Counts each trade's steps, and writes their events if there is room for them yet.
    static INLINE void lay_out(const TimelinesLaunch& launch, i64 warp) {
        each_item(warp, launch.trades, [&](i64 trade) {
            Timelines own(launch, trade);
            own.add_stops();
            launch.steps[trade] = own.steps;
        });
    }

private:
    const TimelinesLaunch& launch;
    const TimelineTerms& terms;
    Event* events;
    int steps = 0;
    double clock = 0;  // at the last stop

    INLINE Timelines(const TimelinesLaunch& launch, i64 trade)
        : launch(launch),
          terms(launch.terms[trade]),
          events(launch.events ? launch.events + launch.first_events[trade] : nullptr) {}

    // On one date, a path arrives, drops by the dividend, and is then observed or ends.
    INLINE void add_stops() {
        const Schedule dividends{launch.points + terms.dividends.start, terms.dividends.count};
        const Observations dates{{launch.points + terms.dates.start, terms.dates.count},
                                 terms.observations,
                                 terms.years};
        const bool ends_observed =
            dates.count && dates.time(dates.count - 1) > terms.years - SAME_DATE;
        for (int n = 0, next = 0; n < dates.count + !ends_observed; ++n) {
            const double close = n < dates.count ? dates.time(n) : terms.years;
            double deferred = 0;
            for (; next < dividends.count && dividends[next].time < close + 2 * SAME_DATE; ++next) {
                const double time = min(dividends[next].time, close);
                if (launch.closes_only) {
                    deferred += dividends[next].value;
                    continue;
                }
                if (terms.continuous) stop_at({time, 0, false});  // to see the price before it
                stop_at({time, dividends[next].value, false});
            }
            stop_at({close, deferred, n < dates.count});
        }
    }

    // The gap is cut into even steps, in time or its root, as many as the trade's fewest call for.
    SHARED_CODE void stop_at(const Event& stop) {
        const double reached = launch.graded ? sqrt(stop.time / terms.years) : stop.time;
        const double gap = reached - clock, share = launch.graded ? gap : gap / terms.years;
        const int cuts = max(1, ceiling(share * terms.fewest - 1e-6));
        for (int to_go = cuts - 1; events && to_go >= 0; --to_go) {
            const double tick = reached - to_go * (gap / cuts);
            Event event = stop;
            if (to_go) event = {launch.graded ? square(tick) * terms.years : tick, 0, false};
            event.observed |= terms.continuous;
            event.pays = event.dividend > 0;
            events[steps + cuts - 1 - to_go] = event;
        }
        steps += cuts;
        clock = reached;
    }
};

}  // namespace re
