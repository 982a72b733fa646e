"""Stores a trajectory with a station's sweeps, and counts the sweeps that it labels."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from beamtrack_collector.errors import BeamtrackError
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import MAX_TIME_ERROR, Flags, Floats, PoseKind, Poses, Sweeps
from beamtrack_collector.resampling import Trajectory


@dataclass(frozen=True)
class SweepTimes:
    """When a station's sweeps were heard."""

    well_dated: Floats
    """In time order."""
    count: int
    """Of all its sweeps, however they are dated."""

    def overlap(self, span: tuple[float, float]) -> bool:
        first, last = np.searchsorted(self.well_dated, (span[0] - 1e-6, span[1] + 1e-6))
        return bool(last > first)


def count_labelled(poses: Poses, times: Floats) -> int:
    return int(np.isfinite(poses.at(times).xy[:, 0]).sum())


def store_labels(
    recording: Recording,
    station: str,
    sweeps: SweepTimes,
    trajectory: Trajectory,
    kind: PoseKind,
    source: str,
) -> str:
    """Replace the station's poses or odometry over the trajectory's span, and say how it went."""
    require_dated(recording, station, sweeps)
    labelled = count_labelled(trajectory.poses, sweeps.well_dated)
    if not labelled:
        raise BeamtrackError(
            f"{source}: no sweep of {station} falls on its {kind}, which run "
            f"{describe_span(*trajectory.span)} while the sweeps run "
            f"{describe_span(*sweeps.well_dated[[0, -1]])}; if the clocks differ, "
            "use `beamtrack align` with --offset auto"
        )
    start, end = trajectory.span
    recording.replace_poses(station, trajectory.poses, kind, (start - 1e-5, end + 1e-5))
    return (
        f"{station}: {labelled:,} of {sweeps.count:,} sweeps ({labelled / sweeps.count:.1%}) "
        f"got {'a pose' if kind == 'poses' else kind}, from {trajectory}"
    )


def require_dated(recording: Recording, station: str, sweeps: SweepTimes) -> None:
    if not len(sweeps.well_dated):
        raise BeamtrackError(
            f"{recording.path}: no sweep of {station} is dated within {MAX_TIME_ERROR} s, "
            "so none can be given a pose; record with `beamtrack collect`"
        )


def describe_span(start: float, end: float) -> str:
    first, last = (f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M:%S}" for t in (start, end))
    return f"from {start:.1f} to {end:.1f} ({first} to {last} UTC)"


def station_rows(sweeps: Sweeps) -> dict[str, Flags]:
    return {name: sweeps.station == name for name in dict.fromkeys(sweeps.station.tolist())}
