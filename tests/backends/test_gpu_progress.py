"""A GPU shows the watchdog each launch that ends."""

from types import SimpleNamespace

import numpy as np
import pytest

from riskengine.backends import cuda, open_backend
from riskengine.backends.pulse import listening


def test_each_launch_that_ends_is_a_pulse(monkeypatch):
    """On a pretend card, which finishes a launch only when it is waited for."""
    story = []
    event = SimpleNamespace(record=lambda: None, synchronize=lambda: story.append("ended"))
    runtime = SimpleNamespace(getDevice=lambda: 0, CUDARuntimeError=RuntimeError)
    api = SimpleNamespace(Event=lambda: event, get_elapsed_time=lambda *_: 1000, runtime=runtime)
    monkeypatch.setattr(cuda, "_cupy", lambda: SimpleNamespace(cuda=api))
    monkeypatch.setattr(cuda, "visible_gpus", lambda: [cuda.Gpu("T4", "75", 40, 1 << 34, "GPU-a")])
    backend = cuda.CudaBackend()
    with listening(lambda: story.append("pulse")):
        for _ in range(100):
            backend.timed(lambda: None)
        assert story == ["ended", "pulse"] * 84
        backend.download(SimpleNamespace(nbytes=8, get=lambda: np.zeros(1)))
    assert story == ["ended", "pulse"] * 100 + ["pulse"]
    assert backend.take_kernel_seconds() == 100 and backend.take_kernel_seconds() == 0


@pytest.mark.gpu
def test_a_real_card_pulses_for_each_launch():
    backend, pulses = open_backend("gpu"), []
    numbers = backend.upload(np.zeros(1 << 20))
    backend.take_kernel_seconds()
    with listening(lambda: pulses.append(1)):
        for _ in range(100):
            backend.timed(lambda: backend.xp.add(numbers, 1, out=numbers))
        assert (backend.download(numbers) == 100).all()
    assert len(pulses) == 101 and backend.take_kernel_seconds() > 0
