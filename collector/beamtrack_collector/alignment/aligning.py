"""Labels a recording's sweeps with the poses of a bag or a table."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.alignment.course import Course
from beamtrack_collector.alignment.inputs import Drive, drives
from beamtrack_collector.alignment.offset import (
    MAX_ERROR,
    TOLERANCE,
    Estimate,
    ReadSweeps,
    estimate_offset,
)
from beamtrack_collector.alignment.replacing import require_no_other_poses, require_same_drive
from beamtrack_collector.labels import SweepTimes, no_overlap, store_labels
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import RecordingWriter
from beamtrack_collector.records import Floats, PoseKind
from beamtrack_collector.resampling import Clock, Motion
from beamtrack_collector.tables.poses import AS_WRITTEN, Layout
from beamtrack_collector.tables.units import UNIX_SECONDS

ClockName = Literal["header", "record"]
Offset = float | Literal["auto"] | None


@dataclass(frozen=True)
class _Timing:
    clock_name: ClockName
    clock: Clock
    """From the source's stamps to the collector's time."""
    offset: float
    error: float | None
    note: str
    course: Course | None = None


def align(
    path: Path,
    inputs: Sequence[Path],
    *,
    source: str | None = None,
    odometry: str | None = None,
    station: str | None = None,
    offset: Offset = None,
    clock: ClockName | None = None,
    map_name: str | None = None,
    layout: Layout = AS_WRITTEN,
    overwrite: bool = False,
    progress: Progress = lambda share, note: None,
) -> Iterator[str]:
    """Store poses and odometry, a station at a time, and yield a report of each once it is stored.

    `offset` is the seconds by which the robot's clock is ahead. Without one, the clocks are taken
    to agree unless the data show otherwise.
    """
    with RecordingWriter(path) as recording, ExitStack() as stack:
        former = recording.metadata.get("map")
        if renames := map_name and former and former != map_name:
            # Whether the old name is free to go shows only once every station has its poses.
            stack.enter_context(recording.transaction())
        written, report = {}, []
        for drive in drives(recording, inputs, source, odometry, station, layout, progress):
            progress(1, f"checking the clock of {drive.station}")
            sweeps, read = SweepTimes(drive.station), partial(recording.sweep_chunks, drive.station)
            for chunk in read():
                sweeps.add(chunk.time, chunk.well_dated)
            timing = _choose_timing(read, drive, sweeps.well_dated(recording), offset, clock)
            if drive.labels and not overwrite and len(recording.poses(drive.station)):
                poses = drive.poses.resampled(timing.clock).poses
                require_same_drive(recording, drive.station, read, drive.poses, poses)
            with recording.transaction():
                report += _store(recording, drive, sweeps, timing)
                if map_name:
                    recording.set_metadata("map", map_name)
            start, end = timing.clock.time_of(np.array(drive.poses.span))
            if drive.labels:
                written[drive.station] = (start, end)
            while report and not renames:
                yield report.pop(0)
        if renames:
            require_no_other_poses(recording, written, str(former), str(map_name))
    yield from report


def _choose_timing(
    read: ReadSweeps,
    drive: Drive,
    times: Floats,
    offset: Offset,
    clock_name: ClockName | None,
) -> _Timing:
    motion = drive.poses
    given = 0.0 if offset is None or offset == "auto" else offset
    clock_name = clock_name or _default_clock(motion, times + given)
    clock = Clock() if clock_name == "header" else motion.record_clock
    if clock is None:
        raise BeamtrackError(f"{motion.source}: a table has no record times; leave out --clock")
    start, end = clock.shifted(-given).time_of(np.array(motion.span))
    if offset != "auto" and not _overlap((start, end), times):
        raise no_overlap(motion, (start, end), drive.station, times)
    if not drive.labels:  # odometry drifts too much for the sweeps to check its clock
        if offset == "auto":
            raise BeamtrackError("--offset auto needs poses; measure it and pass --offset SECONDS")
        note = f"offset {given:+.2f} s; not checked without poses"
        return _Timing(clock_name, clock.shifted(-given), given, None, note)
    poses = motion.resampled(clock).poses
    estimate = (
        estimate_offset(read, (times[0], times[-1]), poses, given) if len(poses) else Estimate()
    )
    if offset == "auto":
        if estimate.usable and estimate.course:
            followed = clock.then(estimate.course.clock())
            first = round(float(estimate.course.offsets[0, 0]), 3)
            return _Timing(
                clock_name, followed, first, estimate.error, str(estimate), estimate.course
            )
        if estimate.offset is None or not estimate.usable:
            raise BeamtrackError(f"{motion.source}: {_why_not_auto(estimate)}")
        found = round(estimate.offset, 3)
        return _Timing(clock_name, clock.shifted(-found), found, estimate.error, str(estimate))
    if estimate.contradicts_given and offset is None:
        remedy = "--offset auto" if estimate.usable else "--offset SECONDS"
        raise BeamtrackError(
            f"{motion.source}: the poses do not fit the sweeps of {drive.station} as they are "
            f"stamped, and {estimate}; pass {remedy}, or --offset 0 to store them as they are"
        )
    note = f"offset {given:+.2f} s; {_verdict(estimate, given)}: {estimate}"
    return _Timing(clock_name, clock.shifted(-given), given, None, note)


def _verdict(estimate: Estimate, given: float) -> str:
    if estimate.contradicts_given:
        return "WARNING, the labels do not fit the sweeps"
    if estimate.offset is None or abs(estimate.offset - given) > TOLERANCE + estimate.error:
        return "neither confirmed nor ruled out"
    return "checked" if estimate.steady else "confirmed, but too short to show a drift or a step"


def _default_clock(motion: Motion, times: Floats) -> ClockName:
    """Header stamps, unless they are a simulator's time and the sweeps are not."""
    if motion.record_clock is None or _overlap(motion.span, times):
        return "header"
    recorded = motion.record_clock.time_of(np.array(motion.span))
    return "record" if motion.span[1] < UNIX_SECONDS[0] < recorded[0] else "header"


def _overlap(span: tuple[float, float], times: Floats) -> bool:
    return bool(np.searchsorted(times, span[0]) < np.searchsorted(times, span[1], "right"))


def _why_not_auto(estimate: Estimate) -> str:
    if estimate.offset is None:
        return f"{estimate}; measure it and pass --offset SECONDS"
    return (
        f"{estimate}, and labels need it within {MAX_ERROR} s; "
        f"pass --offset {estimate.offset:.2f} to use it all the same"
    )


def _store(
    recording: RecordingWriter, drive: Drive, sweeps: SweepTimes, timing: _Timing
) -> list[str]:
    by = {"header": "its own stamps", "record": "the bag's record times"}[timing.clock_name]
    notes = [f"{drive.poses.source}, by {by}", timing.note, *drive.notes]
    report = [f"{drive.station}: {note}" for note in notes]
    details: dict[str, object] = {
        "clock": timing.clock_name,
        "offset": timing.offset,
        "error": timing.error,
    }
    if timing.course:
        details["course"] = np.hstack([timing.course.times, timing.course.offsets]).tolist()
    motions: dict[PoseKind, Motion | None] = {
        "odometry": drive.odometry,
        "poses": drive.poses if drive.labels else None,
    }
    for kind, motion in motions.items():
        if motion:
            report.insert(
                len(notes), store_labels(recording, sweeps, kind, motion, timing.clock, details)
            )
    return report
