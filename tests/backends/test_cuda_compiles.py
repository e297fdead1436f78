"""NVRTC compiles every kernel, with or without a GPU.

Each product goes through each method and model. The choices that do not interact with the product
(generator, precision, layout) are each compiled with one.
"""

import re
import tempfile
from pathlib import Path

import notes
import pyarrow as pa
import pytest
from helpers import EXAMPLES, GARCH, HESTON, book

from riskengine.backends import compile_for_gpu, nvrtc
from riskengine.backends.source import flatten
from riskengine.errors import EngineError, SetupError
from riskengine.files import data_folder
from riskengine.inputs.tables import table_from_arrow
from riskengine.measures import evaluation
from riskengine.measures.interpolation import FIT
from riskengine.measures.nodes import NODES
from riskengine.pricers import draws
from riskengine.pricers.choice import METHODS
from riskengine.resolve.columns import portfolio_headings
from riskengine.resolve.preparation import prepare
from riskengine.settings import Job


def kernels_of(rows, wide=True, **options):
    job = Job(**{"measures": "greeks,stress" if wide else "price"} | options)
    prepared = prepare(job, table_from_arrow("book", pa.table(book(*rows)), portfolio_headings()))
    return evaluation.kernels_of(prepared.portfolio.groups, prepared.scope, "gpu")


def every_kernel():
    plain = [
        *EXAMPLES.values(),
        EXAMPLES["barrier"] | {"rebate": 1.0},
        EXAMPLES["clause_convertible"] | {"call_window": 60},
        EXAMPLES["lookback"] | {"strike_type": "sum"},
        EXAMPLES["lookback"] | {"strike_type": "sum", "observations": 8},
    ]
    plain += [EXAMPLES[name] | {"observations": None} for name in ("asian", "barrier", "lookback")]
    plain += [terms | {"years": 0, "coupons": None, "calls": None} for terms in EXAMPLES.values()]
    kernels = kernels_of([terms | {"method": method} for terms in plain for method in METHODS])
    options = [terms for terms in EXAMPLES.values() if "strike" in terms]
    for model in (HESTON, GARCH, {"model": "local_vol"}):
        kernels |= kernels_of([terms | model for terms in options], wide=False)
    sampled = [EXAMPLES[name] for name in ("asian", "barrier", "lookback", "clause_convertible")]
    kernels |= kernels_of(sampled, model="local_vol", method="mc")
    smooth = [EXAMPLES[name] for name in ("digital", "barrier", "asian", "lookback")]
    kernels |= kernels_of(smooth, model="local_vol", measures="sensitivities")
    with tempfile.TemporaryDirectory() as folder:
        market = notes.market(Path(folder))
        for model in ("black_scholes", "local_vol"):
            kernels |= kernels_of(notes.EXAMPLES.values(), model=model, **market)
            kernels |= kernels_of([notes.EXAMPLES["bermudan"]], model=model, method="pde", **market)
        kernels |= kernels_of([notes.EXAMPLES["worst_of"] | HESTON], wide=False, **market)
    asian = [EXAMPLES["asian"]]
    for rng in ("philox", "tausworthe", "wallace", "sobol"):
        kernels |= kernels_of(asian, rng=rng, precision="double") | kernels_of(
            asian, wide=False, rng=rng, paths=1024
        )
        kernels.add(draws.normals_kernel(rng))
    kernels |= kernels_of(
        [EXAMPLES["clause_convertible"] | {"dividends": "0.1:1"}, EXAMPLES["american"]],
        wide=False,
        precision="double",
    )
    kernels |= kernels_of([EXAMPLES["american"]], wide=False, method="pde", pde_scheme="explicit")
    for precision in ("mixed", "double"):
        kernels |= kernels_of(
            [EXAMPLES["european"]], method="mc", shared_samples=True, precision=precision
        )
    return sorted(
        {*kernels, NODES, FIT, draws.PRIMITIVES, draws.normals_kernel("constant")},
        key=lambda kernel: kernel.entries,
    )


KERNELS = every_kernel()


@pytest.fixture
def version():
    try:
        return nvrtc.nvrtc_version()
    except SetupError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.label)
def test_kernel_compiles(kernel, version, monkeypatch):
    if float(version) >= 13:  # these binaries never run, and optimising them takes most of the time
        monkeypatch.setattr(nvrtc, "OPTIONS", (*nvrtc.OPTIONS, "--Ofast-compile=max"))
    binary = compile_for_gpu(kernel, "90").read_bytes()
    assert binary.startswith(b"\x7fELF") and all(
        name.encode() in binary for name, _ in kernel.entries
    )


def test_nvrtc_says_why_it_fails(version):
    with pytest.raises(EngineError, match='"nonsense" is undefined'):
        nvrtc.cubin_of("__global__ void f() { nonsense(); }", Path("bad.cu"), "90")
    with pytest.raises(SetupError, match=f"{version} cannot compile for compute capability 2.0"):
        nvrtc.cubin_of("", Path("old.cu"), "20")


def test_those_kernels_cover_every_header():
    compiled = "".join(flatten(kernel, "cuda") for kernel in KERNELS)
    for header in data_folder("kernels").rglob("*.hpp"):
        opening = re.match(r".*\n", header.read_text())[0]
        assert (opening in compiled) != (
            header.parent.name == "cpu"
        ) or header.name == "entry.hpp", header
