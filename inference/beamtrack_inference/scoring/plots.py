"""Figures of errors, for reports and experiments."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from beamtrack_inference.scoring.scores import Errors

MAX_POINTS = 20_000


def error_cdfs(errors: Mapping[str, Errors]) -> Figure:
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    axes = figure.subplots()
    shares = np.linspace(0, 1, 401)
    lines = [axes.plot(np.quantile(found.distance, shares), shares)[0] for found in errors.values()]
    widest = max(np.quantile(found.distance, 0.97) for found in errors.values())
    axes.set(xlabel="error (m)", ylabel="share of poses", xlim=(0, widest + 1e-3), ylim=(0, 1))
    axes.grid(alpha=0.3)
    for text in axes.legend(lines, list(errors), loc="lower right").get_texts():
        text.set_parse_math(False)
    return figure


def tracks_over_truth(errors: Mapping[str, Errors]) -> Figure:
    figure, panels = _floor_panels(errors)
    for axes, found in zip(panels, errors.values(), strict=True):
        rows = slice(None, None, len(found) // MAX_POINTS + 1)
        axes.plot(*found.estimate[rows].T, ".", markersize=1.5, alpha=0.5, label="estimate")
        axes.plot(*found.truth[rows].T, ".", markersize=0.6, color="black", label="truth")
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=2, markerscale=8)
    return figure


def error_maps(errors: Mapping[str, Errors]) -> Figure:
    figure, panels = _floor_panels(errors)
    top = max(np.quantile(found.distance, 0.9) for found in errors.values())
    for axes, found in zip(panels, errors.values(), strict=True):
        rows = slice(None, None, len(found) // (10 * MAX_POINTS) + 1)
        x, y = found.truth[rows].T
        cells = axes.hexbin(x, y, found.distance[rows], gridsize=30, vmin=0, vmax=top)
    figure.colorbar(cells, ax=panels, label="mean error (m)", shrink=0.8, extend="max")
    return figure


def _floor_panels(errors: Mapping[str, Errors]) -> tuple[Figure, list[Axes]]:
    rows = (len(errors) + 1) // 2
    figure = Figure(figsize=(10, 3.8 * rows + 0.3), layout="constrained")
    panels = [figure.add_subplot(rows, 2, place + 1) for place in range(len(errors))]
    for axes, name in zip(panels, errors, strict=True):
        axes.set(xlabel="x (m)", ylabel="y (m)")
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_title(name, parse_math=False, fontsize=10)
    return figure, panels
