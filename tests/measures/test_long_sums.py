"""Sums that are added as they are read."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from riskengine.measures.long_sums import LongSums, added
from riskengine.measures.sums import integers_in, sums_of

NAMES = ["", "A", "B1", "a", "é", "中", "𝛥", *(f"name {n}" for n in range(40))]


@pytest.mark.parametrize("seed", range(5))
def test_they_match_pandas_and_read_little_ahead(seed, monkeypatch):
    monkeypatch.setattr("riskengine.measures.long_sums._INTEGERS_A_PIECE", 30)
    draw, read = np.random.default_rng(seed), []
    groups = pd.MultiIndex.from_product([range(3), sorted(NAMES)], names=["rank", "name"])
    frames = [
        pd.DataFrame(draw.integers(-9, 9, (len(groups), 2)), groups)[draw.random(len(groups)) < p]
        for p in (0, 0.1, 0.5, 0.9, 1)
    ]

    def in_pieces(frame):
        ranks, names = (frame.index.get_level_values(level) for level in (0, 1))
        keys = {"rank": pa.array(ranks, pa.int64()), "name": pa.array(list(names), pa.string())}
        table = sums_of(keys, frame.to_numpy())
        for start in range(0, len(table) + 1, size := int(draw.integers(1, 4))):
            read.append(len(piece := table[start : start + size]))
            yield piece

    parts = [{"pnl": LongSums(lambda own=frame: in_pieces(own))} for frame in frames]
    pieces = iter(added([added(parts[:3]), added(parts[3:])])["pnl"])
    first = [next(pieces), next(pieces)]
    assert len(first[1]) and sum(read) < 50
    found, expected = pa.concat_tables([*first, *pieces]), pd.concat(frames).groupby(level=[0, 1])
    assert list(zip(*found.select([0, 1]).to_pydict().values(), strict=True)) == list(groups)
    assert np.array_equal(integers_in(found), expected.sum().to_numpy())
