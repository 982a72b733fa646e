"""Each sweep's bearing as the radio field reads it, so that the network need not learn patterns."""

from dataclasses import dataclass
from functools import cached_property
from math import tau
from typing import Self

import numpy as np

from beamtrack_collector.records import Integers, Singles
from beamtrack_inference.core.compiled import compiled
from beamtrack_inference.field.interface import Field
from beamtrack_inference.field.rays import DECIBEL, Rays

ELEVATIONS, AZIMUTHS = (1, 3), 120
"""The rows of the patterns that are tried, and the steps round each."""
RIVAL_STEPS = 7
"""A rival bearing lies at least so many steps from the best one."""
AZIMUTH, LEVEL, MISFIT, MARGIN, STEEP = range(5)
READINGS = 5
"""Of a sweep: the azimuth that fits best; the level and the log variance that this leaves; how much
worse the best rival fits; and how much better the steep elevation fits than the flat one."""


@dataclass(frozen=True, eq=False)
class Bearings:
    shapes: Singles
    """(patterns, sectors, elevations * azimuths) In dB. There are none in a field without beams."""
    pattern_of: Integers
    """(channels,)"""

    @classmethod
    def of(cls, field: Field, channels: int) -> Self:
        if not isinstance(field, Rays):
            return cls(np.zeros((0, 1, 1), dtype=np.float32), np.zeros(channels, dtype=np.int64))
        patterns = field.tables.patterns
        tried = patterns[:, ELEVATIONS, :: patterns.shape[2] // AZIMUTHS]
        shapes = DECIBEL * np.log(tried.reshape(len(tried), -1, tried.shape[-1]).mT)
        return cls(np.ascontiguousarray(shapes), field.tables.pattern_of[field.end_of])

    @cached_property
    def _squares(self) -> Singles:
        return self.shapes**2

    def read(self, snr: Singles, channel: Integers) -> Singles:
        """(n, READINGS)"""
        readings = np.zeros((len(snr), READINGS), dtype=np.float32)
        heard = (~np.isnan(snr)).astype(np.float32)
        values = np.where(heard, snr.clip(-200, 200), np.float32(0))
        for pattern, shapes in enumerate(self.shapes):
            rows = np.flatnonzero(self.pattern_of[channel] == pattern)
            own, mask = values[rows], heard[rows]
            readings[rows] = _read(
                own, mask, own @ shapes, mask @ shapes, mask @ self._squares[pattern]
            )
        return readings


@compiled
def _read(
    snr: Singles, heard: Singles, crossed: Singles, sums: Singles, squares: Singles
) -> Singles:
    readings, left = np.empty((len(snr), READINGS), np.float32), np.empty(sums.shape[1], np.float32)
    for row in range(len(snr)):
        count, total = max(heard[row].sum(), np.float32(1)), snr[row].sum()
        energy = (snr[row] * snr[row]).sum()
        for column in range(len(left)):
            level = total - sums[row, column]
            own = energy - np.float32(2) * crossed[row, column] + squares[row, column]
            left[column] = max(own - level * level / count, np.float32(0)) + np.float32(4)
        best = left.argmin()
        ring, step = left[best - best % AZIMUTHS :][:AZIMUTHS], best % AZIMUTHS
        before, after = ring[step - 1], ring[(step + 1) % AZIMUTHS]
        between = (before - after) / (2 * (before + after - 2 * ring[step]) + 1e-6)
        rival = np.inf
        for other in range(step + RIVAL_STEPS - AZIMUTHS, step - RIVAL_STEPS + 1):
            rival = min(rival, ring[other])
        readings[row, AZIMUTH] = (step + between) * tau / AZIMUTHS
        readings[row, LEVEL] = (total - sums[row, best]) / count
        readings[row, MISFIT] = np.log(left[best] / count)
        readings[row, MARGIN] = np.log(rival / left[best])
        readings[row, STEEP] = np.log(left[step] / left[AZIMUTHS + step])
    return readings
