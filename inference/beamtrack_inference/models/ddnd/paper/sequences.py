"""The published models' input: windows from a first sweep on, with time scaled to [0, 1]."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from beamtrack_collector.records import Floats, Singles
from beamtrack_inference.core.observations import Observations

MAX_STEP = 1 / 8
"""No step of a solver is longer than this share of a window."""
PATH_TIMES = np.arange(81) / 40
"""The times, in windows, at which a DDND's path is decoded: over its window and the next."""


@dataclass(frozen=True)
class Layout:
    """What the options and the training data fix before any learning."""

    kind: str
    window: float
    extrapolates: bool
    channels: int
    snr_floor: float
    """Stands in for a missed sector, of which the paper has none."""
    snr_mean: list[float]
    snr_spread: list[float]
    origin: tuple[float, float]
    """The mean of the training poses."""
    spread: float
    """Metres per unit of the position decoder's output."""

    @property
    def sectors(self) -> int:
        return len(self.snr_mean)

    @property
    def width(self) -> int:
        """The number of features of a sweep."""
        return self.sectors + self.channels

    @cached_property
    def _arrays(self) -> tuple[Singles, Singles, Singles]:
        """Each sector's mean and spread, and each channel's one-hot flags."""
        mean, spread = np.array([self.snr_mean, self.snr_spread], dtype=np.float32)
        return mean, spread, np.eye(self.channels, dtype=np.float32)

    def features(self, sweeps: Observations) -> Singles:
        """(n, width) Standardised SNRs (section IV), then flags for the channel that heard them."""
        mean, spread, flags = self._arrays
        snr = (np.fmax(sweeps.snr, self.snr_floor) - mean) / spread
        return np.concatenate([snr, flags[sweeps.channel]], axis=1)

    def times(self, sweeps: Observations) -> Floats:
        return (sweeps.time - float(sweeps.time[0])) / self.window

    def steps(self, sweeps: Observations) -> Singles:
        """The rows that the recurrent network reads: features, a flag for a sweep, a duration.

        An RNN reads forwards. The DDND reads backwards, so its durations are negative, and a gap
        longer than MAX_STEP is cut into equal steps by rows that hold no sweep.
        """
        times, features = self.times(sweeps), self.features(sweeps)
        gaps = np.zeros(len(times))
        if self.kind != "ddnd":
            gaps[1:] = times[1:] - times[:-1]
            return np.column_stack([features, np.ones(len(times)), gaps]).astype(np.float32)
        gaps[1:] = (times[:-1] - times[1:])[::-1]
        pieces = (gaps / -MAX_STEP).astype(np.int64) + 1
        places = pieces.cumsum() - 1
        rows = np.zeros((places[-1] + 1, self.width + 2), dtype=np.float32)
        rows[places, :-2], rows[places, -2] = features[::-1], 1
        rows[:, -1] = (gaps / pieces).repeat(pieces)
        return rows

    def tile(self, sweeps: Observations) -> list[Observations]:
        """Windows that do not overlap."""
        windows, first = [], 0
        while first < len(sweeps):
            after = int(np.searchsorted(sweeps.time, sweeps.time[first] + self.window, "right"))
            windows.append(sweeps[first:after])
            first = after
        return windows


def padded(parts: Sequence[Singles], fill: float = 0.0) -> Singles:
    """(windows, longest, ...) The parts, each padded at its end. A zero row changes no state."""
    shape = (len(parts), max(map(len, parts)), *parts[0].shape[1:])
    table = np.full(shape, fill, dtype=np.float32)
    for row, part in zip(table, parts, strict=True):
        row[: len(part)] = part
    return table
