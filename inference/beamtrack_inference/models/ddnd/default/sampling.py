"""Training windows for the default model, made anew for each step so that none is seen twice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from beamtrack_collector.records import BREAK_SECONDS, Flags, Floats, Integers, Poses, Singles
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.models.ddnd.default.bins import SMOOTH_BINS, Feed, binned
from beamtrack_inference.models.ddnd.default.network import Scales

NEIGHBOURS = 16
SWEEPS_PER_BIN = 6
"""Faster recordings are thinned to this mean, which bounds the cost of a step."""
LEVERS = (0.0, 0.03, 0.1, 0.3, 1.0)
"""Moves that may change a sweep as much as a turn of one radian does."""
REBUILT_SHARE = 0.6
PACE_SIGMA = 0.1
MAX_SWEEPS_LOST = 0.4
MAX_SECTORS_LOST = 0.3
OUTAGE_SHARE = 0.1
"""Of windows, for a silence of up to half the window and for the loss of one channel."""
GAIN_SIGMA, NOISE_SIGMA = 0.3, 0.15
"""As shares of the spread of all SNRs."""


@dataclass(frozen=True)
class Batch:
    feed: Feed
    window: Integers
    """(sweeps,) Ascending."""
    age: Floats
    """(sweeps,) In bins, at the end of the sweep's window; descending within a window."""
    end: Floats
    """(windows,) On the sampler's clock."""
    pace: Floats
    """(windows,) Recorded seconds per bin."""


class Sampler:
    """All segments on one clock, far enough apart that no window holds two."""

    def __init__(
        self, segments: Sequence[Segment], scales: Scales, rng: np.random.Generator
    ) -> None:
        self.scales, self.rng = scales, rng
        lengths = np.array([segment.end - segment.start for segment in segments])
        starts = np.cumsum(lengths + 4 * BREAK_SECONDS) - lengths
        moved = [(part, start - part.start) for part, start in zip(segments, starts, strict=True)]
        self.time = np.concatenate([part.sweeps.time + shift for part, shift in moved])
        self.channel = np.concatenate([part.sweeps.channel for part in segments])
        self.snr = np.concatenate([part.sweeps.snr for part in segments])
        self.poses = Poses.from_rows(
            np.concatenate([part.poses.shifted(shift).rows() for part, shift in moved])
        )
        self.poses.xy[:] = (self.poses.xy - scales.origin) / scales.spread
        rate = len(self.time) / max(lengths.sum(), scales.step) * scales.step
        self.kept = min(1.0, SWEEPS_PER_BIN / rate)
        self.sweeps_per_bin = rate * self.kept
        self._find_neighbours()

    def _find_neighbours(self) -> None:
        """For each pose the nearest sweep of each channel, and for each sweep those around it."""
        at_sweeps = self.poses.at(self.time)
        self.neighbours = np.tile(np.arange(len(self.time), dtype=np.int32)[:, None], NEIGHBOURS)
        self.nearest = np.full((len(self.poses), self.scales.channels), -1, dtype=np.int32)
        for channel in range(self.scales.channels):
            rows = np.flatnonzero((self.channel == channel) & ~np.isnan(at_sweeps.xy[:, 0]))
            if len(rows) < NEIGHBOURS:
                continue
            lever = min(LEVERS, key=lambda arm: self._unlikeness(at_sweeps, rows, arm))
            tree = KDTree(_points(at_sweeps[rows], lever))
            self.neighbours[rows] = rows[tree.query(tree.data, NEIGHBOURS)[1]]
            self.nearest[:, channel] = rows[tree.query(_points(self.poses, lever))[1]]

    def _unlikeness(self, at_sweeps: Poses, rows: Integers, lever: float) -> float:
        """How much sweeps differ from their neighbours on other passes, if heading counts so."""
        odd = self.time[rows] // BREAK_SECONDS % 2 == 1
        if odd.all() or not odd.any():
            return -lever
        ours, theirs = rows[odd][:: 1 + len(rows) // 4000], rows[~odd]
        _, found = KDTree(_points(at_sweeps[theirs], lever)).query(_points(at_sweeps[ours], lever))
        differences = np.abs(self.snr[ours] - self.snr[theirs[found]])
        return float(np.nansum(differences) / max(1, np.isfinite(differences).sum()))

    def draw(self, windows: int) -> Batch:
        rng = self.rng
        pace = self.scales.step * np.exp(rng.normal(0, PACE_SIGMA, windows))
        end = self._ends(pace)
        # A rebuilt window takes its path from one place and the rhythm of its sweeps from another.
        rebuilt = rng.random(windows) < REBUILT_SHARE
        rhythm_end = np.where(rebuilt, self._ends(pace), end)
        first = np.searchsorted(self.time, rhythm_end - pace * SMOOTH_BINS, "right")
        counts = np.searchsorted(self.time, rhythm_end, "right") - first
        window = np.arange(windows).repeat(counts)
        row = np.arange(len(window)) + (first - np.cumsum(counts) + counts)[window]
        age = (rhythm_end[window] - self.time[row]) / pace[window]

        time = end[window] - age * pace[window]
        pose = np.minimum(np.searchsorted(self.poses.time, time - 0.05), len(self.poses) - 1)
        nearest = self.nearest[pose, self.channel[row]]
        usable = ~rebuilt[window] | ((np.abs(self.poses.time[pose] - time) < 0.1) & (nearest >= 0))
        donor = self.neighbours[nearest, rng.integers(NEIGHBOURS, size=len(row))]
        row = np.where(rebuilt[window], donor, row)
        usable &= self._received(window, age, self.channel[row], windows)
        row, window, age = row[usable], window[usable], age[usable]

        snr = self._disturbed(row, window, windows)
        feed = binned(snr, self.channel[row], window, age, (SMOOTH_BINS, windows))
        return Batch(feed, window, age, end, pace)

    def labels(self, batch: Batch, window: Integers, age: Floats) -> Singles:
        """(..., 6) Position, velocity per bin, cosine and sine; NaN where unknown."""
        time = batch.end[window] - age * batch.pace[window]
        now, before, after = (self.poses.at(time.ravel() + shift) for shift in (0, -0.2, 0.2))
        pace = np.broadcast_to(batch.pace[window], time.shape).reshape(-1, 1)
        columns = [now.xy, (after.xy - before.xy) / 0.4 * pace, np.cos(now.yaw), np.sin(now.yaw)]
        return np.column_stack(columns).astype(np.float32).reshape(*time.shape, 6)

    def _ends(self, pace: Floats) -> Floats:
        middle = self.rng.choice(self.poses.time, len(pace))
        ends: Floats = middle + pace * SMOOTH_BINS * self.rng.uniform(0.25, 0.75, len(pace))
        return ends

    def _received(self, window: Integers, age: Floats, channel: Integers, windows: int) -> Flags:
        """Which sweeps survive thinning, a silence and a router that is down."""
        rng, channels = self.rng, self.scales.channels
        kept = self.kept * (1 - MAX_SWEEPS_LOST * rng.random(windows) ** 2)
        silent, down = rng.random((2, windows)) < OUTAGE_SHARE
        middle, length = rng.random((2, windows)) * SMOOTH_BINS
        dead = np.where(down & (channels > 1), rng.integers(channels, size=windows), -1)
        received: Flags = rng.random(len(window)) < kept[window]
        received &= np.abs(age - middle[window]) >= (silent * length / 4)[window]
        received &= channel != dead[window]
        return received

    def _disturbed(self, row: Integers, window: Integers, windows: int) -> Singles:
        """Sweeps as another day might give them: other gains, other fading, other losses."""
        rng, scales = self.rng, self.scales

        def normal(share: float, *shape: int) -> Singles:
            return rng.standard_normal(shape, dtype=np.float32) * (share * scales.snr_spread)

        snr = self.snr[row]
        links = (windows, scales.channels)
        drift = normal(GAIN_SIGMA, *links, 1) + normal(NOISE_SIGMA, *links, scales.sectors)
        snr += drift[window, self.channel[row]]
        snr += normal(NOISE_SIGMA, len(row), 1) + normal(NOISE_SIGMA, *snr.shape)
        lost = MAX_SECTORS_LOST * rng.random((len(row), 1), dtype=np.float32)
        snr[rng.random(snr.shape, dtype=np.float32) < lost] = np.nan
        return snr


def _points(poses: Poses, lever: float) -> Floats:
    """Poses as points, in which a turn of one radian is about as far as a move by `lever`."""
    heading = np.nan_to_num(np.column_stack([np.cos(poses.yaw), np.sin(poses.yaw)]))
    return np.column_stack([poses.xy, lever * heading])
