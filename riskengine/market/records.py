"""The market as kernels read it; see kernels/core/market.hpp."""

import numpy as np

from riskengine.backends.records import F32, F64, I32, I64, Record, Several
from riskengine.columns import Array, Ragged, starts_of

SLICE = Record("Slice", start=I32, count=I32)
POINT = Record("Point", time=F64, value=F64)
# Zero rates at knots; with no knots, `flat`.
CURVE = Record("Curve", flat=F64, knots=SLICE)
QUOTE = Record("Quote", strike=F64, log_strike=F64, vol=F64)
SMILE = Record("Smile", time=F64, quotes=SLICE)

# Moves of a scenario that are linear in time between some tenors, and flat beyond them.
BY_TENOR = Record("ByTenor", vol=SLICE, vol_ratio=SLICE, rate=SLICE, spread=SLICE, home_rate=SLICE)
# A scenario. Zero changes nothing. `spot`, `vol_ratio` and `dividends` are relative. The three
# `_bump` fields pick a move from the trade's own Bumps, and `output` one of a product's outputs.
# A `vol_bump` scales the moves of vol by tenor, if there are any, and a `band` confines them to the
# strikes around that share of the spot. With `on_buckets`, a single number counts as quoted at
# their tenors. Where the issuer has `defaulted`, `spot` leaves the stock all but worthless.
# `home_rate` is of a quanto's own currency, and a `pair` confines `correlation` to two legs.
SHOCK = Record(
    "Shock",
    spot=F64,
    vol_ratio=F64,
    vol=F64,
    rate=F64,
    spread=F64,
    home_rate=F64,
    correlation=F64,
    carry=F64,
    dividends=F64,
    elapsed=F64,
    skew=F64,
    vol_decay=F64,
    band=F64,
    by_tenor=BY_TENOR,
    on_buckets=I32,
    spot_bump=I32,
    vol_bump=I32,
    time_bump=I32,
    keeps_variance=I32,
    smile_follows_spot=I32,
    output=I32,
    defaulted=I32,
    pair=I32,
)
WORTHLESS = -1 + 1e-10  # a stock at exactly zero has no logarithm
BUMPS = Record("Bumps", spot_1=F64, spot_2=F64, vol_1=F64, vol_2=F64, time=F64)

# The local variance of log S over a slice of time; see kernels/models/local_variance.hpp.
LOCAL_SLICE = Record(
    "LocalSlice",
    start=F64,
    end=F64,
    paid=F64,
    at_the_money=F32,  # total implied variance, at its end
    repair=F32,
    variance=Several(F32, 256),
)
# Each scenario has `count` slices, one scenario after another.
LOCAL_TABLE = Record("LocalTable", first=I64, count=I32)

# One trade's view of the market. `carry` is yield plus borrow; `vol` counts if there are no smiles;
# a `smile_strike` of zero means the forward. The shifts are those that meet a market price.
UNDERLIER = Record(
    "Underlier",
    spot=F64,
    years=F64,
    vol=F64,
    smile_strike=F64,
    vol_shift=F64,
    spread_shift=F64,
    smiles=SLICE,
    rate=CURVE,
    carry=CURVE,
    spread=CURVE,
    dividends=SLICE,
    correlations=SLICE,
    home_rate=CURVE,
    fx_covariance=F64,
    delivery=F64,
    dividends_to_delivery=SLICE,
    bumps=BUMPS,
    local=LOCAL_TABLE,
    shock_row=I32,
    on_future=I32,
    quanto=I32,
)


def points(times: Array, values: Array) -> Array:
    array = np.empty(len(times), POINT.dtype)
    array["time"], array["value"] = times, values
    return array


class PointPool:
    """Gathers trades' schedules into the one array that their slices index."""

    def __init__(self) -> None:
        self._parts, self._size = [np.zeros(1, POINT.dtype)], 1

    def add(self, schedules: Ragged, slices: Array) -> None:
        slices["start"], slices["count"] = (
            self._size + starts_of(schedules.counts),
            schedules.counts,
        )
        self._parts.append(points(schedules.times, schedules.values))
        self._size += len(schedules.times)

    def array(self) -> Array:
        return np.concatenate(self._parts)
