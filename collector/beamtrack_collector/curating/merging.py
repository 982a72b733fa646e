"""One recording from several. What two of them share is kept once, and a conflict is refused."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.curating.copying import describe, lasting_metadata, new_recording
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.records import KINDS, Integers, PoseKind, Poses, Sweeps

SAME_PLACE = 0.01
"""Metres."""
INTERLEAVED_SECONDS = 5.0
"""A sweep between two others of its link that are this close together was not cut from there."""
TWO_DRIVES = "they are of different drives with the same times, so keep them apart"


def merge(
    paths: Sequence[Path],
    output: Path,
    *,
    map_name: str | None = None,
    overwrite: bool = False,
    progress: Progress = lambda share, note: None,
) -> str:
    """Return a line that describes the result. `map_name` is that of poses that name none."""
    with ExitStack() as stack:
        recordings = [stack.enter_context(Recording(path)) for path in paths]
        new = stack.enter_context(new_recording(output, paths, overwrite=overwrite))
        for key, value in _metadata(recordings, map_name).items():
            new.set_metadata(key, value)
        for done, recording in enumerate(recordings):
            for chunk in recording.sweep_chunks():
                progress(done / len(recordings), str(recording.path))
                for earlier in recordings[:done]:
                    chunk = _not_in(earlier, chunk, recording.path)
                new.add_sweeps(chunk)
            for station in recording.stations:
                for kind in KINDS:
                    _add_poses(new, recording, station, kind)
        events = {json.dumps(astuple(e)): e for each in recordings for e in each.events()}
        for event in events.values():
            new.add_event(event)
        return describe(new)


def _metadata(recordings: list[Recording], map_name: str | None) -> dict[str, Any]:
    parts = [lasting_metadata(each, each.stations) for each in recordings]
    simulated = {
        part.get("origin") == "simulated": r.path for part, r in zip(parts, recordings, strict=True)
    }
    if len(simulated) > 1:
        raise BeamtrackError(
            f"{simulated[True]}: is simulated and {simulated[False]} is not; `train` takes both"
        )
    maps = {map_name: "--map"} if map_name else {}
    for part, recording in zip(parts, recordings, strict=True):
        if name := part.get("map") or map_name:
            maps.setdefault(name, str(recording.path))
        elif any(len(recording.poses(station)) for station in recording.stations):
            maps[""] = str(recording.path)
    if len(named := [f"{name!r} in {where}" for name, where in maps.items() if name]) > 1:
        raise BeamtrackError(f"one recording has one map, and these have {' and '.join(named)}")
    if named and "" in maps:
        raise BeamtrackError(
            f"{maps['']}: its poses name no map; pass --map if they are in the map {named[0]}"
        )
    alignments = {json.dumps(each): each for part in parts for each in part.get("alignments", [])}
    merged = {key: value for part in parts[::-1] for key, value in part.items()}
    merged |= {"map": max(maps)} if named else {}
    return merged | ({"alignments": list(alignments.values())} if alignments else {})


def _not_in(earlier: Recording, sweeps: Sweeps, path: Path) -> Sweeps:
    if not len(sweeps):
        return sweeps
    start, end = sweeps.time[0] - INTERLEAVED_SECONDS, sweeps.time[-1] + INTERLEAVED_SECONDS
    if not len(known := earlier.sweeps(None, start, end)):
        return sweeps
    sectors = np.union1d(known.sectors, sweeps.sectors)
    held = set(_identities(known, sectors))
    sweeps = sweeps[np.array([each not in held for each in _identities(sweeps, sectors)])]
    for station, rows in sweeps.station_rows().items():
        theirs = {next(k.channels()): k.time for k in known[known.station == station].by_link()}
        for link in sweeps[rows].by_link():
            times = np.concatenate([[-np.inf], theirs.get(next(link.channels()), []), [np.inf]])
            after = np.searchsorted(times, link.time)
            if (times[after] - times[after - 1] < INTERLEAVED_SECONDS).any():
                raise BeamtrackError(
                    f"{path}: has other sweeps of {station} at {link.router[0]} than "
                    f"{earlier.path} at the same time; {TWO_DRIVES}"
                )
    return sweeps


def _identities(sweeps: Sweeps, sectors: Integers) -> list[object]:
    snr = map(np.ndarray.tobytes, np.nan_to_num(sweeps.snr_of(sectors), nan=np.inf))
    return list(zip(sweeps.time.tolist(), sweeps.station, sweeps.channels(), snr, strict=True))


def _add_poses(new: RecordingWriter, recording: Recording, station: str, kind: PoseKind) -> None:
    if not len(poses := recording.poses_of(kind, station)):
        return
    held = new.poses_of(kind, station, poses.time[0], poses.time[-1])
    if len(held) and held.frame != poses.frame:
        raise BeamtrackError(
            f"{recording.path}: has the {kind} of {station} in the frame {poses.frame}, "
            f"and another recording in {held.frame}; align them with one source"
        )
    if (apart := np.hypot(*(poses.at(held.time).xy - held.xy).T) > SAME_PLACE).any():
        raise BeamtrackError(
            f"{recording.path}: disagrees with another recording on the {kind} of {station} "
            f"at {held.time[apart.argmax()]:.1f}; align them alike, or else {TWO_DRIVES}"
        )
    rows = np.vstack([held.rows(), poses.rows()])
    rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
    new.replace_poses(station, Poses.from_rows(rows, poses.frame), kind)
