"""The report's figures, each as a data URI that needs no other file."""

import base64
import importlib
import io
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from riskengine.columns import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE, _RED, _AMBER = "#3b6ea5", "#b3261e", "#b26a00"


def import_plotting() -> None:
    """It takes about a second, which a run can spend while its workers price."""
    for name in ("figure", "backends.backend_svg"):
        importlib.import_module(f"matplotlib.{name}")


def _axes(height: float) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure(figsize=(8.6, height), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _as_uri(axes: "Axes") -> str:
    import matplotlib

    buffer, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def brief(amount: float) -> str:
    for size, suffix in ((1e9, "bn"), (1e6, "m"), (1e3, "k")):
        if abs(amount) >= 0.9995 * size:
            return f"{amount / size:.3g}{suffix}"
    return f"{amount:.3g}"


def distribution(pnl: Array, losses: Mapping[str, float]) -> str:
    axes = _axes(3.0)
    axes.hist(pnl, bins=int(np.clip(2 * np.sqrt(len(pnl)), 5, 80)), color=_BLUE)
    for label, loss in losses.items():
        is_var = label.startswith("VaR")
        axes.axvline(
            -loss,
            color=_AMBER if is_var else _RED,
            linestyle="--" if is_var else "-",
            label=f"{label}: {brief(loss)}",
        )
    axes.xaxis.set_major_formatter(lambda value, _: brief(value))
    axes.set(xlabel="P&L", ylabel="scenarios")
    axes.legend(frameon=False)
    return _as_uri(axes)


def heat_map(pnl: Array, spots: tuple[float, ...], vols: tuple[float, ...]) -> str:
    """`pnl` has a row for each move of volatility."""
    axes, limit = _axes(2.8), max(1e-12, float(np.abs(pnl).max()))
    axes.pcolormesh(pnl, cmap="RdBu", vmin=-limit, vmax=limit, edgecolors="white", linewidth=1)
    for (row, column), amount in np.ndenumerate(pnl):
        colour = "white" if abs(amount) > 0.6 * limit else "black"
        axes.text(column + 0.5, row + 0.5, brief(amount), ha="center", va="center", color=colour)
    axes.set_xticks(np.arange(len(spots)) + 0.5, [f"{move:+.0%}" for move in spots])
    axes.set_yticks(np.arange(len(vols)) + 0.5, [f"{move:+.0%}" for move in vols])
    axes.set(xlabel="spot", ylabel="volatility, relative")
    axes.spines[:].set_visible(False)
    return _as_uri(axes)
