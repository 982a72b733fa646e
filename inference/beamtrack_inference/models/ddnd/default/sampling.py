"""Training windows for the default model, made anew for each step so that none is seen twice.

Most are drawn from the radio field along a path. The rest hold recorded sweeps, with what the field
cannot explain. All get the faults of another day.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beamtrack_collector.records import Flags, Floats, Integers, Singles
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.field.interface import FADING
from beamtrack_inference.field.storage import load_field
from beamtrack_inference.models.ddnd.default.bearings import Bearings
from beamtrack_inference.models.ddnd.default.bins import SMOOTH_BINS, Feed, binned, controls
from beamtrack_inference.models.ddnd.default.drives import TICKS, Drives
from beamtrack_inference.models.ddnd.default.scales import Scales

SWEEPS_PER_BIN = 5
"""Faster recordings are thinned to this mean, which bounds the cost of a step."""
RECORDED_SHARE, MADE_UP_SHARE, MADE_UP_SHARE_ON_ROUTE = 0.15, 0.55, 0.15
MAX_SWEEPS_LOST, MAX_SECTORS_LOST = 0.3, 0.15
OUTAGE_SHARE = 0.06
"""Of windows, for a silence of up to half the window and for the loss of one channel."""
GAIN_SIGMA, NOISE_SIGMA = 0.12, 0.06
"""Of a channel's drift, and of a sector's. As shares of the spread of all SNRs."""
FADING_SIGMA, FADING_BINS, BLOCKED_SHARE, BLOCKED = 0.35, 3.0, 0.05, (1.0, 5.0)
"""Fading is a natural logarithm that changes every few bins. At times it is a person in the way."""
FIELD_ERROR = np.array([0.12, 0.12, 0.012])
"""How far from the true pose a sweep is drawn: in radii, and in radians."""
DRIVEN_SHARE, DROPOUT_SHARE = 0.55, 0.15
"""Of windows, those with odometry; and of those, the ones in which it starts or stops."""
SCALE_SIGMA, VEER_SIGMA = 0.015, 0.002
"""Of odometry: as a share, and in radians a second."""


@dataclass(frozen=True)
class Batch:
    feed: Feed
    window: Integers
    """(sweeps,) Ascending."""
    age: Floats
    """(sweeps,) In bins, at the end of the sweep's window; descending within a window."""
    paths: Floats
    """(windows, ticks, 3) The truth, as `Drives` gives it."""

    def truth(self, window: Integers, age: Floats) -> Singles:
        """(..., 6) Position, velocity per bin, cosine and sine; NaN where unknown."""
        now, before, after = (
            poses_at(self.paths, window, age + shift) for shift in (0, 0.25, -0.25)
        )
        velocity, yaw = 2 * (after - before)[..., :2], now[..., 2:]
        return np.concatenate(
            [now[..., :2], velocity, np.cos(yaw), np.sin(yaw)], -1, dtype=np.float32
        )


def poses_at(paths: Floats, window: Integers, age: Floats) -> Floats:
    """(..., 3) So many bins before the end of a path; NaN past it."""
    place = (paths.shape[1] - 1) - age * TICKS
    tick = np.clip(place.astype(np.int64), 0, paths.shape[1] - 2)
    share = np.where(age >= -0.25, place - tick, np.nan)[..., None]
    return np.asarray(paths[window, tick] * (1 - share) + paths[window, tick + 1] * share)


class Sampler:
    def __init__(
        self,
        segments: Sequence[Segment],
        scales: Scales,
        referee: Weights,
        rng: np.random.Generator,
    ) -> None:
        self.scales, self.rng, settings = scales, rng, referee.settings
        self._field, self._latency = load_field(referee), settings["latency"]
        self._radius, self._route = settings["tuning"]["radius"], settings["tuning"]["route"]
        self._shift = np.append(np.subtract(scales.origin, settings["origin"]), 0)
        self.bearings = Bearings.of(self._field, scales.channels)
        self.drives = Drives(
            segments, np.array(scales.origin), scales.step, SMOOTH_BINS, self._radius, rng
        )
        shifted = zip(segments, self.drives.shifts, strict=True)
        self.time = np.concatenate([part.sweeps.time + shift for part, shift in shifted])
        self.channel = np.concatenate([part.sweeps.channel for part in segments])
        self.snr = np.concatenate([part.sweeps.snr for part in segments])
        seconds = sum(segment.end - segment.start for segment in segments)
        rate = len(self.time) / max(seconds, scales.step) * scales.step
        self._kept = min(1.0, SWEEPS_PER_BIN / rate)
        self.sweeps_per_bin = rate * self._kept

    def draw(self, windows: int) -> Batch:
        step, drives = self.scales.step, self.drives
        recorded = round(RECORDED_SHARE * windows)
        made_up = round((MADE_UP_SHARE_ON_ROUTE if self._route else MADE_UP_SHARE) * windows)
        # Every window takes the rhythm of its sweeps from the recording.
        ends = drives.ends(windows)
        changed = drives.changed(windows - recorded - made_up, route=self._route)
        paths = np.concatenate([drives.recorded(ends[:recorded]), drives.made_up(made_up), changed])
        first = np.searchsorted(self.time, ends - step * SMOOTH_BINS, "right")
        counts = np.searchsorted(self.time, ends, "right") - first
        window = np.arange(windows).repeat(counts)
        row = np.arange(len(window)) + (first - np.cumsum(counts) + counts)[window]
        age, channel = (ends[window] - self.time[row]) / step, self.channel[row]
        pose = poses_at(paths, window, age + self._latency / step)
        kept = self._received(window, age, channel, windows) & ~np.isnan(pose).any(axis=1)
        window, age, channel, pose = window[kept], age[kept], channel[kept], pose[kept]

        snr, drawn = self.snr[row[kept]], slice(int(np.searchsorted(window, recorded)), None)
        snr[drawn] = self._from_field(
            pose[drawn], window[drawn], age[drawn], channel[drawn], windows
        )
        self._disturb(snr, window, channel, windows)
        heard = ~np.isnan(snr).all(axis=1)
        snr, window, age, channel = snr[heard], window[heard], age[heard], channel[heard]
        feed = binned(snr, channel, window, age, (SMOOTH_BINS, windows))
        odometry = self._odometry(paths)
        feed |= controls(
            feed, odometry[:, ::TICKS].swapaxes(0, 1), poses_at(odometry, window, age)[:, 2]
        )
        return Batch(feed | {"readings": self.bearings.read(snr, channel)}, window, age, paths)

    def _from_field(
        self, pose: Floats, window: Integers, age: Floats, channel: Integers, windows: int
    ) -> Singles:
        """With errors and fading that last for some bins, as those of a real room do."""
        rng, spells = self.rng, int(SMOOTH_BINS / FADING_BINS) + 2
        shape = (windows, self.scales.channels, spells)
        spell = window, channel, (age / FADING_BINS + rng.random(windows)[window]).astype(np.int64)
        fading = rng.normal(0, FADING_SIGMA, (*shape, FADING))
        fading[..., 0] -= (rng.random(shape) < BLOCKED_SHARE) * rng.uniform(*BLOCKED, shape)
        error = rng.standard_normal((*shape, 3)) * FIELD_ERROR * [self._radius, self._radius, 1]
        poses = pose + self._shift + error[spell] * (0.3 if self._route else 1)
        poses_in_columns, fading_in_columns = (
            np.ascontiguousarray(each.T, dtype=np.float32) for each in (poses, fading[spell])
        )
        return self._field.draw(poses_in_columns, channel, fading_in_columns, rng)

    def _odometry(self, paths: Floats) -> Floats:
        """Paths as wheels would tell them; NaN where they do not."""
        rng, (windows, ticks, _) = self.rng, paths.shape
        seconds = np.arange(ticks) * (self.scales.step / TICKS)
        veer = rng.normal(0, VEER_SIGMA, (windows, 1)) * seconds
        veer += rng.normal(0, 0.004 * seconds[1] ** 0.5, (windows, ticks)).cumsum(axis=1)
        place = np.nan_to_num(np.diff(paths[..., :2] @ [1, 1j], axis=1, prepend=np.nan))
        place = (place * np.exp(1j * veer)).cumsum(axis=1) * rng.normal(
            1, SCALE_SIGMA, (windows, 1)
        )
        odometry = np.stack([place.real, place.imag, paths[..., 2] + veer], axis=-1)
        edge, side, lot = rng.random((3, windows, 1))
        missing = (lot < DRIVEN_SHARE * DROPOUT_SHARE) & (
            (seconds > edge * seconds[-1]) == (side < 0.5)
        )
        odometry[missing | (lot > DRIVEN_SHARE * self.drives.heading)] = np.nan
        return odometry

    def _received(self, window: Integers, age: Floats, channel: Integers, windows: int) -> Flags:
        """Which sweeps survive thinning, a silence and a router that is down."""
        rng, channels = self.rng, self.scales.channels
        kept = self._kept * (1 - MAX_SWEEPS_LOST * rng.random(windows) ** 2)
        silent, down = rng.random((2, windows)) < OUTAGE_SHARE
        middle, length = rng.random((2, windows)) * SMOOTH_BINS
        dead = np.where(down & (channels > 1), rng.integers(channels, size=windows), -1)
        received: Flags = rng.random(len(window)) < kept[window]
        received &= np.abs(age - middle[window]) >= (silent * length / 4)[window]
        received &= channel != dead[window]
        return received

    def _disturb(self, snr: Singles, window: Integers, channel: Integers, windows: int) -> None:
        """As another day would: other gains, and other losses."""
        rng, scales = self.rng, self.scales
        links = (windows, scales.channels)
        drift = rng.normal(0, GAIN_SIGMA, (*links, 1)) + rng.normal(
            0, NOISE_SIGMA, (*links, scales.sectors)
        )
        snr += (drift * scales.snr_spread).astype(np.float32)[window, channel]
        lost = MAX_SECTORS_LOST * rng.random((len(snr), 1), dtype=np.float32) ** 2
        snr[rng.random(snr.shape, dtype=np.float32) < lost] = np.nan
