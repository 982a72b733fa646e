"""Square cells over a rectangle, for quantities that are tabulated by position."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamtrack_collector.records import Floats, Singles
from beamtrack_inference.models.tracker.particles import X, Y


def centres(bounds: Singles, size: float) -> Floats:
    """(columns, rows, 2) Cells of about this size between the two corners."""
    counts = np.ceil((bounds[1] - bounds[0]) / size).astype(int)
    axes = [(np.arange(count) + 0.5) / count for count in counts]
    shares = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return np.asarray(bounds[0] + (bounds[1] - bounds[0]) * shares)


def look_up(table: NDArray[Any], bounds: Singles, particles: Singles) -> NDArray[Any]:
    """Each particle's entry in a (columns, rows) table; outside it, that of the nearest edge."""
    (left, bottom), (right, top) = bounds.tolist()
    columns, rows = table.shape
    column = ((particles[X] - left) * (columns / (right - left))).clip(0, columns - 1)
    row = ((particles[Y] - bottom) * (rows / (top - bottom))).clip(0, rows - 1)
    return np.asarray(table.take(column.astype(np.intp) * rows + row.astype(np.intp)))
