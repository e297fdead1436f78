"""Runs dieharder on a generator's substreams, interleaved as a warp and a batch would read them.

    python scripts/battery.py GENERATOR [dieharder's options; by default -a]

Philox and Tausworthe give their raw words. Wallace makes normals directly, so those go through the
normal CDF, and the leading 16 bits of two make a word. Sobol points are not meant to look random.
"""

import itertools
import subprocess
import sys
from contextlib import suppress

import numpy as np
from scipy.special import ndtr

from riskengine.backends import open_backend, resolve_device
from riskengine.pricers.draws import Draws
from riskengine.pricers.streams import stream_keys

STEPS, PATHS, BATCHES = 256, 4096, 32


def chunks(generator: str):
    backend, key = open_backend(resolve_device("auto"), 1), int(stream_keys(0, ["battery"])[0])
    for number in itertools.count():
        draws = Draws(backend, key, number % BATCHES, number // BATCHES * PATHS)
        if generator == "wallace":
            uniforms = ndtr(draws.normals(generator, STEPS, PATHS).astype(float))
            yield np.minimum(uniforms * 2**16, 2**16 - 1).astype(np.uint16)
        else:
            yield draws.words(generator, STEPS, PATHS)


if __name__ == "__main__":
    if sys.argv[1:2] not in (["philox"], ["tausworthe"], ["wallace"]):
        sys.exit(__doc__)
    command = ["dieharder", "-g", "200", *(sys.argv[2:] or ["-a"])]
    battery = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
    with suppress(BrokenPipeError):
        for chunk in chunks(sys.argv[1]):
            battery.stdin.write(chunk.tobytes())
    sys.exit(battery.wait())
