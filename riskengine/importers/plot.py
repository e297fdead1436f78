"""A picture of fitted smiles against their bids and asks."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from riskengine.columns import DAYS_PER_YEAR
from riskengine.importers.surface import FittedChain

_MOST_PANELS, _COLUMNS = 64, 6


def plot_fit(fit: FittedChain, path: Path) -> None:
    assert fit.entry.surface is not None
    pairs = list(zip(fit.slices, fit.entry.surface.smiles, strict=True))
    pairs = pairs[:: -(-len(pairs) // _MOST_PANELS)]
    columns = min(_COLUMNS, len(pairs))
    rows = -(-len(pairs) // columns)
    figure = Figure(figsize=(max(6, 2.8 * columns), max(4, 2 * rows)))
    spacing = {
        "wspace": 0.3,
        "hspace": 0.5,
        "left": 0.08,
        "right": 0.98,
        "bottom": 0.1 / rows**0.7,
        "top": 1 - 0.12 / rows**0.7,
    }
    panels = figure.subplots(rows, columns, squeeze=False, gridspec_kw=spacing).ravel()
    for axes, (one, smile) in zip(panels, pairs, strict=False):
        low, high = (100 * np.sqrt(bound / one.years) for bound in (one.low, one.high))
        axes.vlines(one.strikes, low, high, color="#b26a00", linewidth=2)
        strikes = np.linspace(0.999 * one.strikes[0], 1.001 * one.strikes[-1], 200)
        axes.plot(strikes, 100 * np.sqrt(smile.variance(strikes) / one.years), linewidth=1)
        axes.set_title(f"{one.years * DAYS_PER_YEAR:.1f} days, forward {one.forward:.6g}", size=8)
        axes.tick_params(labelsize=7)
        axes.locator_params(nbins=4)
    for axes in panels[len(pairs) :]:
        axes.remove()
    figure.suptitle(
        f"{fit.name}: volatility in percent by strike; bars run from bid to ask", y=0.995
    )
    figure.savefig(path, dpi=90)
