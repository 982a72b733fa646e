"""Flat faces that reflect a 60 GHz wave. Points are columns, as in `boxes`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import product
from typing import Self

import numpy as np

from beamtrack_collector.lab.antenna import Reals
from beamtrack_collector.lab.boxes import Box
from beamtrack_collector.records import Flags, Integers

WAVELENGTH = 0.00496
"""Metres, at 60.48 GHz."""
NARROWEST_MIRROR = 0.15
"""Metres. A narrower face does not hold the wave's first Fresnel zone."""
SHELL_FACES = 6


@dataclass(frozen=True, slots=True)
class Mirrors:
    """Rectangles that reflect on one side. The last axis of each array runs over them."""

    centre: Reals
    normal: Reals
    side: Reals
    other_side: Reals
    """Each side's direction over half its length: a point on the edge projects to 1."""
    permittivity: Reals
    roughness: Reals

    @classmethod
    def faces(cls, shell: Box, furniture: Sequence[Box]) -> Self:
        """The six inner faces of the room's shell, and then the outer faces of the furniture."""
        rows = []
        for box in [shell, *furniture]:
            halves = np.array(box.size) / 2
            for sign, normal in product((1, -1), range(3)):
                sides = [axis for axis in range(3) if axis != normal]
                if 2 * halves[sides].min() >= NARROWEST_MIRROR:
                    outward = sign * box.axes[normal]
                    rows.append(
                        (
                            box.centre + outward * halves[normal],
                            -outward if box is shell else outward,
                            *(box.axes[sides] / halves[sides, None]),
                            box.material.permittivity,
                            box.material.roughness,
                        )
                    )
        return cls(*(np.array(column, np.float32).T for column in zip(*rows, strict=True)))

    def __getitem__(self, which: Integers) -> Self:
        return type(self)(*(getattr(self, part.name).take(which, -1) for part in fields(self)))

    def height(self, points: Reals) -> Reals:
        """How far each point is in front of its mirror."""
        return dot(points - self.centre, self.normal)

    def image(self, points: Reals) -> Reals:
        return points - 2 * self.height(points) * self.normal

    def bounce(self, points: Reals, images: Reals) -> tuple[Reals, Flags]:
        """Where the line from a point to an image meets the plane, and whether on the mirror."""
        height = self.height(points)
        share = np.abs(height) / (np.abs(height) - self.height(images))
        spot = points + share * (images - points)
        offset = spot - self.centre
        extent = np.maximum(np.abs(dot(offset, self.side)), np.abs(dot(offset, self.other_side)))
        return spot, (height > 0) & (extent <= 1)

    def reflectance(self, leg: Reals) -> Reals:
        """Fresnel's share of a vertically polarised wave's power, less what roughness scatters."""
        cos = np.abs(dot(leg, self.normal)) / (length(leg) + 1e-9)
        inside = np.sqrt(self.permittivity - 1 + cos**2)
        # The field lies in the plane of incidence at a level face, and across it at an upright one.
        outside = cos * np.where(self.normal[2] != 0, self.permittivity, 1)
        smooth = np.exp(-((4 * np.pi / WAVELENGTH * self.roughness * cos) ** 2))
        return np.asarray(((outside - inside) / (outside + inside)) ** 2 * smooth)


def dot(first: Reals, second: Reals) -> Reals:
    return np.asarray(first[0] * second[0] + first[1] * second[1] + first[2] * second[2])


def length(vectors: Reals) -> Reals:
    return np.sqrt(dot(vectors, vectors))
