"""From sweeps to the measurement vector y at a time, the same in training and in use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beamtrack_collector.records import Floats, Singles
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.models.label_free.kernel import KernelMap

HEARD_DB = 3.0
"""Hearing a sector that another sweep missed counts as this much difference."""
GAIN_WEIGHT = 1.5
"""The common gain, which blockage and fading move, counts little more than one sector."""
SPANS = np.array([9.0, 3.0, 1.0])
"""The lengths of the averages before and after a time, in time scales."""
PSEUDO_COUNT = 0.5
"""Each average counts the next longer one as this many sweeps, so that none is ever empty."""


def descriptors(snr: Singles) -> Singles:
    """(n, 2 sectors + 1) Each sweep's shape, which sectors it heard, and its gain."""
    heard = ~np.isnan(snr)
    gain = np.nanmean(snr, axis=1, keepdims=True)
    shape = np.where(heard, snr - gain, 0)
    return np.hstack([shape, HEARD_DB * heard, GAIN_WEIGHT * gain], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Features:
    """Each sweep's slowly changing part, averaged per channel before and after a time."""

    embeddings: Sequence[KernelMap]
    """One for each channel."""
    time_scale: float
    """Seconds over which sweeps stay similar: short for a car, long for a slow robot."""

    @property
    def reach(self) -> float:
        """The length of the longest average, in seconds."""
        return float(SPANS[0] * self.time_scale)

    def __call__(self, sweeps: Observations, times: Floats, *, later: bool = True) -> Singles:
        """(len(times), D) The first half is from sweeps up to each time; `later` adds the rest."""
        sweeps = sweeps.between(times[0] - self.reach, times[-1] + self.reach)
        described = descriptors(sweeps.snr)
        sides = np.array([-1, 1] if later else [-1])[:, None]
        columns = []
        for channel, embedding in enumerate(self.embeddings):
            own = sweeps.channel == channel
            time, values = sweeps.time[own], embedding(described[own])
            sums = np.cumsum(np.vstack([np.zeros(values.shape[1]), values]), axis=0)
            middle = np.searchsorted(time, times, "right")
            mean = np.zeros(1)
            for span in SPANS * self.time_scale:
                edge = np.searchsorted(time, times + sides * span, "right")
                total = sides[..., None] * (sums[edge] - sums[middle]) + PSEUDO_COUNT * mean
                mean = total / (np.abs(edge - middle)[..., None] + PSEUDO_COUNT)
                columns.append(mean)
        return np.hstack(list(np.concatenate(columns, axis=2, dtype=np.float32)))
