import functools

import pytest

from riskengine.backends import open_backend, resolve_device
from riskengine.errors import SetupError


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
