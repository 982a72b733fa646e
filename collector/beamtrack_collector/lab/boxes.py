"""Upright boxes, of which the furniture is made. Points are columns: (3, n) arrays of x, y, z."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from beamtrack_collector.lab.antenna import Reals
from beamtrack_collector.records import Floats

ENDLESS = 1e3
"""Metres: further than anything in a room."""


@dataclass(frozen=True, slots=True)
class Material:
    permittivity: float
    """Relative. It sets how much a face reflects."""
    roughness: float
    """The standard deviation of a face's height, in metres."""
    loss_db_per_metre: float
    max_loss_db: float
    """Some power always gets round an obstacle."""


@dataclass(frozen=True, slots=True)
class Box:
    centre: tuple[float, float, float]
    size: tuple[float, float, float]
    """Its length, which runs in the direction `yaw`, its depth and its height."""
    yaw: float
    material: Material

    @property
    def top(self) -> float:
        return self.centre[2] + self.size[2] / 2

    @property
    def axes(self) -> Floats:
        """(3, 3) One row for each of the directions of `size`."""
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])

    def footprint(self, count: int, margin: float = 0.0) -> Floats:
        """(3, count**2) A level grid of points that reaches `margin` beyond each side."""
        length, depth, _ = np.array(self.size) / 2 + margin
        along, across = np.meshgrid(*np.outer([length, depth], np.linspace(-1, 1, count)))
        flat = np.stack([along.ravel(), across.ravel()])
        return np.asarray(np.array(self.centre)[:, None] + self.axes[:2].T @ flat)


@dataclass(frozen=True, slots=True)
class Boxes:
    """b boxes as arrays, to test many points against all of them at once."""

    axes: Reals
    """(3, b, 3) For each of the boxes' own axes, its direction in the map."""
    centres: Reals
    halves: Reals
    """(3, b, 1) Both are along the boxes' own axes."""

    @classmethod
    def of(cls, boxes: Sequence[Box], precision: type = np.float64) -> Self:
        axes = np.reshape([box.axes for box in boxes], (-1, 3, 3)).transpose(1, 0, 2)
        centres = (axes * np.reshape([box.centre for box in boxes], (-1, 3))).sum(axis=2)
        halves = np.reshape([box.size for box in boxes], (-1, 3)).T / 2
        parts = (axes, centres[..., None], halves[..., None])
        return cls(*(np.ascontiguousarray(part, precision) for part in parts))

    def columns(self, margin: float = 0.0) -> Self:
        """The same footprints, widened by `margin` on each side, from the floor to the ceiling."""
        halves = self.halves + np.array([margin, margin, ENDLESS])[:, None, None]
        return type(self)(self.axes, self.centres, halves)

    def distance(self, points: Reals) -> Reals:
        """(n,) From each point to the nearest box; 0 inside one."""
        outside = np.maximum(np.abs(self.axes @ points - self.centres) - self.halves, 0)
        return np.asarray(np.linalg.norm(outside, axis=0).min(axis=0, initial=ENDLESS))

    def crossings(self, start: Reals, end: Reals) -> tuple[Reals, Reals]:
        """(b, n) The shares of each line at which it enters and leaves each box.

        A line that misses a box leaves it no later than it enters.
        """
        # A line is inside a box while it is between both faces of each of the three pairs.
        slowness = self.axes @ (end - start)
        slowness += 1e-12  # a line may run parallel to a face
        np.reciprocal(slowness, out=slowness)
        middle = (self.centres - self.axes @ start) * slowness
        reach = np.abs(slowness, out=slowness)
        reach *= self.halves
        return (middle - reach).max(axis=0, initial=0), (middle + reach).min(axis=0, initial=1)
