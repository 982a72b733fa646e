"""How many labelled sweeps each cell of the floor has, in each heading."""

from math import tau

import numpy as np

from beamtrack_collector.records import Floats, Integers, Poses

CELL_METRES = 0.5
HEADINGS = 8
"""The first is centred on the map's x axis, and they go round anticlockwise."""
ENOUGH = 20
"""Sweeps in one cell and heading. A rule of thumb: three passes at 0.2 m/s and 3 Hz."""


class Coverage:
    def __init__(self, cell: float = CELL_METRES) -> None:
        self.cell = cell
        self._cells = np.empty(0, np.complex128)
        """Column + i row, since numpy finds the unique ones of these quickly."""
        self.counts: Integers = np.empty((0, HEADINGS), np.int64)
        """(n, HEADINGS) For each cell that has any."""
        self.sweeps = 0

    @property
    def centres(self) -> Floats:
        """(n, 2)"""
        return (np.column_stack([self._cells.real, self._cells.imag]) + 0.5) * self.cell

    def add(self, poses: Poses) -> None:
        """Count the sweeps heard at these poses. One of unknown heading counts for all."""
        poses = poses[np.isfinite(poses.xy[:, 0])]
        heading = np.round(poses.yaw / tau * HEADINGS)[:, None] % HEADINGS
        new = (heading == np.arange(HEADINGS)) | np.isnan(heading)
        column, row = np.floor(poses.xy / self.cell).T
        cells, places = np.unique(np.append(self._cells, column + 1j * row), return_inverse=True)
        counts = np.zeros((len(cells), HEADINGS), np.int64)
        np.add.at(counts, places, np.vstack([self.counts, new]))
        self._cells, self.counts, self.sweeps = cells, counts, self.sweeps + len(poses)
