from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

from beamtrack.commands.options import PoseColumns, UpAxis

app = Typer(help="Make a recording from files.", no_args_is_help=True)

Output = Annotated[
    Path, Option("--output", "-o", metavar="RUN.beam", help="The recording to make.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the recording if it exists.")]
Router = Annotated[str, Option(help="The router's name, where the input gives none.")]
MapName = Annotated[
    str | None, Option("--map", metavar="NAME", help="A name for the map that the poses are in.")
]


def _level(text: str) -> float:
    try:
        return float("nan" if text.lower() == "none" else text)
    except ValueError as error:
        raise BadParameter(f"{text!r} is neither a number nor none") from error


@app.command()
def table(
    sweeps: Annotated[Path, Argument(metavar="sweeps.csv", help="time, then s0, s1, ... in dB.")],
    output: Output,
    poses: Annotated[Path | None, Option(help="time, x, y and perhaps yaw, in the map.")] = None,
    odometry: Annotated[Path | None, Option(help="The same columns, from the wheels.")] = None,
    station: Annotated[str | None, Option(help="Whose rows, in tables that name nobody.")] = None,
    router: Router = "router",
    map_name: MapName = None,
    columns: PoseColumns = None,
    up: UpAxis = None,
    not_heard: Annotated[
        float | None,
        Option(parser=_level, metavar="DB|none", help="The level that stands for a missed sector."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Import CSV tables of sweeps, poses and odometry."""
    from beamtrack.terminal import progress_bar
    from beamtrack_collector.tables.importing import import_table
    from beamtrack_collector.tables.poses import Layout

    with progress_bar("importing") as progress:
        report = import_table(
            sweeps,
            output,
            poses=poses,
            odometry=odometry,
            station=station,
            router=router,
            map_name=map_name,
            layout=Layout(columns, up),
            not_heard=not_heard,
            overwrite=overwrite,
            progress=progress,
        )
    print(*report, sep="\n")


@app.command()
def parquet(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="As `export` wrote it.")],
    output: Output,
    overwrite: Overwrite = False,
) -> None:
    """Import a Parquet export, with its events and metadata."""
    from beamtrack.terminal import progress_bar
    from beamtrack_collector.tables.importing import import_parquet

    with progress_bar("importing") as progress:
        report = import_parquet(folder, output, overwrite=overwrite, progress=progress)
    print(*report, sep="\n")


@app.command()
def dump(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Saved reads of one router.")],
    output: Output,
    router: Router = "router",
    overwrite: Overwrite = False,
) -> None:
    """Import saved sweep_dump text."""
    from beamtrack_collector.routers.saved_dumps import import_dumps

    print(import_dumps(files, output, router=router, overwrite=overwrite))


@app.command()
def pcap(
    file: Annotated[Path, Argument(metavar="FILE", help="A monitor-mode capture: pcap or pcapng.")],
    output: Output,
    overwrite: Overwrite = False,
) -> None:
    """Import sweep times and feedback from captured frames."""
    from beamtrack_collector.captures import import_capture

    print(*import_capture(file, output, overwrite=overwrite), sep="\n")
