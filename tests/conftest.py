import functools
import os

import pytest
from helpers import CALL, book

from riskengine.backends import open_backend, resolve_device
from riskengine.errors import SetupError

# Open MPI must run as root in CI, on fewer cores than ranks, and over loopback alone.
for name, value in {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}.items():
    os.environ.setdefault(name, value)


@functools.cache
def why_no_gpu():
    try:
        resolve_device("gpu")
    except SetupError as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(f"needs a GPU: {why_no_gpu()}")


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def backend(device):
    return open_backend(device)


@pytest.fixture
def portfolio(tmp_path):
    book({"book": "[bold]A"}, {"book": "B"}, **CALL).to_csv(tmp_path / "book.csv", index=False)
    return tmp_path / "book.csv"
