"""What `align` may not do to the labels that a recording has."""

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.alignment.agreement import CLEAR_GAIN, Agreement, lead
from beamtrack_collector.alignment.offset import ReadSweeps, sample
from beamtrack_collector.labels import same_source
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import POSE_RATE, Poses
from beamtrack_collector.resampling import Motion

SAME_ROUTE = 0.3
"""Metres, RMS. Two sources' routes of one drive differ less, once they are laid over each other."""


def require_same_drive(
    recording: Recording, station: str, read: ReadSweeps, motion: Motion, poses: Poses
) -> None:
    """Another source's labels give way only to the same route, or to one that fits far better."""
    old = recording.poses(station)
    for start, end in same_source(recording, station, "poses", motion):
        old = old[(old.time < start - 1 / POSE_RATE) | (old.time > end + 1 / POSE_RATE)]
    new = poses.at(old.time)
    both = ~np.isnan(new.xy[:, 0])
    if not both.any() or (metres := _distance(old[both], new[both])) <= SAME_ROUTE:
        return
    sweeps = sample(read, old[both], 0.0)
    gains = Agreement(sweeps, new[both]).gains(0.0)
    if lead(gains, Agreement(sweeps, old[both]).gains(0.0)) < CLEAR_GAIN:
        raise BeamtrackError(
            f"{motion.source}: its route differs by {metres:.1f} m from the poses that {station} "
            "has, and fits the sweeps no better, so it seems to be of another drive; "
            "pass --overwrite to replace them all the same"
        )


def _distance(first: Poses, second: Poses) -> float:
    """After the shift and the turn that fit best, since another map has another origin."""
    one, other = ((each.xy - each.xy.mean(axis=0)) @ np.array([1, 1j]) for each in (first, second))
    turn = np.exp(1j * np.angle(np.vdot(other, one)))
    return float(np.sqrt(np.mean(np.abs(one - turn * other) ** 2)))


def require_no_other_poses(
    recording: Recording, written: dict[str, tuple[float, float]], former: str, name: str
) -> None:
    """A map is renamed only if all poses lie in the spans just `written`, by station."""
    for station in recording.stations:
        start, end = written.get(station, (np.inf, np.inf))
        stored = recording.poses(station)
        if len(stored.between(start - 1 / POSE_RATE, end + 1 / POSE_RATE)) < len(stored):
            raise BeamtrackError(
                f"{recording.path}: holds other poses of {station} in the map {former!r}, "
                f"and cannot mix them with poses in {name!r}"
            )
