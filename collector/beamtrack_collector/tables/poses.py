"""The tables poses.csv, odometry.csv and points.csv."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import temporary_space
from beamtrack_collector.holes import MAX_GAP
from beamtrack_collector.records import FRAMES, MAX_METRES, MAX_POSE_STEP, POSE_RATE, Poses
from beamtrack_collector.rotations import yaw_of
from beamtrack_collector.tables import units
from beamtrack_collector.tables.blocks import Block
from beamtrack_collector.tables.reading import open_table
from beamtrack_collector.tables.writing import Columns, write_table
from beamtrack_collector.up_axis import Up, require_level, upright

POSES_MARK = rb"\Atime,x,y,yaw(,station)?(,frame)?\n"
"""How a table of poses that beamtrack wrote starts."""
MAX_NAMES = 1000
MAX_WRAPPED_YAW = 7
"""Radians: a full turn, and a margin."""
MAX_SPEED = 70.0
"""Metres a second. A table that is often faster is in millimetres."""
MIN_ROWS_TO_JUDGE = 20
QUATERNION = ("qx", "qy", "qz", "qw")
NUMBERS = ("time", "nanosec", "x", "y", "z", "yaw", *QUATERNION)
FRAME_COLUMNS = ("frame", "child_frame")
EXPECTED = "time, x and y; rename them, or name them with --columns"
ROW = np.dtype([("time", float), ("position", float, 3), ("yaw", float)])


@dataclass(frozen=True)
class Layout:
    """What the user says of poses whose file leaves it open."""

    columns: str | None = None
    up: Up | None = None


AS_WRITTEN = Layout()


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


def read_poses(
    path: Path, frame: str = "map", layout: Layout = AS_WRITTEN
) -> Iterator[tuple[str, Poses]]:
    """Each station's rows as they are. Without a station column there is one station, ""."""
    # Rows wait on disk, so that one station at a time is in memory however they are mixed.
    with (
        temporary_space(),
        TemporaryDirectory() as folder,
        open_table(path, EXPECTED, layout.columns) as table,
    ):
        needed = "xy" if layout.up in (None, "z", "-z") else "xyz"
        if missing := [name for name in needed if name not in table.header.names]:
            raise BeamtrackError(
                f"{path}: has no column {missing[0]}; a table of poses has time, x and y"
            )
        files: dict[str, Path] = {}
        frames: dict[tuple[str, str], set[str]] = defaultdict(set)
        for block in table.blocks(NUMBERS, ("station", *FRAME_COLUMNS)):
            rows = _rows(block, layout.up)
            stations, station_of = block.labels("station")
            labels = {column: block.labels(column) for column in FRAME_COLUMNS}
            for place, station in enumerate(stations):
                if len(files) > MAX_NAMES:
                    raise BeamtrackError(f"{path}: names over {MAX_NAMES} stations")
                own = station_of == place
                for column, (names, name_of) in labels.items():
                    # Motion capture numbers its rows in a column called Frame.
                    used = (name.lstrip("/") for name in names[np.unique(name_of[own])])
                    frames[station, column].update(n for n in used if n and not n.isdigit())
                with files.setdefault(station, Path(folder, str(len(files)))).open("ab") as file:
                    file.write(rows[own].data)
        if "" in files and len(files) > 1:
            raise BeamtrackError(f"{path}: some rows name no station; fill that column in each")
        for station, spilled in files.items():
            for column in FRAME_COLUMNS:
                if len(named := sorted(frames[station, column])) > 1:
                    raise BeamtrackError(f"{path}: mixes the frames {named[0]} and {named[1]}")
            rows = np.fromfile(spilled, ROW)
            its_frame = min(frames[station, "frame"], default=frame)
            poses = Poses(rows["time"], rows["position"][:, :2], rows["yaw"], its_frame)
            _require_usual_units(path, table.header.units, poses)
            if layout.up is None:
                require_level(rows["position"], str(path))
            yield station, poses


def pose_columns(poses: Poses, **names: str) -> Columns:
    """`names` are further columns, each the same in every row."""
    columns = {"time": poses.time, "x": poses.xy[:, 0], "y": poses.xy[:, 1], "yaw": poses.yaw}
    return columns | {
        key: np.array([name], object).repeat(len(poses)) for key, name in names.items()
    }


def with_holes_marked(poses: Poses, longest: float = np.inf) -> Poses:
    """10 Hz poses with an empty row in each hole, so that nothing bridges it when they are read."""
    steps = np.diff(poses.time)
    holes = np.flatnonzero((steps > MAX_POSE_STEP) & (steps <= longest + 1 / POSE_RATE))
    times = np.round(poses.time[holes] * POSE_RATE + 1) / POSE_RATE
    empty = Poses(times, np.full((len(holes), 2), np.nan), np.full(len(holes), np.nan)).rows()
    return Poses.from_rows(np.insert(poses.rows(), holes + 1, empty, axis=0), poses.frame)


def write_poses(path: Path, poses: Poses) -> None:
    """Write 10 Hz poses. Their frame gets a column unless it is the map."""
    names = {} if poses.frame == FRAMES["poses"] else {"frame": poses.frame}
    # A longer hole needs no mark, and `align` may yet find that it was a rest.
    write_table(path, [pose_columns(with_holes_marked(poses, MAX_GAP), **names)], overwrite=True)


def _require_usual_units(path: Path, written: dict[str, str], poses: Poses) -> None:
    """Columns that name no unit must look like radians and metres."""
    if not written.get("yaw"):
        _require_radians(path, poses)
    if not written["x"]:
        _require_metres(path, poses)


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


def _require_metres(path: Path, poses: Poses) -> None:
    """Judged over whole seconds, in which noise and a few wild rows count for little."""
    poses = poses[np.hypot(*poses.xy.T) > 0]
    if len(poses) < MIN_ROWS_TO_JUDGE:
        return
    poses = poses[np.unique(np.floor(poses.time), return_index=True)[1]]
    speeds = np.hypot(*np.diff(poses.xy, axis=0).T) / np.maximum(np.diff(poses.time), 1)
    if len(speeds) and (speed := np.median(speeds)) > MAX_SPEED:
        raise BeamtrackError(
            f"{path}: the robot would drive at {speed:.0f} m/s; "
            "name the unit of x and y in the header, as in 'x (mm)' or 'x (m)'"
        )


def _rows(block: Block, up: Up | None) -> NDArray[np.void]:
    rows = np.zeros(len(block), ROW)
    rows["time"], names = units.row_times(block), block.header.names
    position, rotation = np.zeros((len(block), 3)), np.full((len(block), 4), np.nan)
    for axis, name in enumerate("xyz"):
        if name in names:
            position[:, axis] = units.in_units(block, name, units.METRES)
            block.refuse(abs(position[:, axis]) > MAX_METRES, name, "which is no place in metres")
    if set(QUATERNION) <= set(names):
        rotation = np.column_stack([block.numbers(name) for name in QUATERNION])
    rows["position"], rotation = upright(up, position, rotation)
    if "yaw" in names:
        # With z down, a yaw about z runs clockwise as seen from above.
        sign = -1 if up and up.startswith("-") else 1
        rows["yaw"] = sign * units.in_units(block, "yaw", units.RADIANS)
    else:
        rows["yaw"] = yaw_of(rotation)
    return rows
