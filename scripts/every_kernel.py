"""Launches each method, model and generator on the GPU, at sizes that a sanitizer can bear."""

import tempfile
from pathlib import Path

import cupy
import notes
from helpers import DATE, EXAMPLES, GARCH, HESTON, book, priced, write_history

# Without the pool each array is its own allocation, so memcheck sees an overrun of even one byte.
cupy.cuda.set_allocator(None)
SMALL = {"device": "gpu", "paths": 1024, "steps": 12}
american, asian, european = (EXAMPLES[name] for name in ("american", "asian", "european"))
continuous = [EXAMPLES[name] | {"observations": None} for name in ("asian", "barrier", "lookback")]
paying = [
    terms | {"dividends": "0.3:2"}
    for terms in (american, asian, continuous[1], EXAMPLES["clause_convertible"])
]

priced(book(*EXAMPLES.values(), *paying), measures="greeks,stress", **SMALL)
priced(
    book(*continuous, european, EXAMPLES["lookback"] | {"strike_type": "sum"}), method="mc", **SMALL
)
for model in (HESTON, {"model": "local_vol"}):
    priced(book(*(terms | model for terms in (european, american, asian))), **SMALL)
smooth = [EXAMPLES[name] for name in ("digital", "barrier", "asian", "lookback")]
priced(book(*smooth), "gpu", model="local_vol", measures="sensitivities", paths=1024)
with tempfile.TemporaryDirectory() as folder:
    write_history(history := Path(folder, "history.csv"), days=61)
    risk = {"measures": "var", "history": history, "window": 60, "date": DATE, "paths": 1024}
    priced(book(american, asian, european | {"dividends": "0.3:2"}, underlying="X"), "gpu", **risk)
    market = notes.market(Path(folder, "market"))
    priced(book(*notes.EXAMPLES.values()), measures="greeks", **market, **SMALL)
    priced(book(notes.EXAMPLES["bermudan"]), method="pde", **market, **SMALL)
priced(book(asian | GARCH), precision="double", **SMALL)
for rng in ("philox", "tausworthe", "wallace"):
    priced(book(asian), rng=rng, **SMALL)
for precision in ("mixed", "double"):
    priced(book(european), method="mc", shared_samples=True, precision=precision, **SMALL)
priced(book(EXAMPLES["lookback"] | {"strike_type": "sum", "observations": 8}), method="mc", **SMALL)
priced(book(EXAMPLES["clause_convertible"] | {"call_window": 60}), **SMALL)
priced(book(american), "gpu", method="pde", pde_scheme="explicit")
for walk, steps in (("tiled", 1023), ("tiled", 1300), ("wavefront", 70)):
    priced(book(american), "gpu", method="lattice", lattice=walk, steps=steps)
