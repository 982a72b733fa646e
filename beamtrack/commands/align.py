import math
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from beamtrack.commands.imports import MapName
from beamtrack.commands.options import PoseColumns, UpAxis
from beamtrack.commands.poses import SourceName

MAX_OFFSET_SECONDS = 1e10


def align(
    recording: Annotated[Path, Argument(metavar="RUN.beam", help="It is changed in place.")],
    poses: Annotated[
        list[Path], Argument(metavar="BAG_OR_CSV...", help="A ROS bag, its splits, or a poses.csv.")
    ],
    source: SourceName = None,
    odometry: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="The bag's odometry source, an odometry.csv beside a poses.csv, or none. "
            "By default, the robot's /odom.",
        ),
    ] = None,
    station: Annotated[str | None, Option(help="The station that the robot carries.")] = None,
    offset: Annotated[
        str | None,
        Option(
            metavar="auto|SECONDS",
            help="How far the robot's clock is ahead of the collector's. "
            "By default 0, and refused if the data show otherwise. auto follows steps and drift.",
        ),
    ] = None,
    clock: Annotated[
        Literal["header", "record"] | None,
        Option(help="Date poses by their stamps (the default) or by when the bag recorded them."),
    ] = None,
    map_name: MapName = None,
    columns: PoseColumns = None,
    up: UpAxis = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace stored poses even by a route that differs.")
    ] = False,
) -> None:
    """Give a recording's sweeps the robot's poses and odometry; with --source none, only that."""
    from beamtrack.terminal import progress_bar
    from beamtrack_collector.alignment import aligning
    from beamtrack_collector.tables.poses import Layout

    with progress_bar("aligning") as progress:
        report = aligning.align(
            recording,
            poses,
            source=source,
            odometry=odometry,
            station=station,
            offset=None if offset is None else _parse_offset(offset),
            clock=clock,
            map_name=map_name,
            layout=Layout(columns, up),
            overwrite=overwrite,
            progress=progress,
        )
        for line in report:
            print(line)


def _parse_offset(text: str) -> float | Literal["auto"]:
    if text.lower() == "auto":
        return "auto"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not abs(seconds) < MAX_OFFSET_SECONDS:  # NaN fails this too
        raise BadParameter(f"{text!r} is neither auto nor seconds, as -0.7", param_hint="--offset")
    return seconds
