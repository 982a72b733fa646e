"""Geometrical optics in a furnished room: the paths between two antennas, and their powers.

Points are columns, as in `boxes`. The work is in single precision, and picks columns
with `take`, which keeps each coordinate contiguous where indexing does not.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from beamtrack_collector.lab.antenna import Reals, from_db
from beamtrack_collector.lab.boxes import Box, Boxes
from beamtrack_collector.lab.mirrors import SHELL_FACES, Mirrors, length
from beamtrack_collector.lab.people import BODY_HEIGHT, body_loss_db
from beamtrack_collector.records import Integers

WEAKEST_GAIN = 10**-5.0
"""A weaker path is left out. Even in a sector's main lobe it is far below the noise."""
CROSS_SECTION_RANGE = (0.02, 0.3)
"""Square metres, of the clutter that lies on each piece of furniture and scatters all round."""
CLUTTER_HEIGHT = 0.1
NEAREST_CLUTTER = 0.3
"""Metres. Clutter is no point, so its echo stops growing at this distance."""
SPECKLE_WAVES, SPECKLE_DB, SPECKLE_RADIANS_PER_METRE = 3, 1.5, 12.0
"""No real face is even, so a reflection's power ripples as its spot slides over the face."""
LEGS_AT_ONCE = 1500
"""Few enough for their crossings with all boxes to stay in the processor's cache."""


class Paths(NamedTuple):
    row: Integers
    """(m,) Which of the station's places each path leaves from."""
    gain: Reals
    """(m,) Its power, as a share of that of a free path one metre long."""
    from_station: Reals
    from_router: Reals
    """(3, m) The direction in which it leaves either end."""


class _Unshadowed(NamedTuple):
    row: Integers
    gain: Reals
    spots: list[Reals]
    """Where the paths bounce, in order from the station."""


class Scene:
    """The direct path, one bounce off any face, two off the room's own, and echoes of clutter."""

    def __init__(self, shell: Box, furniture: Sequence[Box], rng: np.random.Generator) -> None:
        self._mirrors = Mirrors.faces(shell, furniture)
        self._boxes = Boxes.of(furniture, np.float32)
        self._loss_per_metre, self._max_loss = _singles(
            [[[box.material.loss_db_per_metre], [box.material.max_loss_db]] for box in furniture]
        ).transpose(1, 0, 2)
        self._speckle = _singles(rng.normal(0, SPECKLE_RADIANS_PER_METRE, (SPECKLE_WAVES, 3)))
        tops = _singles([(*box.centre[:2], box.top + CLUTTER_HEIGHT) for box in furniture]).T
        self._clutter = tops[:, tops[2] < shell.top]
        self._cross_sections = _singles(rng.uniform(*CROSS_SECTION_RANGE, self._clutter.shape[1]))

    def trace(self, router: Reals, station: Reals, people: Reals) -> Paths:
        """From a (3, 1) router to (3, n) places of a station, among (2, people, n) people."""
        router, station, people = map(_singles, (router, station, people))
        parts = []
        for row, gain, spots in self._unshadowed(router, station):
            strong = np.flatnonzero(gain > WEAKEST_GAIN)
            row, gain = row[strong], gain[strong]
            corners = [station.take(row, 1), *(spot.take(strong, 1) for spot in spots)]
            corners.append(np.broadcast_to(router, corners[0].shape))
            nearby = people.take(row, axis=2)
            for start, end in pairwise(corners):
                gain *= from_db(
                    -self._furniture_loss_db(start, end) - _people_loss_db(start, end, nearby)
                )
            parts.append((row, gain, corners[1] - corners[0], corners[-2] - router))
        columns = [np.concatenate(column, axis=-1) for column in zip(*parts, strict=True)]
        strong = np.flatnonzero(columns[1] > WEAKEST_GAIN)
        return Paths(*(column.take(strong, axis=-1) for column in columns))

    def _unshadowed(self, router: Reals, station: Reals) -> Iterator[_Unshadowed]:
        yield _Unshadowed(np.arange(station.shape[1]), length(station - router) ** -2, [])
        facing = np.flatnonzero(self._mirrors.height(router) > 0)
        yield self._reflected(router, station, facing[None])
        yield self._reflected(router, station, np.array([*permutations(range(SHELL_FACES), 2)]).T)
        yield self._scattered(router, station)

    def _reflected(self, router: Reals, station: Reals, chains: Integers) -> _Unshadowed:
        """By the method of images. Each column of `chains` lists mirrors, from the router on."""
        mirrors = [self._mirrors[numbers[:, None]] for numbers in chains]
        images = [router[:, None]]
        for mirror in mirrors:
            images.append(mirror.image(images[-1]))
        spots, hits = [station[:, None]], []
        for mirror, image in zip(mirrors[::-1], images[:0:-1], strict=True):
            spot, hit = mirror.bounce(spots[-1], image)
            spots.append(spot)
            hits.append(hit)
        real = np.flatnonzero(np.all(hits, axis=0))
        chain, row = np.divmod(real, station.shape[1])
        corners = [station.take(row, 1), *(spot.reshape(3, -1).take(real, 1) for spot in spots[1:])]
        gain = length(images[-1][..., 0].take(chain, 1) - corners[0]) ** -2
        for numbers, (before, spot) in zip(chains[::-1], pairwise(corners), strict=True):
            gain *= self._mirrors[numbers[chain]].reflectance(spot - before)
            gain *= from_db(SPECKLE_DB * np.sin(self._speckle @ spot).sum(axis=0))
        return _Unshadowed(row, gain, corners[1:])

    def _scattered(self, router: Reals, station: Reals) -> _Unshadowed:
        """By the radar equation."""
        piece, row = np.indices((len(self._cross_sections), station.shape[1])).reshape(2, -1)
        spot = self._clutter.take(piece, 1)
        lit, seen = (
            np.maximum(length(spot - end), NEAREST_CLUTTER)
            for end in (router, station.take(row, 1))
        )
        return _Unshadowed(
            row, self._cross_sections[piece] / (4 * np.pi * (lit * seen) ** 2), [spot]
        )

    def _furniture_loss_db(self, start: Reals, end: Reals) -> Reals:
        """It grows with the way through each piece, so a shadow's edge is soft at a corner."""
        loss = length(end - start)
        for first in range(0, len(loss), LEGS_AT_ONCE):
            some = slice(first, first + LEGS_AT_ONCE)
            enter, leave = self._boxes.crossings(start[:, some], end[:, some])
            through = np.maximum(leave - enter, 0) * loss[some]
            loss[some] = np.minimum(through * self._loss_per_metre, self._max_loss).sum(axis=0)
        return loss


def _people_loss_db(start: Reals, end: Reals, people: Reals) -> Reals:
    loss, along = body_loss_db(start, end, people)
    return np.asarray((loss * (start[2] + along * (end[2] - start[2]) < BODY_HEIGHT)).sum(axis=0))


def _singles(values: ArrayLike) -> Reals:
    return np.ascontiguousarray(values, np.float32)
