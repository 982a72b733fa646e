"""Figures of errors, for reports and experiments."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from beamtrack_collector.records import runs
from beamtrack_inference.scoring.scores import CHI2_95, Errors

MAX_POINTS = 20_000
TIME_STEPS = 1_500
PANEL = (5.0, 3.6)
"""Inches. Its text can still be read at the width of a phone."""
LEAST_METRES = 0.01


def error_cdfs(errors: Mapping[str, Errors], size: tuple[float, float] = (10, 4.5)) -> Figure:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    shares = np.linspace(0, 1, 401)
    lines = [axes.plot(np.quantile(found.distance, shares), shares)[0] for found in errors.values()]
    widest = max(np.quantile(found.distance, 0.97) for found in errors.values())
    axes.set(xlabel="error (m)", ylabel="share of poses", xlim=(0, widest + 1e-3), ylim=(0, 1))
    axes.grid(alpha=0.3)
    for text in axes.legend(lines, list(errors), loc="lower right", fontsize=9).get_texts():
        text.set_parse_math(False)
    return figure


def error_over_time(errors: Errors, start: float) -> Figure:
    """Of one station. Where rows must be left out, the largest error of each step is kept."""
    figure, axes = _panel()
    distance = errors.distance
    steps = np.array_split(np.arange(len(errors)), min(len(errors), TIME_STEPS))
    shown = errors[np.array([rows[distance[rows].argmax()] for rows in steps])]
    seconds, distance = shown.time - start, shown.distance
    with np.errstate(invalid="ignore"):  # an error of zero has no direction
        bound = distance * np.sqrt(CHI2_95 / shown.mahalanobis)
    # Nothing is drawn across a break.
    for stretch in runs(errors.time):
        rows = (shown.time >= errors.time[stretch][0]) & (shown.time <= errors.time[stretch][-1])
        marks = [
            *axes.plot(seconds[rows], distance[rows].clip(LEAST_METRES), "k", lw=0.7, zorder=3),
            axes.fill_between(seconds[rows], LEAST_METRES, bound[rows], color="#9ecae9", lw=0),
            axes.fill_between(
                seconds[rows],
                0,
                1,
                where=~shown.trusted[rows],
                color="#f5b25a",
                alpha=0.4,
                transform=axes.get_xaxis_transform(),
            ),
        ]
    axes.set(xlabel="seconds from the recording's first sweep", ylabel="metres", yscale="log")
    axes.set_ylim(bottom=LEAST_METRES)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.margins(x=0)
    figure.legend(marks, ["error", "95% bound", "not trusted"], loc="outside upper center", ncols=3)
    return figure


def track_over_truth(errors: Errors) -> Figure:
    figure, axes = _panel()
    _draw_track(axes, errors)
    figure.legend(loc="outside upper center", ncols=2, markerscale=8)
    return figure


def tracks_over_truth(errors: Mapping[str, Errors]) -> Figure:
    rows = (len(errors) + 1) // 2
    figure = Figure(figsize=(10, 3.8 * rows + 0.3), layout="constrained")
    for place, (name, found) in enumerate(errors.items(), 1):
        axes = figure.add_subplot(rows, 2, place)
        axes.set_title(name, parse_math=False, fontsize=10)
        _draw_track(axes, found)
    figure.legend(handles=axes.lines, loc="outside lower center", ncols=2, markerscale=8)
    return figure


def error_map(errors: Errors) -> Figure:
    figure, axes = _panel()
    shown = errors[:: len(errors) // (10 * MAX_POINTS) + 1]
    top = max(np.quantile(errors.distance, 0.9), LEAST_METRES)
    x, y = shown.truth.T
    cells = axes.hexbin(x, y, shown.distance, gridsize=30, vmin=0, vmax=top)
    figure.colorbar(cells, label="mean error (m)", extend="max")
    _as_floor(axes)
    return figure


def _panel() -> tuple[Figure, Axes]:
    figure = Figure(figsize=PANEL, layout="constrained")
    return figure, figure.add_subplot()


def _draw_track(axes: Axes, errors: Errors) -> None:
    shown = errors[:: len(errors) // MAX_POINTS + 1]
    axes.plot(*shown.estimate.T, ".", markersize=1.5, alpha=0.5, label="estimate")
    axes.plot(*shown.truth.T, ".", markersize=0.6, color="black", label="truth")
    _as_floor(axes)


def _as_floor(axes: Axes) -> None:
    axes.set(xlabel="x (m)", ylabel="y (m)")
    axes.set_aspect("equal", adjustable="datalim")
