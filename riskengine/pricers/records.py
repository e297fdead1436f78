"""What every pricing kernel is given and gives back; see kernels/core/cells.hpp."""

from enum import IntEnum

from riskengine.backends.records import F64, I32, I64, Pointer, Record, enumeration
from riskengine.market.records import LOCAL_SLICE, POINT, QUOTE, SHOCK, SMILE, UNDERLIER
from riskengine.pricers.streams import KEY

BATCHES = 32

LEG = Record("Leg", key=KEY, rank=I32)
CELLS = Record(
    "Cells",
    underliers=Pointer(UNDERLIER),
    legs=Pointer(LEG),
    terms=Pointer("void"),
    parameters=Pointer("void"),
    shocks=Pointer(SHOCK),
    tenors=Pointer(POINT),
    local_slices=Pointer(LOCAL_SLICE),
    points=Pointer(POINT),
    knots=Pointer(POINT),
    smiles=Pointer(SMILE),
    quotes=Pointer(QUOTE),
    trades=I32,
    scenarios=I32,
    leg_count=I32,
)
RESULTS = Record(
    "Results",
    price=Pointer(F64, writable=True),
    delta=Pointer(F64, writable=True),
    gamma=Pointer(F64, writable=True),
    repair=Pointer(F64, writable=True),
    status=Pointer(I32, writable=True),
)


class Status(IntEnum):
    PRICED = 0
    HAND_OVER = 1  # to the PDE
    NOT_FINITE = 2
    NOT_CONVERGED = 3
    UNSTABLE = 4
    NO_METHOD = 5
    NEGATIVE_VOL = 6
    PENDING = 7  # other workers have yet to run its paths
    NO_HAZARD = 8
    NO_LIMIT = 9


FAULTS = {
    Status.HAND_OVER: "collocation cannot follow its exercise boundary; use method auto or pde",
    Status.NOT_FINITE: "its value overflows or is not a number; check its rates, volatility and "
    "time to expiry, or what its script divides by and takes logs and roots of",
    Status.NOT_CONVERGED: "its Fourier integral does not converge; use method pde or mc",
    Status.UNSTABLE: "the scheme is unstable at this step size; raise --steps or use method auto",
    Status.NO_METHOD: "none of its methods can take moves by tenor",
    Status.NEGATIVE_VOL: "its volatility is shocked below zero; use a smaller or a relative shock",
    Status.PENDING: "its paths have not been run",
    Status.NO_LIMIT: "what it pays has no limit",
    Status.NO_HAZARD: "no hazard gives its credit spread: either the spread needs one above 10 a "
    "year, or its cash dividends alone ruin the stock more often; lower credit_elasticity to 0",
}

# A step's end. The stock diffuses up to it, drops by the dividend, and is then observed.
# With `pays`, other steps need not read the dividend.
EVENT = Record("Event", time=F64, dividend=F64, observed=I32, pays=I32)
PATH_PLAN = Record("PathPlan", key=KEY, first_date=I64, first_event=I64, steps=I32, dates=I32)
SCALING = Record("Scaling", unit=F64, size=F64, offset=F64, control_mean=F64, has_control=I32)
# Any product's header may include these, whichever method it is compiled for.
COMMON = (CELLS, RESULTS, enumeration(Status), EVENT, PATH_PLAN, SCALING)
