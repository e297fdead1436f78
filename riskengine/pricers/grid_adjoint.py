"""First-order changes of grids' prices under local volatility; see methods/grid/adjoint.hpp."""

from dataclasses import replace

import numpy as np

from riskengine.backends.records import F32, F64, I32, Pointer, Record, Several
from riskengine.backends.source import LANES, Kernel
from riskengine.columns import Array, chunks_of, starts_of
from riskengine.market.records import SLICE
from riskengine.pricers.engine import Engine, Valuation
from riskengine.pricers.grid_plans import GRID_PLAN, grid_plans, most_steps, plain_scheme
from riskengine.pricers.records import CELLS, RESULTS
from riskengine.pricers.request import Request
from riskengine.products.trades import Trades
from riskengine.settings import Numerics

_PER_LANE = 16
TAPE_ENTRY = Record(
    "TapeEntry",
    earlier=F64,
    later=F64,
    paid=F64,
    damped=I32,
    from_date=I32,
    curvature=Several(F32, LANES * _PER_LANE),
)
GRID_ADJOINT_LAUNCH = Record(
    "GridAdjointLaunch",
    cells=CELLS,
    results=RESULTS,
    plans=Pointer(GRID_PLAN),
    rooms=Pointer(SLICE),
    tape=Pointer(TAPE_ENTRY, writable=True),
    parts=Pointer(F64, writable=True),
    most_grids=I32,
)
_MOST_TAPE_ENTRIES = 1 << 17  # for one trade, which is 270 MB


def _as_transposed(numerics: Numerics) -> Numerics:
    """The adjoint is that of Crank-Nicolson's steps, whichever gave the price."""
    return numerics.model_copy(update={"pde_scheme": plain_scheme(numerics)})


def has_grid_adjoint(trades: Trades, numerics: Numerics) -> Array:
    numerics = _as_transposed(numerics)
    fits = most_steps(trades, numerics) <= _MOST_TAPE_ENTRIES
    affine = trades.product.tuning.affine_grids > 0 and numerics.pde_scheme == "crank_nicolson"
    return np.asarray(fits & (affine and trades.model.reads_whole_surface))


def adjoint_kernel(request: Request) -> Kernel:
    entries = (("run", f"grid_adjoint<{request.struct}, {_PER_LANE}>"),)
    kernel = request.kernel("adjoint", ("methods/grid/adjoint.hpp",), GRID_ADJOINT_LAUNCH, entries)
    return replace(kernel, inlines_late=True)


def grid_changes(engine: Engine, request: Request) -> Valuation:
    backend, found = engine.backend, engine.valuation(request)
    entries = most_steps(request.trades, numerics := _as_transposed(engine.numerics))
    grids, entry_bytes = request.trades.product.tuning.affine_grids, TAPE_ENTRY.dtype.itemsize
    # Tapes keep a launch too small to fill a GPU, so it lasts as long as its longest trade.
    order = np.argsort(-entries, kind="stable")
    for chunk in chunks_of(entries[order] * entry_bytes, backend.scratch_bytes):
        block = request.take(rows := order[chunk])
        part, rooms = engine.valuation(block), np.zeros(len(block), SLICE.dtype)
        rooms["start"], rooms["count"] = starts_of(entries[rows]), entries[rows]
        arguments = {
            "cells": engine.cells(block),
            "results": part.results(),
            "plans": backend.upload(grid_plans(block.trades, numerics)),
            "rooms": backend.upload(rooms),
            "tape": backend.xp.empty(int(entries[rows].sum()) * entry_bytes, np.uint8),
            "parts": backend.xp.zeros((len(block), grids, block.width)),
            "most_grids": grids,
        }
        backend.launch(adjoint_kernel(block), "run", len(block), arguments)
        found.assign(backend.upload(rows), part)
    return found
