"""Tables to a new recording."""

from collections.abc import Iterator
from pathlib import Path

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file
from beamtrack_collector.labels import SweepTimes, store_labels
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.records import PoseKind
from beamtrack_collector.resampling import Clock, Motion
from beamtrack_collector.tables.poses import AS_WRITTEN, FRAMES, MAX_NAMES, Layout, read_poses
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
    with (
        RecordingWriter.building(output, overwrite=overwrite) as recording,
        recording.transaction(),
    ):
        heard: dict[str, SweepTimes] = {}
        for piece, share in read_sweeps(sweeps, router, station or "robot", not_heard):
            if len({*heard, *piece.station, *piece.router}) > MAX_NAMES:
                raise BeamtrackError(f"{sweeps}: names over {MAX_NAMES} stations and routers")
            for name, rows in piece.station_rows().items():
                times = heard.setdefault(name, SweepTimes(name))
                times.add(piece.time[rows], piece.well_dated[rows])
            recording.add_sweeps(piece)
            progress(share, "of the sweeps")
        if map_name:
            recording.set_metadata("map", map_name)
        report = [
            f"{output}: {sum(times.count for times in heard.values()):,} sweeps; routers: "
            f"{len(recording.routers)}, stations: {len(heard)}, sectors: {len(recording.sectors)}"
        ]
        for kind, table in tables.items():
            lines = []
            for name, motion in (
                table_motions(recording, table, kind, station, layout) if table else ()
            ):
                progress(list(heard).index(name) / len(heard), f"of the {kind}")
                lines.append(store_labels(recording, heard[name], kind, motion, Clock(), {}))
            report[1:1] = lines
    return report


def table_motions(
    recording: Recording, path: Path, kind: PoseKind, station: str | None, layout: Layout
) -> Iterator[tuple[str, Motion]]:
    """The rows of `station`, or of each station that the table names, or of the only one."""
    found = False
    for name, samples in read_poses(path, FRAMES[kind], layout if kind == "poses" else AS_WRITTEN):
        if name and station and name != station:
            continue
        if name and name not in recording.stations:
            raise BeamtrackError(
                f"{path}: names the station {name!r}, which has no sweeps; "
                f"those with sweeps are {', '.join(recording.stations)}"
            )
        found = True
        yield recording.station(name or station), Motion.from_samples(samples, str(path))
    if not found:
        raise BeamtrackError(f"{path}: has no rows of the station {station!r}")
