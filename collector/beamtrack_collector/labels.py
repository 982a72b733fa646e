"""Stores a robot's motion with a station's sweeps, and counts the sweeps that it labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.holes import MAX_GAP
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.records import MAX_TIME_ERROR, Flags, Floats, PoseKind, Poses
from beamtrack_collector.resampling import Clock, Motion
from beamtrack_collector.rests import odometry_with_rests, poses_with_rests

TIME_TOLERANCE = 1e-5
"""Seconds by which a span is widened, so that rounding leaves no row at its ends."""


@dataclass
class SweepTimes:
    """When a station's sweeps were heard."""

    station: str
    count: int = 0
    pieces: list[Floats] = field(default_factory=list)

    def add(self, time: Floats, well_dated: Flags) -> None:
        self.count += len(time)
        self.pieces.append(time[well_dated])

    def well_dated(self, recording: RecordingWriter) -> Floats:
        """The times of the well-dated sweeps, in order. Refuses a station that has none."""
        times = np.sort(np.concatenate(self.pieces))
        if not len(times):
            raise BeamtrackError(
                f"{recording.path}: no sweep of {self.station} is dated within {MAX_TIME_ERROR} s, "
                "so none can be given a pose; record with `beamtrack collect`"
            )
        return times


def labelled(poses: Poses, times: Floats) -> Flags:
    return np.isfinite(poses.at(times).xy[:, 0])


def store_labels(
    recording: RecordingWriter,
    sweeps: SweepTimes,
    kind: PoseKind,
    motion: Motion,
    clock: Clock,
    timing: Mapping[str, Any],
) -> str:
    """Replace the station's poses or odometry over the motion's span, and say how it went.

    Store the odometry first, since it shows in which gaps of the poses the robot stood.
    """
    trajectory = motion.resampled(clock)
    if kind == "odometry":
        trajectory = odometry_with_rests(trajectory)
    elif trajectory.pauses:
        read = partial(recording.sweeps, sweeps.station)
        trajectory = poses_with_rests(trajectory, recording.odometry(sweeps.station), read)
    times = sweeps.well_dated(recording)
    count = int(labelled(trajectory.poses, times).sum())
    if (
        not count
        and trajectory.pauses
        and trajectory.span[0] < times[-1]
        and times[0] < trajectory.span[1]
    ):
        raise BeamtrackError(
            f"{motion.source}: labels no sweep of {sweeps.station}, since they all fall in gaps "
            f"of over {MAX_GAP:g} s; give poses more often, or odometry that shows the rests"
        )
    if not count:
        raise no_overlap(motion, trajectory.span, sweeps.station, times)
    identity = _identity(sweeps.station, kind, motion)
    with recording.transaction():
        history = recording.metadata.get("alignments", [])
        spans = [trajectory.span, *same_source(recording, sweeps.station, kind, motion)]
        for start, end in spans[::-1]:
            poses = trajectory.poses if (start, end) == trajectory.span else trajectory.poses[:0]
            recording.replace_poses(
                sweeps.station, poses, kind, (start - TIME_TOLERANCE, end + TIME_TOLERANCE)
            )
        entry = {**identity, "source": motion.source, "span": trajectory.span, **timing}
        kept = [old for old in history if not identity.items() <= old.items()]
        recording.set_metadata("alignments", [*kept, entry])
    return (
        f"{sweeps.station}: {count:,} of {sweeps.count:,} sweeps ({count / sweeps.count:.1%}) "
        f"got {'a pose' if kind == 'poses' else kind}, from {trajectory}"
    )


def no_overlap(
    motion: Motion, span: tuple[float, float], station: str, times: Floats
) -> BeamtrackError:
    return BeamtrackError(
        f"{motion.source}: runs {describe_span(*span)} and labels none of the sweeps of {station}, "
        f"which run {describe_span(times[0], times[-1])}; if both are of the same drive, "
        "the clocks differ: run `beamtrack align` with --offset auto"
    )


def describe_span(start: float, end: float) -> str:
    first, last = np.datetime_as_string(np.array([start, end]).astype("datetime64[s]"))
    return f"from {start:.1f} to {end:.1f} ({first}Z to {last}Z)"


def _identity(station: str, kind: PoseKind, motion: Motion) -> dict[str, Any]:
    return {"station": station, "kind": kind, "stamps": list(motion.span)}


def same_source(
    recording: Recording, station: str, kind: PoseKind, motion: Motion
) -> list[tuple[float, float]]:
    """The spans that still hold poses from an earlier alignment of the same source.

    That alignment may have used another offset. Parts that other sources have since overwritten
    are left out, since their poses must stay.
    """
    spans: list[tuple[float, float]] = []
    identity = _identity(station, kind, motion)
    for old in recording.metadata.get("alignments", []):
        start, end = old["span"]
        if identity.items() <= old.items():
            spans = [(start, end)]
        elif (old["station"], old["kind"]) == (station, kind):
            sides = [(a, min(b, start - 2 * TIME_TOLERANCE)) for a, b in spans]
            sides += [(max(a, end + 2 * TIME_TOLERANCE), b) for a, b in spans]
            spans = [(a, b) for a, b in sides if a < b]
    return spans
