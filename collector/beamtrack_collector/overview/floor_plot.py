"""Draws routes and coverage on the floor."""

from collections.abc import Sequence
from io import BytesIO
from math import tau
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import SubFigure
from matplotlib.patches import Patch
from matplotlib.transforms import Affine2D
from PIL import Image

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.overview.coverage import CELL_METRES, ENOUGH, HEADINGS, Coverage
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import POSE_RATE, Floats, Poses

MAX_CELLS = 50
"""Along the longer side of the floor. A large floor gets larger cells, or none could be read."""
MAX_ROUTE_POINTS = 40_000
MAX_NAMED_ROUTES = 10
COLOURS = {"none": "#e3e6ea", "too few": "#f08c2e", f"{ENOUGH} sweeps or more": "#2f6fb0"}
ARC_POINTS = 5


class MapImage(Protocol):
    """A ROS map: the pose of its lower left corner, and its width and height in metres."""

    @property
    def png(self) -> bytes: ...
    @property
    def origin(self) -> tuple[float, float, float]: ...
    @property
    def size(self) -> tuple[float, float]: ...


def routes_of(recordings: Sequence[Recording], station: str | None) -> dict[str, Floats]:
    """By their names in the legend. Refuses poses that lie in different maps."""
    routes: dict[str, Floats] = {}
    maps: dict[tuple[str | None, str], Recording] = {}
    for recording in recordings:
        stations = recording.stations
        for name in [recording.station(station)] if station or not stations else stations:
            if len(poses := recording.poses(name)):
                key = name if len(recordings) == 1 else f"{recording.path}: {name}"
                routes[key] = _thinned(poses)
                maps.setdefault((recording.metadata.get("map"), poses.frame), recording)
    if len(set(maps.values())) > 1:
        places = (
            f"{each.path} is of the map {name!r}, in the frame {frame!r}"
            for (name, frame), each in maps.items()
        )
        raise BeamtrackError(f"{'; '.join(places)}; plot each map's recordings apart")
    return routes


def cell_for(routes: dict[str, Floats]) -> float:
    points = np.concatenate([*routes.values()] or [np.zeros((1, 2))])
    side = (np.nanmax(points, axis=0) - np.nanmin(points, axis=0)).max()
    return float(CELL_METRES * max(np.ceil(side / MAX_CELLS / CELL_METRES), 1))


def draw_routes_and_coverage(
    figure: SubFigure, routes: dict[str, Floats], coverage: Coverage, floor: MapImage | None
) -> None:
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    lines = [left.plot(*route.T, linewidth=0.6)[0] for route in routes.values()]
    if len(routes) <= MAX_NAMED_ROUTES:
        figure.legend(lines, list(routes), ncols=2, fontsize="small", loc="outside lower left")
    grades = (coverage.counts > 0).astype(int) + (coverage.counts >= ENOUGH)
    colours = np.array(list(COLOURS.values()))[grades.ravel()]
    right.add_collection(PolyCollection(list(_wedges(coverage)), facecolors=colours, linewidths=0))
    keys = [Patch(color=colour, label=label) for label, colour in COLOURS.items()]
    figure.legend(handles=keys, ncols=len(keys), fontsize="small", loc="outside lower right")
    if floor:
        _draw_map(left, floor)
        _draw_map(right, floor)
    right.autoscale_view()
    left.set(title="Route", xlabel="x (m)", ylabel="y (m)", aspect="equal")
    title = f"Coverage of {coverage.cell:g} m cells: each wedge is a heading"
    right.set(title=title, xlabel="x (m)", aspect="equal")


def _thinned(poses: Poses) -> Floats:
    """(n, 2) Some of the positions, and NaN at each hole so that no line is drawn across it."""
    stride = len(poses) // MAX_ROUTE_POINTS + 1
    holes = np.flatnonzero(np.diff(poses.time[::stride]) > (stride + 0.5) / POSE_RATE)
    return np.insert(poses.xy[::stride], holes + 1, np.nan, axis=0)


def _wedges(coverage: Coverage) -> Floats:
    """(cells * HEADINGS, corners, 2)"""
    angles = (np.arange(HEADINGS)[:, None] + np.linspace(-0.5, 0.5, ARC_POINTS)) * tau / HEADINGS
    arcs = 0.47 * coverage.cell * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    corners = np.insert(arcs, 0, 0.0, axis=1)
    wedges: Floats = coverage.centres[:, None, None] + corners
    return wedges.reshape(-1, ARC_POINTS + 1, 2)


def _draw_map(axes: Axes, floor: MapImage) -> None:
    (x, y, yaw), (width, height) = floor.origin, floor.size
    placed = Affine2D().rotate(yaw).translate(x, y)
    with Image.open(BytesIO(floor.png)) as image:
        pixels = np.asarray(image)
    limits = axes.dataLim.frozen()
    drawn = axes.imshow(pixels, cmap="gray", vmin=0, vmax=254, extent=(0, width, 0, height))
    drawn.set_transform(placed + axes.transData)
    # imshow took its limits from the image before it was placed.
    drawn.sticky_edges.x.clear()
    drawn.sticky_edges.y.clear()
    axes.dataLim.set(limits)
    axes.update_datalim(placed.transform([(0, 0), (width, 0), (0, height), (width, height)]))
