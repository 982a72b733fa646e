"""A sweep as a function of place alone, for data in which no bearing shows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from beamtrack_collector.records import Integers, Singles
from beamtrack_inference.models.tracker.grid import look_up
from beamtrack_inference.models.tracker.likelihood import Fit, Sweep
from beamtrack_inference.models.tracker.particles import YAW

FREEDOM = 6.0
"""Of the Student t distribution of residuals."""
COMMON_SHARE = 0.2
"""The variance of a sweep's common gain, as a share of a sector's."""


@dataclass(frozen=True, eq=False)
class RadioMap:
    bounds: Singles
    cell_of: Integers
    """(columns, rows) Cell 0 stands for everywhere that is far from the training runs."""
    means: Singles
    """(channels, 3, sectors, cells) dB: a constant, then factors of cos and sin of the heading."""
    variances: Singles
    """(channels, cells)"""
    log_odds: Singles
    """(channels, sectors, cells) That a sector is heard."""
    nearness: Singles
    """(channels, cells)"""

    @cached_property
    def _silence(self) -> Singles:
        """(channels, cells) The log chance that no sector is heard."""
        silence: Singles = -np.logaddexp(0, self.log_odds).sum(axis=1)
        return silence

    def fit(self, particles: Singles, sweep: Sweep) -> Fit:
        channel, heard, snr = sweep[:3]
        cells = look_up(self.cell_of, self.bounds, particles)
        mean, with_cos, with_sin = self.means[channel].take(heard, axis=1).take(cells, axis=2)
        residual = snr[:, None] - mean
        residual -= with_cos * np.cos(particles[YAW]) + with_sin * np.sin(particles[YAW])
        level = residual.sum(axis=0) / (len(heard) + 1 / COMMON_SHARE)
        residual -= level
        variance = self.variances[channel].take(cells)
        misfit = residual * residual / variance
        cost = (FREEDOM + 1) * np.log(1 + misfit / FREEDOM).sum(axis=0)
        cost += len(heard) * np.log(variance) + level * level / (COMMON_SHARE * variance)
        hearing = self._silence[channel] + self.log_odds[channel, heard].sum(axis=0)
        nearness = self.nearness[channel].take(cells)
        return Fit(hearing.take(cells) - cost / 2, level, residual.T, misfit.T, None, nearness)

    def face(self, particles: Singles, sweep: Sweep, rng: Generator) -> Singles:
        return np.zeros(particles.shape[1], dtype=np.float32)
