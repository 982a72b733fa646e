"""The tables poses.csv, odometry.csv and points.csv."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamtrack_collector.errors import BeamtrackError
from beamtrack_collector.records import Floats, Poses
from beamtrack_collector.rotations import yaw_of
from beamtrack_collector.tables import units
from beamtrack_collector.tables.reading import Block, open_table

MAX_STATIONS = 1000
MAX_METRES = 1e8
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
    with TemporaryDirectory() as folder, open_table(path, "time, x and y") as table:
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
                if len(files) > MAX_STATIONS:
                    raise BeamtrackError(f"{path}: names over {MAX_STATIONS} stations")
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
            yield station, Poses.from_rows(np.fromfile(spilled), named[0])


def _rows(block: Block) -> Floats:
    columns = [units.row_times(block)]
    for name in "xy":
        columns.append(units.measure(block, name, units.METRES))
        block.refuse(np.abs(columns[-1]) > MAX_METRES, name, "which is no place in metres")
    yaw = np.full(len(block), np.nan)
    if "yaw" in block.header.names:
        yaw = units.measure(block, "yaw", units.RADIANS)
    elif set(QUATERNION) <= set(block.header.names):
        yaw = yaw_of(np.column_stack([block.numbers(name) for name in QUATERNION]))
    return np.column_stack([*columns, yaw])
