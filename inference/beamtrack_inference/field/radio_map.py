"""The field of signal strengths: a sweep depends on the place, and no bearing shows in it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from beamtrack_collector.records import Integers, Singles
from beamtrack_inference.core.compiled import HALF, ONE, compiled, cos_sin, log, single
from beamtrack_inference.field.grid import look_up
from beamtrack_inference.field.interface import FADING, YAW, Fit, Sweep

FREEDOM = single(6)
"""Of the Student t distribution of residuals."""
COMMON_SHARE = single(0.2)
"""The variance of a sweep's common gain, as a share of a sector's."""
OUTLIER, PRIOR_SECTORS = single(9), single(6)
"""For the misfit: the most variances that a residual counts for, and so many sectors that fit."""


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

    @property
    def places(self) -> None:
        return None

    @cached_property
    def _silence(self) -> Singles:
        """(channels, cells) The log chance that no sector is heard."""
        silence: Singles = -np.logaddexp(0, self.log_odds).sum(axis=1)
        return silence

    def fit(self, poses: Singles, sweep: Sweep, fading: Singles | None = None) -> Fit:
        channel, cells = sweep.channel, look_up(self.cell_of, self.bounds, poses)
        heard = (~np.isnan(sweep.snr)).nonzero()[0]
        tables = self.means[channel], self.variances[channel], self.log_odds[channel]
        snr = (sweep.snr - sweep.drift).clip(-1e4, 1e4)
        score, misfit, level = _fit(*tables, cells, poses[YAW], heard, snr)
        score += self._silence[channel].take(cells)
        # A map's residuals belong to the place, not the day, so only the common gain drifts.
        excess = np.full_like(sweep.drift, level[score.argmax()])
        steady = np.zeros((FADING, len(score)), dtype=np.float32)
        return Fit(score, misfit, np.ones_like(score), steady[0], steady, excess)

    def face(self, poses: Singles, sweep: Sweep, rng: Generator) -> Singles:
        return np.zeros(poses.shape[1], dtype=np.float32)

    def draw(self, poses: Singles, channel: Integers, fading: Singles, rng: Generator) -> Singles:
        cells, yaw = look_up(self.cell_of, self.bounds, poses), np.nan_to_num(poses[YAW, :, None])
        mean, with_cos, with_sin = self.means[channel, :, :, cells].swapaxes(0, 1)
        noise = rng.standard_normal(mean.shape, dtype=np.float32)
        noise += fading[1, :, None]
        snr = mean + with_cos * np.cos(yaw) + with_sin * np.sin(yaw)
        snr += noise * np.sqrt(self.variances[channel, cells, None])
        heard = rng.random(mean.shape, dtype=np.float32) < expit(self.log_odds[channel, :, cells])
        return np.where(heard, snr, np.float32(np.nan))


@compiled
def _fit(
    means: Singles,
    variances: Singles,
    log_odds: Singles,
    cells: Integers,
    yaw: Singles,
    heard: Integers,
    snr: Singles,
) -> tuple[Singles, Singles, Singles]:
    count = len(cells)
    cos, sin, precision = np.empty((3, count), np.float32)
    score, misfit, level = np.zeros((3, count), np.float32)
    residual = np.empty((len(heard), count), np.float32)
    for index in range(count):
        cos[index], sin[index] = cos_sin(yaw[index])
        precision[index] = ONE / variances[cells[index]]
    for row, s in enumerate(heard):
        for index in range(count):
            cell = np.uint64(cells[index])
            mean = (
                means[0, s, cell] + means[1, s, cell] * cos[index] + means[2, s, cell] * sin[index]
            )
            residual[row, index] = snr[s] - mean
            level[index] += residual[row, index] / (len(heard) + ONE / COMMON_SHARE)
            score[index] += log_odds[s, cell]
    for row in range(len(heard)):
        for index in range(count):
            square = (residual[row, index] - level[index]) ** 2 * precision[index]
            score[index] -= HALF * (FREEDOM + ONE) * log(ONE + square / FREEDOM)
            misfit[index] += min(square, OUTLIER)
    for index in range(count):
        common = level[index] ** 2 * precision[index] / COMMON_SHARE
        score[index] += HALF * (len(heard) * log(precision[index]) - common)
        misfit[index] = (misfit[index] + PRIOR_SECTORS) / (len(heard) + PRIOR_SECTORS)
    return score, misfit, level
