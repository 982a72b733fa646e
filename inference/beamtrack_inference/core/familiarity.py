"""The only check that a model of format 1 holds: do sweeps still resemble those of training?"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from beamtrack_collector.records import Flags, Floats, Integers, Singles
from beamtrack_inference.core.observations import Observations

RECENT_SWEEPS = 7
"""Sweeps are strange when most of this many are: one blocked sweep is no reason to be lost."""
SAMPLE = 6_000


@dataclass(frozen=True, eq=False)
class Familiarity:
    """Typical sweep shapes, found by k-means over the heard sectors, with a free common gain."""

    shapes: Singles
    """(k, sectors) In dB."""
    channel: Integers
    """(k,)"""
    limit: float
    """In dB: the misfit above which sweeps are strange."""

    @cached_property
    def _shapes(self) -> Floats:
        return self.shapes.astype(np.float64)

    def misfit(self, sweeps: Observations) -> Floats:
        """(n,) RMS distance in dB from each sweep to the nearest shape of its channel."""
        variance = _residual_variance(sweeps.snr, self._shapes)
        variance[sweeps.channel[:, None] != self.channel] = np.inf
        return np.asarray(np.sqrt(np.maximum(variance.min(axis=1), 0)))

    def is_strange(self, sweeps: Observations) -> bool:
        """Judge by the newest sweeps."""
        misfit = self.misfit(sweeps[-RECENT_SWEEPS:])
        return bool(2 * np.count_nonzero(misfit > self.limit) > max(len(misfit), 2))

    def strange_around(self, sweeps: Observations) -> Flags:
        """(n,) Judge each sweep by its neighbours on both sides."""
        return self._median_misfit(sweeps) > self.limit

    def _median_misfit(self, sweeps: Observations) -> Floats:
        pieces = [self.misfit(sweeps[row : row + SAMPLE]) for row in range(0, len(sweeps), SAMPLE)]
        padded = np.pad(np.concatenate(pieces), RECENT_SWEEPS // 2, mode="reflect")
        return np.asarray(np.median(sliding_window_view(padded, RECENT_SWEEPS), axis=1))


def _residual_variance(snr: Singles, shapes: Floats) -> Floats:
    """(n, k) Variance, over the heard sectors, of sweep minus shape."""
    heard = ~np.isnan(snr)
    weight = heard / heard.sum(axis=1, keepdims=True)
    values = np.where(heard, snr, 0.0)
    values = values - (weight * values).sum(axis=1, keepdims=True)
    own = (weight * values**2).sum(axis=1, keepdims=True)
    cross, mean, square = (weight * values) @ shapes.T, weight @ shapes.T, weight @ (shapes**2).T
    return np.asarray(own - 2 * cross + square - mean**2)
