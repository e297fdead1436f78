"""Which path kernel each trade needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from riskengine.backends.records import F64, I32, I64, U32, Pointer, Record
from riskengine.backends.source import Kernel
from riskengine.columns import Array, groups_of
from riskengine.models.base import Model
from riskengine.pricers.records import (
    CELLS,
    EVENT,
    PATH_PLAN,
    SCALING,
)
from riskengine.pricers.request import Request
from riskengine.pricers.timelines import stepping
from riskengine.products.base import Tuning
from riskengine.settings import Numerics

PATH_LAUNCH = Record(
    "PathLaunch",
    cells=CELLS,
    plans=Pointer(PATH_PLAN),
    events=Pointer(EVENT),
    sobol_tables=Pointer("void"),
    **dict.fromkeys(("constants", "steps", "dates", "recording"), Pointer("void", writable=True)),
    scalings=Pointer(SCALING, writable=True),
    status=Pointer(I32, writable=True),
    repairs=Pointer(F64, writable=True),
    sums=Pointer(I64, writable=True),
    **dict.fromkeys(("rules", "regressions"), Pointer(F64, writable=True)),
    **dict.fromkeys(("first_path", "end_path"), U32),
    **dict.fromkeys(("tile", "chunks", "pilot", "dates_back"), I32),
    for_controls=I32,  # so cells that have none are left out
    pilot_paths=I32,  # the rest are the adjoint's
    pilot_sums=Pointer(I64),
    slopes=Pointer(I64, writable=True),
    slopes_apart=I64,
    changes=Pointer(F64, writable=True),
)

# Beyond this many steps, a sum in single precision could drift by the accuracy that we promise.
_MOST_SINGLE_PRECISION_STEPS = 5000
_FEW_PATHS = 2048
_CPU_TILE = 16
# From this many tiles of scenarios, reading draws back is cheaper than making them again. A CPU
# gains too little to be worth compiling another kernel.
FEWEST_TILES_TO_RECORD = {"gpu": 3, "cpu": np.inf}
_GENERATORS = {
    "philox": ("box_muller", "PhiloxNormals"),
    "tausworthe": ("tausworthe", "TauswortheNormals"),
    "wallace": ("wallace", "WallaceNormals"),
    "sobol": ("sobol", "SobolNormals"),
    "constant": ("constant", "ConstantNormals"),  # for benchmarks; no job can choose it
}


def normals_of(generator: str, real: str, antithetic: bool) -> tuple[tuple[str, ...], str]:
    """The headers and the C++ type of a source of normal draws."""
    header, name = _GENERATORS[generator]
    if not antithetic:
        return (f"rng/{header}.hpp",), f"{name}<{real}>"
    wrapped = f"Antithetic<{real}, {name}<{real}>, {str(generator == 'wallace').lower()}>"
    return (f"rng/{header}.hpp", "rng/antithetic.hpp"), wrapped


@dataclass(frozen=True)
class Variant:
    """What is fixed when a path kernel is compiled."""

    tuning: Tuning
    model: Model
    has_tables: bool  # of steps and dates, which a flat lognormal market can do without
    payoff: str
    real: str
    generator: str
    antithetic: bool
    irregular: bool
    thread_per_estimate: bool
    guided: bool = False
    adjoint: bool = False
    legs: int = 0
    fitting: bool = False  # it makes the rule of exercise, and no price

    @property
    def needs_rule(self) -> bool:
        return self.payoff.rpartition("::")[2] in self.tuning.fits_exercise_of

    @property
    def for_fitting(self) -> "Variant":
        return replace(self, fitting=True, guided=False, thread_per_estimate=False)

    @property
    def factors(self) -> int:
        return self.model.factors * max(1, self.legs)

    @property
    def extremes(self) -> bool:
        """Whether it runs on kernels/methods/extremes.hpp."""
        return not self.has_tables and self.tuning.watches_extremes

    def tile(self, on_gpu: bool, scenarios: int) -> int:
        if self.extremes or self.fitting:
            return 1
        if not on_gpu:
            return min(_CPU_TILE, scenarios)
        narrow = not self.model.lognormal or self.real == "double" or scenarios <= 8
        return 1 if scenarios < 3 else min(self.tuning.tile, 4 if narrow else 16)

    def records_draws(self, on_gpu: bool, scenarios: int) -> bool:
        """Whether it runs on kernels/methods/recorded.hpp."""
        tiles = -(-scenarios // self.tile(on_gpu, scenarios))
        return (
            not (self.extremes or self.legs)
            and tiles >= FEWEST_TILES_TO_RECORD["gpu" if on_gpu else "cpu"]
        )

    @property
    def step_draw_bytes(self) -> int:
        return self.model.factors * (8 if self.real == "double" else 4)

    def kernel(self, request: Request, on_gpu: bool) -> Kernel:
        struct, real, scenarios = request.struct, self.real, scenarios_in(request)
        rng_headers, normals = normals_of(self.generator, real, self.antithetic)
        priced = f"{real}, {struct}, {struct}::{self.payoff}<{real}>" + "::Guided" * self.guided
        names = ["table_sizes", "prepare_cells", "simulate", *["prepare_steps"] * self.has_tables]
        names += ["prepare_guides"] * self.guided
        names += ["plan_dates"] * self.tuning.plans_dates
        if self.extremes:
            flags = f"{scenarios > 1}, {self.thread_per_estimate}".lower()
            paths = f"ExtremePaths<{priced}, {normals}, {flags}>"
            method = ["methods/extremes.hpp"]
        else:
            tile = self.tile(on_gpu, scenarios) if on_gpu else _CPU_TILE
            flags = f"{self.irregular}, {self.thread_per_estimate}".lower()
            own = self.model.kernel, self.model.header
            model, header = own if self.has_tables else ("Flat", "models/flat.hpp")
            model, method = f"{model}<{real}>", ["methods/paths.hpp", header]
            if self.legs:
                tables = "Tables" * self.model.reads_whole_surface
                model = f"Correlated{tables}<{real}, {model}, {self.legs}>"
                method.append("models/correlated.hpp")
            paths = f"Paths<{priced}, {model}, {normals}, {tile}, {flags}>"
        if self.fitting:
            paths, names = f"Fitting{paths}", [*names, "fit"]
            method.append("methods/exercise_rule.hpp")
        if self.records_draws(on_gpu, scenarios):
            paths, names = f"Recorded{paths}", [*names, "record"]
            method.append("methods/recorded.hpp")
        if self.adjoint:
            paths, names = f"Adjoint{paths}", [*names, "differentiate", "contract"]
            method.append("methods/path_adjoint.hpp")
        headers = (*method, *rng_headers)
        entries = tuple((name, f"{paths}::{name}") for name in names)
        # These spend their time waiting on memory, so more warps beat more registers.
        lean = real == "float" and scenarios > 2 and self.tile(True, scenarios) == 1
        blocks = 8 if on_gpu and lean and not self.legs else 4 if self.factors < 8 else 2
        written = request.trades.product.sources(request.trades, self.payoff)
        return request.kernel("paths", headers, PATH_LAUNCH, entries, blocks, written)


def scenarios_in(request: Request) -> int:
    """One simulation gives all of a product's outputs, or all of an adjoint's changes."""
    return 1 if request.in_one_cell or request.adjoint else request.width


def steps_alike(request: Request, numerics: Numerics) -> Array:
    """Whose paths need no tables of steps or dates."""
    trades = request.trades
    undated = np.isin(trades.product.payoffs(trades), trades.product.tuning.undated_payoffs)
    regular = request.flat & ~stepping(trades, numerics).irregular
    return np.asarray(undated & regular & trades.model.lognormal)


def variants_of(request: Request, numerics: Numerics) -> Iterator[tuple[Variant, Array]]:
    """Each kernel that the request needs, with the rows that need it."""
    trades = request.trades
    plan, flat = stepping(trades, numerics), steps_alike(request, numerics)
    payoffs, codes = np.unique(trades.product.payoffs(trades), return_inverse=True)
    double = (plan.steps > _MOST_SINGLE_PRECISION_STEPS) | (numerics.precision == "double")
    few = numerics.rng != "wallace" and (numerics.paths or _FEW_PATHS) < _FEW_PATHS
    # A price alone gains too little from a guide to repay its cost.
    guided = trades.product.guided(trades) & (numerics.control_variates != "off")
    guided &= scenarios_in(request) > 1
    for _, rows in groups_of(16 * codes + 8 * guided + 4 * flat + 2 * double + plan.irregular):
        variant = Variant(
            trades.product.tuning,
            trades.model,
            has_tables=not flat[rows[0]],
            payoff=str(payoffs[codes[rows[0]]]),
            real="double" if double[rows[0]] else "float",
            generator=numerics.rng,
            antithetic=numerics.antithetic != "off" and numerics.rng != "sobol",
            irregular=bool(plan.irregular[rows[0]]),
            thread_per_estimate=numerics.layout == "thread" or (numerics.layout == "auto" and few),
            guided=bool(guided[rows[0]]),
            adjoint=request.adjoint,
            legs=len(trades.legs),
        )
        yield variant, rows
