"""Sources whose floor is not the x-y plane, as with motion capture and cameras."""

from typing import Literal

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Floats
from beamtrack_collector.rotations import rotate

Up = Literal["x", "y", "z", "-x", "-y", "-z"]

HALF = np.sqrt(0.5)
TURNS: dict[Up, tuple[float, float, float, float]] = {
    "x": (0, -HALF, 0, HALF),
    "y": (HALF, 0, 0, HALF),
    "z": (0, 0, 0, 1),
    "-x": (0, HALF, 0, HALF),
    "-y": (-HALF, 0, 0, HALF),
    "-z": (1, 0, 0, 0),
}
"""The shortest turn that brings each axis onto z. With y up, the floor's x and y are x and -z."""
MIN_CLIMB = 0.3
"""Metres. Less change in z is a bumpy floor."""
MIN_SPREAD = 0.1
"""Metres, RMS. The route does not extend along a direction in which it spreads less."""
MAX_TILT = np.radians(20)
"""Steeper than any ramp."""
MAX_SAMPLES = 10_000


def upright(up: Up | None, position: Floats, rotation: Floats) -> tuple[Floats, Floats]:
    """(n, 3) positions and (n, 4) quaternions, on axes of which z points up."""
    if up is None or up == "z":
        return position, rotation
    # The turn only swaps axes and signs. A rotation keeps its angle, and its axis is turned too.
    axes = rotate(np.array([TURNS[up]] * 3), np.eye(3)).round()
    return position @ axes, np.column_stack([rotation[:, :3] @ axes, rotation[:, 3]])


def require_level(position: Floats, source: str) -> None:
    """Refuse (n, 3) positions that spread over a wall or a steep slope."""
    position = position[:: len(position) // MAX_SAMPLES + 1]
    position = position[np.isfinite(position).all(axis=1)]
    if len(position) < 2:
        return
    # A few wild samples do not make a slope.
    position = np.clip(position, *np.percentile(position, (2, 98), axis=0))
    if (extent := np.ptp(position, axis=0))[2] < MIN_CLIMB:
        return
    variances, directions = np.linalg.eigh(np.cov(position.T))
    along_floor = directions[:, 1:][:, variances[1:] > MIN_SPREAD**2]
    if np.linalg.norm(along_floor[2]) > np.sin(MAX_TILT):
        spans = ", ".join(
            f"{metres:.1f} m in {axis}" for metres, axis in zip(extent, "xyz", strict=True)
        )
        raise BeamtrackError(
            f"{source}: the robot does not move in the x-y plane, since its route spans {spans}; "
            "name the axis that points up, as --up y for motion capture or --up -y for a camera"
        )
