"""The tracker behind the estimator interface. It needs numpy and scipy, but no torch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from beamtrack_collector.records import Floats, Poses, wrap_angle
from beamtrack_inference.core.estimator import Estimates, Forecast, Weights, Window, interpolate
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.models.tracker.cloud import mean_heading
from beamtrack_inference.models.tracker.filter import DOUBT_LIMIT, Filter, State
from beamtrack_inference.models.tracker.motion import Library
from beamtrack_inference.models.tracker.odometry import Wheels
from beamtrack_inference.models.tracker.particles import YAW, resample
from beamtrack_inference.models.tracker.radio_map import RadioMap
from beamtrack_inference.models.tracker.rays import Rays
from beamtrack_inference.models.tracker.smoothing import smooth
from beamtrack_inference.models.tracker.tuning import Tuning

HORIZONS = np.array([0, 0.3, 0.7, 1.2, 2, 3, 4, 5.5, 7, 9, 12], dtype=np.float32)
"""Sweeps come in bursts, and silences of several seconds are common."""
SCOUTS = 65
"""How many particles are sent ahead for a forecast."""
SURE = 0.75
LIKELIHOODS: dict[str, Any] = {"rays": Rays, "map": RadioMap}
MIN_VARIANCE = 1e-4
"""m2: no reference is better than a centimetre."""


class Memory(NamedTuple):
    state: State
    used: np.ndarray
    """The last window's sweeps, as time + channel * 1j, which sorts as they do."""


@dataclass(frozen=True, eq=False)
class Tracker:
    engine: Filter
    origin: Floats
    """(2,) Particles are relative to it, since float32 cannot hold a map's coordinates."""
    latency: float
    """Seconds by which a sweep is older than its time says."""
    context: float = 15.0
    stateful: bool = True

    @property
    def uses_odometry(self) -> bool:
        return self.engine.wheels is not None

    def forecast(self, windows: Sequence[Window]) -> list[Forecast]:
        return [self._forecast(window) for window in windows]

    def smooth(self, sweeps: Observations, odometry: Poses, times: Floats) -> Estimates:
        steps = smooth(self.engine, replace(sweeps, time=sweeps.time - self.latency), odometry)
        steps[:, 6] = np.unwrap(steps[:, 6])

        def at(moments: Floats, columns: slice) -> Floats:
            return interpolate(moments, steps[:, 0], steps[:, columns])

        late, early = (np.clip(times + side, *steps[[0, -1], 0]) for side in (0.25, -0.25))
        velocity = at(late, slice(1, 3)) - at(early, slice(1, 3))
        velocity /= np.maximum(late - early, 0.1)[:, None]
        table = at(times, slice(1, 8))
        covariance = table[:, [2, 3, 3, 4]].reshape(-1, 2, 2)
        return self._estimates(times, table[:, :2], velocity, covariance, table[:, 5], table[:, 6])

    def _forecast(self, window: Window) -> Forecast:
        sweeps, memory = window.sweeps, window.state
        keys = sweeps.time + 1j * sweeps.channel
        new = np.arange(len(keys))
        if memory:
            new = new[memory.used.take(memory.used.searchsorted(keys), mode="clip") != keys]
        new = new[sweeps.arrival[new].argsort(kind="stable")]
        times = sweeps.time - self.latency
        state = memory.state if memory else self.engine.start(times.item(new[0]))
        for row in new.tolist():
            time, arrival = times.item(row), sweeps.arrival.item(row)
            measured = sweeps.channel.item(row), sweeps.snr[row]
            state = self.engine.step(state, time, arrival, window.odometry, measured)
        support = state.clouds[0].support * state.shares()[0]
        sure = support >= SURE and state.doubt <= DOUBT_LIMIT
        return Forecast(self._look_ahead(state), sure, Memory(state, keys))

    def _look_ahead(self, state: State) -> Estimates:
        leader = state.clouds[0]
        covariance = np.zeros((2, 2))
        for cloud, share in zip(state.clouds, state.shares(), strict=True):
            offset = cloud.particles[:YAW] - leader.centre[:, None]
            covariance += share * (offset * cloud.weights) @ offset.T
        scouts = leader.particles.take(resample(leader.weights, SCOUTS), axis=1)
        poses = self.engine.library.ahead(scouts, HORIZONS)
        moved = poses - poses[:, :1]
        # The median, because the mean of stopping and driving on is neither.
        typical = np.sort(moved, axis=2)[:, :, SCOUTS // 2]
        miss = (moved - typical[:, :, None]).transpose(1, 0, 2)
        growth = miss @ miss.transpose(0, 2, 1) / SCOUTS
        yaw, yaw_variance = mean_heading(leader.particles, leader.weights)
        xy = typical[:YAW].T.astype(np.float64)
        velocity = np.zeros_like(xy)
        velocity[:-1] = (xy[1:] - xy[:-1]) / (HORIZONS[1:] - HORIZONS[:-1])[:, None]
        return self._estimates(
            state.time + HORIZONS.astype(np.float64),
            xy + leader.centre,
            velocity,
            covariance + growth[:, :YAW, :YAW],
            yaw + typical[YAW],
            yaw_variance + growth[:, YAW, YAW].astype(np.float64),
        )

    def _estimates(
        self,
        time: Floats,
        xy: Floats,
        velocity: Floats,
        covariance: Floats,
        yaw: Floats,
        yaw_variance: Floats,
    ) -> Estimates:
        if not self.uses_odometry:
            yaw = yaw_variance = np.full(len(time), np.nan)
        # The factor outweighs the rounding of a cloud that lies along a line.
        covariance = covariance * _PADDING + _FLOOR
        return Estimates(
            time, xy + self.origin, wrap_angle(yaw), velocity, covariance, yaw_variance
        )


_PADDING, _FLOOR = 1 + 1e-3 * np.eye(2), MIN_VARIANCE * np.eye(2)


def save(tracker: Tracker, findings: dict[str, Any]) -> Weights:
    engine = tracker.engine
    parts: dict[str, Any] = {"likelihood": engine.likelihood, "library": engine.library}
    arrays = {
        f"{name}.{field.name}": getattr(part, field.name)
        for name, part in parts.items()
        for field in fields(part)
    }
    settings = {
        "likelihood": next(k for k, v in LIKELIHOODS.items() if isinstance(engine.likelihood, v)),
        "wheels": engine.wheels and asdict(engine.wheels),
        "tuning": asdict(engine.tuning),
        "driven": asdict(engine.driven),
        "shape": list(engine.shape),
        "seed": engine.seed,
        "latency": tracker.latency,
        "origin": tracker.origin.tolist(),
    }
    return Weights(arrays, settings, findings)


def load(weights: Weights) -> Tracker:
    settings = weights.settings

    def part(name: str, kind: Any) -> Any:
        return kind(*(weights.arrays[f"{name}.{field.name}"] for field in fields(kind)))

    engine = Filter(
        part("likelihood", LIKELIHOODS[settings["likelihood"]]),
        part("library", Library),
        settings["wheels"] and Wheels(**settings["wheels"]),
        Tuning(**settings["tuning"]),
        Tuning(**settings["driven"]),
        tuple(settings["shape"]),
        settings["seed"],
    )
    return Tracker(engine, np.array(settings["origin"]), settings["latency"])
