"""Exports as tables: CSV, Parquet and TUM."""

import json
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from beamtrack_collector.export.datasheet import write_datasheet
from beamtrack_collector.export.selection import Selection
from beamtrack_collector.records import FRAMES, KINDS, Poses, Sweeps
from beamtrack_collector.rotations import from_yaw
from beamtrack_collector.tables.parquet import FOOTER_KEY
from beamtrack_collector.tables.poses import pose_columns, with_holes_marked
from beamtrack_collector.tables.sidecar import Sidecar, sidecar_path
from beamtrack_collector.tables.sweeps import MARKS, sweep_columns
from beamtrack_collector.tables.writing import Columns, arrow_tables, write_table

PRIVATE_KEYS = ("unlisted", "cursors", "clock_ahead")
"""Metadata that is not exported: other people's devices, and where the collector would resume,
which holds raw rows with the address of whoever was heard last."""


def write_csv(selection: Selection, folder: Path) -> None:
    marks = _marks(selection)
    sweeps = (sweep_columns(chunk, **marks) for chunk in selection.sweeps())
    write_table(folder / "sweeps.csv", sweeps, overwrite=False)
    for kind in KINDS:
        if frames := {poses.frame for _, poses in selection.poses(kind)}:
            named = frames != {FRAMES[kind]}
            batches = (
                pose_columns(
                    with_holes_marked(poses),
                    station=name,
                    **({"frame": poses.frame} if named else {}),
                )
                for name, poses in selection.poses(kind)
            )
            write_table(folder / f"{kind}.csv", batches, overwrite=False)
    _describe(selection, folder / "sweeps.csv")


def write_parquet(selection: Selection, folder: Path) -> None:
    metadata = selection.recording.metadata
    file_metadata = {FOOTER_KEY: json.dumps({key: metadata.get(key) for key in MARKS})}
    marks = _marks(selection)
    sweeps = (_with_poses(selection, chunk, marks) for chunk in selection.sweeps())
    _write_parquet(folder / "sweeps.parquet", sweeps, file_metadata)
    for kind in KINDS:
        batches = (
            pose_columns(poses, station=name, frame=poses.frame)
            for name, poses in selection.poses(kind)
        )
        _write_parquet(folder / f"{kind}.parquet", batches, file_metadata)
    _describe(selection, folder / "sweeps.parquet")


def write_tum(selection: Selection, folder: Path) -> None:
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")
    for kind in KINDS:
        for name, poses in selection.poses(kind):
            columns = [poses.time, *poses.xy.T, np.zeros(len(poses)), *from_yaw(poses.yaw).T]
            suffix = f"-{selection.safe_names[name]}" if len(selection.stations) > 1 else ""
            table = pa.table(columns, names=["t", "x", "y", "z", "qx", "qy", "qz", "qw"])
            pyarrow.csv.write_csv(table, folder / f"{kind}{suffix}.tum", options)


def _marks(selection: Selection) -> dict[str, str]:
    metadata = selection.recording.metadata
    return {key: str(metadata[key]) for key in MARKS if metadata.get(key)}


def _describe(selection: Selection, sweeps: Path) -> None:
    """Put the sidecar and the data sheet beside the tables."""
    recording, tables = selection.recording, sorted(sweeps.parent.iterdir())
    stored = recording.metadata_of(selection.stations)
    metadata = {key: value for key, value in stored.items() if key not in PRIVATE_KEYS}
    events = [event for event in recording.events() if event.kind != "unlisted"]
    sidecar = Sidecar.of(tables, metadata, events)
    sidecar_path(sweeps).write_text(sidecar.model_dump_json(indent=1), encoding="utf-8")
    write_datasheet(selection, sidecar, sweeps)


def _with_poses(selection: Selection, sweeps: Sweeps, marks: dict[str, str]) -> Columns:
    """The sweeps' columns, after the pose of each sweep that has one."""
    rows = np.full((len(sweeps), 4), np.nan)  # as Poses.rows() has them
    for name, own in sweeps.station_rows().items():
        own &= sweeps.well_dated
        poses = selection.recording.poses(name, sweeps.time[0] - 1, sweeps.time[-1] + 1)
        rows[own] = poses.at(sweeps.time[own]).rows()
    return {**pose_columns(Poses.from_rows(rows)), **sweep_columns(sweeps, **marks)}


def _write_parquet(path: Path, batches: Iterable[Columns], file_metadata: dict[str, str]) -> None:
    tables = (table.replace_schema_metadata(file_metadata) for table in arrow_tables(batches))
    if (first := next(tables, None)) is None:
        return
    with pyarrow.parquet.ParquetWriter(
        path, first.schema, compression="zstd", write_page_checksum=True
    ) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
