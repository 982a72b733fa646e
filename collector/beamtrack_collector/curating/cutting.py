"""A new recording from stretches, stations, routers or one sender of another."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.curating.copying import describe, lasting_metadata, new_recording
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.records import KINDS, POSE_RATE, Sender, Sweeps


@dataclass(frozen=True)
class Part:
    """What to keep. A field that is left empty keeps everything."""

    stretches: Sequence[tuple[float, float]] = ()
    """Starts and ends, as `Recording.stretch` takes them. A sweep at an end is left out."""
    stations: Sequence[str] = ()
    routers: Sequence[str] = ()
    sender: Sender | None = None

    def of(self, sweeps: Sweeps) -> Sweeps:
        senders = [self.sender] if self.sender else []
        for column, names in (
            ("station", self.stations),
            ("router", self.routers),
            ("sender", senders),
        ):
            if names:
                sweeps = sweeps[np.isin(getattr(sweeps, column), names)]
        return sweeps


def cut(
    path: Path,
    output: Path,
    part: Part,
    *,
    overwrite: bool = False,
    progress: Progress = lambda share, note: None,
) -> str:
    """Return a line that describes the new recording."""
    with Recording(path) as old, new_recording(output, [path], overwrite=overwrite) as new:
        for station in part.stations:
            old.station(station)
        if unknown := [name for name in part.routers if name not in old.routers]:
            raise BeamtrackError(
                f"{path}: has no router {unknown[0]!r}; choose from {', '.join(old.routers)}"
            )
        stretches = _joined([_stretch(old, *each) for each in part.stretches] or [(-inf, inf)])
        first, last = old.span or (0.0, 0.0)  # fixed now, since a collector may be adding to it
        for start, end in stretches:
            for chunk in old.sweep_chunks(None, start, min(np.nextafter(end, -inf), last)):
                progress((chunk.time[-1] - first) / max(last - first, 1), "")
                new.add_sweeps(part.of(chunk))
        if not new.stations:
            raise BeamtrackError(
                f"{path}: has no sweep in that part; it lasts {last - first:.1f} s"
            )
        _copy_the_rest(old, new, stretches, part.routers)
        return describe(new)


def _stretch(recording: Recording, start: float, end: float) -> tuple[float, float]:
    begin, finish = recording.stretch(start, end)
    if not begin < finish:  # NaN fails this too
        raise BeamtrackError(f"--end {end:g} must lie after --start {start:g}")
    # The default start takes in what came before the first sweep, such as the connection's event.
    return (begin if start else -inf), finish


def _joined(stretches: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """In order, and with those that overlap made one."""
    joined: list[tuple[float, float]] = []
    for start, end in sorted(stretches):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def _copy_the_rest(
    old: Recording,
    new: RecordingWriter,
    stretches: list[tuple[float, float]],
    routers: Sequence[str],
) -> None:
    for key, value in lasting_metadata(old, new.stations).items():
        new.set_metadata(key, value)
    for event in old.events():
        wanted = not (routers and event.router) or event.router in routers
        if wanted and any(start <= event.time < end for start, end in stretches):
            new.add_event(event)
    # One row beyond each end keeps the label of every sweep.
    for station in new.stations:
        for kind in KINDS:
            for start, end in stretches:
                poses = old.poses_of(kind, station, start - 1 / POSE_RATE, end + 1 / POSE_RATE)
                new.replace_poses(station, poses, kind)
