"""The tracker as an estimator and as a referee. Running it needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from beamtrack_collector.records import Floats, Poses, wrap_angle
from beamtrack_inference.core.estimator import Advance, Estimates, Verdict, Window, interpolate
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.models.tracker import smoothing
from beamtrack_inference.models.tracker.filter import Filter
from beamtrack_inference.models.tracker.particles import YAW
from beamtrack_inference.models.tracker.setup import Setup
from beamtrack_inference.models.tracker.verdicts import SEARCHING, WIDEST_RADII, Judge

HORIZONS = np.array([0, 0.3, 0.7, 1.2, 2, 3, 4, 5.5, 7, 9, 12], dtype=np.float32)
"""Sweeps come in bursts, and silences of several seconds are common."""
VELOCITY_SECONDS = 0.25
"""A smooth velocity is taken over so long on either side."""
HINDSIGHT_CAUTION = 0.5
"""A smooth track keeps this share of the variance that the filter added for signs of trouble."""
PADDING = 1 + 1e-3 * np.eye(2)
"""Outweighs the rounding of a cloud that lies along a line."""


@dataclass(frozen=True, eq=False)
class Tracker:
    setup: Setup
    origin: Floats
    """(2,) Particles are relative to it, since float32 cannot hold a map's coordinates."""
    latency: float
    """Seconds by which a sweep is older than its time says."""
    least_variance: float
    """In m2: the poses that it learnt from were no better."""
    context: float = 30.0

    @property
    def uses_odometry(self) -> bool:
        return self.setup.wheels is not None

    @property
    def top_speed(self) -> float:
        return self.setup.top_speed

    def follower(self) -> "Follower":
        return Follower(self)

    def forecast(self, windows: Sequence[Window]) -> list[Estimates]:
        """Each window from nothing. A follower does better, and is quicker."""
        return [self.follower().follow(window)[0] for window in windows]

    def smooth(self, sweeps: Observations, odometry: Poses, times: Floats) -> Estimates:
        return self.review(sweeps, odometry, times)[0]

    def review(
        self,
        sweeps: Observations,
        odometry: Poses,
        times: Floats,
        advance: Advance = lambda _: None,
    ) -> tuple[Estimates, list[Verdict]]:
        sweeps = replace(sweeps, time=sweeps.time - self.latency)
        steps = smoothing.smooth(self.setup, sweeps, odometry, advance)
        poses = np.column_stack([steps.pose[:, :YAW], np.unwrap(steps.pose[:, YAW])])
        late, early = (
            np.clip(times + side * VELOCITY_SECONDS, *steps.time[[0, -1]]) for side in (1, -1)
        )
        moved = interpolate(late, steps.time, poses) - interpolate(early, steps.time, poses)
        velocity = moved[:, :YAW] / np.maximum(late - early, 0.1)[:, None]
        covariance = interpolate(times, steps.time, steps.covariance.reshape(-1, 9)).reshape(
            -1, 3, 3
        )
        # Later sweeps may settle what the filter could not tell yet.
        sure = (
            np.trace(covariance[:, :YAW, :YAW], axis1=1, axis2=2)
            < (WIDEST_RADII * self.setup.free.radius) ** 2
        )
        caution = HINDSIGHT_CAUTION * np.interp(times, steps.time, steps.caution)
        covariance[:, :YAW, :YAW] += caution[:, None, None] * np.eye(2)
        then = [
            steps.verdicts[row]
            for row in np.searchsorted(steps.time, times).clip(max=len(poses) - 1)
        ]
        verdicts = [
            old
            if old.status == "lost" or (old.status == "tracking") == settled
            else old._replace(status="tracking", reason=None)
            if settled
            else old._replace(status="warming_up", reason=SEARCHING)
            for old, settled in zip(then, sure.tolist(), strict=True)
        ]
        return self.estimates(
            times, interpolate(times, steps.time, poses), velocity, covariance
        ), verdicts

    def estimates(
        self, time: Floats, poses: Floats, velocity: Floats, covariance: Floats
    ) -> Estimates:
        """From (n, 3) poses about the origin, and their (n, 3, 3) covariances."""
        heading = 1.0 if self.uses_odometry else np.nan
        return Estimates(
            time,
            poses[:, :YAW] + self.origin,
            wrap_angle(poses[:, YAW]) * heading,
            velocity,
            covariance[:, :YAW, :YAW] * PADDING + self.least_variance * np.eye(2),
            (covariance[:, YAW, YAW] + 1e-6) * heading,
        )


class Follower:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._judge = tracker, Judge()
        self._filter: Filter | None = None
        self._start: tuple[Floats, Floats] | None = None
        self._verdict = Verdict()
        self._used = np.full(1, np.nan, dtype=complex)
        """The last window's sweeps, as time + channel * 1j, which sorts as they do."""

    def start_at(self, pose: Floats, covariance: Floats) -> None:
        self._start = pose - np.append(self._tracker.origin, 0), covariance

    def follow(self, window: Window, most: int | None = None) -> tuple[Estimates, Verdict]:
        sweeps, latency = window.sweeps, self._tracker.latency
        keys = sweeps.time + 1j * sweeps.channel
        new = (self._used.take(self._used.searchsorted(keys), mode="clip") != keys).nonzero()[0]
        self._used, new = keys, new[sweeps.arrival[new].argsort(kind="stable")]
        new = new[-most:] if most else new
        if self._filter is None:
            self._filter = Filter(self._tracker.setup, sweeps.time.item(new[0]) - latency)
            if self._start:
                self._filter.start_at(*self._start)
        for row in new.tolist():
            measured = sweeps.channel.item(row), sweeps.snr[row]
            self._filter.step(
                sweeps.time.item(row) - latency, sweeps.arrival.item(row), window.odometry, measured
            )
            self._verdict = self._judge.judge(self._filter)
        return self._look_ahead(self._filter), self._verdict

    def _look_ahead(self, station: Filter) -> Estimates:
        leader, library = station.clouds[0], station.setup.library
        if station.leg and leader.account.trusts_wheels:
            library.adopt(leader.particles, station.leg)
        moved, growth = library.ahead(leader.particles, leader.weights, HORIZONS)
        velocity = np.zeros((len(HORIZONS), 2))
        velocity[:-1] = (moved[1:, :YAW] - moved[:-1, :YAW]) / (HORIZONS[1:] - HORIZONS[:-1])[
            :, None
        ]
        times = station.time + HORIZONS.astype(np.float64)
        return self._tracker.estimates(
            times, leader.centre + moved, velocity, self._judge.ellipse.covariance + growth
        )
