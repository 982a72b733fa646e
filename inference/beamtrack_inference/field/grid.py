"""Square cells over a rectangle, for quantities that are tabulated by position."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamtrack_collector.records import Floats, Singles
from beamtrack_inference.core.compiled import compiled


def centres(bounds: Singles, size: float) -> Floats:
    """(columns, rows, 2) Cells of about this size between the two corners."""
    counts = np.ceil((bounds[1] - bounds[0]) / size).astype(int)
    axes = [(np.arange(count) + 0.5) / count for count in counts]
    shares = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return np.asarray(bounds[0] + (bounds[1] - bounds[0]) * shares)


@compiled
def look_up(table: NDArray[Any], bounds: Singles, poses: Singles) -> NDArray[Any]:
    """Each pose's entry in a (columns, rows) table; outside it, that of the nearest edge."""
    (west, south), (east, north), (columns, rows) = bounds[0], bounds[1], table.shape
    found = np.empty(poses.shape[1], table.dtype)
    for index in range(len(found)):
        column = (poses[0, index] - west) / (east - west) * columns
        row = (poses[1, index] - south) / (north - south) * rows
        column, row = (
            min(column, columns - 1) if column > 0 else 0,
            min(row, rows - 1) if row > 0 else 0,
        )
        found[index] = table[int(column), int(row)]
    return found
