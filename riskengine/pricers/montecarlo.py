"""Monte Carlo: settles each trade's number of paths on the base market, then values scenarios."""

import numpy as np

from riskengine.backends.source import LANES, Kernel
from riskengine.columns import Array
from riskengine.pricers.base import BumpSizes, Estimates, Pricer
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.path_adjoint import path_changes
from riskengine.pricers.records import (
    BATCHES,
    SCALING,
)
from riskengine.pricers.request import Request
from riskengine.pricers.simulation import ESTIMATE, Simulation
from riskengine.pricers.timelines import TIMELINES, stepping
from riskengine.pricers.variants import scenarios_in, steps_alike, variants_of
from riskengine.products.base import Obstacles
from riskengine.products.trades import Trades
from riskengine.settings import DEFAULT_TARGET_ERROR, Numerics

PATH_MULTIPLE = BATCHES * LANES
FIRST_PATHS = 8192
_ADJOINT_SCENARIOS = 12  # what it costs, roughly
_STEPS_FOR_LEGS = 512


def rounded_paths(paths: int) -> int:
    return -(-paths // PATH_MULTIPLE) * PATH_MULTIPLE


def first_paths(numerics: Numerics) -> int:
    return rounded_paths(numerics.paths or min(FIRST_PATHS, numerics.max_paths))


def standard_errors(batches: Array) -> Array:
    """From independent estimates along the last axis."""
    centred = batches - batches[..., :1]  # so that equal estimates give exactly zero
    return np.asarray(centred.std(axis=-1, ddof=1) / np.sqrt(batches.shape[-1]))


def expected_paths(trades: Trades, numerics: Numerics) -> Array:
    """For planning only, from the share of the variance that its reduction usually leaves."""
    if numerics.paths:
        return np.full(len(trades), float(rounded_paths(numerics.paths)))
    left = 0.008 if numerics.rng == "sobol" else 0.04
    needed = left * (trades.underliers.deviation / numerics.target_error) ** 2
    return np.clip(needed, first_paths(numerics), numerics.max_paths)


def seconds_a_path(request: Request, numerics: Numerics) -> Array:
    """Roughly, on one core, for all the scenarios."""
    trades = request.trades
    scenarios = _ADJOINT_SCENARIOS if request.adjoint else scenarios_in(request)
    weight = trades.model.step_cost + trades.product.tuning.step_cost
    per_step = (2e-9 * -(-scenarios // 16) + 4e-10 * weight * scenarios) * len(trades.markets)
    steps = stepping(trades, numerics).steps + 10
    shared = steps_alike(request, numerics) & trades.product.tuning.watches_extremes
    return np.asarray(np.where(shared, 2.5e-9 * steps + 4e-9 * scenarios, steps * per_step))


class MonteCarlo(Pricer):
    name = "mc"
    simulates = runs_paths = takes_steps = True
    vol_tolerance = 2e-4

    def obstacles(self, trades: Trades, numerics: Numerics) -> Obstacles:
        stepless = trades.model.steps_on_observations & (trades.observations.count == 0)
        reason = f"steps {trades.model.key} once an observation, so the row needs observations"
        return [(stepless, reason)]

    def doubts(self, trades: Trades, numerics: Numerics) -> Obstacles:
        """A step keeps each leg's variance, but not how it varies within the step."""
        coarse = trades.model.reads_whole_surface and (numerics.steps or 0) < _STEPS_FOR_LEGS
        shows = len(trades.legs) > 1 and numerics.target_error < DEFAULT_TARGET_ERROR / 4
        why = f"long steps overstate its legs' correlation; use --steps {_STEPS_FOR_LEGS}"
        return [(coarse and shows, why)]

    def has_adjoint(self, trades: Trades, numerics: Numerics) -> Array:
        payoffs = trades.product.payoffs(trades)
        smooth = np.isin(payoffs, trades.product.tuning.differentiable_payoffs)
        return np.asarray(smooth & trades.model.reads_whole_surface)

    def kernels(self, request: Request, numerics: Numerics, on_gpu: bool) -> set[Kernel]:
        variants = [variant for variant, _ in variants_of(request, numerics)]
        timelines = [TIMELINES for variant in variants if variant.irregular]
        fitting = [own.for_fitting for own in variants if own.needs_rule]
        variants += fitting
        return {ESTIMATE, *timelines, *(variant.kernel(request, on_gpu) for variant in variants)}

    def cost(self, request: Request, numerics: Numerics) -> Array | float:
        return np.asarray(
            expected_paths(request.trades, numerics) * seconds_a_path(request, numerics)
        )

    def bump_sizes(self, trades: Trades) -> BumpSizes:
        if trades.product.tuning.jumps:
            return BumpSizes(0.08, 0.05, 2e-3, 0.01)
        return BumpSizes(0.04, 0.02, 2e-4, 0.002, gamma=0.16 if self.runs_paths else None)

    def describe(self, trade: Trades, numerics: Numerics) -> dict[str, object]:
        ((variant, _),) = variants_of(Request(trade), numerics)
        return super().describe(trade, numerics) | {
            "generator": numerics.rng,
            "stream": f"key {trade.choices.stream_key[0]:016x}, from seed "
            f"{numerics.seed} and its {numerics.streams}",
            "steps": stepping(trade, numerics).steps[0],
            "path precision": variant.real,
            "payoff": f"{trade.product.kernel}::{variant.payoff}",
            "antithetic": variant.antithetic,
            "control variates": numerics.control_variates,
        }

    def value(self, engine: Engine, request: Request) -> Valuation:
        """Runs the number of paths that was settled for each trade."""
        if request.adjoint:
            return path_changes(engine, request)
        valuation = engine.valuation(request, batches=request.detail)
        for simulation, rows in Simulation.chunks(engine, request):
            sums, paths = simulation.run_settled(), request.trades.choices.paths[rows] // BATCHES
            part = simulation.estimate(sums, simulation.run_pilot(), paths, request.detail)
            valuation.assign(engine.backend.upload(rows), part)
        return valuation

    def settle(self, engine: Engine, trades: Trades) -> Estimates:
        """Doubles each trade's paths, keeping those already run, until its error meets the
        target. One whose number is settled already gets that."""
        numerics, backend = engine.numerics, engine.backend
        found = Estimates.empty(len(trades), simulated=True)
        sums = backend.xp.zeros((len(trades), 1, BATCHES, 2), np.int64)
        pending, first, end = np.arange(len(trades)), 0, first_paths(numerics) // BATCHES
        while len(pending):
            short = np.zeros(len(trades), bool)
            request = Request(trades.take(pending), repairs=True)
            for simulation, chunk in Simulation.chunks(engine, request):
                rows = pending[chunk]
                on_device = backend.upload(rows)
                sums[on_device] = totals = sums[on_device] + simulation.run(first, end)
                paths = np.full(len(rows), end)
                part = simulation.estimate(totals, simulation.run_pilot(), paths, detail=True)
                for name in ("price", "status", "batches", "repair"):
                    getattr(found, name)[rows] = backend.download(getattr(part, name))[:, 0]
                found.paths[rows] = end * BATCHES
                if numerics.paths is None:
                    settled = trades.choices.paths[rows]
                    more = _needs_more(simulation, found, rows)
                    short[rows] = np.where(settled, found.paths[rows] < settled, more)
            if 2 * end * BATCHES > numerics.max_paths:
                found.capped = short
                break
            pending, first, end = np.flatnonzero(short), end, 2 * end
        return found


def _needs_more(simulation: Simulation, found: Estimates, rows: Array) -> Array:
    engine, trades = simulation.engine, simulation.request.trades
    assert found.batches is not None
    priced = found.status[rows] == 0
    batches = np.where(priced[:, None], found.batches[rows], 0)
    prices = np.where(priced, found.price[rows], 0)
    allowed = engine.numerics.target_error * trades.product.error_scale(trades, prices)
    # Batches that agree exactly have missed a rare payoff, or there is none. Their spread cannot
    # tell which, so go on until a few unseen payoffs could not matter.
    ordered = np.sort(batches, axis=1)
    degenerate = (np.diff(ordered, axis=1) == 0).sum(axis=1) >= BATCHES // 2
    scalings = engine.backend.download(simulation.scalings).view(SCALING.dtype).ravel()
    fixed = trades.product.fixed_payments(trades)
    unseen = np.where(priced, scalings["unit"] * scalings["size"] / 4 + 3 * fixed, 0)
    doubtful = degenerate & (unseen / found.paths[rows] > 0.1 * allowed)
    return np.asarray((standard_errors(batches) > allowed) | doubtful)
