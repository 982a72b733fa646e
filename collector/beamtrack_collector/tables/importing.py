"""Tables to a new recording."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file
from beamtrack_collector.labels import SweepTimes, store_labels
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.records import (
    FRAMES,
    KINDS,
    MAX_POSE_STEP,
    POSE_RATE,
    Floats,
    PoseKind,
    Poses,
)
from beamtrack_collector.resampling import Clock, Motion
from beamtrack_collector.tables.poses import AS_WRITTEN, MAX_NAMES, Layout, read_poses
from beamtrack_collector.tables.sidecar import Sidecar
from beamtrack_collector.tables.sweeps import read_sweeps


def import_table(
    sweeps: Path,
    output: Path,
    *,
    poses: Path | None = None,
    odometry: Path | None = None,
    station: str | None = None,
    router: str = "router",
    map_name: str | None = None,
    layout: Layout = AS_WRITTEN,
    not_heard: float | None = None,
    overwrite: bool = False,
    progress: Progress = lambda share, note: None,
) -> list[str]:
    """Make a recording, and return a report of a line for each table and station."""
    tables: dict[PoseKind, Path | None] = {"odometry": odometry, "poses": poses}
    for path in filter(None, (sweeps, poses, odometry)):
        require_file(path, "a table")
        if output.exists() and output.samefile(path):
            raise BeamtrackError(f"{output}: is a table being imported; choose another name")
    sidecar, notes = Sidecar.beside(sweeps), []
    if sidecar and not sidecar.vouches_for(sweeps):
        notes = [f"{sweeps} was changed after its export, so that export's events are left out"]
        sidecar = None
    if sidecar and not_heard is None:
        not_heard = math.nan
    with (
        RecordingWriter.building(output, overwrite=overwrite) as recording,
        recording.transaction(),
    ):
        heard: dict[str, SweepTimes] = {}
        marks: dict[str, str] = {}
        for piece, share in read_sweeps(sweeps, router, station or "robot", not_heard, marks):
            if len({*heard, *piece.station, *piece.router}) > MAX_NAMES:
                raise BeamtrackError(f"{sweeps}: names over {MAX_NAMES} stations and routers")
            for name, rows in piece.station_rows().items():
                times = heard.setdefault(name, SweepTimes(name))
                times.add(piece.time[rows], piece.well_dated[rows])
            recording.add_sweeps(piece)
            progress(share, "of the sweeps")
        exported = [k for k, t in tables.items() if t and sidecar and sidecar.vouches_for(t)]
        if sidecar:
            _restore(recording, sidecar, exported)
        for key, value in (marks | ({"map": map_name} if map_name else {})).items():
            recording.set_metadata(key, value)
        report = [
            f"{output}: {sum(times.count for times in heard.values()):,} sweeps; routers: "
            f"{len(recording.routers)}, stations: {len(heard)}, sectors: {len(recording.sectors)}"
        ]
        for kind, table in tables.items():
            if table:
                progress(1, f"of the sweeps; now the {kind}")
                own_layout = layout if kind == "poses" else AS_WRITTEN
                stations = table_rows(recording, table, kind, station, own_layout)
                report[1:1] = _store_table(
                    recording, heard, kind, table, stations, exported=kind in exported
                )
    return report + notes


def import_parquet(
    folder: Path,
    output: Path,
    *,
    overwrite: bool = False,
    progress: Progress = lambda share, note: None,
) -> list[str]:
    """Make a recording from the folder of an export."""
    if not (sweeps := folder / "sweeps.parquet").is_file():
        raise BeamtrackError(f"{folder}: holds no {sweeps.name}; name the folder of an export")
    sidecar = Sidecar.beside(sweeps)
    # A table that the export wrote must be there.
    poses, odometry = (
        path if path.exists() or (sidecar and path.name in sidecar.sha256) else None
        for path in (folder / f"{kind}.parquet" for kind in KINDS)
    )
    return import_table(
        sweeps, output, poses=poses, odometry=odometry, overwrite=overwrite, progress=progress
    )


def _restore(recording: RecordingWriter, sidecar: Sidecar, kinds: list[PoseKind]) -> None:
    """The events and the metadata, with the alignments of those `kinds` that come back too."""
    for key, value in sidecar.metadata.items():
        kept = [each for each in value if each["kind"] in kinds] if key == "alignments" else value
        recording.set_metadata(key, kept)
    for event in sidecar.events:
        recording.add_event(event)


def _store_table(
    recording: RecordingWriter,
    heard: dict[str, SweepTimes],
    kind: PoseKind,
    path: Path,
    rows: Iterator[tuple[str, Poses]],
    *,
    exported: bool,
) -> Iterator[str]:
    for name, samples in rows:
        known = samples[np.isfinite(samples.xy.sum(axis=1))]
        # An export's rows are labels already, and resampling could only lose some or add some.
        if (exported or path.suffix == ".parquet") and _at_pose_rate(known.time):
            recording.replace_poses(name, known, kind)
            yield f"{name}: {len(known):,} rows of {kind} in the frame {known.frame}, as exported"
        else:
            motion = Motion.from_samples(samples, str(path))
            yield store_labels(recording, heard[name], kind, motion, Clock(), {})


def _at_pose_rate(time: Floats) -> bool:
    steps = np.diff(time)
    on_grid = np.allclose(time, np.round(time * POSE_RATE) / POSE_RATE, rtol=0, atol=1e-6)
    return bool(on_grid and len(steps) and steps.min() > 0 and np.median(steps) < MAX_POSE_STEP)


def table_rows(
    recording: Recording, path: Path, kind: PoseKind, station: str | None, layout: Layout
) -> Iterator[tuple[str, Poses]]:
    """The rows of `station`, or of each station that the table names, or of the only one."""
    found = False
    for name, samples in read_poses(path, FRAMES[kind], layout):
        if name and station and name != station:
            continue
        if name and name not in recording.stations:
            raise BeamtrackError(
                f"{path}: names the station {name!r}, which has no sweeps; "
                f"those with sweeps are {', '.join(recording.stations)}"
            )
        found = True
        yield recording.station(name or station), samples
    if not found:
        raise BeamtrackError(f"{path}: has no rows of the station {station!r}")
