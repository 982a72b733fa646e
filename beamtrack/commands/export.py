from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option


def export(
    recording: Annotated[Path, Argument(metavar="RUN.beam", help="A recording.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Made if need be.")],
    form: Annotated[
        Literal["parquet", "csv", "tum", "mcap"],
        Option("--format", case_sensitive=False, help="tum is for evo; mcap is a ROS 2 bag."),
    ] = "parquet",
    station: Annotated[str | None, Option(help="Only this station.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export.")] = False,
) -> None:
    """Write a recording's data for other tools."""
    from beamtrack.terminal import progress_bar
    from beamtrack_collector.export import exporting

    with progress_bar("exporting") as progress:
        files = exporting.export(
            recording, output, form, station=station, overwrite=overwrite, progress=progress
        )
    print("Wrote", ", ".join(map(str, files)))
