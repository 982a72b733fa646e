"""The tables poses.csv, odometry.csv and points.csv."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import temporary_space
from beamtrack_collector.records import MAX_METRES, MAX_POSE_STEP, POSE_RATE, Floats, Poses
from beamtrack_collector.resampling import find_holes
from beamtrack_collector.rotations import yaw_of
from beamtrack_collector.tables import units
from beamtrack_collector.tables.reading import Block, open_table
from beamtrack_collector.tables.writing import Columns, write_table

FRAMES = {"poses": "map", "odometry": "odom"}
"""The frame of a table that names none."""
POSES_MARK = rb"\Atime,x,y,yaw(,frame)?\n"
"""How a table from `write_poses` starts."""
MAX_NAMES = 1000
MAX_WRAPPED_YAW = 7
"""Radians: a full turn, and a margin."""
QUATERNION = ("qx", "qy", "qz", "qw")


def read_points(path: Path) -> Poses:
    """Moments at which the position is known, in time order and not resampled."""
    tables = [poses for _, poses in read_poses(path)]
    if len(tables) > 1:
        raise BeamtrackError(f"{path}: holds several stations; keep the points of one")
    points = tables[0][np.argsort(tables[0].time, kind="stable")]
    if (unknown := np.isnan(points.xy).any(axis=1)).any():
        raise BeamtrackError(
            f"{path}: the point at time {points.time[unknown][0]} lacks x or y; fill or remove it"
        )
    return points


def read_poses(path: Path, frame: str = "map") -> Iterator[tuple[str, Poses]]:
    """Each station's rows as they are. Without a station column there is one station, ""."""
    # Rows wait on disk, so that one station at a time is in memory however they are mixed.
    with (
        temporary_space(),
        TemporaryDirectory() as folder,
        open_table(path, "time, x and y") as table,
    ):
        if missing := [name for name in "xy" if name not in table.header.names]:
            raise BeamtrackError(
                f"{path}: has no column {missing[0]}; a table of poses has time, x and y"
            )
        files: dict[str, Path] = {}
        frames: dict[str, set[str]] = {}
        for block in table.blocks(("time", "x", "y", "yaw", *QUATERNION), ("station", "frame")):
            rows = _rows(block)
            stations, station_of = block.labels("station")
            frame_names, frame_of = block.labels("frame")
            for place, station in enumerate(stations):
                if len(files) > MAX_NAMES:
                    raise BeamtrackError(f"{path}: names over {MAX_NAMES} stations")
                own = station_of == place
                frames.setdefault(station, set()).update(frame_names[np.unique(frame_of[own])])
                with files.setdefault(station, Path(folder, str(len(files)))).open("ab") as file:
                    file.write(rows[own].data)
        if "" in files and len(files) > 1:
            raise BeamtrackError(f"{path}: some rows name no station; fill that column in each")
        for station, spilled in files.items():
            named = sorted({name.lstrip("/") for name in frames[station] if name}) or [frame]
            if len(named) > 1:
                raise BeamtrackError(f"{path}: mixes the frames {named[0]} and {named[1]}")
            poses = Poses.from_rows(np.fromfile(spilled), named[0])
            if not table.header.units.get("yaw"):
                _require_radians(path, poses)
            yield station, poses


def pose_columns(poses: Poses, **names: str) -> Columns:
    """`names` are further columns, each the same in every row."""
    columns = {"time": poses.time, "x": poses.xy[:, 0], "y": poses.xy[:, 1], "yaw": poses.yaw}
    return columns | {
        key: np.array([name], object).repeat(len(poses)) for key, name in names.items()
    }


def pose_table(poses: Poses, **names: str) -> Columns:
    """Columns from which `read_poses` and resampling give the same 10 Hz poses again."""
    gaps, jumps = find_holes(poses.time, np.hypot(*np.diff(poses.xy, axis=0).T))
    holes = np.flatnonzero(np.diff(poses.time) > MAX_POSE_STEP)
    # An empty row keeps open a hole that would otherwise be bridged.
    holes = holes[~np.isin(poses.time[holes], np.append(gaps[:, 0], jumps[:, 0]))]
    times = np.round(poses.time[holes] * POSE_RATE + 1) / POSE_RATE
    empty = Poses(times, np.full((len(holes), 2), np.nan), np.full(len(holes), np.nan)).rows()
    return pose_columns(Poses.from_rows(np.insert(poses.rows(), holes + 1, empty, axis=0)), **names)


def write_poses(path: Path, poses: Poses) -> None:
    """Write 10 Hz poses. Their frame gets a column unless it is the map."""
    names = {} if poses.frame == FRAMES["poses"] else {"frame": poses.frame}
    write_table(path, [pose_table(poses, **names)], overwrite=True)


def _require_radians(path: Path, poses: Poses) -> None:
    """A yaw past a full turn is fine if it was unwrapped, and then it has no large steps."""
    yaw = poses.yaw[np.argsort(poses.time)]
    yaw = yaw[~np.isnan(yaw)]
    in_range_of_degrees = len(yaw) > 1 and MAX_WRAPPED_YAW < np.abs(yaw).max() <= 360
    if in_range_of_degrees and np.abs(np.diff(yaw)).max() > np.pi:
        raise BeamtrackError(
            f"{path}: yaw reaches {np.abs(yaw).max():.0f}, which looks like degrees; "
            "name its unit in the header, as in 'yaw (deg)' or 'yaw (rad)'"
        )


def _rows(block: Block) -> Floats:
    columns = [units.row_times(block)]
    for name in "xy":
        columns.append(units.in_units(block, name, units.METRES))
        block.refuse(np.abs(columns[-1]) > MAX_METRES, name, "which is no place in metres")
    yaw = np.full(len(block), np.nan)
    if "yaw" in block.header.names:
        yaw = units.in_units(block, "yaw", units.RADIANS)
    elif set(QUATERNION) <= set(block.header.names):
        yaw = yaw_of(np.column_stack([block.numbers(name) for name in QUATERNION]))
    return np.column_stack([*columns, yaw])
